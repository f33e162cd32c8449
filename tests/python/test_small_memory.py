"""Loading under the least `memory` gives what it gives when all fits. `.scratch` shows that work spilled."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from conftest import Project

SHELVES = ("orders", "history.orders", "dropped.orders")


class Twins:
    """One project twice: with the default `memory`, and with 1MB."""

    def __init__(self, folder, settings=""):
        self.both = self.ample, self.tight = Project(folder / "ample"), Project(folder / "tight")
        self.ample.write("tidegate.yaml", f"name: shop\n{settings}")
        self.tight.write("tidegate.yaml", f"name: shop\nmemory: 1MB\n{settings}")

    def write(self, file, content):
        for project in self.both:
            if isinstance(content, str):
                project.write(file, content)
            else:
                getattr(content, f"write_{file.rpartition('.')[2]}")(project.path(file))

    def tidegate(self, *arguments, status=0, spills=True):
        """What both print, without what is measured or named anew each time."""
        for project in self.both:
            for scratch in list(project.folder.rglob(".scratch")):
                scratch.rmdir()
        ample, tight = (steady(json.loads(each.tidegate("--json", *arguments, status=status))) for each in self.both)
        assert tight == ample
        assert [any(project.folder.rglob(".scratch")) for project in self.both] == [False, spills]
        return tight

    def table(self, name, *options):
        ample, tight = (pl.DataFrame(project.query(f"select * from {name}", *options)) for project in self.both)
        assert tight.sort(pl.all()).equals(ample.sort(pl.all()))
        return tight


def steady(value):
    if isinstance(value, dict):
        unsteady = ("seconds", "started", "ended", "finished", "peak_memory", "as_of")
        return {key: steady(part) for key, part in value.items() if key not in unsteady}
    return [steady(part) for part in value] if isinstance(value, list) else value


def orders(chance, rows, keys):
    """A tenth of them share one key."""
    ids = np.where(chance.random(rows) < 0.1, 7, chance.integers(0, keys, rows))
    columns = {
        "id": ids,
        "seq": chance.integers(0, 4, rows),
        "card": ids % 5000,
        "amount": chance.integers(-1, 30, rows),
        "note": "a note of some length, number " + pl.Series(chance.integers(0, 3, rows)).cast(pl.String),
    }
    return pl.DataFrame(columns)


@pytest.mark.parametrize(
    ("seed", "key", "order", "keep"),
    [(1, "id", "seq", "last"), (2, "[id, note]", "[]", "last"), (3, "id", "[note, seq]", "first")],
)
def test_upserts_do_not_depend_on_memory(tmp_path, seed, key, order, keep):
    chance, twins = np.random.default_rng(seed), Twins(tmp_path)
    twins.write(
        "assets/orders.yaml",
        f"""
        source: {{ files: data/* }}
        key: {key}
        upsert: {{ {f"order_by: {order}, " * (order != "[]")}keep: {keep}, delete_when: amount = 0 }}
        drop: {{ negative: amount < 0 }}
        drift: off
        """,
    )
    delivered = []
    for load, sizes in enumerate([(9000, 9000, 12_000), (40,), (15_000, 6000)]):
        for file, rows in enumerate(sizes):
            delivered.append(orders(chance, rows, 25_000))
            twins.write(f"data/{load}-{file}.{chance.choice(['csv', 'parquet'])}", delivered[-1])
        twins.tidegate("run", spills=load != 1)
    table, _, _ = (twins.table(shelf) for shelf in SHELVES)

    names = lambda setting: [name for name in setting.strip("[]").split(", ") if name]  # noqa: E731
    ranked = pl.concat(delivered).filter(pl.col("amount") >= 0).with_row_index().sort(*names(order), "index")
    winners = ranked.unique(names(key), keep=keep).filter(pl.col("amount") != 0).drop("index")
    assert table.sort(pl.all()).equals(winners.sort(pl.all()))
    twins.tight.tidegate("verify")


@pytest.mark.parametrize(("order", "status"), [("[seq, amount, note]", 0), ("seq", 1)])
def test_a_step_keeps_one_row_for_each_key_or_shows_its_ties(tmp_path, order, status):
    twins = Twins(tmp_path)
    twins.write("orders.parquet", orders(np.random.default_rng(4), 20_000, 9000))
    twins.write("assets/orders.yaml", "source: { files: orders.parquet }")
    twins.write("assets/latest.sql", f"/*---\nkey: id\nupsert: {{ order_by: {order} }}\n---*/\nselect * from orders")
    twins.tidegate("run", status=status)
    assert len(twins.table("rejected.latest" if status else "latest")) > 2000


@pytest.mark.parametrize("rules", ["checks: [count(*) < 5]", "columns: { amount: { min: 20 }, id: { unique: true } }"])
def test_a_whole_table_can_be_rejected(tmp_path, rules):
    twins = Twins(tmp_path)
    twins.write("orders.csv", orders(np.random.default_rng(5), 20_000, 9000))
    twins.write("assets/orders.yaml", f"source: {{ files: orders.csv }}\n{rules}")
    twins.tidegate("run", status=1)
    assert len(twins.table("rejected.orders")) > 18_000


def test_drift_is_judged_from_samples_that_waited_on_disk(tmp_path):
    chance, twins = np.random.default_rng(6), Twins(tmp_path)
    twins.write("assets/orders.yaml", "source: { files: data/*.csv }")
    for day in range(20):
        frame = orders(chance, 1000, 10**6).with_columns(pl.when(pl.col("seq") > 0).then("note"))
        twins.write(f"data/{day:02}.csv", frame.with_columns(pl.col("note").str.to_uppercase()) if day == 19 else frame)
    report = twins.tidegate("run", status=1)
    failed = [(check["batch"], check["name"]) for check in report["assets"][0]["checks"] if check["outcome"] == "fail"]
    assert failed == [("data/19.csv", "note.drift")]


@pytest.mark.parametrize("key", ["key: id", ""])
def test_a_diff_does_not_depend_on_memory(tmp_path, key):
    chance, twins = np.random.default_rng(7), Twins(tmp_path)
    common, before = (orders(chance, 20_000, 9).with_columns(id=pl.int_range(20_000) + first) for first in (10**6, 0))
    after = before[500:].with_columns(amount=pl.when(pl.col("seq") == 0).then(99).otherwise("amount"))
    after = pl.concat([after, before.head(70).with_columns(-pl.col("id") - 1)]).sample(fraction=1, shuffle=True, seed=1)
    twins.write("assets/orders.yaml", f"source: {{ files: '*.parquet' }}\ndrift: off\n{key}")
    twins.write("common.parquet", common)
    for frame in (before, after):
        twins.write("changing.parquet", frame)
        for project in twins.both:
            project.tidegate("run")
    found, changed = twins.tidegate("diff", "orders@1", "orders"), (before[500:]["seq"] == 0).sum()
    counts = (70, 500, changed) if key else (70 + changed, 500 + changed, 0)
    assert [found[part] for part in ("added", "removed", "changed", "unchanged")] == [*counts, 39_500 - changed]
    assert [column["changed"] for column in found["columns"]] == ([0, 0, 0, changed, 0] if key else [None] * 5)


@pytest.mark.parametrize(
    "cut",
    [
        "sample: { by: cards.card, share: 0.5 }",
        "sample: { by: cards.card, keys: 900, cover: true }, until: { cards.since: 1975-01-01 }",
    ],
)
def test_a_sample_and_an_erasure_do_not_depend_on_memory(tmp_path, cut):
    twins = Twins(tmp_path, f"instances: {{ full: {{}}, some: {{ from: full, {cut} }} }}")
    cards = pl.DataFrame({"card": range(5000)}).with_columns(since=pl.col("card").cast(pl.Date))
    twins.write("cards.parquet", cards)
    twins.write("orders.parquet", orders(np.random.default_rng(8), 40_000, 50_000))
    twins.write("assets/cards.yaml", "source: { files: cards.parquet }")
    twins.write(
        "assets/orders.yaml",
        "source: { files: orders.parquet }\nkey: id\nupsert: {}\ncolumns: { card: { references: cards.card } }",
    )
    twins.write("assets/copies.sql", "select id, card from orders")
    twins.tidegate("run")
    twins.tidegate("run", "--instance", "some")
    whole, kept = twins.table("history.orders"), twins.table("cards", "--instance", "some")
    sampled = twins.table("history.orders", "--instance", "some")
    assert 900 <= len(kept) < 3000
    assert sampled.sort(pl.all()).equals(whole.join(kept, on="card", how="semi").sort(pl.all()))

    twins.write("assets/copies.sql", "select id, card, seq from orders")
    twins.tight.tidegate("run"), twins.ample.tidegate("run")
    twins.tidegate("erase", "cards.card", "7", "--yes")
    assert set(twins.table("copies@1")["card"]) == set(twins.table("orders")["card"]) != set(whole["card"])


def test_a_batch_that_cannot_fit_is_refused_with_the_size_needed(project):
    project.write("tidegate.yaml", "name: shop\nmemory: 100MB")
    project.write("assets/zeros.yaml", "source: { files: zeros.arrow }")
    zeros = pa.table({"zero": np.zeros(10_000_000)})
    with pa.ipc.new_file(
        project.path("zeros.arrow"), zeros.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(zeros)
    project.tidegate("run", status=3)
    assert b"a batch of it must be held whole, which takes a `memory` of 161MB or more" in b"".join(project.printed)
