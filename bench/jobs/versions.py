"""A table's versions: making one by an upsert, comparing two, merging their files and deleting the old ones."""

from pathlib import Path

from job import Data, Job, Reader, Shape, Trial, act, define, delta, published, tidegate
from measure import write
from orders import ORDERS

from .common import duckdb_on

KEYED = """
source: { files: data/*.parquet }
key: order_id
upsert: { order_by: seq }
drift: off # the changes are far fewer than the orders
"""
# One fewer than makes a run compact by itself, and few enough rows for a file to count as small.
LOADS, MOST_ROWS = 15, 100_000


@act()
def keyed(trial: Trial) -> None:
    define({"orders.yaml": KEYED})
    trial.receive("orders.parquet", "1.parquet")
    tidegate("run")


@act(after=keyed)
def upsert(trial: Trial) -> Reader:
    trial.receive("changes.parquet", "2.parquet")
    trial.time_tidegate("run")
    return published("orders")


@act()
def in_delta(trial: Trial) -> None:
    import pyarrow.parquet as pq
    from deltalake import write_deltalake

    write_deltalake("table", pq.ParquetFile(trial.data / "orders.parquet").read())


@act(after=in_delta)
def merge(trial: Trial) -> Reader:
    import pyarrow.parquet as pq
    from deltalake import DeltaTable

    with trial.timed():
        changes = pq.ParquetFile(trial.data / "changes.parquet").read()
        merger = DeltaTable("table").merge(changes, "old.order_id = new.order_id", "new", "old")
        merger.when_matched_update_all("new.seq > old.seq").when_not_matched_insert_all().execute()
    return delta("table")


@act(after=upsert)
def diff(trial: Trial) -> Reader:
    report = trial.time_tidegate("diff", "orders@1", "orders")
    return lambda: {part: report[part] for part in ("added", "removed", "changed")}


@act()
def two_files(trial: Trial) -> None:
    changes = f"'{trial.data}/changes.parquet'"
    query = f"from orders anti join {changes} using (order_id) union all from {changes}"
    duckdb_on(trial.data).sql(f"copy ({query}) to 'new.parquet'")


@act(after=two_files)
def diff_in_duckdb(trial: Trial) -> Reader:
    database = duckdb_on(trial.data)
    query = """
        select count(*) filter (old.order_id is null), count(*) filter (new.order_id is null),
               count(*) filter (old.digest <> new.digest)
        from (select order_id, hash(*columns(*)) as digest from orders) old
        full join (select order_id, hash(*columns(*)) as digest from 'new.parquet') new using (order_id)"""
    with trial.timed():
        added, removed, changed = database.sql(query).fetchall()[0]
    return lambda: {"added": added, "removed": removed, "changed": changed}


@act(after=two_files)
def diff_in_polars(trial: Trial) -> Reader:
    import polars as pl

    with trial.timed():
        old, new = (
            pl.scan_parquet(file).select("order_id", pl.struct(pl.all()).hash().alias(side))
            for side, file in (("old", trial.data / "orders.parquet"), ("new", Path("new.parquet")))
        )
        before, after = pl.col("old"), pl.col("new")
        counts = {"added": before.null_count(), "removed": after.null_count(), "changed": (before != after).sum()}
        answer = old.join(new, on="order_id", how="full").select(**counts).collect().row(0, named=True)
    return lambda: answer


def make_loads(shape: Shape, orders: Path) -> None:
    import polars as pl

    every, rows = pl.scan_parquet(orders / "orders.parquet"), min(shape.rows // 100, MOST_ROWS)
    for load in range(LOADS):
        every.slice(load * rows, rows).sink_parquet(f"{load:02}.parquet", compression="snappy")


def and_whether(did: bool, table: Reader) -> Reader:
    """So that doing nothing is not a right answer."""
    return lambda: table() | {"did anything": did}


@act()
def loaded_bit_by_bit(trial: Trial) -> None:
    write(Path(), {"tidegate.yaml": "name: bench\nretain: 0s"})
    define({"orders.yaml": "source: { files: data/*.parquet }"})
    for file in sorted(trial.data.iterdir()):
        trial.receive(file.name)
        tidegate("run")


@act(after=loaded_bit_by_bit)
def compact(trial: Trial) -> Reader:
    return and_whether(bool(trial.time_tidegate("compact")["compacted"]), published("orders"))


@act(after=compact)
def gc(trial: Trial) -> Reader:
    return and_whether(trial.time_tidegate("gc")["files"] > 0, published("orders"))


@act()
def appended_bit_by_bit(trial: Trial) -> None:
    import polars as pl

    for file in sorted(trial.data.iterdir()):
        pl.read_parquet(file).write_delta("table", mode="append")


@act(after=appended_bit_by_bit)
def optimize(trial: Trial) -> Reader:
    from deltalake import DeltaTable, WriterProperties

    with trial.timed():
        # Its default here, Zstandard, is slower.
        done = DeltaTable("table").optimize.compact(writer_properties=WriterProperties(compression="SNAPPY"))
    return and_whether(done["numFilesRemoved"] > 0, delta("table"))


@act(after=optimize)
def vacuum(trial: Trial) -> Reader:
    from deltalake import DeltaTable

    with trial.timed():
        deleted = DeltaTable("table").vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    return and_whether(bool(deleted), delta("table"))


UPSERT = Job("upsert", "1% new rows, and 0.1% corrected all through the table", ORDERS, upsert, {"delta-rs": merge}, 3)
SMALL_LOADS = Data("small-loads", make_loads, ORDERS)
JOBS = [
    Job("diff", "`diff` across that upsert", ORDERS, diff, {"polars": diff_in_polars, "duckdb": diff_in_duckdb}),
    Job(
        "compact", f"`compact` {LOADS} loads of a hundredth of the orders", SMALL_LOADS, compact, {"delta-rs": optimize}
    ),
    Job("gc", "`gc` after that", SMALL_LOADS, gc, {"delta-rs": vacuum}),
]
