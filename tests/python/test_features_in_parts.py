"""Features, models and the online store come out the same under the least `memory`, by way of the disk."""

import json
import shutil

import duckdb
import pytest
import serving
from conftest import Project

AS_OF = ["--as-of", "2026-03-31"]
LITTLE = "name: shop\nmemory: 1MB"
ASSETS = {
    "orders.yaml": """
        source: {files: data/*.parquet}
        key: id
        upsert: {order_by: known, delete_when: amount < 0}
        drift: off""",
    "labelled.sql": "select id, card, shop, ts, amount, amount + id % 300 > 330 as bad from orders where id % 2 = 0",
    "cards.yaml": """
        features:
          from: orders
          entity: card
          time: ts
          known_at: known
          max_lag: 2m
          values: {last: amount, n: count(*) over 7d, total: sum(amount) over 1d, at: count(distinct shop) over 3d}""",
    "shops.yaml": "features: {from: labelled, entity: shop, time: ts, values: {last_card: card}}",
    "training.yaml": "training_set: {from: labelled, time: ts, features: [cards, shops], derive: {share: last / 2}}",
    "fraud.yaml": "model: {from: training, label: bad, inputs: [amount, n, share, shop], algorithm: logistic}",
    "scored.yaml": "predictions: {model: fraud, from: training}",
}


def deliver(project, name, ids, late):
    """A fifth of the rows are one card's. Those that come `late` move to another card, and a few are deletes."""
    duckdb.sql(f"""
        copy (select id, case when id % 5 = 0 then 7 when id % 97 > 0 then (id * 31 + {late}) % 2003 end as card,
            'shop ' || id % 11 as shop, if({late} > 0 and id % 13 = 0, -1, (id * 17 + {late}) % 997 / 4) as amount,
            timestamptz '2026-03-01 00:00:00Z' + to_seconds((hash(id) % 2500000)::bigint) as ts,
            ts + to_hours({late}) as known
        from range({ids.start}, {ids.stop}, {ids.step}) ids(id)) to '{project.path(f"data/{name}.parquet")}'
    """)


def run(project, *assets):
    report = json.loads(project.tidegate("run", *assets, *AS_OF, "--json"))
    return {asset["name"]: (asset["fingerprint"], asset.get("metrics")) for asset in report["assets"]}


def spilling(project, work):
    """The folder for spills is made only when there is one."""
    scratch = project.folder / ".tidegate/.scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    return work(project), scratch.exists()


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two copies of a project whose plain tables are built, of which the second has little memory."""
    much = Project(tmp_path_factory.mktemp("much"))
    for name, text in ASSETS.items():
        much.write(f"assets/{name}", text)
    deliver(much, "1", range(24_000), 0)
    deliver(much, "2", range(0, 24_000, 3), 5)
    run(much, "labelled")
    little = Project(shutil.copytree(much.folder, tmp_path_factory.mktemp("little"), dirs_exist_ok=True))
    little.write("tidegate.yaml", LITTLE)
    return much, little


def assert_same(twins, work):
    (expected, much_spilled), (found, little_spilled) = (spilling(project, work) for project in twins)
    assert found == expected
    assert (much_spilled, little_spilled) == (False, True)
    return found


def test_training_sets_models_and_predictions(twins):
    assert_same(twins, lambda project: run(project, "training"))
    # A model's fingerprint is made from its bytes.
    assert assert_same(twins, lambda project: run(project, "fraud"))["fraud"][1]["auc"] > 0.7
    assert run(twins[0]) == run(twins[1])
    assert_same(twins, lambda project: project.tidegate("model", "explain", "fraud", "--json"))


def test_a_file_keeps_its_order_through_a_join(twins):
    for project in twins:
        run(project, "cards")
    join = ["features", "join", "data/1.parquet", "--features", "cards", "--time", "ts", "--format", "csv"]
    assert assert_same(twins, lambda project: project.tidegate(*join)).count(b"\n") == 24_001


def test_the_online_store(twins):
    for project in twins:
        run(project, "cards", "shops")

    def look_up(project):
        asked = [["cards", "card=7"], ["cards", "card=31"], ["shops", "shop=shop 3"]]
        return [project.tidegate("features", "get", *ask, "--at", "2026-03-31", "--json") for ask in asked]

    assert_same(twins, look_up)
    twins[1].tidegate("features", "verify", "--keys", "300")


def test_verify_counts_the_pushed_rows_that_it_has_spilled(project):
    serving.shop(project)
    project.tidegate("run", "--as-of", serving.AS_OF)
    with serving.Server(project) as server:
        for first in range(1000, 9000, 1000):
            assert server.push(list(serving.orders(1000, first)))[0] == 200
    project.write("tidegate.yaml", LITTLE)
    assert spilling(project, lambda project: project.tidegate("features", "verify"))[1]


def test_a_hot_key_goes_by_time_and_names_the_memory_if_its_window_cannot(project):
    duckdb.sql(f"""
        copy (select 1 as card, id as amount, timestamptz '2026-03-01 00:00:00Z' + to_seconds(id) as ts
        from range(400000) ids(id)) to '{project.path("data/1.parquet")}'
    """)
    group = "features: {from: orders, entity: card, time: ts, values: {last: amount, top: max(amount) over %s}}"
    project.write("assets/orders.yaml", "source: {files: data/*.parquet}\ndrift: off")
    project.write("assets/asked.sql", "select * from orders where amount % 1000 = 999")
    project.write("assets/cards.yaml", group % "1h")
    project.write("assets/training.yaml", "training_set: {from: asked, time: ts, features: cards}")
    run(project, "asked")
    project.write("tidegate.yaml", LITTLE)
    run(project)
    assert project.rows("select count(*) from training where last = amount - 1 and top = last") == [(400,)]
    project.write("assets/cards.yaml", group % "30d")
    project.tidegate("run", *AS_OF, status=3)
    said = b"".join(project.printed[-2:]).decode()
    assert "one entity" in said and "takes a `memory` of" in said
