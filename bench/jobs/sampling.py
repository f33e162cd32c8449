"""A tenth of the cards, with all of their orders and no others."""

import subprocess
from pathlib import Path

from job import Answer, Data, Job, Reader, Shape, Trial, act, define, tidegate
from measure import BINARY, write
from orders import ORDERS

from .common import duckdb_on

SHARE = 0.1
PROJECT = f"""
name: bench
instances:
  full: {{}}
  tenth: {{ from: full, sample: {{ by: cards.card_id, share: {SHARE} }} }}
"""
ASSETS = {
    "cards.yaml": "source: { files: data/cards.parquet }\nkey: card_id",
    "orders.yaml": "source: { files: data/orders.parquet }\ncolumns: { card_id: { references: cards.card_id } }",
}


def add_cards(_: Shape, orders: Path) -> None:
    Path("orders.parquet").symlink_to(orders / "orders.parquet")
    duckdb_on(orders).sql(
        "copy (select card_id, min(ts) as since from orders group by 1 order by 1) to 'cards.parquet'"
    )


def soundness(data: Path) -> Answer:
    """Of the sample in the current folder. Each tool has its own hash, and so its own cards."""
    parts = {
        "share": f"(select count(*) from 'cards.parquet') / (select count(*) from '{data}/cards.parquet')",
        "orders of other cards": "(select count(*) from 'orders.parquet' anti join 'cards.parquet' using (card_id))",
        "orders left out": """(select count(*) from orders semi join 'cards.parquet' using (card_id))
                              - (select count(*) from 'orders.parquet')""",
    }
    return dict(zip(parts, duckdb_on(data).sql(f"select {', '.join(parts.values())}").fetchall()[0], strict=True))


@act()
def full(trial: Trial) -> None:
    write(Path(), {"tidegate.yaml": PROJECT})
    define(ASSETS)
    trial.receive("cards.parquet")
    trial.receive("orders.parquet")
    tidegate("run")


@act(after=full)
def ours(trial: Trial) -> Reader:
    trial.time_tidegate("--instance=tenth", "run")

    def read() -> Answer:
        for table in ("cards", "orders"):
            query = [BINARY, "--instance=tenth", "query", f"select card_id from {table}", "--format=parquet"]
            Path(f"{table}.parquet").write_bytes(subprocess.check_output(query))
        return soundness(trial.data)

    return read


@act()
def polars(trial: Trial) -> Reader:
    import polars as pl

    with trial.timed():
        cards = pl.read_parquet(trial.data / "cards.parquet").filter(pl.col("card_id").hash() < int(SHARE * 2**64))
        cards.write_parquet("cards.parquet", compression="snappy")
        orders = pl.scan_parquet(trial.data / "orders.parquet").join(cards.lazy(), on="card_id", how="semi")
        orders.sink_parquet("orders.parquet", compression="snappy")
    return lambda: soundness(trial.data)


@act()
def duckdb(trial: Trial) -> Reader:
    database = duckdb_on(trial.data)
    with trial.timed():
        cards = f"from '{trial.data}/cards.parquet' where hash(card_id) < {int(SHARE * 2**64)}"
        database.sql(f"copy ({cards}) to 'cards.parquet'")
        database.sql("copy (from orders semi join 'cards.parquet' using (card_id)) to 'orders.parquet'")
    return lambda: soundness(trial.data)


WITH_CARDS = Data("cards", add_cards, ORDERS)


def job(shape: Shape) -> Job:
    work, peers = "an instance with a tenth of the cards, and their orders", {"polars": polars, "duckdb": duckdb}
    # Five standard deviations of the difference between two shares.
    return Job("sample", work, WITH_CARDS, ours, peers, tolerance={"share": 10 / shape.rows**0.5})
