"""Other jobs again, on data of shapes that nothing was tuned on."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from job import Data, Job, Shape, builds
from orders import CSV_TIME, ORDERS

from . import features, sql, versions
from .common import duckdb_writes, polars_writes, with_times

COLUMNS, FILES = 500, 5000
PREFIX = "https://accounts.example.com/organisations/payments/regions/south/records/"


def reshaped(name: str, change: Callable[[Any, Any], Any], tables: tuple[str, ...] = ("orders", "spine")) -> Data:
    """The change is given Polars and each table."""

    def make(_: Shape, orders: Path) -> None:
        import polars as pl

        for file in (f"{table}.parquet" for table in tables):
            change(pl, pl.read_parquet(orders / file)).write_parquet(file, compression="snappy")

    return Data(name, make, ORDERS)


def lengthen(pl: Any, table: Any) -> Any:
    keys = [key for key in ("order_id", "card_id") if key in table.columns]
    return table.with_columns((PREFIX + pl.col(key).cast(pl.String)).alias(key) for key in keys)


def heat(pl: Any, table: Any) -> Any:
    card = pl.col("card_id")
    return table.with_columns(card_id=pl.when(pl.int_range(pl.len()) % 2 == 0).then(card.min()).otherwise(card))


def make_wide(shape: Shape, _: Path) -> None:
    import numpy as np
    import polars as pl

    chance, rows = np.random.default_rng(shape.seed), shape.rows // 50
    kinds: list[Callable[[], Any]] = [
        lambda: chance.normal(100, 20, rows).round(3),
        lambda: chance.integers(0, 1000, rows),
        lambda: chance.random(rows).round(6),
        lambda: "kind " + pl.Series(chance.integers(0, 20, rows)).cast(pl.String),
    ]
    frame = pl.DataFrame({f"c{column}": kinds[column % len(kinds)]() for column in range(COLUMNS)})
    frame.write_parquet("orders.parquet", compression="snappy")
    frame.write_csv("orders.csv")


def make_small_files(_: Shape, orders: Path) -> None:
    import polars as pl

    frame = pl.read_parquet(orders / "orders.parquet")
    frame = frame.head(len(frame) // 10)
    Path("files").mkdir()
    for file in range(FILES):
        first, last = (len(frame) * edge // FILES for edge in (file, file + 1))
        frame[first : max(last, first + 1)].write_csv(f"files/{file:04}.csv", datetime_format=CSV_TIME)


LONG_KEYS = reshaped("long-keys", lengthen, ("orders", "spine", "changes"))
HOT_KEY = reshaped("hot-key", heat)
SHUFFLED = reshaped("shuffled", lambda _, table: table.sample(fraction=1, shuffle=True, seed=0))
WIDE, SMALL_FILES = Data("wide", make_wide), Data("small-files", make_small_files, ORDERS)


def on(data: Data, how: str, *jobs: Job) -> list[Job]:
    return [
        replace(job, name=f"{data.name}-{job.name}", work=f"`{job.name}`, {how}", data=data, target=None)
        for job in jobs
    ]


def load_wide(kind: str) -> Job:
    file = f"orders.{kind}"
    peers = {
        "polars": polars_writes(lambda pl, data: getattr(pl, f"scan_{kind}")(data / file)),
        "duckdb": duckdb_writes(f"from '{{data}}/{file}'"),
    }
    ours = builds("orders", {"orders.yaml": f"source: {{ files: data/{file} }}"}, receives=(file,))
    return Job(f"wide-{kind}", f"load {COLUMNS} columns of a fiftieth as many rows", WIDE, ours, peers)


def scan_small_files(pl: Any, data: Path) -> Any:
    types = {"amount": pl.Float64, "account_age": pl.Int64}
    return with_times(pl, pl.scan_csv(data / "files/*.csv", schema_overrides=types), CSV_TIME, utc=True)


WIDE_PARQUET = load_wide("parquet")
FEW_OF_MANY = "select c3, avg(c0) as mean, sum(c401) as total from orders group by c3"
MANY = builds("orders", {"orders.yaml": "source: { files: data/files/*.csv }"}, receives=("files",))
MANY_BY_HAND = {"polars": polars_writes(scan_small_files), "duckdb": duckdb_writes("from '{data}/files/*.csv'")}


def jobs(shape: Shape) -> list[Job]:
    asof, windows = features.ASOF, features.windows(shape)
    return [
        WIDE_PARQUET,
        load_wide("csv"),
        replace(sql.step("wide-sql", "a step that reads three of them", FEW_OF_MANY, WIDE_PARQUET.ours), data=WIDE),
        *on(LONG_KEYS, "with keys of about 80 bytes", asof, windows, versions.UPSERT, sql.AGGREGATE),
        # By a join, the windows of this one card would never end.
        *on(HOT_KEY, "with half the rows on one card", asof, replace(windows, peers=features.SORTING_PEERS)),
        *on(SHUFFLED, "with the rows in no order", asof, windows, sql.PARTITIONS),
        Job("small-files", f"load a tenth of the orders from {FILES:,} CSV files", SMALL_FILES, MANY, MANY_BY_HAND),
        Job("small-files-idle", "the same, with nothing to do", SMALL_FILES, builds("orders", {}, MANY), {}),
    ]
