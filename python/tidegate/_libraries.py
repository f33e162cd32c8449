"""Finds the installed distributions behind a script's imports.

Invariant: the answer follows from the names alone, never from what this process happens to have imported.
"""

from __future__ import annotations

import os
import platform
import re
import site
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

# The user's own folder joins `sys.path` only once it exists.
_USER = [site.getusersitepackages()] if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path else []
_FOLDERS = [os.path.abspath(folder) for folder in _USER + sys.path]


def libraries(modules: Iterable[str]) -> dict[str, Any]:
    """The distributions that provide these top-level modules and all that they require, as the binary records them."""
    pending = [name for module in modules for name in _providers().get(module, ())]
    found: set[str] = set()
    while pending:
        name = pending.pop()
        if name in _records() and name not in found:
            found.add(name)
            pending += _describe(name)[1]
    return {
        "versions": {**{name: _describe(name)[0] for name in found}, "python": platform.python_version()},
        "records": {name: _records()[name].name for name in found},
        "folders": _FOLDERS,
        "executable": sys.executable,
    }


@cache
def _records() -> dict[str, Path]:
    records: dict[str, Path] = {}
    for folder in _FOLDERS:
        for record in sorted(Path(folder).glob("*-info")):
            if record.suffix in (".dist-info", ".egg-info"):
                records.setdefault(_normal(record.stem.split("-")[0]), record)
    return records


@cache
def _providers() -> dict[str, list[str]]:
    """`packages_distributions` does this too, but only from Python 3.10, and it parses every package's metadata."""
    providers: dict[str, list[str]] = {}
    for name, record in _records().items():
        distribution = PathDistribution(record)
        listing = distribution.read_text("top_level.txt") or distribution.read_text("RECORD") or name.replace("-", "_")
        for module in set(re.findall(r"^\w+", listing, re.MULTILINE)):
            providers.setdefault(module, []).append(name)
    return providers


@cache
def _describe(name: str) -> tuple[str, list[str]]:
    """Its version, and the distributions that it requires without extras."""
    distribution = PathDistribution(_records()[name])
    required = [line for line in distribution.requires or () if not re.search(r";.*\bextra\b", line)]
    return distribution.version or "unknown", [_normal(re.split(r"[^\w.-]", line)[0]) for line in required]


def _normal(name: str) -> str:
    return re.sub(r"[_.]", "-", name.lower())
