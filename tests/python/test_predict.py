"""`/predict`: equal to offline, through new champions and edits, and the log that it leaves."""

import json
import os
from datetime import timedelta

import pytest
from serving import AS_OF, CARD, LATER, ORDERS, START, Server, deliver, eventually, load, orders, shop

TRAINING = """
training_set:
  from: labelled
  time: ts
  features: [card.last, card.n, card.total, {group: shops, on: {shop: place}, prefix: shop_}]
  derive: {share: "amount / nullif(total, 0) * $scale", hour: "extract(hour from ts)"}
key: id
"""
INPUTS = "[amount, last, n, share, shop_mean, shop_last]"
MODEL = f"model: {{from: training, label: fraud, inputs: {INPUTS}, algorithm: logistic, promote_if: ['true']}}"
PYTHON = f"""
# ---
# model: {{from: training, label: fraud, inputs: {INPUTS}}}
# ---
import pyarrow as pa


class Sum:
    def predict(self, rows):
        return [sum(value or 0 for value in row.values()) % 1 for row in rows.to_pylist()]


def summed(train: pa.Table):
    return Sum()
"""
ROW = {"card": "c1", "place": 1, "amount": 50.0, "ts": LATER}


@pytest.fixture
def trained(project):
    shop(project)
    project.environment["TIDEGATE_PYTHON"] = os.environ["TIDEGATE_PYTHON"]
    project.write("tidegate.yaml", "name: shop\nvars: {scale: 2}")
    values = "{mean: avg(amount) over 2h, last: amount}"
    project.write("assets/shops.yaml", f"features: {{from: orders, entity: shop, time: ts, values: {values}}}")
    project.write("assets/labelled.sql", "select id, card, shop as place, ts, amount, fraud from orders")
    project.write("assets/training.yaml", TRAINING)
    project.write("assets/fraud.yaml", MODEL)
    run(project)
    return project


def run(project, status=0):
    report = json.loads(project.tidegate("run", "--json", "--as-of", AS_OF, status=status))
    return {asset["name"]: asset for asset in report["assets"]}


def request(order):
    return {name: order[name] for name in ["id", "card", "ts", "amount"]} | {"place": order["shop"]}


def test_predictions_equal_offline_even_after_their_own_events_are_pushed(trained):
    """Some of them happened before the last run."""
    trained.write("assets/summed.py", PYTHON)
    trained.write("assets/kept.sql", "select *, 1 as one from training where amount > 1")
    trained.write("assets/trees.yaml", MODEL.replace("logistic", "boosted_trees").replace("training", "kept"))
    run(trained)
    new, models = list(orders(60, 1000, START + timedelta(hours=23.5), 4800)), ["fraud", "summed", "trees"]
    with Server(trained) as server:
        assert server.push(new)[0] == 200
        served = {model: server.predict([request(order) for order in new], model)["predictions"] for model in models}
    trained.tidegate("run", "training", "--as-of", "2026-05-02T01:00:00Z")
    rows = trained.tidegate("query", "select * from training where id >= 1000 order by id", "--format", "parquet")
    trained.path("rows.parquet").write_bytes(rows)
    for model in models:
        offline = json.loads(trained.tidegate("model", "predict", model, "rows.parquet", "--json"))
        assert served[model] == [row["prediction"] for row in offline] and len(set(served[model])) > 5


def test_a_row_with_only_a_date_gets_the_features_of_its_midnight(trained):
    labelled = "select id, card, shop as place, cast(ts as date) + 1 as ts, amount, fraud from orders"
    trained.write("assets/labelled.sql", labelled)
    trained.write("assets/training.yaml", TRAINING.replace(', hour: "extract(hour from ts)"', ""))
    trained.tidegate("run", "--as-of", "2026-05-02T09:00:00Z")
    [(total,)] = trained.rows("select distinct total from training where card = 'c1'")
    dateless = {name: value for name, value in ROW.items() if name != "ts"}
    with Server(trained) as server:
        server.predict([ROW | {"ts": "2026-05-02"}, dateless], at="2026-05-02T10:00:00Z")
    logged = trained.rows("select cast(inputs['share'] as double) from meta.predictions")
    assert logged == [(50 / total * 2,)] * 2


