"""Acts that jobs of several kinds share: the loaded store, and a peer that makes one Parquet file."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from job import Act, Reader, Trial, act, define, tidegate, written

TABLES = ("orders", "spine")


@act()
def loaded(trial: Trial) -> None:
    for table in TABLES:
        define({f"{table}.yaml": f"source: {{ files: data/{table}.parquet }}"})
        trial.receive(f"{table}.parquet")
    tidegate("run")


def duckdb_on(data: Path) -> Any:
    """A connection with a view of each of the data's tables."""
    import duckdb

    database = duckdb.connect()
    for table in TABLES:
        if (file := data / f"{table}.parquet").exists():
            database.sql(f"create view {table} as from '{file}'")
    return database


def with_times(pl: Any, frame: Any, pattern: str, *, utc: bool = False) -> Any:
    """Parses `ts`. Polars does this much faster by a stated pattern than while it reads."""
    times = pl.col("ts").str.to_datetime(pattern, time_unit="us", cache=False)
    return frame.lazy().with_columns(times.dt.replace_time_zone("UTC") if utc else times)


def duckdb_writes(query: str) -> Act:
    """In the query, `{data}` is the folder of the data."""

    def play(trial: Trial) -> Reader:
        database = duckdb_on(trial.data)
        with trial.timed():
            database.sql(f"copy ({query.format(data=trial.data)}) to 'out.parquet'")
        return written()

    return Act(play)


def polars_writes(query: Callable[[Any, Path], Any], *imports: str) -> Act:
    """The query is given Polars and the folder of the data. `imports` are those that it would make on the clock."""

    def play(trial: Trial) -> Reader:
        polars, *_ = map(import_module, ("polars", *imports))
        with trial.timed():
            query(polars, trial.data).lazy().sink_parquet("out.parquet", compression="snappy")
        return written()

    return Act(play)
