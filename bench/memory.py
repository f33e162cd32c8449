"""Runs the `nightly` project under each limit on memory, and compares its tables and its model with the first's.

usage: memory.py ROWS LIMIT...   (TIDEGATE names the binary; it needs NumPy and Polars)

A limit is a size such as `512MB`, or `default`. The files take about 100 bytes a row, and the store and the spills as
much again, in a temporary folder that TMPDIR chooses.
"""

import json
import shutil
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

from job import Shape
from jobs.nightly import ASSETS
from measure import BINARY, cost, write
from orders import DAYS, FIRST_DAY, Shop


def deliver(rows: int, folder: Path) -> None:
    """A day at a time, so that the rows need not fit in memory."""
    shop, yesterday = Shop(Shape(rows, seed=1, skew=1.5, text_keys=False)), None
    folder.mkdir(parents=True)
    for day in range(DAYS):
        fresh = shop.one_day(day)
        shop.deliver(fresh, yesterday, folder / f"{FIRST_DAY + timedelta(day)}.csv")
        yesterday = fresh


def main(rows: int, limits: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, results = Path(folder), []
        deliver(rows, root / "data/days")
        write(root, {f"assets/{name}": text for name, text in ASSETS.items()})
        for limit in limits:
            write(root, {"tidegate.yaml": "name: bench" + f"\nmemory: {limit}" * (limit != "default")})
            spent = cost([BINARY, "run", "fraud", "--json"], root)
            builds = json.loads(spent.output)["assets"]
            results.append([(build["fingerprint"], build["metrics"]) for build in builds])
            verdict = "the same" if results[-1] == results[0] else "DIFFERENT"
            parts = ", ".join(f"{build['name']} {build['seconds']:.1f} s" for build in builds)
            print(f"{limit:<8} {spent.seconds:6.1f} s {spent.peak_mb:6,} MB  {verdict}  ({parts})", flush=True)
            shutil.rmtree(root / ".tidegate")
        sys.exit(any(result != results[0] for result in results))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
