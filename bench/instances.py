"""Times an edit on a small instance with all the orders behind it, and weighs the disk that each instance adds.

usage: instances.py DATA_FOLDER   (TIDEGATE names the binary)

DATA_FOLDER has `cards.parquet` and `orders.parquet`, as `bench/run sample --prepare` makes.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from measure import seconds, write

EDITS = 11
PROJECT = """
name: bench
instances:
  full_fresh: {}
  full_stable: { from: full_fresh, frozen: true }
  midi: { from: full_stable, sample: { by: cards.card_id, share: 0.01 } }
  mini: { from: full_stable, sample: { by: cards.card_id, keys: 20 } }
  mini_fresh: { limit: 1000 }
"""
AFTER_THE_STEP = {
    "assets/activity.yaml": "features: { from: large, entity: card_id, time: ts, values: { n: count(*) over 1d } }",
    "assets/training.yaml": "training_set: { from: large, time: ts, features: activity }",
}


def edit(root: Path, least: int) -> None:
    write(root, {"assets/large.sql": f"select * from orders join cards using (card_id) where amount > {least}"})


def megabytes(root: Path) -> float:
    """A file with several links counts once."""
    files = (file.stat() for file in (root / ".tidegate").rglob("*"))
    return sum({file.st_ino: file.st_blocks for file in files}.values()) * 512 / 1e6


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        orders = (
            f"source: {{ files: '{data}/orders.parquet' }}\ncolumns: {{ card_id: {{ references: cards.card_id }} }}"
        )
        cards = f"source: {{ files: '{data}/cards.parquet' }}\nkey: card_id"
        write(
            root, {"tidegate.yaml": PROJECT, "assets/orders.yaml": orders, "assets/cards.yaml": cards, **AFTER_THE_STEP}
        )
        edit(root, 100)
        for instance in ("full_fresh", "full_stable", "midi", "mini", "mini_fresh"):
            before, took = megabytes(root), seconds(root, "run", "--instance", instance)
            print(f"{instance:<12} first run {took:6.3f} s, adds {megabytes(root) - before:7.1f} MB")
        for instance in ("mini", "midi"):
            times = []
            for number in range(1, EDITS + 1):
                edit(root, 100 + number * 50)
                times.append(seconds(root, "run", "--instance", instance))
            print(f"{instance:<12} after an edit {statistics.median(times):.3f} s, at most {max(times):.3f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
