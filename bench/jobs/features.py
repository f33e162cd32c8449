"""Point-in-time features for each row of the spine: its card's latest order, and four windows over its orders."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from job import Job, Reader, Shape, Trial, act, builds, written
from orders import ORDERS

from .common import duckdb_writes, loaded, polars_writes

LATEST = ["amount", "account_age", "items"]
LAST_ORDER = """
features:
  from: orders
  entity: card_id
  time: ts
  ttl: 2d
  values: { amount: amount, account_age: account_age, items: items }
"""
WINDOWED = ["orders_1h", "amount_24h", "mean_amount_7d", "max_amount_7d"]
ACTIVITY = """
features:
  from: orders
  entity: card_id
  time: ts
  values:
    orders_1h: count(*) over 1h
    amount_24h: sum(amount) over 24h
    mean_amount_7d: avg(amount) over 7d
    max_amount_7d: max(amount) over 7d
"""


def training_set(group: str, rows: str = "spine") -> dict[str, str]:
    return {"group.yaml": group, "training.yaml": f"training_set: {{ from: {rows}, time: ts, features: group }}"}


def latest_in_polars(pl: Any, data: Path, spine: Any = None) -> Any:
    spine = pl.scan_parquet(data / "spine.parquet") if spine is None else spine
    orders = pl.scan_parquet(data / "orders.parquet").select("card_id", "ts", *LATEST).sort("ts")
    return spine.sort("ts").join_asof(orders, on="ts", by="card_id", tolerance="48h", check_sortedness=False)


@act()
def latest_in_pandas(trial: Trial) -> Reader:
    import pandas as pd
    import pyarrow.dataset
    import pyarrow.parquet  # noqa: F401

    with trial.timed():
        spine = pd.read_parquet(trial.data / "spine.parquet").sort_values("ts")
        orders = pd.read_parquet(trial.data / "orders.parquet", columns=["card_id", "ts", *LATEST]).sort_values("ts")
        pd.merge_asof(spine, orders, on="ts", by="card_id", tolerance=pd.Timedelta(days=2)).to_parquet("out.parquet")
    return written()


LATEST_IN_SQL = f"""
    select spine.*, {", ".join(f"if(spine.ts - orders.ts <= interval 48 hour, {v}, null) as {v}" for v in LATEST)}
    from spine asof left join orders on spine.card_id = orders.card_id and spine.ts >= orders.ts"""


def windows_in_sql(events: str) -> str:
    """The events with their features. One with no `amount` is not an order."""
    hour, day, week = (
        f"(partition by card_id order by ts range between interval {hours} hour preceding"
        " and interval 1 microsecond preceding)"
        for hours in (1, 24, 168)
    )
    return f"""(
        select *, count(amount) over {hour} as orders_1h, coalesce(sum(amount) over {day}, 0) as amount_24h,
               avg(amount) over {week} as mean_amount_7d, max(amount) over {week} as max_amount_7d
        from ({events}))"""


def with_windows(pl: Any, events: Any) -> Any:
    """The same in Polars."""

    def rolling(values: Any, kind: str, hours: int) -> Any:
        return getattr(values, f"rolling_{kind}_by")("ts", f"{hours}h", closed="left").over("card_id")

    amount = pl.col("amount")
    return events.sort("card_id", "ts").with_columns(
        orders_1h=rolling(amount.is_not_null().cast(pl.Int64), "sum", 1).fill_null(0),
        amount_24h=rolling(amount, "sum", 24).fill_null(0),
        mean_amount_7d=rolling(amount, "mean", 168),
        max_amount_7d=rolling(amount, "max", 168),
    )


def windows_by_rolling(pl: Any, data: Path) -> Any:
    orders = pl.scan_parquet(data / "orders.parquet").select("card_id", "ts", "amount")
    events = pl.concat([orders, pl.scan_parquet(data / "spine.parquet")], how="diagonal")
    return with_windows(pl, events).filter(pl.col("id").is_not_null()).drop("amount")


def windows_by_join(pl: Any, data: Path) -> Any:
    spine = pl.scan_parquet(data / "spine.parquet")
    orders = pl.scan_parquet(data / "orders.parquet").select("card_id", "amount", ordered="ts")
    amount, age = pl.col("amount"), pl.col("ts") - pl.col("ordered")
    hour, day, week = (age <= pl.duration(hours=hours) for hours in (1, 24, 168))
    pairs = spine.drop("label").join(orders, on="card_id").filter(age > pl.duration(), week)
    values = dict(zip(WINDOWED, [hour.sum(), (amount * day).sum(), amount.mean(), amount.max()], strict=True))
    joined = spine.join(pairs.group_by("id").agg(**values), on="id", how="left")
    return joined.with_columns(pl.col("orders_1h", "amount_24h").fill_null(0))


ASOF = Job(
    "asof",
    "the latest values for a fifth as many rows",
    ORDERS,
    builds("training", training_set(LAST_ORDER), loaded),
    {"polars": polars_writes(latest_in_polars), "duckdb": duckdb_writes(LATEST_IN_SQL), "pandas": latest_in_pandas},
    target=2,
)
EVENTS = "select card_id, ts, amount from orders union all by name from spine"
SORTING_PEERS = {
    "polars": polars_writes(windows_by_rolling),
    "duckdb": duckdb_writes(f"select * exclude (amount) from {windows_in_sql(EVENTS)} where id is not null"),
}
WINDOWS = Job(
    "windows",
    "four windows for a fifth as many rows",
    ORDERS,
    builds("training", training_set(ACTIVITY), loaded),
    {"polars-join": polars_writes(windows_by_join), **SORTING_PEERS},
    target=2,
)


def windows(shape: Shape) -> Job:
    """The join makes every pair of a card's rows, so with hot cards it is far from the fastest, and goes last."""
    return WINDOWS if shape.skew <= 2 else replace(WINDOWS, peers={**SORTING_PEERS, **WINDOWS.peers})
