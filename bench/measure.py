"""What the benchmarks share: a scratch project, and the cost of one whole process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

BINARY = os.environ.get("TIDEGATE", "tidegate")

# A process starts with the peak memory of the one that forked it, so a small one stands in between.
PARENT = """
import os, subprocess, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss // 1024)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: int
    output: str


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in {"tidegate.yaml": "name: bench", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def cost(command: list[str], root: Path) -> Cost:
    said = subprocess.check_output([sys.executable, "-S", "-c", PARENT, *command], cwd=root, text=True)
    *output, last = said.splitlines()
    seconds, peak_mb = last.split()
    return Cost(float(seconds), int(peak_mb), "\n".join(output))


def seconds(root: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([BINARY, *arguments], cwd=root, check=True, capture_output=True)
    return time.perf_counter() - started
