"""Converts Arrow tables to and from pandas and Polars.

Invariant: a table that goes out and comes back has the same values. pandas gets numpy dtypes where they lose nothing.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["pandas", "polars", "lazy", "pyarrow"]

# The binary works batch by batch, and its text columns hold at most 2 GB in each.
_BATCH_ROWS = 65_536


class UnfitError(TypeError):
    """Something cannot be used as it is. The message holds no data."""


class Crossing:
    """Hands out tables, and remembers by column name what pandas forgets about them."""

    def __init__(self, tables: Sequence[pa.Table] = ()) -> None:
        columns = [pair for table in tables for pair in zip(table.column_names, table.columns)]
        self._types = {name: column.type for name, column in columns}
        self._with_nulls = {name for name, column in columns if column.null_count}
        self._with_nans: set[str] = set()
        self.libraries = {"pyarrow"}

    def frame(self, table: pa.Table, kind: Kind) -> Any:
        if kind == "pyarrow":
            return table
        if kind == "pandas":
            return self._to_pandas(table)
        import polars as pl

        self.libraries.add("polars")
        frame: Any = pl.from_arrow(table, rechunk=False)
        return frame.lazy() if kind == "lazy" else frame

    def parts(self, frame: Any) -> Iterator[pa.Table]:
        """At least one table. Polars lays out its text another way, so a whole frame is never converted at once."""
        if not is_polars(frame):
            yield self.table(frame)
            return
        is_empty = True
        # An older Polars cannot stream a lazy frame.
        streams = hasattr(frame, "collect_batches")
        for whole in frame.collect_batches() if streams else [collected(frame)]:
            for start in range(0, max(whole.height, 1), _BATCH_ROWS):
                is_empty = False
                yield self.table(whole.slice(start, _BATCH_ROWS))
        if is_empty:
            yield self.table(frame.clear())

    def table(self, frame: Any) -> pa.Table:
        if _is(frame, "pandas", "Series"):
            frame = frame.to_frame("value" if frame.name is None else frame.name)
        if _is(frame, "pandas", "DataFrame"):
            table = self._from_pandas(frame)
        elif is_polars(frame):
            self.libraries.add("polars")
            table = _from_polars(collected(frame))
        elif isinstance(frame, pa.Table):
            table = frame
        elif isinstance(frame, pa.RecordBatch):
            table = pa.Table.from_batches([frame])
        elif hasattr(frame, "__arrow_c_stream__") and not (
            isinstance(frame, pa.ChunkedArray) or _is(frame, "polars", "Series")
        ):
            table = pa.RecordBatchReader.from_stream(frame).read_all()
        else:
            found = "None" if frame is None else f"a `{type(frame).__name__}`"
            raise UnfitError(f"{found} is not a pandas, Polars or PyArrow table")
        names = table.column_names
        if len(set(names)) < len(names):
            raise UnfitError(f"two columns are named `{max(names, key=names.count)}`")
        return table.replace_schema_metadata()

    def _to_pandas(self, table: pa.Table) -> pd.DataFrame:
        import pandas as pd

        self.libraries.add("pandas")
        columns = [self._series(name, column) for name, column in zip(table.column_names, table.columns)]
        # Copied, since Arrow's memory is read-only.
        frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(table.num_rows), copy=True)
        frame.columns = table.column_names
        return frame

    def _series(self, name: str, column: pa.ChunkedArray) -> pd.Series:
        import pandas as pd
        import pyarrow.compute as pc

        dtype = None
        if pa.types.is_nested(column.type) or pa.types.is_date(column.type):
            dtype = pd.ArrowDtype(column.type)
        elif pa.types.is_integer(column.type) and column.null_count:
            dtype = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
        elif pa.types.is_boolean(column.type) and column.null_count:
            dtype = pd.BooleanDtype()
        elif pa.types.is_floating(column.type) and pc.any(column.is_nan()).as_py():
            # numpy has one missing value, which can stand for null or for NaN but not for both.
            if name in self._with_nulls:
                dtype = pd.ArrowDtype(column.type)
            else:
                self._with_nans.add(name)
        return column.to_pandas() if dtype is None else pd.Series(dtype.__from_arrow__(column))

    def _from_pandas(self, frame: pd.DataFrame) -> pa.Table:
        self.libraries.add("pandas")
        columns = [(_name(label), series) for label, series in frame.items()]
        levels = []
        for depth, label in enumerate(frame.index.names):
            level = frame.index.get_level_values(depth)
            if label is None and (level.dtype.kind in "iu" or level.empty):
                continue
            name = _name(label) if label is not None else "index" if frame.index.nlevels == 1 else f"level_{depth}"
            if not any(name == other and level.array.equals(series.array) for other, series in columns):
                levels.append((name, level.to_series()))
        columns = levels + columns
        return pa.Table.from_arrays([self._array(*column) for column in columns], [name for name, _ in columns])

    def _array(self, name: str, series: pd.Series) -> pa.Array:
        import pandas as pd

        held = series.dtype.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
        if isinstance(held, (pd.PeriodDtype, pd.IntervalDtype)):
            # Arrow would keep only their inner numbers.
            series = series.astype(object).map(str, na_action="ignore")
        try:
            if series.dtype == object:
                # With a mask, a NaN inside a list stays NaN.
                array = pa.array(series.to_numpy(), mask=series.isna().to_numpy(), from_pandas=False)
                return self._settled(name, array)
            if name in self._with_nans and series.dtype == float:
                return pa.array(series.to_numpy(), from_pandas=False)
            return pa.array(series)
        except (pa.ArrowException, OverflowError, TypeError):
            kinds = ", ".join(sorted({type(value).__name__ for value in series.dropna()}))
            raise UnfitError(f"the values of column `{name}` ({kinds}) fit no one type; convert them") from None

    def _settled(self, name: str, array: pa.Array) -> pa.Array:
        """Python objects have no declared type, and one inferred from today's values would change tomorrow."""
        before = self._types.get(name, pa.null())
        if pa.types.is_null(array.type):
            return pa.nulls(len(array), before)
        if not pa.types.is_decimal128(array.type):
            return array
        places, whole = array.type.scale, array.type.precision - array.type.scale
        fits = pa.types.is_decimal128(before) and places <= before.scale and whole <= before.precision - before.scale
        return array.cast(before if fits else pa.decimal128(38, places))


