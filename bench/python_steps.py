"""What a Python step costs beyond its own work, once its worker is warm.

usage: python_steps.py   (TIDEGATE names the binary; needs numpy and polars)

A chain of steps each return their input. A step's time includes reading its input and publishing its result, so the
same chain in SQL is timed too: the difference is the crossing to Polars and back.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import BINARY, cost, write

STEPS = 9
PYTHON = "import polars as pl\n\ndef t{0}(t{1}: pl.DataFrame):\n    return t{1}\n"


def step_seconds(rows: int, extension: str, code: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        steps = {f"assets/t{step}.{extension}": code.format(step, step - 1) for step in range(1, STEPS + 1)}
        write(root, {"assets/t0.yaml": "source: {files: t0.parquet}", **steps})
        pl.DataFrame(np.random.default_rng(1).random((rows, 10))).write_parquet(root / "t0.parquet")
        report = json.loads(cost(["env", f"TIDEGATE_PYTHON={sys.executable}", BINARY, "run", "--json"], root).output)
        return float(statistics.median(asset["seconds"] for asset in report["assets"][2:]))


if __name__ == "__main__":
    for count in (100, 1_000_000):
        python, sql = step_seconds(count, "py", PYTHON), step_seconds(count, "sql", "select * from t{1}")
        print(f"{count:>9,} rows of ten floats: Python {python * 1000:.0f} ms, SQL {sql * 1000:.0f} ms")
