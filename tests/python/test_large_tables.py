"""Tables large enough for several batches, row groups and files, with answers worked out by Polars."""

import json

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CONTRACT = """
columns:
  kind: { required: true, allowed: [card, upi], min: c, max: v }
  code: { pattern: '[A-Z]{2}', max_null: 0.5 }
  note: { pattern: 'note number \\d+' }
  amount: { min: 0, max: 100 }
  items: { min: 1, max: 9 }
checks:
  - items < 10 or length(note) > 99
"""


def orders(rows):
    chance = np.random.default_rng(1)

    def some(common, rare):
        return pl.Series([*common, *rare], strict=False)[
            np.where(
                chance.random(rows) < 0.001,
                chance.integers(len(common), len(common) + len(rare), rows),
                chance.integers(0, len(common), rows),
            )
        ]

    columns = {
        "id": np.arange(rows),
        "kind": some(["card", "upi"], ["bnpl", "wallet", None]),
        "code": some(["IN", "US", None], ["in", "INR"]),
        "note": some([f"note number {number}" for number in range(500)], ["note"]),
        "amount": some([0.0, -0.0, 100.0, None], [-0.5, 100.5]),
        "items": some([1, 9], [0, 10, None]),
    }
    return pl.DataFrame(columns)


def as_dictionaries(frame, file):
    """Arrow keeps values that no row has, and these would fail."""
    table = frame.to_arrow()
    for name in ("kind", "code"):
        coded = table[name].cast(pa.string()).combine_chunks().dictionary_encode()
        values = pa.concat_arrays([coded.dictionary, pa.array(["zzz"])])
        table = table.set_column(
            table.column_names.index(name), name, pa.DictionaryArray.from_arrays(coded.indices, values)
        )
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


WRITERS = {
    "groups.parquet": lambda frame, file: frame.write_parquet(file, row_group_size=35_000),
    "one_group.parquet": lambda frame, file: pq.write_table(frame.to_arrow(), file),
    "small_groups.parquet": lambda frame, file: pq.write_table(frame.to_arrow(), file, row_group_size=30_000),
    "plain.parquet": lambda frame, file: pq.write_table(frame.to_arrow(), file, use_dictionary=False),
    "dictionaries.arrow": as_dictionaries,
    "one_block.avro": lambda frame, file: frame.write_avro(file, name="orders"),
}


@pytest.mark.parametrize("file", WRITERS)
def test_a_verdict_does_not_depend_on_how_text_is_stored(project, file):
    frame = orders(200_000)
    WRITERS[file](frame, project.path(file))
    project.write("orders.yaml", CONTRACT)
    report = json.loads(project.tidegate("--json", "check", file, "--against", "orders.yaml", status=1))["assets"][0]
    kind, amount, items = pl.col("kind"), pl.col("amount"), pl.col("items")
    failing = {
        "kind.required": kind.is_null(),
        "kind.allowed": ~kind.is_in(["card", "upi"]),
        "kind.min": kind < "c",
        "kind.max": kind > "v",
        "code.pattern": pl.col("code").is_in(["in", "INR"]),
        "note.pattern": pl.col("note") == "note",
        "amount.min": amount < 0,
        "amount.max": amount > 100,
        "items.min": items < 1,
        "items.max": items > 9,
        "items < 10 or length(note) > 99": items == 10,
    }
    checks = {check["name"]: check for check in report["checks"]}
    failed = {name: check["observed"] for name, check in checks.items() if check["outcome"] == "fail"}
    assert failed == frame.select(**{name: rows.sum() for name, rows in failing.items()}).row(0, named=True)
    assert checks["code.max_null"]["observed"] == pytest.approx(frame["code"].null_count() / len(frame))
    assert checks["code.pattern"]["example"] == f"code={frame.filter(failing['code.pattern'])['code'][0]}"


@pytest.mark.parametrize("key", ["key: id", ""])
def test_a_diff_finds_scattered_changes(project, key):
    before, number = orders(200_000), pl.col("id")
    after = pl.concat([before.filter(number % 1000 != 7), before.head(50).with_columns(number + 10**6)]).with_columns(
        note=pl.when(number % 300 == 1).then(pl.lit("new")).otherwise("note"),
        items=pl.when(number % 450 == 1).then(77).otherwise("items"),
    )
    for name, frame in {"a": before, "b": after.sample(fraction=1, shuffle=True, seed=1)}.items():
        frame.write_parquet(project.path(f"{name}.parquet"))
        project.write(f"assets/{name}.yaml", f"source: {{ files: {name}.parquet }}\n{key}")
    project.tidegate("run")
    found = json.loads(project.tidegate("--json", "diff", "a", "b"))

    both = before.join(after, on="id")
    cells = {name: both[name].ne_missing(both[f"{name}_right"]) for name in ("note", "items")}
    changed = (cells["note"] | cells["items"]).sum()
    counts = (50, 200, changed) if key else (50 + changed, 200 + changed, 0)
    assert [found[part] for part in ("added", "removed", "changed", "unchanged")] == [*counts, len(both) - changed]
    by_column = {column["name"]: column["changed"] for column in found["columns"] if column["changed"]}
    assert by_column == ({name: differs.sum() for name, differs in cells.items()} if key else {})


def test_a_written_file_has_every_row_in_bounded_groups(project):
    frame = orders(300_000).with_columns(pair=pl.struct("kind", "items"), twice=pl.concat_list("id", "id"))
    frame.write_parquet(project.path("orders.parquet"), row_group_size=150_000)
    project.write("assets/orders.yaml", "source: { files: orders.parquet }")
    project.tidegate("run")
    files = [pq.ParquetFile(file) for file in project.folder.rglob("part-*.parquet")]
    sizes = [file.metadata.row_group(group).num_rows for file in files for group in range(file.num_row_groups)]
    assert min(sizes) > 0 and max(sizes) <= 128 * 1024
    assert pl.concat([pl.DataFrame(file.read()) for file in files]).sort("id").equals(frame)


def test_other_tools_read_columns_of_a_few_short_texts(project):
    chance, rows = np.random.default_rng(2), 20_003
    kinds = {f"of_{count}": [f"k{n}" for n in range(count)] for count in (1, 2, 3, 5, 17, 256, 257)}
    kinds |= {"edges": ["", "\0", "a", "a\0", "é" * 7, "x" * 15], "longer": ["x" * 15, "x" * 16]}
    kinds |= {f"{name}_or_none": [*values, None] for name, values in kinds.items()}
    frame = pl.DataFrame({name: pl.Series(of)[chance.integers(0, len(of), rows)] for name, of in kinds.items()})
    frame.write_parquet(project.path("kinds.parquet"), row_group_size=7001)
    project.write("assets/kinds.yaml", "source: { files: kinds.parquet }")
    project.tidegate("run")
    project.tidegate("verify")
    (file,) = project.folder.rglob("part-*.parquet")
    for read in (pl.read_parquet(file), pl.DataFrame(pq.read_table(file)), duckdb.read_parquet(str(file)).pl()):
        assert read.equals(frame)
    for place, column in enumerate(frame):
        stated = pq.read_metadata(file).row_group(0).column(place).statistics
        assert stated is None or (stated.min, stated.max, stated.null_count) == (
            column.min(),
            column.max(),
            column.null_count(),
        )
    assert project.rows("select count(*) from kinds where of_5 = 'k4'") == [((frame["of_5"] == "k4").sum(),)]