def test_a_row_may_bring_any_feature_but_must_bring_the_rest(trained):
    given = {"amount": 50, "last": None, "n": 2.5, "share": 0.5, "shop_mean": 60, "shop_last": 1}
    with Server(trained) as server:
        ids = server.predict([ROW, ROW | {"total": 25, "unused": "x"}, given])["ids"]
        timeless = {name: value for name, value in ROW.items() if name != "ts"}
        assert server.predict([timeless], at=LATER)["predictions"] == server.predict([ROW])["predictions"]
        assert server.predict([])["predictions"] == []
        for row, cause in [
            ({"card": "c1", "place": 1}, "`amount`"),
            ({"amount": 1, "place": 1}, "`card`"),
            (ROW | {"amount": "much"}, "`amount`"),
            (ROW | {"card": ["4111-secret"]}, "`card`"),
            (ROW | {"ts": "2020-01-01"}, "before"),
        ]:
            status, reply = server.post("/predict/fraud", {"rows": [ROW, row]})
            assert status == 422 and cause in reply["error"]["message"] and "secret" not in str(reply), reply
        assert server.post("/predict/fruad", {"rows": [ROW]})[1]["error"]["hint"] == "did you mean `fraud`?"
        [[total]] = server.values(["card:total"], card=["c1"])
    logged = {row[0]: row[1:] for row in trained.rows("select id, inputs['share'], keys['card'] from meta.predictions")}
    assert [float(logged[id][0]) for id in ids] == [50 / total * 2, 4, 0.5]
    assert len(logged) == 5 and {card for _, card in logged.values()} == {"(private)"}


def test_the_champion_changes_under_load_with_no_failed_request(trained):
    def serves(version):
        eventually(lambda: server.predict([ROW])["version"] == version)

    with Server(trained) as server, load(lambda: server.post("/predict/fraud", {"rows": [ROW]})) as outcomes:
        trained.write("assets/fraud.yaml", MODEL.replace("logistic", "boosted_trees"))
        run(trained)
        serves(2)
        trained.write("assets/card.yaml", "features: {from: half typed")
        trained.tidegate("model", "rollback", "fraud")
        serves(1)
        assert "assets/card.yaml" in server.send("GET", "/")[1]["troubles"][0]
        trained.write("assets/card.yaml", CARD)
        eventually(lambda: not server.send("GET", "/health")[1]["stale"])
        trained.write("assets/fraud.yaml", MODEL.replace(", n,", ",") + "\nchecks: [auc > 0.999]")
        run(trained, status=1)
        serves(1)
    assert {status for status, _ in outcomes} == {200}
    answers = {(reply["version"], reply["predictions"][0]) for _, reply in outcomes}
    assert len(answers) == len({version for version, _ in answers})
    assert {reply["ids"][0] for _, reply in outcomes} <= {
        id for (id,) in trained.rows("select id from meta.predictions")
    }


def test_a_champion_keeps_its_own_definitions_when_its_successor_is_stopped(trained):
    with Server(trained) as server:
        assert (
            server.push([order | {"card": "c1"} for order in orders(3, 1000, START + timedelta(days=1), 60)])[0] == 200
        )
        before = server.predict([ROW])["predictions"]
        with load(lambda: server.post("/predict/fraud", {"rows": [ROW]})) as outcomes:
            trained.write("tidegate.yaml", "name: shop\nvars: {scale: 3}")
            trained.write("assets/training.yaml", TRAINING.replace("amount / ", "1 / "))
            trained.write("assets/card.yaml", CARD.replace("over 6h", "over 1h"))
            trained.write("assets/fraud.yaml", MODEL + "\nchecks: [auc > 0.999]")
            assert run(trained, status=1)["fraud"]["status"] == "stopped"
            eventually(lambda: server.values(["card:n"], card=["c1"])[0][0] <= 4)
    assert all(status == 200 and reply["predictions"] == before for status, reply in outcomes), outcomes[-1]
    with Server(trained) as server:
        assert server.predict([ROW])["predictions"] == before


SALES = "/*---\nkey: id\n---*/\nselect id, card, ts, amount from orders"
IN_PAISE = SALES.replace("amount", "amount * 100 as amount")
LOSES = MODEL.replace("'true'", "'false'")


