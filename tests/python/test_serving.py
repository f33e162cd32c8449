"""Lookups and pushes over HTTP, on both online stores, through kills and outages, and with Feast's client."""

import itertools
import json
import os
import subprocess
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import pytest
from redis_server import Redis
from serving import AS_OF, CARD, LATER, ORDERS, Server, deliver, eventually, load, shop

NEW = {"id": 9000, "seq": 1, "card": "new", "shop": 2, "ts": "2026-05-02T00:10:00Z", "amount": 7.5, "fraud": 0}


@pytest.fixture
def redis(project, tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as redis:
        project.write("tidegate.yaml", f"name: shop\nonline: {redis.url}")
        yield redis


@pytest.fixture(params=["embedded", "redis"])
def built(request, project):
    if request.param == "redis":
        request.getfixturevalue("redis")
    shop(project)
    project.tidegate("run", "--as-of", AS_OF)
    return project


def test_a_reply_has_feasts_shape(built):
    with Server(built) as server:
        assert server.push([NEW])[0] == 200
        status, reply = server.look_up(["card:last", "card:seen", "card:n"], card=["new", "unknown", None])
    never, found = "1970-01-01T00:00:00Z", ["PRESENT", "NOT_FOUND", "NOT_FOUND"]
    assert (status, reply["metadata"]) == (200, {"feature_names": ["card", "last", "seen", "n"]})
    assert reply["results"] == [
        {"values": ["new", "unknown", None], "statuses": ["PRESENT"] * 3, "event_timestamps": [never] * 3},
        {"values": [7.5, None, None], "statuses": found, "event_timestamps": [NEW["ts"], never, never]},
        {"values": [NEW["ts"], None, None], "statuses": found, "event_timestamps": [NEW["ts"], never, never]},
        {"values": [1, 0, 0], "statuses": ["PRESENT"] * 3, "event_timestamps": [LATER] * 3},
    ]


def test_a_refused_push_changes_nothing_and_quotes_no_private_value(built):
    with Server(built) as server:
        status, reply = server.push([NEW, NEW | {"id": 9001, "card": "4111-secret", "amount": -1}])
        assert status == 422 and "amount" in reply["error"]["message"] and "secret" not in str(reply)
        assert server.post("/push", {"push_source_name": "ordres", "df": {"id": [1]}})[0] == 422
        assert server.values(["card:n"], card=["new"]) == [[0]]


def test_a_kill_under_load_loses_no_acknowledged_push(built):
    numbers = itertools.count(9000)

    def push():
        number = next(numbers)
        return server.push([NEW | {"id": number, "card": f"k{number}"}])[0], number

    with Server(built) as server, load(push) as outcomes:
        eventually(lambda: len(outcomes) > 40)
        server.process.kill()
    assert {status for status, _ in outcomes} <= {200, None}
    acknowledged = [number for status, number in outcomes if status == 200]
    with Server(built) as server:
        assert server.values(["card:n"], card=[f"k{number}" for number in acknowledged]) == [[1] * len(acknowledged)]
    built.tidegate("run", "--as-of", LATER)
    assert set(acknowledged) <= {number for (number,) in built.rows("select id from orders")}


def test_runs_and_edits_are_picked_up_with_no_failed_request(built):
    with Server(built) as server, load(lambda: server.look_up(["card:n"], card=["c1"])) as outcomes:
        built.write("assets/card.yaml", CARD.replace("values: {", "values: {most: max(amount) over 1d, "))
        deliver(built, "2.csv", [NEW])
        built.tidegate("run", "--as-of", AS_OF)
        eventually(lambda: server.look_up(["card:most"], card=["new"])[0] == 200)
        assert server.values(["card:most"], card=["new"]) == [[7.5]]
    assert {status for status, _ in outcomes} == {200}


def test_an_edit_that_no_run_has_built_is_not_served(built):
    with Server(built) as server:
        before = server.values(["card:total"], card=["c1"])
    built.write("assets/card.yaml", CARD.replace("sum(amount)", "sum(amount * 100)"))
    built.tidegate("run", "orders", "--as-of", AS_OF)
    with Server(built) as server:
        assert server.values(["card:total"], card=["c1"]) == before
        assert server.push([NEW])[0] == 200
        built.tidegate("run", "--as-of", AS_OF)
        eventually(lambda: server.values(["card:total"], card=["new"]) == [[750]])


def test_a_share_of_a_few_pushed_rows_stops_no_run(project):
    shop(project)
    project.write("assets/orders.yaml", ORDERS.replace("min: 0", "max_null: 0.01"))
    project.tidegate("run", "--as-of", AS_OF)
    with Server(project) as server:
        for count, status in [(1, 0), (11, 1)]:
            assert server.push([NEW | {"id": 10_000 * count + n, "amount": None} for n in range(count)])[0] == 200
            project.tidegate("run", "--as-of", AS_OF, status=status)


def test_redis_going_away_gives_503_and_then_the_same_values(project, redis):
    shop(project)
    project.tidegate("run", "--as-of", AS_OF)
    with Server(project) as server:
        assert server.push([NEW])[0] == 200

        def look_up():
            return server.look_up(["card:last", "card:n"], card=["c1", "new"])

        before = look_up()
        with load(look_up) as outcomes:
            redis.stop()
            assert look_up()[0] == 503
            eventually(lambda: server.send("GET", "/health")[0] == 503)
            redis.start()
            eventually(lambda: look_up()[0] == 200)
        eventually(lambda: server.send("GET", "/health")[0] == 200)
        subprocess.run(["redis-cli", "-p", str(redis.port), "flushall"], check=True, capture_output=True)
        assert look_up() == before, "a store that is only empty is waited for"
    assert before[0] == 200 and all(outcome == before or outcome[0] == 503 for outcome in outcomes)


def test_feasts_client_pushes_and_gets_values_and_its_own_errors(project):
    now = datetime.now(timezone.utc).replace(microsecond=0)
    shop(project)
    project.write("tidegate.yaml", "name: shop\ntimezone: Asia/Kolkata")
    pushed = [NEW | {"ts": (now - timedelta(minutes=5)).isoformat()}]
    project.write(
        "assets/shops.yaml", "features: {from: orders, entity: shop, time: ts, values: {n: count(*) over 1h}}"
    )
    project.tidegate("run")
    rows = [{"card": "new", "shop": 2}, {"card": "unknown", "shop": 9}]
    requests = [
        {"features": ["card:last", "card:last_shop", "card:n"], "entity_rows": rows},
        {"features": ["card:n", "shops:n"], "entity_rows": rows, "full_feature_names": True},
        {"features": ["card:n", "shops:n"], "entity_rows": rows},
        {"features": ["crad:n"], "entity_rows": rows},
        {"features": ["shops:n"], "entity_rows": [{"card": "new"}]},
    ]
    project.environment["TIDEGATE_TOKEN"] = token = "a-token-for-this-test"
    with Server(project) as server:
        url = server.url.replace("://", f"://feast:{token}@")
        command = [
            os.environ["FEAST_PYTHON"],
            Path(__file__).with_name("feast_client.py"),
            url,
            project.path("feast.db"),
        ]
        said = subprocess.check_output(command, input=json.dumps([pushed, requests]).encode(), env=project.environment)
    plain, full, twice, unknown, keyless = json.loads(said)
    entities = {"card": ["new", "unknown"], "shop": [2, 9]}
    assert plain["values"] == entities | {"last": [7.5, None], "last_shop": [2, None], "n": [1, 0]}
    assert plain["timed"]["last__ts"] == [now.timestamp() - 300, 0]
    assert full["values"] == entities | {"card__n": [1, 0], "shops__n": [1, 0]}
    assert twice["raised"] == "FeatureNameCollisionError"
    assert unknown["raised"] == "FeatureViewNotFoundException" and "did you mean `card`" in unknown["message"]
    assert keyless["raised"] == "RuntimeError" and "`shop`" in keyless["message"]


def test_a_decimal_keeps_every_digit_that_was_sent(project):
    project.write("data/1.csv", "id,price,note\n1,1,a\n")
    columns = "columns: {price: {type: 'decimal(38,18)'}}"
    project.write("assets/orders.yaml", f"source: {{files: data/*.csv}}\nkey: id\nupsert: {{}}\n{columns}")
    project.tidegate("run")
    prices = ["123456789.12345678", "1.000000000000000001", "-12345678901234567890", "19.99"]
    note = '"1.000000000000000001\\'
    frame = f'{{"note": {json.dumps([note] * 4)}, "id": [2, 3, 4, 5], "price": [{", ".join(prices)}]}}'
    with Server(project) as server:
        body = f'{{"push_source_name": "orders", "df": {frame}}}'
        assert server.send("POST", "/push", body, Content_Type="application/json")[0] == 200
    project.tidegate("run")
    stored = project.rows("select price, note from orders where id > 1 order by id")
    assert stored == [(Decimal(price), note) for price in prices]


def test_a_run_as_of_the_future_leaves_lookups_in_the_present(project):
    shop(project)
    recent = datetime.now(timezone.utc) - timedelta(minutes=5)
    deliver(project, "2.csv", [NEW | {"ts": recent.isoformat()}])
    for _ in ["before the online store is filled", "and after"]:
        project.tidegate("run", "--as-of", "2999-01-01")
        assert json.loads(project.tidegate("features", "get", "card", "card=new", "--json"))[0]["n"] == 1
    project.tidegate("features", "verify")


def test_lookups_need_no_variable_of_an_alert(project):
    shop(project)
    project.tidegate("run")
    project.write("tidegate.yaml", 'name: shop\nalerts: {webhook: "${ALERT_URL}"}')
    project.tidegate("features", "get", "card", "card=c1")
    project.tidegate("run", status=2)


def test_pushed_text_is_read_as_a_quoted_cell_of_the_sources_files(project):
    project.write("data/1.csv", 'id,n,note\n1,NA,""\n2,1,NA\n3,1," a "')
    project.write("assets/orders.yaml", "source: {files: data/*.csv}\nkey: id\nupsert: {}")
    project.tidegate("run")
    with Server(project) as server:
        assert server.push([{"id": id, "n": 1, "note": note} for id, note in enumerate(["", "NA", " a "], 4)])[0] == 200
    project.tidegate("run")
    assert project.rows("select note from orders order by id") == [(None,), (None,), (" a ",)] * 2
