"""These tests run the real program, which `TIDEGATE` names."""

import textwrap

import pytest

import tidegate

ORDERS = """\
id,card,ts,amount
1,a,2026-03-01T10:00:00Z,10
2,a,2026-03-01T10:30:00Z,20
3,b,2026-03-01T11:00:00Z,
"""


@pytest.fixture
def write(tmp_path):
    def write(file, text):
        path = tmp_path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def shop(tmp_path, write):
    write("tidegate.yaml", "name: shop\nvars: {rate: 2, word: plain}")
    write("data/orders.csv", ORDERS)
    write("assets/orders.yaml", "source: {files: data/orders.csv}\nkey: id\ncolumns: {amount: {min: 1}}")
    return tidegate.Project(tmp_path)
