"""Sources over a real PostgreSQL on loopback, and over SQLite."""

import contextlib
import sqlite3
from datetime import datetime, timezone
from decimal import Decimal

import psycopg
import pytest
from postgres import PASSWORD, server

SOURCE = """
source: {{ database: "${{SHOP_URL}}", table: {table}, cursor: updated_at, lookback: 10m }}
key: id
upsert: {{ order_by: updated_at }}
"""


@pytest.fixture(scope="module")
def url():
    with server() as url:
        yield url


def test_a_lookback_catches_a_row_that_commits_behind_the_cursor(project, url):
    project.environment["SHOP_URL"] = url
    project.write("assets/orders.yaml", SOURCE.format(table="orders"))
    with psycopg.connect(url, autocommit=True) as prompt, psycopg.connect(url) as slow:
        prompt.execute("create table orders (id int primary key, amount numeric(8,2), updated_at timestamptz)")
        prompt.execute("insert into orders values (1, 1.10, '2026-03-01 09:00Z'), (2, 2.20, '2026-03-01 10:05Z')")
        slow.execute("insert into orders values (3, 3.30, '2026-03-01 10:00Z')")
        project.tidegate("run")
        assert project.rows("select id from orders order by id") == [(1,), (2,)]

        slow.commit()
        project.tidegate("run")
        assert project.rows("select id from orders order by id") == [(1,), (2,), (3,)]
        assert project.rows("select rows_in from meta.builds where run = 2") == [(2,)], "row 1 is not read again"

        prompt.execute("update orders set amount = 9.90, updated_at = '2026-03-01 11:00Z' where id = 1")
        project.tidegate("run")
        project.tidegate("run")
    assert project.rows("select sum(amount) from orders") == [(Decimal("15.40"),)]
    assert project.rows("select count(*) from history.orders") == [(4,)], "a row that is read again is no revision"


def test_a_limit_is_left_to_the_database(project, url):
    project.write("tidegate.yaml", "name: shop\ninstances: { mini_fresh: { limit: 5 } }")
    sqlite3.connect(project.path("shop.db")).close()
    # Neither query would end, or end well, if it were read whole.
    endless = "with recursive up(n) as (select 1 union all select n + 1 from up) select n from up"
    project.write("assets/lite.yaml", f"source: {{ database: shop.db, query: '{endless}' }}")
    fails_late = "select 1 / (100 - n) as n from generate_series(1, 200) n"
    project.write("assets/big.yaml", f"source: {{ database: '{url}', query: '{fails_late}' }}")
    project.tidegate("run")
    assert project.rows("select count(*) from lite union all select count(*) from big") == [(5,), (5,)]


def test_the_password_appears_nowhere(project, url):
    with psycopg.connect(url) as connection:
        connection.execute("create table people as select 1 as id, now() as updated_at")
    wrong_password, malformed = url.replace(PASSWORD, PASSWORD + "x"), url + "?no_such_option=1"
    for address, table, status in [(url, "people", 0), (url, "absent", 3), (wrong_password, "people", 3)]:
        project.environment["SHOP_URL"] = address
        project.write("assets/people.yaml", SOURCE.format(table=table))
        project.tidegate("run", "--json", status=status)
        for command in [["status"], ["log"], ["show"], ["show", "people"], ["contract", "export", "people"]]:
            project.tidegate(*command)
    project.environment["SHOP_URL"] = malformed
    project.tidegate("run", status=3)
    project.tidegate("query", "select * from meta.builds")
    stored = [file.read_bytes() for file in project.folder.rglob("*") if file.is_file()]
    assert any(b"the password is wrong" in text for text in project.printed)
    assert [text for text in project.printed + stored if PASSWORD.encode() in text] == []


def test_sqlite_keeps_rows_that_the_database_has_since_purged(project):
    project.environment["SHOP_URL"] = "shop.db"
    project.write("tidegate.yaml", "name: shop\ntimezone: Asia/Kolkata")
    project.write("assets/orders.yaml", SOURCE.format(table="orders"))
    with contextlib.closing(sqlite3.connect(project.path("shop.db"), isolation_level=None)) as database:
        database.execute("create table orders (id integer, updated_at datetime)")
        database.execute("insert into orders values (1, '2026-03-01 10:00:00')")
        project.tidegate("run")
        database.executescript("delete from orders; insert into orders values (2, '2026-03-01 10:01:00')")
        project.tidegate("run")
        project.tidegate("run", "--force")
    expected = [(id, datetime(2026, 3, 1, 4, minute, tzinfo=timezone.utc)) for id, minute in [(1, 30), (2, 31)]]
    assert project.rows("select * from orders order by id") == expected
