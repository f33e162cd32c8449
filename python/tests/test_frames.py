"""Checking frames, and adding features and predictions to them."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tidegate


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_any_frame_is_checked(write, kind):
    contract = write("orders.yaml", "key: id\ncolumns: {amount: {min: 1}, card: {allowed: [a, b]}}")
    good = {"id": [1, 2], "card": ["a", "b"], "amount": [1.5, None]}
    assert tidegate.check(kind(good), contract).status == "passed"
    with pytest.raises(tidegate.GateStopped, match=r"amount\.min"):
        tidegate.check(kind({**good, "amount": [1.5, 0.5]}), contract)


def test_what_is_no_frame_is_refused():
    with pytest.raises(tidegate.ProjectError, match="a `list` is not"):
        tidegate.check([1], "orders.yaml")


def test_features_are_joined_as_of_each_row(shop, write):
    write("assets/activity.yaml", "features: {from: orders, entity: card, time: ts, values: {seen: count(*) over 1h}}")
    shop.run()
    times = pd.to_datetime(["2026-03-01T10:45Z", "2026-03-01T10:45Z", "2026-03-01T10:15Z"])
    joined = shop.features(pd.DataFrame({"card": ["a", "b", "a"], "at": times}), ["activity"], time="at")
    assert joined.to_pandas()[["card", "seen"]].to_dict("list") == {"card": ["a", "b", "a"], "seen": [2, 0, 1]}


def test_the_loans_example_predicts(tmp_path):
    project = tidegate.init(tmp_path / "loans", example="loans")
    assert project.run()["repayment"].metrics["auc"] > 0.7
    loans = project.query("select * from loans order by application_id desc").to_polars()
    scored = project.model("repayment").predict(loans.drop("repaid")).to_polars()
    assert scored["application_id"].equals(loans["application_id"])
    chances = scored["prediction"]
    assert chances.filter(loans["repaid"] == 1).mean() > chances.filter(loans["repaid"] == 0).mean()
    assert "auc" in repr(project.model("repayment@1").show())
