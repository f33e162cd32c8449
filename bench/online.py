"""Times the online store's fill and a run's update of it, for a plain table and for an upserted source.

usage: online.py [ROWS [KEYS [REDIS_URL]]]   (default 10,000,000 and 500,000, embedded; TIDEGATE names the binary)

Each figure is a whole process. The update is a run that loads a hundredth more rows, beside the same run with no store.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
from measure import BINARY, Cost, cost, write

AS_OF = "2026-04-01"
SOURCES = {"plain": "", "upserted": "key: id\nupsert: {}"}
GROUPS = {
    "latest": "values: {amount: amount, items: items}",
    "windows": "values: {n: count(*) over 1h, total: sum(amount) over 7d, kinds: count(distinct items) over 1d}",
}


def deliver(path: Path, ids: range, keys: int) -> None:
    """Orders over the 90 days before `AS_OF`."""
    duckdb.sql(f"""
        copy (select id, (hash(id) % {keys})::bigint as card_id, id % 997 / 4 as amount, id % 7 as items,
            timestamptz '2026-01-01 00:00:00Z' + to_seconds((hash(id, 1) % 7776000)::bigint) as ts
        from range({ids.start}, {ids.stop}) ids(id)) to '{path}'
    """)


def say(what: str, spent: Cost) -> None:
    print(f"{what:<44}{spent.seconds:7.2f} s{spent.cpu_seconds:7.2f} CPU s{spent.peak_mb:7,} MB")


def measure(root: Path, name: str, rows: int, keys: int, online: str) -> None:
    run = [BINARY, "run", "--as-of", AS_OF]
    deliver(root / "data/1.parquet", range(rows), keys)
    cost(run, root)
    bare = shutil.copytree(root, root.with_name("bare"))
    cost(run, bare)
    write(root, {"tidegate.yaml": f"name: bench\nonline: {online}"})
    say(f"{name}: fill", cost(run, root))
    for folder, what in ((root, "run with the store"), (bare, "run without it")):
        deliver(folder / "data/2.parquet", range(rows, rows + rows // 100), keys)
        say(f"{name}: {what}", cost(run, folder))
    cost([BINARY, "features", "verify", "--keys", "1000"], root)


def main(rows: str = "10000000", keys: str = "500000", online: str = "embedded") -> None:
    for source, loading in SOURCES.items():
        for group, values in GROUPS.items():
            with tempfile.TemporaryDirectory() as folder:
                files = {
                    "data/.keep": "",
                    "assets/orders.yaml": f"source: {{files: data/*.parquet}}\ndrift: off\n{loading}",
                    "assets/card.yaml": f"features: {{from: orders, entity: card_id, time: ts, {values}}}",
                }
                write(Path(folder, "project"), files)
                measure(Path(folder, "project"), f"{source}, {group}", int(rows), int(keys), online)


if __name__ == "__main__":
    main(*sys.argv[1:])
