"""SQL over the loaded orders: steps, partitioned steps and `query`. DuckDB and Polars are given the same SQL."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from job import Act, Job, Reader, Trial, act, builds, define, published, totals, written
from measure import BINARY
from orders import ORDERS

from .common import TABLES, duckdb_on, duckdb_writes, loaded, polars_writes

AS_OF = "--as-of=2026-03-31"
DAILY = """
select cast(ts as date) as day, card_id, count(*) as orders, sum(amount) * {rate} as total
from orders where {chosen} group by cast(ts as date), card_id"""
HEADER = "/*---\npartition: { by: day, every: day, start: 2026-03-01 }\n---*/"


def in_polars(pl: Any, data: Path, query: str) -> Any:
    files = {table: data / f"{table}.parquet" for table in TABLES if table in query}
    return pl.SQLContext({table: pl.scan_parquet(file) for table, file in files.items()}).execute(query)


def step(name: str, work: str, query: str, after: Act = loaded) -> Job:
    peers = {"polars": polars_writes(lambda pl, data: in_polars(pl, data, query)), "duckdb": duckdb_writes(query)}
    return Job(name, work, ORDERS, builds("result", {"result.sql": query}, after), peers)


def question(name: str, work: str, query: str) -> Job:
    def of_rows(rows: list[dict[str, Any]]) -> Reader:
        import polars as pl

        return lambda: totals(pl.DataFrame(rows))

    def ours(trial: Trial) -> Reader:
        return of_rows(json.loads(trial.time_program(BINARY, "query", query, "--format=json")))

    def polars(trial: Trial) -> Reader:
        import polars as pl

        with trial.timed():
            rows = in_polars(pl, trial.data, query).collect().to_dicts()
        return of_rows(rows)

    def duckdb(trial: Trial) -> Reader:
        import duckdb

        database: Any = duckdb.connect()
        with trial.timed():
            result = database.sql(query.replace("from orders", f"from '{trial.data}/orders.parquet'"))
            rows = [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]
        return of_rows(rows)

    return Job(name, work, ORDERS, Act(ours, loaded), {"polars": Act(polars), "duckdb": Act(duckdb)})


def define_daily(rate: int) -> None:
    define({"daily.sql": HEADER + DAILY.format(rate=rate, chosen="ts >= $start and ts < $end")})


@act(after=loaded)
def partitions(trial: Trial) -> Reader:
    define_daily(rate=1)
    trial.time_tidegate("run", "daily", AS_OF)
    return published("daily")


@act(after=partitions)
def backfill(trial: Trial) -> Reader:
    define_daily(rate=2)
    trial.time_tidegate("backfill", "daily", "--from=2026-03-10", "--to=2026-03-16", "--code=current", AS_OF)
    return published("daily")


def days_in_duckdb(rate: int, first: int, last: int, after: Act | None = None) -> Act:
    """One query for all of these days of March, which writes a folder for each."""

    def play(trial: Trial) -> Reader:
        database = duckdb_on(trial.data)
        query = DAILY.format(rate=rate, chosen=f"ts >= '2026-03-{first:02}' and ts < '2026-03-{last + 1:02}'")
        with trial.timed():
            forget(first, last)
            database.sql(f"copy ({query}) to 'days' (format parquet, partition_by day, append)")
        return written("days/")

    return Act(play, after)


def days_in_polars(rate: int, first: int, last: int, after: Act | None = None) -> Act:
    def play(trial: Trial) -> Reader:
        import polars as pl

        start, end = (datetime(2026, 3, day, tzinfo=UTC) for day in (first, last + 1))
        with trial.timed():
            forget(first, last)
            orders = pl.scan_parquet(trial.data / "orders.parquet").filter(pl.col("ts").is_between(start, end, "left"))
            groups = orders.group_by(pl.col("ts").dt.date().alias("day"), "card_id")
            days = groups.agg(orders=pl.len(), total=pl.col("amount").sum() * rate)
            days.sink_parquet(pl.PartitionBy("days", key="day"), compression="snappy", mkdir=True)
        return written("days/")

    return Act(play, after)


def forget(first: int, last: int) -> None:
    for day in range(first, last + 1):
        shutil.rmtree(f"days/day=2026-03-{day:02}", ignore_errors=True)


BY_DAY = {"polars": days_in_polars, "duckdb": days_in_duckdb}
MONTH = {name: days(1, 1, 30) for name, days in BY_DAY.items()}
WEEK = {name: days(2, 10, 16, MONTH[name]) for name, days in BY_DAY.items()}
PARTITIONS = Job("partitions", "each card's totals, in 30 daily partitions", ORDERS, partitions, MONTH)
AGGREGATE = step(
    "sql-aggregate",
    "a step with four aggregates for each card",
    """select card_id, count(*) as n, sum(amount) as total, avg(items) as mean, max(ts) as latest
       from orders group by card_id""",
)
JOBS = [
    step("sql-filter", "a step that keeps most rows, whole", "select * from orders where amount > 500"),
    AGGREGATE,
    step(
        "sql-distinct",
        "a step that counts each card's orders and distinct countries",
        "select card_id, count(*) as n, count(distinct country) as countries from orders group by card_id",
    ),
    step(
        "sql-median",
        "a step with each card's median",
        "select card_id, median(amount) as middle from orders group by card_id",
    ),
    step(
        "sql-join",
        "a step that joins each order to an aggregate of the spine",
        """with cards as (select card_id, avg(label) as risk from spine group by card_id)
           select order_id, ts, amount, risk from orders left join cards on orders.card_id = cards.card_id""",
    ),
    step(
        "sql-rank",
        "a step that keeps each card's last three orders",
        """with ranked as (select order_id, card_id, amount,
                                  row_number() over (partition by card_id order by ts desc) as place from orders)
           select * from ranked where place <= 3""",
    ),
    PARTITIONS,
    Job("backfill", "`backfill` a week of those with new code", ORDERS, backfill, WEEK),
    question(
        "query-summary",
        "`query` the totals by country and payment",
        "select country, payment, count(*) as n, avg(amount) as mean from orders group by country, payment",
    ),
    question("query-one", "`query` one order", "select order_id, amount, email from orders where order_id = 4321"),
]
