"""Words the results: as a Markdown table, or as a line of JSON for each job."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Any

from job import Shape
from measure import BINARY
from race import OURS, Result

MOST_GROWTH = 12
LIBRARIES = {"deltalake", "duckdb", "pandas", "polars", "pyarrow", "scikit-learn"}


def setting(shape: Shape, repeat: int, environments: set[Path]) -> dict[str, Any]:
    """The hardware, versions and data."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {one.name: one.version for one in importlib.metadata.distributions() if one.name in LIBRARIES}
    for programs in environments:
        folders = [str(folder) for folder in programs.parent.glob("lib/*/site-packages")]
        found = importlib.metadata.distributions(path=folders)
        versions |= {one.name: one.version for one in found if one.name in ("dbt-core", "sqlmesh")}
    return {
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "versions": {
            "tidegate": subprocess.check_output([BINARY, "--version"], text=True).split()[-1],
            "Python": platform.python_version(),
            **dict(sorted(versions.items())),
        },
        **asdict(shape),
        "repeat": repeat,
    }


def heading(setting: dict[str, Any], growth: bool) -> str:
    columns = ["Job", "Tidegate", "Fastest peer", "Ratio", "Target", "CPU, s", "Peak memory, MB"]
    columns += ["Growth"] * growth + ["Other peers"]
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    machine = "{cores} cores of {processor}, {memory_gb} GB.".format(**setting)
    data = "{rows:,} rows, seed {seed}, skew {skew:g}".format(**setting) + ", text keys" * setting["text_keys"]
    sentences = f"{machine} {versions}.\n{data}. Runs of each: {setting['repeat']}."
    return f"{sentences}\n\n{line(columns)}\n{'|---' * len(columns)}|"


def row(result: Result, growth: bool) -> str:
    job, peer, ratio = result.job, result.fastest, result.ratio
    if result.faults:
        return line([f"`{job.name}`", "**failed**", *[""] * (6 + growth)])
    costs = [result.cost(tool) for tool in (OURS, peer) if tool]
    others = [f"{tool} {duration(result.cost(tool).seconds)}" for tool in result.runs if tool not in (OURS, peer)]
    cells = [
        f"`{job.name}`",
        duration(costs[0].seconds),
        f"{peer}, {duration(costs[1].seconds)}" if peer else "",
        times(ratio),
        f"{job.target:g}x{', **missed**' if ratio and ratio < job.target else ''}" if job.target else "",
        " against ".join(f"{cost.cpu_seconds:.2f}" for cost in costs),
        " against ".join(f"{cost.peak_mb:,}" for cost in costs),
        *[times(result.growth) + ", **too steep**" * too_steep(result)] * growth,
        ", ".join(others + result.notes),
    ]
    return line(cells)


def record(result: Result, setting: dict[str, Any]) -> str:
    runs = {
        tool: [{"seconds": run.seconds, "cpu_seconds": run.cpu_seconds, "peak_mb": run.peak_mb} for run in costs]
        for tool, costs in result.runs.items()
    }
    verdict = {"fastest": result.fastest, "ratio": result.ratio, "target": result.job.target}
    growth = {"growth": result.growth, "too_steep": too_steep(result)}
    rest = {"runs": runs, "notes": result.notes, "faults": result.faults, "setting": setting}
    return json.dumps({"job": result.job.name} | verdict | growth | rest)


def too_steep(result: Result) -> bool:
    return (result.growth or 0) > MOST_GROWTH


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.2f} s"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{2 if ratio < 10 else 1}f}x"
