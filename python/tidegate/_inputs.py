"""Makes the frame that a step asks for, from the rows that the binary sent or the files that it named.

Invariant: both ways give the same frame, in the order of the table's key.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import pyarrow as pa

from ._frames import Crossing, Kind, in_zone

SCANNED = ("polars", "lazy")


class Input(NamedTuple):
    """With `files`, `table` has only the schema. `sort_by` is empty if the rows are in order already."""

    table: pa.Table
    files: list[str]
    sort_by: list[str]

    def frame(self, kind: Kind, zone: str, crossing: Crossing) -> Any:
        table = in_zone(self.table, zone)
        if kind not in SCANNED:
            return crossing.frame(_sorted(table, self.sort_by), kind)
        import polars as pl

        # By place, since Polars would take a name such as `*` for a pattern.
        key = [pl.nth(table.column_names.index(name)) for name in self.sort_by]
        frame = crossing.frame(table, "polars")
        if self.files:
            stored = pl.scan_parquet(self.files, glob=False, hive_partitioning=False)
            places = {name: place for place, name in enumerate(stored.collect_schema())}
            frame = stored.select(pl.nth(places[name]).cast(dtype) for name, dtype in frame.schema.items())
        frame = frame.sort(key, maintain_order=True) if key else frame
        return frame.lazy() if kind == "lazy" else frame.collect() if self.files else frame


def _sorted(table: pa.Table, key: list[str]) -> pa.Table:
    if not key:
        return table
    import pyarrow.compute as pc

    def sortable(column: pa.ChunkedArray) -> pa.Array:
        # Arrow cannot sort lists, and any fixed order will do for them.
        return pa.array(map(repr, column.to_pylist()), pa.large_string()) if column.type.num_fields else column

    keys = pa.table({str(place): sortable(table.column(name)) for place, name in enumerate(key)}).combine_chunks()
    return table.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
