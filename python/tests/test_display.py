"""How results look in a terminal and a notebook."""

import pyarrow as pa
import pytest

import tidegate

MARKUP = "<b>bold</b>\x1b[2J"
STOPPED = {"name": "orders", "status": "stopped", "checks": [{"name": "a", "outcome": "fail", "observed": MARKUP}]}


@pytest.mark.parametrize(
    "result",
    [
        tidegate.Table(pa.table({MARKUP: [MARKUP]})),
        tidegate.Report({"run": 1, "status": "stopped", "assets": [STOPPED]}),
        tidegate.Record(MARKUP, {"settings": {MARKUP: MARKUP}}),
    ],
)
def test_values_are_shown_as_text(result):
    assert "&lt;b&gt;bold" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert "<b>bold</b>\\x1b[2J" in repr(result)


def test_a_long_table_shows_its_first_rows():
    lines = repr(tidegate.Table(pa.table({"n": range(2000), "note": [None, "x"] * 1000}))).splitlines()
    assert lines[:4] == ["2,000 rows, the first 10 shown", "n  note", "0  null", "1  x"]
    assert len(lines) == 12
