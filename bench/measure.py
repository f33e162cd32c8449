"""What the benchmarks share: a scratch project, and the cost of one whole process."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

NAMED = os.environ.get("TIDEGATE", "tidegate")
# Absolute, since it is started from each project's folder.
BINARY = os.path.abspath(shutil.which(NAMED) or NAMED)

# A process starts with the peak memory of the one that forked it, so a small one stands in between.
PARENT = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(f"\\n{time.perf_counter() - started} {usage.ru_utime + usage.ru_stime} {usage.ru_maxrss // 1024}", end="")
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: int
    output: str = ""


def write(root: Path, files: dict[str, str]) -> None:
    """Writes these files, and a `tidegate.yaml` if there is none."""
    settings = {} if (root / "tidegate.yaml").exists() else {"tidegate.yaml": "name: bench"}
    for name, text in (settings | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def cost(command: list[str], root: Path) -> Cost:
    done = subprocess.run([sys.executable, "-S", "-c", PARENT, *command], cwd=root, stdout=subprocess.PIPE, text=True)
    output, _, last = done.stdout.rpartition("\n")
    if done.returncode:
        sys.exit(f"{output[-2000:]}\n`{' '.join(command)}` failed")
    seconds, cpu_seconds, peak_mb = last.split()
    return Cost(float(seconds), float(cpu_seconds), int(peak_mb), output)


def seconds(root: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([BINARY, *arguments], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - started
