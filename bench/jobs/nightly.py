"""The whole line: daily CSV files, a gate, an upsert, four windows, a stored training set and a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from job import Act, Job, Reader, Shape, Trial, act, define, published, written
from orders import CSV_TIME, ORDERS, PAYMENTS

from .common import with_times
from .features import ACTIVITY, WINDOWED, training_set, windows_in_sql, with_windows
from .models import INPUTS, LABELLED, auc_of, estimator, fit, model, tolerance

SOURCE = f"""
source: {{ files: data/days/*.csv }}
key: order_id
upsert: {{ order_by: seq }}
columns:
  ts: {{ type: timestamp, required: true }}
  card_id: {{ required: true }}
  amount: {{ type: float, required: true, min: 1 }}
  account_age: {{ min: 0 }}
  payment: {{ allowed: {list(PAYMENTS)} }}
checks:
  - median(amount) between 500 and 5000
"""
ASSETS = {
    "orders.yaml": SOURCE,
    "labelled.sql": LABELLED,
    # As for the peers, a correction counts as always known.
    **training_set(ACTIVITY + "  known_at: ts\n", "labelled"),
    **model("training", INPUTS + WINDOWED),
}
KEPT = ["order_id", "card_id", "ts", *INPUTS, "is_fraud"]


def to_a_model(trial: Trial) -> Reader:
    report = trial.time_tidegate("run", "fraud")
    return lambda: published("training")() | auc_of(report)


@act()
def nightly(trial: Trial) -> Reader:
    define(ASSETS)
    for day in trial.data.glob("days/*.csv"):
        trial.receive(f"days/{day.name}")
    return to_a_model(trial)


@act(after=nightly)
def next_day(trial: Trial) -> Reader:
    trial.receive("next_day.csv", "days/2026-03-31.csv")
    return to_a_model(trial)


def in_duckdb() -> Callable[[list[str]], Any]:
    import duckdb
    import polars as pl

    def prepare(files: list[str]) -> Any:
        database = duckdb.connect()
        database.sql(f"create table raw as from read_csv({files})")
        broken, median = database.sql(f"""
            select count(*) filter (order_id is null or ts is null or card_id is null or amount is null
                                    or amount < 1 or account_age < 0 or payment not in {tuple(PAYMENTS)}),
                   median(amount)
            from raw""").fetchall()[0]
        assert not broken and 500 <= median <= 5000
        corrected = "select order_id, max(seq) as seq from raw group by order_id having count(*) > 1"
        winners = f"from raw anti join ({corrected}) newest on raw.order_id = newest.order_id and raw.seq < newest.seq"
        database.sql(f"copy ({winners}) to 'orders.parquet'")
        events = windows_in_sql(f"select {', '.join(KEPT)} from 'orders.parquet'")
        database.sql(f"copy (from {events} where order_id % 5 = 0) to 'out.parquet'")
        database.close()
        return pl.read_parquet("out.parquet")

    return prepare


def in_polars() -> Callable[[list[str]], Any]:
    import polars as pl

    def prepare(files: list[str]) -> Any:
        raw = with_times(pl, pl.scan_csv(files), CSV_TIME, utc=True).collect()
        amount, seq = pl.col("amount"), pl.col("seq")
        blank = pl.col("order_id", "ts", "card_id", "amount").is_null()
        wrong = pl.any_horizontal(
            blank, amount < 1, pl.col("account_age") < 0, ~pl.col("payment").is_in(list(PAYMENTS))
        )
        broken, median = raw.select(broken=wrong.sum(), median=amount.median()).row(0)
        assert not broken and 500 <= median <= 5000
        orders = raw.filter(seq == seq.max().over("order_id"))
        orders.write_parquet("orders.parquet", compression="snappy")
        training = with_windows(pl, orders.lazy().select(KEPT)).filter(pl.col("order_id") % 5 == 0).collect()
        training.write_parquet("out.parquet", compression="snappy")
        return training

    return prepare


def by_hand(*patterns: str) -> dict[str, Act]:
    """The peers keep nothing from night to night, so they always read every file."""

    def peer(library: Callable[[], Callable[[list[str]], Any]]) -> Act:
        def play(trial: Trial) -> Reader:
            prepare, learner = library(), estimator()
            with trial.timed():
                auc = fit(learner, prepare([str(Path(trial.data, files)) for files in patterns]), INPUTS + WINDOWED)
            return lambda: written()() | auc

        return Act(play)

    return {"duckdb": peer(in_duckdb), "polars": peer(in_polars)}


def jobs(shape: Shape) -> list[Job]:
    month, more, near = by_hand("days/*.csv"), by_hand("days/*.csv", "next_day.csv"), tolerance(shape)
    return [
        Job(
            "nightly", "30 days of CSV, through an upsert and four windows, to a model", ORDERS, nightly, month, 2, near
        ),
        Job("next-day", "one more day's file, to a new model", ORDERS, next_day, more, 5, near),
    ]
