"""Times an idle run and a one-file load in a new store, and again with a long past behind them.

usage: history.py [VERSIONS [DAYS]]   (default 10,000 and 3,650; TIDEGATE names the binary)

A source is partitioned by day and a step sums each day. Every version is one run that loads one new file, which is then
moved away, as a landing folder's are.
"""

import statistics
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from measure import seconds, write

START = datetime(2016, 1, 1, tzinfo=UTC)
ROWS, TRIALS = 50, 41
FILES = {
    "assets/events.yaml": "source: {files: data/*.csv, gone: keep}\npartition: {by: ts, every: day}\ndrift: notice",
    "assets/daily.sql": """/*---
partition: {by: day, every: day, start: 2016-01-01}
---*/
select cast(ts as date) as day, sum(x) as total from events where ts >= $start and ts < $end group by 1""",
}


class Project:
    def __init__(self, root: Path) -> None:
        self.root, self.loads, self.as_of = root, 0, START
        write(root, {**FILES, "data/.keep": ""})

    def run(self) -> float:
        return seconds(self.root, "run", "--as-of", self.as_of.isoformat())

    def load(self, day: int) -> float:
        self.loads += 1
        start = START + timedelta(days=day)
        rows = (
            f"{(start + timedelta(minutes=row * 28)).isoformat()},{(self.loads * 31 + row * 17) % 997}"
            for row in range(ROWS)
        )
        file = self.root / f"data/{self.loads:06}.csv"
        file.write_text("\n".join(["ts,x", *rows, ""]))
        self.as_of = start + timedelta(days=1)
        took = self.run()
        file.unlink()
        return took


def main(versions: int = 10_000, days: int = 3650) -> None:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        old = Project(Path(first))
        for version in range(versions):
            old.load(version * days // versions)
        # In turns, so that a change in the machine's speed falls on both alike.
        new = Project(Path(second))
        loads = [(old.load(days + day), new.load(day)) for day in range(TRIALS)]
        idle = [(old.run(), new.run()) for _ in range(TRIALS + 1)][1:]
        for name, pairs in (("one-file load", loads), ("idle run", idle)):
            long_past, no_past = (statistics.median(side) * 1000 for side in zip(*pairs))
            print(f"{name}: {long_past:.0f} ms, and {no_past:.0f} ms in a new store")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
