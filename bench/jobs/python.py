"""Python steps, and the Python package. A call of the package is timed as a peer is, and includes the program's run."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from job import Act, Data, Job, Reader, Shape, Trial, act, builds, define, tidegate, totals, written
from orders import ORDERS

from . import features, gates, models
from .common import loaded, polars_writes

STEP = """
import polars as pl

def result(orders: pl.DataFrame) -> pl.DataFrame:
    return orders.filter(pl.col("amount") > 500).with_columns(each=pl.col("amount") / pl.col("items"))
"""
LINKS = 9
LINK = {"py": "import polars as pl\n\ndef t{0}(t{1}: pl.DataFrame):\n    return t{1}\n", "sql": "select * from t{1}"}


def step_by_hand(pl: Any, data: Path) -> Any:
    orders = pl.scan_parquet(data / "orders.parquet")
    return orders.filter(pl.col("amount") > 500).with_columns(each=pl.col("amount") / pl.col("items"))


def make_floats(shape: Shape, _: Path) -> None:
    import numpy as np
    import polars as pl

    pl.DataFrame(np.random.default_rng(shape.seed).random((shape.rows // 10, 10))).write_parquet("t0.parquet")


FLOATS = Data("floats", make_floats)
FIRST_LINK = builds("t0", {"t0.yaml": "source: { files: data/t0.parquet }"}, receives=("t0.parquet",))


@act()
def chain_by_hand(trial: Trial) -> Reader:
    import polars as pl

    with trial.timed():
        frame = pl.read_parquet(trial.data / "t0.parquet")
        for link in range(1, LINKS + 1):
            frame.write_parquet(f"t{link}.parquet", compression="snappy")
    return written(f"t{LINKS}.parquet")


def chain(name: str, kind: str) -> Job:
    links = {f"t{link}.{kind}": LINK[kind].format(link, link - 1) for link in range(1, LINKS + 1)}
    work = f"{LINKS} `.{kind}` steps in a row, each passing on a tenth as many rows of ten floats"
    return Job(name, work, FLOATS, builds(f"t{LINKS}", links, FIRST_LINK), {"polars": chain_by_hand})


def call(work: Callable[[Any, Any], Any], after: Act, given: str | None = None) -> Act:
    """The work has the project and the `given` file as a Polars frame, and returns a table."""

    def play(trial: Trial) -> Reader:
        import polars as pl

        import tidegate as package

        frame = pl.read_parquet(trial.data / given) if given else None
        with trial.timed(with_child=True):
            result = work(package.Project(), frame).to_polars()
        return lambda: totals(result)

    return Act(play, after)


@act()
def read_by_hand(trial: Trial) -> Reader:
    import polars as pl

    with trial.timed():
        frame = pl.read_parquet(trial.data / "orders.parquet")
    return lambda: totals(frame)


@act(after=loaded)
def with_a_group(_: Trial) -> None:
    define({"group.yaml": features.LAST_ORDER})
    tidegate("run")


@act()
def features_by_hand(trial: Trial) -> Reader:
    import polars as pl

    spine = pl.read_parquet(trial.data / "spine.parquet")
    with trial.timed():
        frame = features.latest_in_polars(pl, trial.data, spine.lazy()).collect()
    return lambda: totals(frame)


@act(after=models.TRAINED["logistic"][1])
def predict_by_hand(trial: Trial) -> Reader:
    import polars as pl

    orders, learner = pl.read_parquet(trial.data / "orders.parquet"), pickle.loads(Path("model.pickle").read_bytes())
    with trial.timed():
        frame = models.with_predictions(learner, orders)
    return lambda: totals(frame)


@act()
def check(trial: Trial) -> Reader:
    import polars as pl

    import tidegate as package

    define({"orders.yaml": gates.CONTRACT})
    orders = pl.read_parquet(trial.data / "orders.parquet")
    with trial.timed(with_child=True):
        report = package.check(orders, "assets/orders.yaml")
    return lambda: gates.observations(report.json)


@act()
def check_by_hand(trial: Trial) -> Reader:
    import polars as pl

    orders = pl.read_parquet(trial.data / "orders.parquet")
    with trial.timed():
        return gates.check_in_polars(pl, orders.lazy())


def jobs(shape: Shape) -> list[Job]:
    step, trained = builds("result", {"result.py": STEP}, loaded), models.TRAINED["logistic"][0]
    lazy = builds("result", {"result.py": STEP.replace("DataFrame", "LazyFrame")}, loaded)
    read = call(lambda project, _: project.read("orders"), loaded)
    join = call(lambda project, spine: project.features(spine, "group", time="ts"), with_a_group, "spine.parquet")
    predict = call(lambda project, orders: project.model("fraud").predict(orders), trained, "orders.parquet")
    return [
        Job("python-step", "a Polars step that keeps most rows", ORDERS, step, {"polars": polars_writes(step_by_hand)}),
        Job("python-lazy", "the same step on a lazy frame", ORDERS, lazy, {"polars": polars_writes(step_by_hand)}),
        chain("python-chain", "py"),
        chain("sql-chain", "sql"),
        Job("python-read", "`read` the orders into Polars", ORDERS, read, {"polars": read_by_hand}),
        Job("python-features", "`features`: as `asof`, for a frame", ORDERS, join, {"polars": features_by_hand}),
        Job(
            "python-predict",
            "`predict` for a frame of the orders",
            ORDERS,
            predict,
            {"scikit-learn": predict_by_hand},
            tolerance=models.tolerance(shape),
        ),
        Job("python-check", "`check`: as `gates`, for a frame", ORDERS, check, {"polars": check_by_hand}),
    ]
