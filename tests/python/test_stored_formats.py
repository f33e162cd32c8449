"""A store that a release wrote opens, whole, in this one. The files in tests/stores are never written again."""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest
from serving import Server

STORES = Path(__file__).parents[1] / "stores"
RUN = ["run", "--as-of", "2026-03-29", "--json"]
# Of 560 orders, those that were free were dropped, and those of card 6 erased. Order 1 was corrected.
AMOUNTS = {n: n * 37 % 100 for n in range(560) if n % 100 and n % 7 != 6} | {1: 99.5}


@pytest.fixture(params=sorted(STORES.glob("format-*.tar.gz")), ids=lambda file: file.name)
def old(request, project):
    with tarfile.open(request.param) as archive:
        archive.extractall(project.folder, filter="data")
    return project


def test_the_present_format_is_kept(project):
    project.write("assets/one.sql", "select 1 as one")
    project.tidegate("run")
    written = json.loads(project.path(".tidegate/format.json").read_text())["format"]
    assert (STORES / f"format-{written}.tar.gz").exists()


def test_its_tables_and_its_past_are_whole(old):
    for instance in ("live", "stable", "mini"):
        old.tidegate("verify", "--instance", instance)
    assert dict(old.rows("select id, amount from orders")) == AMOUNTS
    assert dict(pl.read_delta(old.folder / ".tidegate/live/tables/orders").select("id", "amount").rows()) == AMOUNTS
    assert old.rows("select max(id) from orders@2") == [(39,)]
    assert old.rows("select amount from history.orders where id = 1 order by seq") == [(37,), (99.5,)]
    assert old.rows("select count(*) from dropped.orders") == [(5,)]
    assert old.rows("select reason from meta.reviews") == [("a mistake",)]
    assert old.rows("select amount from orders where id = 1", "--instance", "stable") == [(37,)]
    # The other of its two cards was the erased one.
    assert old.rows("select count(distinct card_id) from orders", "--instance", "mini") == [(1,)]


def test_its_models_are_served_explained_and_rebuilt(old):
    [(served, prediction)] = old.rows("select id, prediction from meta.predictions")
    old.tidegate("model", "explain", "large", "--prediction", served)
    for model in ("large", "size"):
        version = old.rows(f"select max(version) from meta.builds where asset = '{model}'")[0][0]
        old.tidegate("model", "reproduce", f"{model}@{version}")
    with Server(old) as server:
        inputs = old.rows("select inputs['n'] from meta.predictions")[0][0]
        assert server.predict([{"amount": 90, "n": int(inputs)}], model="large")["predictions"] == [prediction]


def test_it_goes_on_from_where_it_was(old):
    new = {n: n * 37 % 100 for n in range(560, 580)}
    rows = [f"{n},1,{n % 7},2026-03-29T{n % 20:02}:00:00Z,{amount},{int(amount > 52)}" for n, amount in new.items()]
    old.write("data/orders/28.csv", "\n".join(["id,seq,card_id,ts,amount,large", *rows]))
    builds = {build["name"]: build for build in json.loads(old.tidegate(*RUN))["assets"]}
    assert builds["cards"]["status"] == "fresh"
    # With the one that was pushed. No older file is loaded again.
    assert builds["orders"]["rows_in"] == len(new) + 1
    old.tidegate("gc")
    old.tidegate("verify")
    still_erased = {n: amount for n, amount in new.items() if n % 7 != 6}
    assert dict(old.rows("select id, amount from orders")) == AMOUNTS | still_erased | {701: 12.5}
