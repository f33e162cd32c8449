"""Finds the `tidegate` program and runs it.

Invariant: every failure becomes a `TidegateError`, and the program never outlives the call.
"""

from __future__ import annotations

import json
import mmap
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ._errors import GateStopped, ProjectError, RunFailed, TidegateError
from ._given import Given, feeding
from ._results import Report

_MAPPED = 64 << 20


def find() -> str:
    """`TIDEGATE`, else the program that was installed with this package, else the one on `PATH`."""
    if named := os.environ.get("TIDEGATE"):
        if found := shutil.which(named):
            return found
        raise TidegateError(f"TIDEGATE is `{named}`, which is not a program")
    folders = [
        sysconfig.get_path("scripts"),
        # Where `pip install --target` and `pip install --user` put it.
        str(Path(__file__).parents[1] / "bin"),
        os.path.join(sysconfig.get_config_var("userbase"), "bin"),
        *os.get_exec_path(),
    ]
    if found := shutil.which("tidegate", path=os.pathsep.join(folders)):
        return found
    raise TidegateError("the `tidegate` program is not installed", "install the wheel, or set TIDEGATE to its path")


def environment() -> dict[str, str]:
    return {**os.environ, "TIDEGATE_PYTHON": os.environ.get("TIDEGATE_PYTHON") or sys.executable}


def document(arguments: Sequence[str], *, progress: bool = False, given: Given | None = None) -> Any:
    """The command's JSON. With `progress`, its messages are shown as they come."""
    return json.loads(bytes(_run(["--json", *arguments], progress, given)))


def rows(arguments: Sequence[str], given: Given | None) -> pa.Table:
    """The rows of a command that was given `--format arrow`."""
    return pa.ipc.open_stream(pa.py_buffer(_run(arguments, progress=False, given=given))).read_all()


def _run(arguments: Sequence[str], progress: bool, given: Given | None) -> bytes | mmap.mmap:
    said = []
    # Messages are relayed, since a notebook shows `sys.stderr` but not the process's own.
    # Rows come back in a file with no name, whose pages are mapped. A pipe would need as much fresh memory again.
    with tempfile.TemporaryFile() as results, feeding(given) as stdin:
        with subprocess.Popen(
            [find(), *arguments],
            stdin=stdin,
            stdout=results,
            stderr=subprocess.PIPE,
            env=environment(),
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stderr or ():
                    said.append(line)
                    if progress:
                        sys.stderr.write(line)
            except BaseException:
                process.terminate()
                process.communicate()
                raise
        results.seek(0)
        # A mapping spares a copy, but keeps a file open for as long as the rows live.
        is_large = os.fstat(results.fileno()).st_size > _MAPPED
        output = mmap.mmap(results.fileno(), 0, access=mmap.ACCESS_COPY) if is_large else results.read()
    if process.returncode:
        raise _failure(process.returncode, bytes(output), "".join(said))
    if not progress:
        sys.stderr.writelines(said)
    return output


def _failure(status: int, output: bytes, said: str) -> TidegateError:
    kind = {1: GateStopped, 2: ProjectError}.get(status, RunFailed)
    try:
        result = json.loads(output)
    except ValueError:
        if status < 0:
            return kind(f"tidegate was ended by signal {-status}")
        message, _, hint = said.strip().removeprefix("error: ").partition("\nhint: ")
        return kind(message.strip() or f"tidegate exited with status {status}", hint or None)
    if "assets" not in result:
        error = result["error"]
        place = ":".join(str(error[part]) for part in ("file", "line") if error.get(part))
        return kind(f"{place}: {error['message']}" if place else error["message"], error.get("hint"))
    report = Report(result)
    return kind("\n".join(report.problems) or f"the run {report.status}", report=report)
