"""Lays out rows for a terminal and for a notebook.

Invariant: a value is only ever shown as text. It cannot become markup or move a terminal's cursor.
"""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_LONGEST_CELL = 120


class Grid(NamedTuple):
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]

    def text(self) -> str:
        lines = [[_cell(value) for value in row] for row in [self.headings, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*lines)]
        body = ["  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip() for line in lines]
        return "\n".join([_cell(self.caption), *body])

    def html(self) -> str:
        # Notebooks would typeset what stands between two dollar signs.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore">{_element("caption", self.caption)}'
            f"<thead>{_row('th', self.headings)}</thead>"
            f"<tbody>{''.join(_row('td', row) for row in self.rows)}</tbody></table>"
        )


class Displayed:
    """Shows itself as grids."""

    def _grids(self) -> list[Grid]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(grid.text() for grid in self._grids())

    def _repr_html_(self) -> str:
        return "".join(grid.html() for grid in self._grids())


def _row(tag: str, values: Sequence[object]) -> str:
    return f"<tr>{''.join(_element(tag, value) for value in values)}</tr>"


def _element(tag: str, value: object) -> str:
    return f'<{tag} style="text-align: left">{escape(_cell(value))}</{tag}>'


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:_LONGEST_CELL])
    return shown + "…" if len(text) > _LONGEST_CELL else shown