def under_a_step(project, sql):
    project.write("assets/sales.sql", sql)
    project.write("assets/card.yaml", CARD.replace("from: orders", "from: sales").replace("last_shop: shop, ", ""))


def served_last(project, server):
    [id] = server.predict([ROW])["ids"]
    return float(project.rows(f"select inputs['last'] from meta.predictions where id = '{id}'")[0][0])


def order_of_c1(number, amount):
    return next(orders(1, number, START + timedelta(days=1, seconds=number))) | {"card": "c1", "amount": amount}


@pytest.mark.parametrize(("successor", "status"), [(LOSES, 0), (MODEL + "\nchecks: [auc > 0.999]", 1)])
def test_a_champion_keeps_its_own_steps_until_a_successor_takes_over(trained, successor, status):
    under_a_step(trained, SALES)
    trained.write("assets/fraud.yaml", MODEL.replace(", n,", ","))
    run(trained)
    with Server(trained) as server:
        assert server.push([order_of_c1(1000, 7.0)])[0] == 200
        eventually(lambda: served_last(trained, server) == 7)
        before = server.predict([ROW])["predictions"]
        with load(lambda: server.post("/predict/fraud", {"rows": [ROW]}), clients=1) as outcomes:
            under_a_step(trained, IN_PAISE)
            trained.write("assets/fraud.yaml", successor)
            assert "served by the earlier steps" in run(trained, status)["fraud"]["notices"][-1]
            eventually(lambda: server.values(["card:last"], card=["c1"]) == [[700]])
        assert all(status == 200 and reply["predictions"] == before for status, reply in outcomes), outcomes[-1]
        assert server.push([order_of_c1(1001, 8.0)])[0] == 200
        assert served_last(trained, server) == 8
    deliver(trained, "2.csv", [order_of_c1(1002, 9.0)])
    run(trained, status)
    with Server(trained) as server:
        assert served_last(trained, server) == 9
        trained.write("assets/fraud.yaml", MODEL)
        run(trained)
        eventually(lambda: served_last(trained, server) == 900)
        trained.tidegate("model", "rollback", "fraud")
        eventually(lambda: served_last(trained, server) == 9)


def test_an_edit_that_leaves_the_past_as_it_was_reaches_the_champion(trained):
    under_a_step(trained, SALES)
    trained.write("assets/fraud.yaml", MODEL.replace(", n,", ","))
    run(trained)
    under_a_step(trained, SALES.replace("amount", "case when id < 1000 then amount else amount / 100 end as amount"))
    trained.write("assets/fraud.yaml", LOSES)
    deliver(trained, "2.csv", [order_of_c1(1000, 700.0)])
    run(trained)
    with Server(trained) as server:
        assert served_last(trained, server) == 7


def test_a_champion_whose_earlier_steps_cannot_go_on_fails_the_run_until_someone_decides(trained):
    joined = " join (select distinct shop from orders) shops using (shop)"
    under_a_step(trained, SALES + joined)
    trained.write("assets/fraud.yaml", MODEL.replace(", n,", ","))
    run(trained)
    with Server(trained) as server:
        before = served_last(trained, server)
        under_a_step(trained, IN_PAISE + joined)
        trained.write("assets/fraud.yaml", LOSES)
        assert "served from version 1, with no new rows" in run(trained, status=3)["fraud"]["error"]
        assert served_last(trained, server) == before
        trained.tidegate("accept", "card", "--reason", "it was trained on the wrong unit")
        run(trained)
        eventually(lambda: served_last(trained, server) == before * 100)


def test_a_champion_outlives_the_step_under_its_group(trained):
    under_a_step(trained, SALES)
    trained.write("assets/fraud.yaml", MODEL.replace(", n,", ","))
    run(trained)
    trained.path("assets/sales.sql").unlink()
    trained.write("assets/card.yaml", CARD)
    trained.write("assets/fraud.yaml", LOSES)
    deliver(trained, "2.csv", [order_of_c1(1000, 7.0)])
    run(trained)
    with Server(trained) as server:
        assert served_last(trained, server) == 7


