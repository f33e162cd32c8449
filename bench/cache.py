"""What outlasts a run of the benchmark: the peers' virtual environments, and the folder of made data."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidegate/bench"


def environment(name: str) -> Path:
    """The folder of programs of an environment that has `requirements/NAME.txt` installed."""
    requirements, folder = Path(__file__).with_name("requirements") / f"{name}.txt", CACHE / f"venv-{name}"
    python, installed = folder / "bin/python", folder / "installed.txt"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"installing {requirements} in {folder}", file=sys.stderr)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", str(requirements)]
        subprocess.run([python, *install], check=True)
        installed.write_text(requirements.read_text())
    return python.parent
