"""`python -m tidegate` is the `tidegate` command, with this Python running the Python assets."""

import os
import sys

from ._binary import environment, find
from ._errors import TidegateError

if __name__ == "__main__":
    try:
        os.execve(find(), ["tidegate", *sys.argv[1:]], environment())
    except (TidegateError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3)
