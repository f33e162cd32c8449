"""Imports an asset and its project modules from the sources that the binary hashed, and explains their exceptions.

Invariant: each `Script` imports them afresh, once, and no task leaves one of them behind.
"""

from __future__ import annotations

import importlib
import linecache
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from traceback import TracebackException
from types import ModuleType
from typing import Any

from ._context import Context
from ._frames import Kind, UnfitError


class Script:
    """An asset's code. It is also the finder and loader of its modules."""

    def __init__(self, record: dict[str, Any]) -> None:
        self._record = record
        self._root = os.getcwd()
        self._main: str = record["sources"]["main"]
        modules: dict[str, Any] = record["sources"]["modules"]
        self._tops = {name for name in modules if "." not in name and not (modules[name]["yields"] and find_spec(name))}
        self._modules = {name: module for name, module in modules.items() if self._owns(name)}
        self.libraries = set(record["sources"]["imports"]) - self._tops
        self._imported: dict[str, ModuleType] = {}
        self._path = sys.path[:]
        self.title = f"`{record['function']}` in {record['file']}"

    @contextmanager
    def imported(self) -> Iterator[None]:
        for name in sorted(self._tops & {*sys.builtin_module_names, *getattr(sys, "stdlib_module_names", ())}):
            raise UnfitError(f"{self._modules[name]['path']} has the name of one of Python's own modules; rename it")
        hidden, path = self._evict(), sys.path[:]
        sys.modules.update(self._imported)
        sys.path[:] = self._path
        sys.meta_path.insert(0, self)
        try:
            importlib.import_module(self._main)
            with self._sent_by_value():
                yield
        finally:
            sys.meta_path.remove(self)
            self._imported, self._path = self._evict(), sys.path[:]
            sys.modules.update(hidden)
            sys.path[:] = path
            os.chdir(self._root)

    def kinds(self) -> list[Kind]:
        """The kind of frame that each input's annotation asks for."""
        return [self._kind(each["annotation"]) for each in self._record["signature"] if each["name"] != "context"]

    def call(self, frames: Iterator[Any], context: Context) -> Any:
        positional, named = [], {}
        for parameter in self._record["signature"]:
            value = context if parameter["name"] == "context" else next(frames)
            if parameter["keyword_only"]:
                named[parameter["name"]] = value
            else:
                positional.append(value)
        return getattr(sys.modules[self._main], self._record["function"])(*positional, **named)

    def explain(self, error: BaseException) -> dict[str, str]:
        """A summary that holds no data, and the traceback of the user's own frames."""
        files = {module["path"] for module in self._modules.values()}
        whole = TracebackException.from_exception(error)
        pending = [whole]
        while pending:
            link = pending.pop()
            link.stack[:] = [frame for frame in link.stack if frame.filename in files]
            pending += filter(None, [link.__cause__, link.__context__, *(getattr(link, "exceptions", None) or ())])
        file, line = self._record["file"], self._record["line"]
        if isinstance(error, SyntaxError) and error.filename in files:
            file, line = error.filename, error.lineno
        elif whole.stack:
            file, line = whole.stack[-1].filename, whole.stack[-1].lineno
        detail = "".join(whole.format())
        if isinstance(error, ModuleNotFoundError):
            detail += f"(this Python is {sys.executable}; TIDEGATE_PYTHON picks another)"
        return {"summary": f"{type(error).__name__} at {file}:{line}", "detail": detail.rstrip()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        loader: Any = self
        # A package's search path is left empty, so that no submodule can come from disk.
        return ModuleSpec(name, loader, is_package=self._modules[name]["folder"] is not None)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        file, text = self._modules[module.__name__]["path"], self._modules[module.__name__]["text"]
        if text is not None:
            module.__file__ = os.path.join(self._root, file)
            linecache.cache[file] = (len(text), None, [line + "\n" for line in text.split("\n")], file)
            exec(compile(text, file, "exec", dont_inherit=True), vars(module))

    def _owns(self, name: str) -> bool:
        return name.partition(".")[0] in self._tops

    def _evict(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if self._owns(name)}

    @contextmanager
    def _sent_by_value(self) -> Iterator[None]:
        """The processes of scikit-learn's `n_jobs` cannot import these modules, so they must be sent the code."""
        picklers = [sys.modules.get(name) for name in ("cloudpickle", "joblib.externals.cloudpickle")]
        modules = [sys.modules[name] for name in self._tops if name in sys.modules]
        pairs = [(pickler, module) for pickler in picklers if pickler for module in modules]
        for pickler, module in pairs:
            pickler.register_pickle_by_value(module)
        try:
            yield
        finally:
            for pickler, module in pairs:
                with suppress(ValueError):
                    pickler.unregister_pickle_by_value(module)

    def _kind(self, annotation: str | None) -> Kind:
        meaning: object = annotation
        # Twice, for an annotation in quotes. One whose names only a type checker imports is judged by its text.
        with suppress(Exception):
            for _ in range(2):
                if isinstance(meaning, str):
                    meaning = eval(f"({meaning})", vars(sys.modules[self._main]))
        text = str(meaning)
        if "LazyFrame" in text:
            return "lazy"
        if re.search(r"\b(pl|polars)\.", text):
            return "polars"
        return "pyarrow" if re.search(r"\b(pa|pyarrow)\.", text) else "pandas"
