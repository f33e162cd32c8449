"""How tables reach a step and leave it, at sizes of more than one batch."""

import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tidegate

ROWS = 150_000
KINDS = {"eager": "pl.DataFrame", "lazy": "pl.LazyFrame", "arrow": "pa.Table", "plain": "pd.DataFrame"}
IMPORTS = "import pandas as pd, polars as pl, pyarrow as pa\n"


@pytest.fixture
def project(tmp_path, write):
    write("tidegate.yaml", "name: shop\ntimezone: Asia/Kolkata\nmemory: 1MB")
    return tidegate.Project(tmp_path)


def number_rows(write):
    """A step of each kind, which notes the order of its rows, and tells whether it was given a scan of files."""
    bodies = {
        "eager": "rows.with_row_index('place').with_columns(zone=pl.lit(rows['at'].dtype.time_zone))",
        "lazy": "rows.with_row_index('place').with_columns(scans=pl.lit('Parquet' in rows.explain()))",
        "arrow": "rows.append_column('place', pa.array(range(len(rows))))",
        "plain": "rows.assign(place=range(len(rows)))",
    }
    for name, body in bodies.items():
        write(f"assets/{name}.py", f"{IMPORTS}def {name}(rows: {KINDS[name]}): return {body}")


@pytest.mark.parametrize(("more", "scans"), [({}, True), ({"late": 1}, False), ({"tags": pl.concat_list("id")}, False)])
def test_every_kind_of_frame_has_the_same_rows_in_key_order(project, write, more, scans):
    rows = pl.select(id=pl.int_range(6)).with_columns(
        shop=pl.Series(["é", "b", "a", "Z", "b", "a"]),
        at=pl.lit(dt.datetime(2026, 3, 1, tzinfo=dt.timezone.utc)) + pl.duration(hours="id"),
        day=dt.date(2026, 3, 1),
        price=Decimal("1.50"),
        share=pl.Series([0.5, None, 1, 2, 3, 4], dtype=float),
        raw=b"\xff",
        paid=pl.col("id") > 2,
    )
    write("assets/rows.yaml", "source: {files: '*.parquet'}\nkey: [shop, id]\nnew_columns: allow\ndrift: off")
    rows[3:].write_parquet(project.path / "1.parquet")
    project.run()
    rows[:3].with_columns(**more).write_parquet(project.path / "2.parquet")
    number_rows(write)
    project.run()
    stored = project.read("rows").to_polars().sort("shop", "id")
    assert stored["id"].to_list() == [3, 2, 5, 1, 4, 0]
    results = {name: project.read(name).to_polars().sort("place") for name in KINDS}
    for result in results.values():
        assert_frame_equal(result.select(stored.columns), stored)
    assert (results["lazy"]["scans"][0], results["eager"]["zone"][0]) == (scans, "Asia/Kolkata")


def test_a_result_that_fails_half_way_publishes_nothing(project, write):
    step = """
        import pyarrow as pa, polars as pl
        def late(part):
            if part.max() > {limit}:
                raise ValueError("too far")
            return part
        def rows():
            return pl.LazyFrame({{"n": range(400_000)}}).select(
                pl.col("n").map_batches(late, pl.Int64, is_elementwise=True))
    """
    write("assets/rows.py", "import polars as pl\ndef rows(): return pl.DataFrame({'n': [1]})")
    write("assets/after.py", step.format(limit=390_000).replace("rows()", "after(rows: pa.Table)"))
    with pytest.raises(tidegate.RunFailed, match="too far") as failure:
        project.run()
    assert failure.value.report["after"].version is None
    write("assets/after.py", step.format(limit=400_000).replace("rows()", "after(rows: pa.Table)"))
    assert project.run()["after"].rows == 400_000


def test_a_lazy_result_without_rows_has_its_columns(project, write):
    write("assets/rows.py", "import polars as pl\ndef rows(): return pl.DataFrame({'n': [1]})")
    write("assets/none.py", "import polars as pl\ndef none(rows: pl.LazyFrame): return rows.filter(pl.col('n') > 1)")
    assert project.run()["none"].rows == 0
    assert project.read("none").columns == ["n"]


def test_results_that_must_wait_are_the_same_from_disk(project, write):
    source = f"""
        import polars as pl
        def rows():
            n = pl.col("n")
            return pl.select(n=pl.int_range({ROWS})).with_columns(
                at=pl.datetime(2026, 3, 1 + n % 3), word=(n % 7).cast(str).cast(pl.Categorical), pair=pl.struct(n))
    """
    step = """
        # ---
        # partition: { by: at, every: day, start: 2026-03-01 }
        # slice: { rows: at }
        # ---
        import polars as pl
        def daily(rows: pl.DataFrame): return rows
    """
    write("assets/rows.py", source)
    write("assets/daily.py", step)
    spilled = project.run(as_of="2026-03-05")
    write("tidegate.yaml", "name: shop\ntimezone: Asia/Kolkata")
    held = project.run(as_of="2026-03-05", force=True)
    assert spilled["daily"].rows == ROWS
    assert len({report[name].fingerprint for report in (spilled, held) for name in ("rows", "daily")}) == 1
    assert len(project.query("select 1 from daily where pair['n'] = n and word = cast(n % 7 as text)")) == ROWS