def send(first: pa.Table, rest: Iterator[pa.Table], pipe: BinaryIO) -> None:
    """As one Arrow stream, which is ended properly even if a part fails."""
    with pa.ipc.new_stream(pipe, first.schema) as stream:
        for part in itertools.chain([first], rest):
            stream.write_table(part, _BATCH_ROWS)


def is_polars(frame: object) -> bool:
    return _is(frame, "polars", "DataFrame") or _is(frame, "polars", "LazyFrame")


def collected(frame: Any) -> Any:
    return frame.collect() if _is(frame, "polars", "LazyFrame") else frame


def in_zone(table: pa.Table, zone: str) -> pa.Table:
    """The same instants, shown in `zone`."""
    for index, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) and field.type.tz not in (None, zone):
            table = table.set_column(index, field.name, table.column(index).cast(pa.timestamp(field.type.unit, zone)))
    return table


def _from_polars(frame: Any) -> pa.Table:
    for name, dtype in frame.schema.items():
        # Arrow would get the objects' addresses.
        if str(dtype) == "Object":
            raise UnfitError(f"column `{name}` holds Python objects; convert them")
    return frame.to_arrow()


def _is(value: object, library: str, name: str) -> bool:
    """`isinstance`, without importing a library that nobody has used."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def _name(label: object) -> str:
    """`agg` labels its columns with pairs, such as ("amount", "sum")."""
    return "_".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)
