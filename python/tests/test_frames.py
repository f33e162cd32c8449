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


def test_a_large_frame_sends_only_what_is_needed(tmp_path, shop, write, monkeypatch):
    project = tidegate.init(tmp_path / "loans", example="loans")
    project.run()
    loans = project.read("loans").to_polars().rename(str.upper).with_columns(prediction=1)
    write("assets/last.yaml", "features: {from: orders, entity: card, time: ts, values: {paid: amount}}")
    shop.run()
    orders = shop.query("select 'x' as note, ts as at, card, id from orders").to_polars()

    def answers():
        return project.model("repayment").predict(loans).to_arrow(), shop.features(orders, "last", time="at").to_arrow()

    whole, sent, rows = answers(), [], tidegate._binary.rows
    monkeypatch.setattr(tidegate._project, "_LARGE", 0)
    monkeypatch.setattr(tidegate._binary, "_MAPPED", 0)
    monkeypatch.setattr(tidegate._binary, "rows", lambda words, given: sent.append(given.names) or rows(words, given))
    assert answers() == whole
    assert whole[0].column_names == [*loans.columns, "prediction_2"]
    assert "REPAID" not in sent[0] and sent[1] == ["at", "card", "id"]
    with pytest.raises(tidegate.ProjectError, match="`card`"):
        shop.features(orders.drop("card"), "last", time="at")


def test_a_frame_of_many_batches_is_checked_to_its_last_row(write):
    contract = write("orders.yaml", "columns: {day: {type: date}, id: {max: 149998}}")
    # Only the last row shows that days come before months, and then all must be read again.
    frame = pl.DataFrame({"id": range(150_000), "day": ["01/02/2026"] * 149_999 + ["13/02/2026"]})
    with pytest.raises(tidegate.GateStopped) as stop:
        tidegate.check(frame, contract)
    failed = [(check.name, check.observed) for check in stop.value.report["orders"].checks if check.outcome == "fail"]
    assert (failed, stop.value.report["orders"].rows) == ([("id.max", 1)], 150_000)


def test_a_wrong_contract_is_told_though_the_frame_was_never_read():
    with pytest.raises(tidegate.ProjectError, match=r"absent\.yaml"):
        tidegate.check(pl.DataFrame({"id": range(500_000)}), "absent.yaml")


def test_a_polars_frame_comes_back_as_it_was_given(shop, write):
    write("assets/last.yaml", "features: {from: orders, entity: card, time: ts, values: {paid: amount}}")
    shop.run()
    frame = shop.query("select card, ts from orders").to_polars().with_columns(size=pl.lit("s", pl.Enum(["s", "m"])))
    before, joined = frame.clone(), shop.features(frame, "last", time="ts")
    frame.drop_in_place("size")
    assert joined.to_polars().drop("paid").equals(before)
    assert (len(joined), joined.to_arrow().column_names) == (3, ["card", "ts", "size", "paid"])
    assert "size" in repr(joined)
