"""Races Tidegate against its peers, and prints each result as it comes. Exits with 1 if any fails or disagrees."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import report
from arena import Arena
from cache import environment
from job import Act, Job, Shape
from jobs import groups
from measure import BINARY
from race import OURS, race

LEAST_ROWS = 10_000


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    option = parser.add_argument
    option("jobs", nargs="*", default=["targets"], help="jobs, groups or patterns such as 'load-*'; default: targets")
    option("--skip", nargs="+", default=[], metavar="JOB", help="leave these out")
    option("--peers", default="all", help="all (the default), fastest, none, or names with commas between them")
    option("--rows", type=int, default=10_000_000, help="how many orders; default: 10 million")
    option("--seed", type=int, default=1)
    option("--skew", type=float, default=1.5, help="1 uses all cards alike, and more makes some hot; default: 1.5")
    option("--text-keys", action="store_true", help="cards have text for ids")
    option("--repeat", type=int, default=3, help="runs of each tool; default: 3")
    option("--growth", action="store_true", help="also run Tidegate on a tenth of the rows, and compare")
    option("--json", action="store_true", help="print a line of JSON for each job")
    option("--list", action="store_true", help="only list the jobs")
    option("--prepare", action="store_true", help="only install the peers and make the data")
    options = parser.parse_args()
    if options.rows < (least := LEAST_ROWS * (10 if options.growth else 1)):
        parser.error(f"--rows must be at least {least}")
    if not (options.list or options.prepare or shutil.which(BINARY)):
        parser.error("set TIDEGATE to the path of a release build")
    if options.repeat < 1 or options.skew < 1:
        parser.error("--repeat and --skew must be at least 1")
    every = [job for jobs in groups(shape_of(options)).values() for job in jobs]
    for word in options.jobs + options.skip:
        if not named(word, shape_of(options)):
            parser.error(f"there is no job or group `{word}`; see `bench/run all --list`")
    for peer in set(options.peers.split(",")) - {"all", "fastest", "none"}:
        if not any(peer in job.peers for job in every):
            parser.error(f"there is no peer `{peer}`; see `bench/run all --list`")
    return options


def shape_of(options: argparse.Namespace) -> Shape:
    return Shape(options.rows, options.seed, options.skew, options.text_keys)


def named(word: str, shape: Shape) -> list[Job]:
    every = [(group, job) for group, jobs in groups(shape).items() for job in jobs]
    return [job for group, job in every if word in ("all", group) or fnmatch(job.name, word)]


def chosen(options: argparse.Namespace, shape: Shape) -> dict[str, Job]:
    skipped = {job.name for word in options.skip for job in named(word, shape)}
    return {job.name: job for word in options.jobs for job in named(word, shape) if job.name not in skipped}


def peers_of(job: Job, choice: str) -> dict[str, Act]:
    names = {"all": list(job.peers), "fastest": list(job.peers)[:1]}.get(choice, choice.split(","))
    return {name: act for name, act in job.peers.items() if name in names}


def main(options: argparse.Namespace, scratch: Path) -> bool:
    """Whether every job ran, and agreed."""
    shape, tenth = shape_of(options), replace(shape_of(options), rows=options.rows // 10)
    jobs, small_jobs = chosen(options, shape).values(), chosen(options, tenth)
    if options.list:
        for job in jobs:
            print(f"{job.name:<22}{job.work} ({', '.join(job.peers) or 'no peer'})")
        return True
    acts = [act for job in jobs for act in (job.ours, *peers_of(job, options.peers).values())]
    environments = {environment(act.environment) for act in acts if act.environment}
    arena = Arena(scratch / "whole", shape, acts)
    small_arena = Arena(scratch / "tenth", tenth, [job.ours for job in small_jobs.values()])
    for job in jobs:
        arena.made(job.data)
        if options.growth and job.grows:
            small_arena.made(job.data)
    if options.prepare:
        return True

    setting, sound = report.setting(shape, options.repeat, environments), True
    if not options.json:
        print(report.heading(setting, options.growth), flush=True)
    for job in jobs:
        result = race(arena, job, peers_of(job, options.peers), options.repeat)
        if options.growth and job.grows and not result.faults:
            small = race(small_arena, small_jobs[job.name], {}, options.repeat)
            result.faults += small.faults
            result.growth = None if small.faults else result.cost(OURS).seconds / small.cost(OURS).seconds
        print(report.record(result, setting) if options.json else report.row(result, options.growth), flush=True)
        for fault in result.faults:
            print(f"error: {job.name}: {fault}", file=sys.stderr)
            sound = False
    return sound


if __name__ == "__main__":
    os.environ.update(TIDEGATE=BINARY, TIDEGATE_PYTHON=sys.executable, DO_NOT_TRACK="1", TZ="UTC")
    # The Python package is this checkout's.
    sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))
    # So that servers are stopped and scratch files removed.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="tidegate-bench-") as folder:
        sys.exit(not main(parse(), Path(folder)))