def test_nothing_else_may_take_a_models_name(trained):
    trained.path("assets/fraud.yaml").unlink()
    trained.write("assets/fraud.sql", "select 1 as n")
    trained.tidegate("run", status=2)
    assert b"`fraud` is the name of a model" in trained.printed[-1]
    assert b"fraud@1" in trained.tidegate("model", "list")


def test_a_logged_prediction_is_explained_until_gc_takes_it(trained):
    with Server(trained) as server:
        reply = server.predict([ROW | {"amount": 20.0}, ROW])
        explain = ["model", "explain", "fraud", "--json", "--prediction", reply["ids"][1]]
        explained = json.loads(trained.tidegate(*explain))
        assert (explained["prediction"], explained["values"]["amount"]) == (reply["predictions"][1], "50.0")
        trained.tidegate("gc")
        assert trained.rows("select count(*) from meta.predictions") == [(2,)]
        trained.write("tidegate.yaml", "name: shop\nvars: {scale: 2}\nretain: 0s")
        trained.tidegate("gc")
        trained.tidegate(*explain, status=2)
        ids = server.predict([ROW])["ids"]
    [log] = trained.folder.glob(".tidegate/default/predictions/fraud/*.jsonl")
    log.write_bytes(log.read_bytes() + b'{"id":"cut sho')
    assert trained.rows("select id from meta.predictions") == [(ids[0],)]


def test_a_column_that_becomes_private_is_hidden_in_what_was_logged(trained):
    with Server(trained) as server:
        server.predict([ROW])
    logged = "select inputs['amount'], inputs['share'] = '(private)', inputs['n'] = '(private)' from meta.predictions"
    assert trained.rows(logged) == [("50.0", False, False)]
    trained.write("assets/orders.yaml", ORDERS.replace("min: 0", "min: 0, pii: true"))
    assert trained.rows(logged) == [("(private)", True, False)]


def test_a_python_model_is_unpickled_once_for_each_version(trained):
    counting = PYTHON.replace("class Sum:", "class Sum:\n    def __reduce__(self):\n        return load, ()\n")
    counting += "\n\ndef load():\n    print(file=open('loads', 'a'))\n    return Sum()\n"
    trained.write("assets/summed.py", counting)
    run(trained)
    with Server(trained) as server:
        loads, first = trained.path("loads").read_text(), server.predict([ROW], "summed")
        assert server.predict([ROW], "summed")["predictions"] == first["predictions"]
        assert trained.path("loads").read_text() == loads
        trained.write(
            "assets/summed.py", counting.replace("% 1", "* 0").replace("fraud,", "fraud, promote_if: ['true'],")
        )
        run(trained)
        eventually(lambda: server.predict([ROW], "summed")["predictions"] == [0] != first["predictions"])


def test_a_run_notices_an_input_in_the_wrong_unit_and_nothing_else(trained):
    usual = trained.query("select * from training").select(INPUTS.strip("[]").split(", ")).to_pylist()
    with Server(trained) as server:
        server.predict(usual)
        assert "notices" not in run(trained)["fraud"]
        server.predict([row | {"amount": row["amount"] * 100} for row in usual * 4])
    [notice] = run(trained)["fraud"]["notices"]
    assert notice.startswith("`amount` is not as in training") and "100" in notice
    assert notice.encode() in trained.tidegate("model", "show", "fraud")


def test_skew_is_alerted_once_by_a_server_or_a_run_and_so_is_its_end(trained):
    def alerts():
        return [json.loads(line) for line in trained.path("paged").read_text().split("\n")[:-1]]

    trained.write("tidegate.yaml", "name: shop\nvars: {scale: 2}\nalerts: {command: [sh, -c, 'cat >> paged']}")
    trained.path("paged").touch()
    usual = trained.query("select * from training").select(INPUTS.strip("[]").split(", ")).to_pylist() * 4
    with Server(trained) as server:
        server.predict([row | {"amount": row["amount"] * 100} for row in usual])
    with Server(trained) as server:
        [alert] = eventually(alerts)
        assert alert["event"] == "skewed" and alert["problems"][0].startswith("`amount` is not as in training")
        run(trained)
        server.predict(usual)
    run(trained)
    assert [alert["event"] for alert in alerts()] == ["skewed", "recovered"]
