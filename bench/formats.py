"""Loads the same rows from each format, beside DuckDB turning the same file into Parquet.

usage: formats.py ROWS   (TIDEGATE names the binary; needs duckdb, numpy, polars and xlsxwriter)

Tidegate is timed as a whole process, with its gate, profile, fingerprint and syncs; DuckDB after its import. DuckDB
reads the formats that need no downloaded extension.
"""

import gzip
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from measure import BINARY, cost, write

ROUNDS, SHEET_ROWS = 3, 1_048_575
DUCKDB = """
import duckdb, sys, time
started = time.perf_counter()
duckdb.sql(f"set enable_progress_bar = false; copy (from '{sys.argv[1]}') to 'out.parquet'")
print(time.perf_counter() - started)
"""
DUCKDB_READS = {"csv", "csv.gz", "parquet", "jsonl", "json"}


def orders(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(1)
    micros = 1_772_323_200_000_000 + np.sort(rng.integers(0, 30 * 86_400, rows)) * 1_000_000
    return pl.DataFrame(
        {
            "order_id": np.arange(rows),
            "ts": pl.Series(micros).cast(pl.Datetime("us")),
            "amount": np.round(rng.lognormal(7.3, 0.9, rows), 2),
            "payment": pl.Series(["card", "upi", "wallet", "cod"]).gather(rng.integers(0, 4, rows)),
            "email": "user" + pl.Series(rng.integers(0, rows // 20, rows)).cast(pl.String) + "@example.com",
        }
    )


def write_gzip(frame: pl.DataFrame, path: Path) -> None:
    path.write_bytes(gzip.compress(frame.write_csv().encode(), compresslevel=1))


WRITERS: dict[str, Callable[[pl.DataFrame, Path], object]] = {
    "csv": lambda frame, path: frame.write_csv(path),
    "csv.gz": write_gzip,
    "parquet": lambda frame, path: frame.write_parquet(path, compression="snappy"),
    "arrow": lambda frame, path: frame.write_ipc(path),
    "avro": lambda frame, path: frame.write_avro(path, name="orders"),
    "jsonl": lambda frame, path: frame.write_ndjson(path),
    "json": lambda frame, path: frame.write_json(path),
    "xlsx": lambda frame, path: frame.write_excel(path),
}


def main(rows: int) -> None:
    frame = orders(rows)
    for kind, writer in WRITERS.items():
        if kind == "xlsx" and rows > SHEET_ROWS:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            root, name = Path(scratch), f"orders.{kind}"
            write(root, {"assets/orders.yaml": f"source: {{files: {name}}}"})
            writer(frame, root / name)
            ours, theirs = [], []
            for _ in range(ROUNDS):
                shutil.rmtree(root / ".tidegate", ignore_errors=True)
                run = cost([BINARY, "run", "--json"], root)
                if json.loads(run.output)["assets"][0]["rows"] != rows:
                    sys.exit(f"{kind}: rows were lost")
                ours.append((run.seconds, run.peak_mb))
                if kind in DUCKDB_READS:
                    run = cost([sys.executable, "-c", DUCKDB, name], root)
                    theirs.append((float(run.output), run.peak_mb))
        medians = [sorted(runs)[ROUNDS // 2] for runs in (ours, theirs) if runs]
        print(f"{kind:8}", *(f"{rows / took / 1e6:6.2f}M rows/s {peak:5} MB" for took, peak in medians), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
