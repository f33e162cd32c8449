"""What a Python asset is told about its run."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo


class Context:
    """The `context` parameter of an asset's function. Its times are in the project's zone."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts
        self.vars: dict[str, Any] = facts["vars"]
        self.seed: int = facts["seed"]

    @property
    def start(self) -> datetime:
        """The first instant of the partition being built."""
        return self._edge("start")

    @property
    def end(self) -> datetime:
        """The first instant after the partition being built."""
        return self._edge("end")

    @property
    def as_of(self) -> datetime:
        """The run's time."""
        if self._facts["as_of"] is None:
            raise RuntimeError(
                "a partition has no `context.as_of`, since it must come out the same whenever it is built; "
                "use `context.start` and `context.end`"
            )
        return self._time(self._facts["as_of"])

    def _edge(self, name: str) -> datetime:
        if self._facts["slice"] is None:
            raise RuntimeError(f"only an asset with a `partition` has `context.{name}`; use `context.as_of`")
        return self._time(self._facts["slice"][name])

    def _time(self, microseconds: int) -> datetime:
        instant = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(microseconds=microseconds)
        return instant.astimezone(ZoneInfo(self._facts["zone"]))
