"""A frame that the caller gives, and its way to the program's stdin.

Invariant: no answer is returned that was made from part of a frame.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from ._frames import Crossing, collected, is_polars, send

# What the program is told in place of a file's name.
FRAME = "<frame>"


class Given:
    """A Polars frame, which stays as it is, or any other as an Arrow table."""

    def __init__(self, rows: Any) -> None:
        self._rows = rows
        self.names: list[str] = rows.columns if is_polars(rows) else rows.column_names
        self.cells = len(rows) * len(self.names)

    @classmethod
    def of(cls, frame: object) -> Given:
        if not is_polars(frame):
            return cls(Crossing().table(frame))
        # A clone shares the values, but not what the caller later does to the frame.
        given = cls(collected(frame).clone())
        # What cannot be converted is refused now.
        given.to_arrow(1)
        return given

    def select(self, places: Sequence[int]) -> Given:
        return Given(self._rows[:, list(places)] if is_polars(self._rows) else self._rows.select(places))

    def empty(self) -> Given:
        return Given(self._rows.slice(0, 0))

    def to_arrow(self, count: int) -> pa.Table:
        """The first rows."""
        return Crossing().table(self._rows.slice(0, count))

    def to_polars(self) -> Any:
        return self._rows if is_polars(self._rows) else Crossing().frame(self._rows, "polars")

    def feed(self, pipe: int) -> None:
        """The program may read the rows more than once, so they are sent again and again until it has gone."""
        with suppress(OSError), open(pipe, "wb") as stdin:
            while True:
                parts = Crossing().parts(self._rows)
                send(next(parts), parts, stdin)
                stdin.flush()


@contextmanager
def feeding(given: Given | None) -> Iterator[int]:
    """Gives a program's stdin. If the frame could not all be sent, the way out raises why."""
    if given is None:
        yield subprocess.DEVNULL
        return
    # A socket carries a table in about half the time, but cannot be a stdin on Windows.
    theirs, ours = os.pipe() if sys.platform == "win32" else (end.detach() for end in socket.socketpair())
    with ThreadPoolExecutor(1) as thread:
        fed = thread.submit(given.feed, ours)
        try:
            yield theirs
        finally:
            os.close(theirs)
    fed.result()
