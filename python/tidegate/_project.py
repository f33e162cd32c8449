"""A project and its models. Each method runs the `tidegate` program, so nothing here can go out of date."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import pyarrow as pa

from . import _binary
from ._errors import ProjectError
from ._frames import UnfitError
from ._given import FRAME, Given
from ._results import Record, Report, Table

# Sending this many cells takes longer than asking which columns are needed.
_LARGE = 2_000_000


class Project:
    """The project in or above `path`. `instance` is by default its first, and `vars` override its own."""

    def __init__(
        self,
        path: str | os.PathLike[str] = ".",
        instance: str | None = None,
        *,
        vars: Mapping[str, object] | None = None,
    ) -> None:
        self.path = Path(path).expanduser().resolve()
        self._options = ["-C", str(self.path)]
        if instance is not None:
            self._options.append(f"--instance={instance}")
            # A misspelt name is told here, and not at the first use.
            _binary.document([*self._options, "instance", "list"])
        for name, value in (vars or {}).items():
            self._options.append(f"--var={name}={str(value).lower() if isinstance(value, bool) else value}")

    def run(self, *assets: str, as_of: str | date | None = None, force: bool = False) -> Report:
        """Builds what is stale among these assets, or all. Raises `GateStopped` or `RunFailed` with the report."""
        options = [*_time("as-of", as_of), *(["--force"] if force else [])]
        return Report(_binary.document([*self._options, "run", *options, "--", *assets], progress=True))

    def refresh(self, instance: str, *, as_of: str | date | None = None) -> Report:
        """Moves a frozen instance to today's sources."""
        return Report(_binary.document([*self._options, "refresh", *_time("as-of", as_of), "--", instance]))

    def status(self) -> Report:
        """What a run would build, and why."""
        return Report(_binary.document([*self._options, "status"]))

    def read(self, table: str, *, at: str | date | None = None) -> Table:
        """A published table, such as `orders`, `orders@3` or `rejected.orders`."""
        name = ".".join('"' + part.replace('"', '""') + '"' for part in table.split("."))
        return self.query(f"select * from {name}", at=at)

    def query(self, sql: str, *, at: str | date | None = None) -> Table:
        """SQL over the published tables, as they are now or were `at` some time."""
        return Table(self._rows(["query", *_time("at", at)], sql))

    def features(self, frame: object, features: str | Sequence[str], *, time: str) -> Table:
        """The frame's rows in order, with these features as they were at each row's `time`."""
        names = [f"--features={name}" for name in ([features] if isinstance(features, str) else features)]
        return self._extended(frame, ["features", "join", *names, f"--time={time}"])

    def model(self, name: str) -> Model:
        """A model's champion, or one version, as in `fraud@3`."""
        return Model(self, name)

    def _rows(self, command: list[str], *arguments: str, given: Given | None = None) -> pa.Table:
        return _binary.rows([*self._options, *command, "--format=arrow", "--", *arguments], given)

    def _extended(self, frame: object, command: list[str], *arguments: str) -> Table:
        """The frame's own columns stay here, as they are. Only the new ones come back."""
        given = sent = _given(frame)
        if given.cells > _LARGE:
            question = [*self._options, *command, "--only=needs", "--", *arguments, FRAME]
            sent = given.select(_binary.document(question, given=given.empty()))
        return Table(self._rows([*command, "--only=added"], *arguments, FRAME, given=sent), after=given)

    def __repr__(self) -> str:
        return f"tidegate.Project({str(self.path)!r})"


class Model:
    """A model in a project's registry."""

    def __init__(self, project: Project, name: str) -> None:
        self.project, self.name = project, name

    def predict(self, frame: object) -> Table:
        """The frame's rows in order, with a `prediction` column."""
        return self.project._extended(frame, ["model", "predict"], self.name)

    def show(self) -> Record:
        """The data, code and settings that it was trained from, and its metrics."""
        return Record(self.name, _binary.document([*self.project._options, "model", "show", "--", self.name]))

    def __repr__(self) -> str:
        return f"{self.project!r}.model({self.name!r})"


def check(frame: object, contract: str | os.PathLike[str]) -> Report:
    """Gates a frame by an asset's YAML or an ODCS file, with no project. Raises `GateStopped` with the report."""
    return Report(_binary.document(["check", f"--against={os.fspath(contract)}", FRAME], given=_given(frame)))


def init(path: str | os.PathLike[str], *, example: str | None = None) -> Project:
    """Starts a project in `path`: an empty one, or a copy of an example such as `loans`."""
    project = Project(path)
    _binary.document(["init", str(project.path), *([f"--example={example}"] if example else [])])
    return project


def _time(option: str, time: str | date | None) -> list[str]:
    return [] if time is None else [f"--{option}={time if isinstance(time, str) else time.isoformat()}"]


def _given(frame: object) -> Given:
    try:
        return Given.of(frame)
    except UnfitError as error:
        raise ProjectError(str(error)) from None
