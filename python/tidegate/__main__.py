"""`python -m tidegate` is the `tidegate` command, with this Python running the Python assets."""

import os
import signal
import subprocess
import sys

from ._binary import environment, find
from ._errors import TidegateError

if __name__ == "__main__":
    try:
        if sys.platform == "win32":
            # No process can take another's place there. Ctrl-C reaches the program too, which winds up by itself.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call([find(), *sys.argv[1:]], env=environment()))
        os.execve(find(), ["tidegate", *sys.argv[1:]], environment())
    except (TidegateError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3)
