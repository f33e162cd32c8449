"""Tidegate's Python worker. The binary runs this text, and sends the other modules down the pipe on stdin."""

import sys

# The working directory is the project's, whose modules must never be imported from disk.
sys.path[:] = [folder for folder in sys.path if folder]


def boot() -> None:
    import json
    import os
    import types

    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)
    # Whatever was printed before this is not a reply.
    replies.write(b"\0")
    modules, imports = json.loads(requests.readline())
    try:
        if sys.hexversion < 0x03090000:
            raise ImportError("it is older than 3.9")
        sys.modules["_tidegate"] = types.ModuleType("_tidegate")
        for name, text in modules:
            module = sys.modules["_tidegate." + name] = types.ModuleType("_tidegate." + name)
            module.__package__ = "_tidegate"
            exec(compile(text, "<tidegate>/" + name, "exec"), vars(module))
    except ImportError as error:
        message = f"`{sys.executable}` cannot run Python assets ({error}); they need Python 3.9 or later with pyarrow"
        reply = json.dumps({"setup": message + ": install it there, or set TIDEGATE_PYTHON"}).encode()
        replies.write(len(reply).to_bytes(4, "little") + reply)
        replies.flush()
    else:
        module.serve(requests, replies, imports)


if __name__ == "__main__":
    boot()
