"""Runs a Tidegate project from Python, and reads its tables, features and models."""

from ._context import Context
from ._errors import GateStopped, ProjectError, RunFailed, TidegateError
from ._project import Model, Project, check, init
from ._results import Asset, Check, Record, Report, Table

__all__ = [
    "Asset",
    "Check",
    "Context",
    "GateStopped",
    "Model",
    "Project",
    "ProjectError",
    "Record",
    "Report",
    "RunFailed",
    "Table",
    "TidegateError",
    "check",
    "init",
]
