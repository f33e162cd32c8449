"""One exception for each of the command's exit statuses."""

from __future__ import annotations

from ._results import Report


class TidegateError(Exception):
    """What Tidegate raises. `report` is there if the command got as far as making one."""

    def __init__(self, message: str, hint: str | None = None, report: Report | None = None) -> None:
        super().__init__(f"{message}\n\nhint: {hint}" if hint else message)
        self.message, self.hint, self.report = message, hint, report


class GateStopped(TidegateError):
    """A gate stopped an asset, whose last good version stays published."""

    report: Report


class ProjectError(TidegateError):
    """The request or the project is wrong, and nothing ran."""


class RunFailed(TidegateError):
    """A step or the system failed."""
