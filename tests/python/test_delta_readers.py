"""Other tools read every kind of table, and get the rows that `query` gives."""

import polars as pl
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, write_deltalake

FILES = "source: { files: data/* }\n"


def load(project, *contents, suffix="csv"):
    """Delivers each as a new file, with a run of its own."""
    for content in contents:
        project.write(f"data/{len(list(project.folder.glob('data/*'))):03}.{suffix}", content)
        project.tidegate("run")


def plain(project):
    project.write("tidegate.yaml", "name: shop\nretain: 0s\ntimezone: Asia/Kolkata")
    project.write("assets/t.yaml", FILES + "columns: { price: { type: 'decimal(10,2)' } }")
    header = "id,share,price,city,paid,day,ts\n"
    load(project, header + "1,0.1,1.25,पुणे,true,2026-03-01,2026-03-01T10:00:00.000001Z", header + "2,,,,,,")
    return 2


def partitioned_source(project):
    project.write("assets/t.yaml", FILES + "partition: { by: ts, every: hour }")
    load(project, "id,ts\n1,2026-03-01T10:30:00Z\n2,2026-03-01T11:30:00Z", "id,ts\n3,2026-03-01T10:45:00Z")
    return 3


def partitioned_step(project):
    project.write("assets/orders.yaml", FILES)
    project.write(
        "assets/t.sql",
        """
        /*---
        partition: { by: day, every: day, start: 2026-03-01 }
        ---*/
        select sum(id) as id, day from orders where day >= $start and day < $end group by day
        """,
    )
    for name, rows in [("1", "1,2026-03-01\n2,2026-03-02"), ("late", "4,2026-03-01")]:
        project.write(f"data/{name}.csv", "id,day\n" + rows)
        project.tidegate("run", "--as-of", "2026-03-04")
    return 2


def upserted(project):
    project.write("assets/t.yaml", FILES + "key: id\nupsert: { order_by: seq, delete_when: gone }")
    header = "id,seq,gone\n"
    load(project, header + "1,1,false\n2,1,false\n3,1,false", header + "1,2,true\n2,2,false", header + "4,1,false")
    return 3


def widened(project):
    project.write("assets/t.yaml", FILES)
    load(project, "id,amount,note\n1,10,", "id,amount,note\n2,2.5,7")
    return 2


def retyped(project):
    project.write("assets/t.yaml", FILES)
    load(project, "id,zip\n1,10", "id,zip\n2,20")
    project.write("assets/t.yaml", FILES + "columns: { zip: { type: text } }")
    load(project, "id,zip\n3,007")
    return 3


def added_column(project):
    project.write("assets/t.yaml", FILES + "new_columns: allow")
    load(project, "id\n1", "coupon,id\nSPRING,2")
    return 2


def nested(project):
    project.write("assets/t.yaml", FILES)
    first = '{"id": 1, "tags": ["a", null], "buyer": {"age": 3, "seen": [{"n": 1}]}}'
    load(project, first, '{"id": 2, "tags": [], "buyer": null}', suffix="jsonl")
    return 2


def computed(project):
    project.write(
        "assets/t.sql",
        """
        select row_number() over (order by x) as id, x / 2 as "Half (x)", null as nothing, length('ab') as size,
          timestamp '2026-03-01 10:00:00' as ts, sha256('a') as digest
        from (values (1), (2)) v(x)
        """,
    )
    project.tidegate("run")
    return 2


def empty(project):
    project.write("assets/t.sql", "select 1 as id, 'a' as note where false")
    project.tidegate("run")
    return 0


def delta(project):
    return project.folder / ".tidegate/default/tables/t"


def assert_readers_agree(project, count):
    ours = project.query("select * from t order by id")
    assert ours.num_rows == count
    dataset = DeltaTable(delta(project)).to_pyarrow_dataset()
    for theirs in [dataset.to_table(), pl.read_delta(str(delta(project))).to_arrow()]:
        assert theirs.column_names == ours.column_names
        assert pl.from_arrow(theirs).sort("id").to_dicts() == ours.to_pylist()
    # A filter consults the statistics in the log, which must not hide a row.
    for row in ours.to_pylist():
        for column, value in row.items():
            if value is not None and not isinstance(value, (list, dict)):
                found = dataset.to_table(columns=["id"], filter=pc.field(column) == value)
                assert row["id"] in found["id"].to_pylist(), column


@pytest.mark.parametrize(
    "build",
    [plain, partitioned_source, partitioned_step, upserted, widened, retyped, added_column, nested, computed, empty],
)
def test_readers_agree_before_and_after_upkeep(project, build):
    count = build(project)
    assert_readers_agree(project, count)
    for upkeep in ["compact", "gc"]:
        project.tidegate(upkeep)
        assert_readers_agree(project, count)
    project.tidegate("verify")


def test_readers_agree_past_a_checkpoint(project):
    project.write("assets/t.yaml", FILES + "drift: off")
    load(project, *(f"id\n{number}" for number in range(105)))
    project.tidegate("gc")
    assert list(delta(project).glob("_delta_log/*.checkpoint*.parquet"))
    assert_readers_agree(project, 105)


def test_a_source_follows_a_table_that_another_tool_writes(project):
    lake = project.path("lake/orders")
    write_deltalake(lake, pl.DataFrame({"Order ID": [1, 2], "city": ["a/b", None]}).to_arrow(), partition_by="city")
    project.write("assets/orders.yaml", "source: { delta: lake/orders }")
    project.tidegate("run")
    assert project.rows("select order_id, city from orders order by 1") == [(1, "a/b"), (2, None)]
    assert project.tidegate("run").startswith(b"fresh")
    DeltaTable(lake).delete("city is null")
    project.tidegate("run")
    assert project.rows("select order_id, city from orders") == [(1, "a/b")]
