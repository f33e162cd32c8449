"""What the commands return: tables, reports of runs, and records of models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._display import Displayed, Grid
from ._frames import Crossing
from ._given import Given

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_ROWS_SHOWN = 10


class Table(Displayed):
    """Rows held in memory. Any library that reads Arrow streams can take it as it is."""

    def __init__(self, rows: pa.Table, *, after: Given | None = None) -> None:
        """`after` has the first columns. They are converted only if another kind of frame is asked for."""
        self._own, self._given = rows, after

    @cached_property
    def _rows(self) -> pa.Table:
        return self._first(len(self))

    def _first(self, count: int) -> pa.Table:
        tables = [self._given.to_arrow(count)] if self._given else []
        columns = [column for table in [*tables, self._own[:count]] for column in table.columns]
        return pa.table(columns, names=self.columns)

    @property
    def columns(self) -> list[str]:
        return [*(self._given.names if self._given else []), *self._own.column_names]

    def to_arrow(self) -> pa.Table:
        return self._rows

    def to_pandas(self) -> pd.DataFrame:
        """With the dtypes that a Python step gets."""
        return Crossing([self._rows]).frame(self._rows, "pandas")

    def to_polars(self) -> pl.DataFrame:
        frame: pl.DataFrame = Crossing().frame(self._own, "polars")
        if self._given:
            frame = self._given.to_polars().hstack(frame)
        return frame

    def __len__(self) -> int:
        return len(self._own)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)

    def _grids(self) -> list[Grid]:
        columns = [
            [str(cell) if cell.is_valid else "null" for cell in each] for each in self._first(_ROWS_SHOWN).columns
        ]
        caption = "1 row" if len(self) == 1 else f"{len(self):,} rows"
        if len(self) > _ROWS_SHOWN:
            caption += f", the first {_ROWS_SHOWN} shown"
        return [Grid(caption, self.columns, list(zip(*columns)))]


@dataclass(frozen=True)
class Check:
    """One check's verdict on one batch: `pass`, `notice` or `fail`."""

    name: str
    outcome: str
    batch: str = ""
    observed: Any = None
    expected: str = ""
    message: str | None = None


@dataclass(frozen=True)
class Asset:
    """What happened to one asset. `version`, `fingerprint` and `rows` describe what is published afterwards."""

    name: str
    status: str
    why: str = ""
    version: int | None = None
    fingerprint: str | None = None
    rows: int | None = None
    rows_in: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    partitions: list[str] = field(default_factory=list)
    attempts: int = 0
    seconds: float = 0
    metrics: dict[str, float] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    origin: str | None = None
    reused: str | None = None
    error: str | None = None
    error_detail: str | None = None


class Report(Displayed):
    """The outcome of `run`, `status` or `check`. `json` is all that the command printed."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.json = document
        self.run: int | None = document.get("run")
        self.status: str | None = document.get("status")
        self.assets: dict[str, Asset] = {}
        for entry in document["assets"]:
            checks = [Check(**_known(Check, check)) for check in entry.get("checks", ())]
            self.assets[entry["name"]] = Asset(**{**_known(Asset, entry), "checks": checks})

    def __getitem__(self, asset: str) -> Asset:
        return self.assets[asset]

    @property
    def problems(self) -> list[str]:
        """Each failed check and each error, in words."""
        problems = []
        for asset in self.assets.values():
            if asset.error:
                problems.append(f"`{asset.name}` failed: {asset.error}\n{asset.error_detail or ''}".strip())
            problems += [
                f"`{check.name}` stopped `{asset.name}`: "
                + (check.message or f"observed {check.observed}, expected {check.expected}")
                for check in asset.checks
                if check.outcome == "fail"
            ]
        return problems

    def _grids(self) -> list[Grid]:
        assets, checks = [], []
        for asset in self.assets.values():
            metrics = ", ".join(f"{name} {value:.4g}" for name, value in asset.metrics.items())
            rows = None if asset.rows is None else f"{asset.rows:,}"
            assets.append([asset.name, asset.status, asset.version, rows, asset.error or asset.why, metrics])
            checks += [
                [asset.name, check.name, check.outcome, check.observed, check.expected, check.batch]
                for check in asset.checks
                if check.outcome != "pass"
            ]
        caption = f"run {self.run} {self.status}" if self.run else self.status or "assets"
        grids = [Grid(caption, ["asset", "status", "version", "rows", "why", "metrics"], assets)]
        headings = ["asset", "check", "outcome", "observed", "expected", "batch"]
        return [*grids, Grid("checks that did not pass", headings, checks)] if checks else grids


class Record(Displayed, Mapping[str, Any]):
    """What the registry holds about a version of a model."""

    def __init__(self, name: str, document: dict[str, Any]) -> None:
        self._name, self._document = name, document

    def __getitem__(self, key: str) -> Any:
        return self._document[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._document)

    def __len__(self) -> int:
        return len(self._document)

    def _grids(self) -> list[Grid]:
        return [Grid(self._name, ["fact", "value"], list(_flat("", self._document)))]


def _flat(prefix: str, facts: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in facts.items():
        yield from _flat(f"{prefix}{key}.", value) if isinstance(value, dict) else [(prefix + key, value)]


def _known(kind: type[Asset | Check], entry: dict[str, Any]) -> dict[str, Any]:
    return {each.name: entry[each.name] for each in fields(kind) if each.name in entry}
