"""Answers the binary's requests, one at a time, until it hangs up.

Invariant: all that the binary sends is read before anything can fail, so no failure leaves the pipes out of step.
"""

from __future__ import annotations

import importlib
import json
import os
import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from ._context import Context
from ._estimators import for_learning, load, predict, store
from ._frames import Crossing, UnfitError, in_zone, send
from ._inputs import SCANNED, Input
from ._libraries import libraries
from ._script import Script


class Reply(NamedTuple):
    head: dict[str, Any]
    data: bytes = b""


class Kept(NamedTuple):
    """A served estimator, and the script whose classes it is made of."""

    name: str
    script: Script
    loaded: Any


# By the script's title, so that a model's new version takes the place of the last.
_kept: dict[str, Kept] = {}


def serve(requests: BinaryIO, replies: BinaryIO, imports: list[str]) -> None:
    if sys.platform != "win32":
        # A process that user code forks must neither answer nor keep the pipes open.
        nowhere, pipes = os.open(os.devnull, os.O_RDWR), (requests.fileno(), replies.fileno())
        os.register_at_fork(after_in_child=lambda: [os.dup2(nowhere, pipe, inheritable=False) for pipe in pipes])
    _send(replies, _done(set()))
    for name in imports:
        # The step that needs it will fail in its own words.
        with suppress(Exception):
            importlib.import_module(name)
    while line := requests.readline():
        _send(replies, _answer(json.loads(line), requests, replies))


def _answer(request: dict[str, Any], requests: BinaryIO, replies: BinaryIO) -> Reply:
    script, streams = Script(request["script"]), (sys.stdin, sys.stdout, sys.stderr)
    try:
        if request["task"] == "call":
            return _call(script, request["context"], requests, replies)
        with _vital():
            data, rows = requests.read(request["bytes"]), pa.ipc.open_stream(requests).read_all()
        return _fit(script, request, rows) if request["task"] == "fit" else _predict(script, request, data, rows)
    except UnfitError as error:
        return Reply({"setup": f"{script.title}: {error}"})
    except BaseException as error:
        return Reply({"raised": script.explain(error)})
    finally:
        sys.stdin, sys.stdout, sys.stderr = streams


@contextmanager
def _vital() -> Iterator[None]:
    """The binary does not listen while it sends, so only this process's end can tell it of a failure."""
    try:
        yield
    except BaseException:
        traceback.print_exc(limit=0)
        os._exit(1)


def _call(script: Script, facts: dict[str, Any], requests: BinaryIO, replies: BinaryIO) -> Reply:
    # A step starts unseeded, as in a new process, whatever this worker ran before.
    _seed(None)
    with script.imported():
        kinds, inputs = script.kinds(), []
        _send(replies, Reply({"scans": [kind in SCANNED for kind in kinds]}))
        with _vital():
            for _ in kinds:
                head = json.loads(requests.readline())
                inputs.append(Input(pa.ipc.open_stream(requests).read_all(), **head))
        crossing = Crossing([in_zone(each.table, facts["zone"]) for each in inputs])
        # No name is left holding a table that has been converted, or a frame that the function is done with.
        frames = (inputs.pop(0).frame(kind, facts["zone"], crossing) for kind in kinds)
        parts = crossing.parts(script.call(frames, Context(facts)))
        first = next(parts)
        _send(replies, Reply({"rows": libraries(script.libraries | crossing.libraries)}))
        send(first, parts, replies)
    return _done(set())


def _fit(script: Script, request: dict[str, Any], rows: pa.Table) -> Reply:
    context, zone = Context(request["context"]), request["context"]["zone"]
    _seed(context.seed)
    with script.imported():
        [kind] = script.kinds()
        rows = for_learning(in_zone(rows, zone), kind)
        crossing = Crossing([rows])
        train = crossing.frame(rows, kind)
        # Again, since a library may draw numbers as it loads, which it does only in a new worker.
        _seed(context.seed)
        stored = store(script.call(iter([train]), context), kind, zone)
    return _done(script.libraries | crossing.libraries, stored)


def _predict(script: Script, request: dict[str, Any], data: bytes, rows: pa.Table) -> Reply:
    name, kept = request.get("kept_as"), _kept.get(script.title)
    if kept is None or kept.name != name:
        if not data:
            return _done(set())
        kept = None
    with (kept.script if kept else script).imported():
        _seed(0)
        loaded = kept.loaded if kept else load(data)
        if name and not kept:
            _kept[script.title] = Kept(name, script, loaded)
        return _done(set(), predict(loaded, rows, request["classes"]))


def _seed(seed: int | None) -> None:
    random.seed(seed)
    if seed is not None or "numpy.random" in sys.modules:
        with suppress(ImportError):
            import numpy as np

            np.random.seed(seed if seed is None or seed < 2**32 else divmod(seed, 2**32))


def _done(modules: set[str], data: bytes = b"") -> Reply:
    return Reply({"done": {"libraries": libraries(modules), "bytes": len(data)}}, data)


def _send(replies: BinaryIO, reply: Reply) -> None:
    head = json.dumps(reply.head, ensure_ascii=False).encode(errors="replace")
    replies.write(len(head).to_bytes(4, "little") + head)
    replies.write(reply.data)
    replies.flush()
