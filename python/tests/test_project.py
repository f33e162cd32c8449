"""Running a project and reading its tables."""

import os
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path

import polars as pl
import pytest
from conftest import ORDERS

import tidegate


def test_a_run_reports_and_publishes(shop):
    assert shop.status()["orders"].status == "stale"
    report = shop.run()
    assert (report.status, report["orders"].status, report["orders"].rows) == ("passed", "built", 3)
    assert shop.run("orders")["orders"].status == "fresh"
    assert shop.run(force=True)["orders"].status == "unchanged"
    orders = shop.read("orders")
    assert orders.to_polars().sort("id")["amount"].to_list() == [10, 20, None]
    assert str(orders.to_pandas()["amount"].dtype) == "Int64"
    assert pl.DataFrame(orders).height == orders.to_arrow().num_rows == len(orders) == 3


def test_versions_and_queries_are_read(shop, write):
    shop.run()
    write("data/orders.csv", ORDERS + "4,b,2026-03-02T11:00:00Z,5\n")
    shop.run()
    assert (len(shop.read("orders@1")), len(shop.read("orders"))) == (3, 4)
    nothing = shop.query("-- a comment first\nselect id from orders where id > 9")
    assert (len(nothing), nothing.columns) == (0, ["id"])


def test_a_stopped_gate_raises_with_the_report(shop, write):
    write("data/orders.csv", ORDERS.replace(",20", ",-20"))
    with pytest.raises(tidegate.GateStopped, match=r"`amount\.min` stopped `orders`") as raised:
        shop.run()
    assert [check.name for check in raised.value.report["orders"].checks if check.outcome == "fail"] == ["amount.min"]
    assert shop.read("rejected.orders").to_arrow()["id"].to_pylist() == [2]


def test_mistakes_are_project_errors(shop):
    with pytest.raises(tidegate.ProjectError, match="did you mean `orders`"):
        shop.run("ordrs")
    with pytest.raises(tidegate.ProjectError, match="ordrs"):
        shop.read("ordrs")
    with pytest.raises(tidegate.ProjectError, match="midi"):
        tidegate.Project(shop.path, instance="midi")


def test_variables_and_the_time_reach_sql(shop, write):
    write("assets/facts.sql", "select $rate as rate, $word as word, $as_of as as_of")
    as_of = datetime(2026, 3, 2, 1, 2, 3, tzinfo=timezone.utc)
    tidegate.Project(shop.path, vars={"rate": 3, "word": "a=b c"}).run("facts", as_of=as_of)
    assert shop.read("facts").to_arrow().to_pylist() == [{"rate": 3, "word": "a=b c", "as_of": as_of}]


def test_python_assets_run_in_this_python(shop, write, monkeypatch, capsys):
    monkeypatch.delenv("TIDEGATE_PYTHON", raising=False)
    write("assets/where.py", "import sys\ndef where(orders):\n  print('hello')\n  return orders.assign(at=sys.prefix)")
    shop.run()
    assert set(shop.read("where").to_pandas()["at"]) == {sys.prefix}
    assert "hello" in capsys.readouterr().err


def test_a_failed_step_raises_with_its_line(shop, write):
    write("assets/broken.py", "def broken(orders):\n    return 1 / 0")
    with pytest.raises(tidegate.RunFailed, match=r"ZeroDivisionError at assets/broken\.py:2") as raised:
        shop.run()
    assert raised.value.report["orders"].status == "built"


def test_the_module_is_the_command(shop):
    environment = {**os.environ, "PYTHONPATH": str(Path(tidegate.__file__).parents[1])}
    command = [sys.executable, "-m", "tidegate", "-C", shop.path, "run", "ordrs"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "ordrs" in done.stderr) == (2, True)


def test_a_missing_program_is_explained(shop, monkeypatch):
    monkeypatch.setenv("TIDEGATE", str(shop.path / "absent"))
    with pytest.raises(tidegate.TidegateError, match="TIDEGATE is"):
        shop.status()
