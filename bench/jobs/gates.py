"""A contract of ten columns, checked on the orders."""

from typing import Any

from job import Answer, Job, Reader, Trial, act, define
from orders import ORDERS, PAYMENTS

from .common import duckdb_on

REQUIRED = ["order_id", "ts", "card_id", "amount", "payment", "country", "is_fraud"]
COUNTRY, EMAIL = "[A-Z]{2}", r"[^@ ]+@[^@ ]+\.[a-z]+"
CONTRACT = f"""
source: {{ files: data/orders.parquet }}
columns:
  order_id: {{ required: true, unique: true }}
  ts: {{ required: true }}
  card_id: {{ required: true }}
  amount: {{ required: true, min: 1, max: 1000000 }}
  account_age: {{ min: 0, max_null: 0.01 }}
  items: {{ min: 1, max: 100 }}
  payment: {{ required: true, allowed: {list(PAYMENTS)} }}
  country: {{ required: true, pattern: '{COUNTRY}' }}
  email: {{ pattern: '{EMAIL}' }}
  is_fraud: {{ required: true, allowed: [0, 1] }}
checks:
  - amount / items >= 0.05
  - median(amount) between 500 and 5000
  - avg(is_fraud) < 0.2
  - count(distinct is_fraud) = 2
  - count(*) >= 1000
"""
# The parts of the answer besides `broken`, and how the name of the check that observes each one starts.
OBSERVED = {
    "median": "median(",
    "fraud": "avg(",
    "blank ages": "account_age.max_null",
    "classes": "count(distinct",
    "rows": "count(*)",
}


def observations(report: Any) -> Answer:
    checks = report["assets"][0]["checks"]
    seen = {
        part: one["observed"] for part, start in OBSERVED.items() for one in checks if one["name"].startswith(start)
    }
    return seen | {"broken": sum(check["outcome"] == "fail" for check in checks)}


def answer_of(row: tuple[float, ...]) -> Reader:
    return lambda: dict(zip(["broken", *OBSERVED], row, strict=True))


@act()
def ours(trial: Trial) -> Reader:
    define({"orders.yaml": CONTRACT})
    report = trial.time_tidegate("check", str(trial.data / "orders.parquet"), "--against", "assets/orders.yaml")
    return lambda: observations(report)


def check_in_polars(pl: Any, orders: Any) -> Reader:
    amount, age, items, fraud = map(pl.col, ("amount", "account_age", "items", "is_fraud"))
    rules = [
        amount.is_between(1, 1_000_000),
        age >= 0,
        items.is_between(1, 100),
        pl.col("payment").is_in(list(PAYMENTS)),
        pl.col("country").str.contains(f"^{COUNTRY}$"),
        pl.col("email").str.contains(f"^{EMAIL}$"),
        fraud.is_in([0, 1]),
        amount / items >= 0.05,
    ]
    broken = [pl.len() - pl.col("order_id").n_unique(), pl.col(REQUIRED).null_count(), *((~r).sum() for r in rules)]
    parts = [pl.sum_horizontal(broken), amount.median(), fraud.mean(), age.null_count() / pl.len(), fraud.n_unique()]
    return answer_of(orders.select(p.alias(str(i)) for i, p in enumerate([*parts, pl.len()])).collect().row(0))


@act()
def polars(trial: Trial) -> Reader:
    import polars as pl

    with trial.timed():
        return check_in_polars(pl, pl.scan_parquet(trial.data / "orders.parquet"))


@act()
def duckdb(trial: Trial) -> Reader:
    rules = [
        "amount between 1 and 1000000",
        "account_age >= 0",
        "items between 1 and 100",
        f"payment in {tuple(PAYMENTS)}",
        f"regexp_matches(country, '^{COUNTRY}$')",
        f"regexp_matches(email, '^{EMAIL}$')",
        "is_fraud in (0, 1)",
        "amount / items >= 0.05",
    ]
    broken = [f"count(*) filter (not ({rule}))" for rule in rules] + [f"count(*) - count({name})" for name in REQUIRED]
    database = duckdb_on(trial.data)
    query = f"""
        select count(order_id) - count(distinct order_id) + {" + ".join(broken)},
               median(amount), avg(is_fraud), 1 - count(account_age) / count(*), count(distinct is_fraud), count(*)
        from orders"""
    with trial.timed():
        return answer_of(database.sql(query).fetchall()[0])


GATES = Job("gates", "`check` a contract of ten columns", ORDERS, ours, {"polars": polars, "duckdb": duckdb}, target=2)
