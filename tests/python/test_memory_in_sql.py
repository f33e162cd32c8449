"""Under a small `memory`, SQL and the checks on a whole table spill, and give DuckDB's answers all the same."""

import json
import shutil

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Project

ROWS = 120_000
QUERIES = {
    "sort": "select id, row_number() over (order by name, id) as place from t",
    "groups": "select id % 70000 as pair, sum(n) as total, max(name) as last from t group by 1",
    "distinct rows": "select distinct name, n from t",
    "inner join": "select t.name as ours, u.name from t join u on t.id = u.id",
    "full join": "select t.id as ours, u.id as theirs from t full join u on t.some = u.id and t.n < u.n",
    "anti join": "select id from t where not exists (select 1 from u where u.name = t.name and u.n = t.n)",
    "not in": "select id from t where some not in (select id from u union all select n from u)",
    "join on a hot key": "select t.id, u.n from t left join u on t.hot = u.id",
    "ordered join": """select id, lag(m) over (partition by card order by id) as before from (
        select w.*, u.n as m from u join (select *, row_number() over (partition by card order by id) as r from t) w
        on w.card = u.id where r > 1)""",
    "whole windows": """select id, sum(n) over (partition by card) as total,
        rank() over (partition by card order by id) from t""",
    "leaders": "select id from (select id, row_number() over (partition by name order by id) as r from t) where r <= 2",
    "medians": "select hot, median(id) as middle, count(*) as n from t group by hot",
    "a median": "select median(id) as middle, quantile_cont(some, 0.25) as low, max(name) from t, (values (1), (2))",
    "distinct values": "select card, count(distinct name) as names, count(distinct n), count(*) from t group by card",
    "lists": "select card, string_agg(name, ' ' order by id) as names from t group by card",
}
# These read no table, so they run on one thread, as a partition does. `wide` is too large to be held whole.
ALONE = """with narrow as (select v from generate_series(1, 20000) g(v)),
    wide as (select v, repeat(v::text || 'abcde', 400) as filler from narrow) """
ON_ONE_THREAD = {
    "a join with a limit": """select count(*) from (select a.v from generate_series(1, 60000) a(v)
        join generate_series(1, 60000) b(v) on a.v = b.v limit 700)""",
    "a join with a union": """select count(*), max(length(filler)) from wide
        join (select v from narrow union all select v + 7 from narrow) both_ on wide.v = both_.v""",
    "a join on keys that are mostly null": """select count(*), count(b.v), max(length(filler))
        from (select case when v % 100 = 0 then v end as k, filler from wide) a full join narrow b on a.k = b.v""",
    "a large limit": "select count(filler), sum(v) from (select * from wide order by filler, v limit 19500)",
}


@pytest.fixture(scope="module")
def tables():
    chance = np.random.default_rng(3)

    def table(first):
        ids = chance.permutation(ROWS) + first
        return pa.table(
            {
                "id": ids,
                "some": pa.array(ids, mask=chance.random(ROWS) < 0.3),
                "card": chance.integers(0, ROWS // 4, ROWS),
                "hot": np.where(chance.random(ROWS) < 0.7, 70_000, ids),
                "n": chance.integers(0, 9, ROWS),
                "name": [f"customer number {n}" for n in chance.integers(0, ROWS // 2, ROWS)],
            }
        )

    return {"t": table(0), "u": table(ROWS // 8)}


@pytest.fixture(scope="module")
def loaded(tables, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("loaded"))
    for name, table in tables.items():
        pq.write_table(table, project.path(f"{name}.parquet"))
        project.write(f"assets/{name}.yaml", f"source: {{ files: {name}.parquet }}")
    project.tidegate("run")
    return project


@pytest.fixture
def small(loaded, project):
    shutil.copytree(loaded.folder, project.folder, dirs_exist_ok=True)
    project.write("tidegate.yaml", "name: shop\nmemory: 1MB")
    return project


def has_spilled(project):
    """The folder is made for the first spill, whose file has no name."""
    scratch = project.folder / ".tidegate/.scratch"
    return scratch.exists() and not any(scratch.iterdir())


def in_order(table):
    table = table.rename_columns([str(place) for place in range(table.num_columns)])
    return [column.to_pylist() for column in table.sort_by([(name, "ascending") for name in table.column_names])]


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_that_spills_gives_duckdbs_answer(small, tables, name):
    database = duckdb.connect()
    for table, rows in tables.items():
        database.register(table, rows)
    query = QUERIES[name].replace("some", '"some"')
    assert in_order(small.query(query)) == in_order(database.sql(query).to_arrow_table())
    assert has_spilled(small)


@pytest.mark.parametrize("name", ON_ONE_THREAD)
def test_so_does_one_on_one_thread(small, name):
    query = ALONE + ON_ONE_THREAD[name]
    assert in_order(small.query(query)) == in_order(duckdb.sql(query).to_arrow_table())
    assert has_spilled(small)


@pytest.mark.parametrize(
    "query",
    [
        """select count(m), sum(a + b), count(c) from (select median(v) as m, var_pop(v) as a, stddev_pop(v) as b,
        stddev(v) as c from generate_series(1, 300000) g(v) group by v % 150000)""",
        """select count(*), sum(k) from (select v * 1000 as k from generate_series(1, 2000000) g(v)) a
        join (select v * 1001 as k from generate_series(1, 2000000) g(v)) b using (k)""",
    ],
    ids=["groups", "join"],
)
def test_narrow_rows_that_fit_may_need_parts_all_the_same(project, query):
    """What is kept for each of them is many times their size."""
    project.write("tidegate.yaml", "name: shop\nmemory: 128MB")
    assert in_order(project.query(query)) == in_order(duckdb.sql(query).to_arrow_table())
    assert has_spilled(project)


def test_nothing_spills_by_default(loaded):
    loaded.query(QUERIES["inner join"])
    assert not has_spilled(loaded)


def test_what_cannot_be_cut_into_parts_names_the_setting(small):
    small.tidegate("query", "select *, count(*) over () from (select distinct repeat(name, 30) from t)", status=3)
    assert "must be held whole, which takes a `memory` of" in small.printed[-1].decode()


def test_checks_on_a_whole_table_find_the_same_rows(loaded, small, tmp_path_factory):
    roomy = Project(tmp_path_factory.mktemp("roomy"))
    shutil.copytree(loaded.folder, roomy.folder, dirs_exist_ok=True)
    found = []
    for project in (roomy, small):
        project.write(
            "assets/checked.sql",
            """
            /*---
            key: [some, n]
            columns:
              name: { unique: true }
              card: { references: u.id }
            checks: [{ name: middle, expect: median(card) < 0 }]
            ---*/
            select * from t order by id
            """,
        )
        [build] = [
            b for b in json.loads(project.tidegate("run", "--json", status=1))["assets"] if b["name"] == "checked"
        ]
        failed = {c["name"]: (c["observed"], c["message"]) for c in build["checks"] if c["outcome"] == "fail"}
        found.append((failed, in_order(project.query("select * from rejected.checked"))))
    assert len(found[0][0]) == 4
    assert found[0] == found[1]
    assert has_spilled(small) and not has_spilled(roomy)
