"""A table's versions: making one by an upsert, comparing two, merging their files and deleting the old ones."""

from pathlib import Path

from job import Job, Reader, Trial, act, define, delta, published, tidegate
from measure import write
from orders import ORDERS

from .common import duckdb_on

KEYED = """
source: { files: data/*.parquet }
key: order_id
upsert: { order_by: seq }
drift: off # the changes are far fewer than the orders
"""
# One fewer than makes a run compact by itself.
LOADS = 15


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


def first_days(trial: Trial) -> list[Path]:
    return sorted(trial.data.glob("days/*.csv"))[:LOADS]


def and_whether(did: bool, table: Reader) -> Reader:
    """So that doing nothing is not a right answer."""
    return lambda: table() | {"did anything": did}


@act()
def loaded_daily(trial: Trial) -> None:
    write(Path(), {"tidegate.yaml": "name: bench\nretain: 0s"})
    define({"orders.yaml": "source: { files: data/days/*.csv }"})
    for day in first_days(trial):
        trial.receive(f"days/{day.name}")
        tidegate("run")


@act(after=loaded_daily)
def compact(trial: Trial) -> Reader:
    return and_whether(bool(trial.time_tidegate("compact")["compacted"]), published("orders"))


@act(after=compact)
def gc(trial: Trial) -> Reader:
    return and_whether(trial.time_tidegate("gc")["files"] > 0, published("orders"))


@act()
def appended_daily(trial: Trial) -> None:
    import polars as pl

    for day in first_days(trial):
        pl.read_csv(day, schema_overrides={"ts": pl.Datetime("us", "UTC")}).write_delta("table", mode="append")


@act(after=appended_daily)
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
JOBS = [
    Job("diff", "`diff` across that upsert", ORDERS, diff, {"polars": diff_in_polars, "duckdb": diff_in_duckdb}),
    Job("compact", f"`compact` {LOADS} daily loads", ORDERS, compact, {"delta-rs": optimize}),
    Job("gc", "`gc` after that", ORDERS, gc, {"delta-rs": vacuum}),
]
