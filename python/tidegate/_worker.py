"""Answers the binary's requests, one at a time, until it hangs up.

Invariant: a request is read whole before any user code runs, so that no failure leaves the socket out of step.
"""

from __future__ import annotations

import json
import os
import random
import sys
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from ._context import Context
from ._estimators import for_learning, load, predict, store
from ._frames import Crossing, UnfitError, in_zone
from ._libraries import libraries
from ._script import Script

# The binary works batch by batch, and its text columns hold at most 2 GB in each.
_BATCH_ROWS = 65_536


class Reply(NamedTuple):
    head: dict[str, Any]
    data: bytes = b""
    table: pa.Table | None = None


class Kept(NamedTuple):
    """A served estimator, and the script whose classes it is made of."""

    name: str
    script: Script
    loaded: Any


# By the script's title, so that a model's new version takes the place of the last.
_kept: dict[str, Kept] = {}


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    # A process that user code forks must neither answer nor keep the socket open.
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, requests.fileno(), inheritable=False))
    _send(replies, _done(set()))
    while line := requests.readline():
        _send(replies, _answer(json.loads(line), requests))


def _answer(request: dict[str, Any], requests: BinaryIO) -> Reply:
    data = requests.read(request["bytes"])
    tables = [pa.ipc.open_stream(requests).read_all() for _ in range(request["frames"])]
    script, streams = Script(request["script"]), (sys.stdin, sys.stdout, sys.stderr)
    try:
        return {"call": _call, "fit": _fit, "predict": _predict}[request["task"]](script, request, data, tables)
    except UnfitError as error:
        return Reply({"setup": f"{script.title}: {error}"})
    except BaseException as error:
        return Reply({"raised": script.explain(error)})
    finally:
        sys.stdin, sys.stdout, sys.stderr = streams


def _call(script: Script, request: dict[str, Any], data: bytes, tables: list[pa.Table]) -> Reply:
    tables = [in_zone(table, request["context"]["zone"]) for table in tables]
    crossing = Crossing(tables)
    # A step starts unseeded, as in a new process, whatever this worker ran before.
    _seed(None)
    with script.imported():
        table = crossing.table(script.call(tables, crossing, Context(request["context"])))
    return _done(script.libraries | crossing.libraries, table=table)


def _fit(script: Script, request: dict[str, Any], data: bytes, tables: list[pa.Table]) -> Reply:
    context, zone = Context(request["context"]), request["context"]["zone"]
    _seed(context.seed)
    with script.imported():
        [kind] = script.kinds()
        train = [for_learning(in_zone(tables[0], zone), kind)]
        crossing = Crossing(train)
        # Again, since a library may draw numbers as it loads, which it does only in a new worker.
        _seed(context.seed)
        stored = store(script.call(train, crossing, context), kind, zone)
    return _done(script.libraries | crossing.libraries, stored)


def _predict(script: Script, request: dict[str, Any], data: bytes, tables: list[pa.Table]) -> Reply:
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
        return _done(set(), predict(loaded, tables[0], request["classes"]))


def _seed(seed: int | None) -> None:
    random.seed(seed)
    if seed is not None or "numpy.random" in sys.modules:
        with suppress(ImportError):
            import numpy as np

            np.random.seed(seed if seed is None or seed < 2**32 else divmod(seed, 2**32))


def _done(modules: set[str], data: bytes = b"", table: pa.Table | None = None) -> Reply:
    head = {"libraries": libraries(modules), "bytes": len(data), "frames": int(table is not None)}
    return Reply({"done": head}, data, table)


def _send(replies: BinaryIO, reply: Reply) -> None:
    replies.write(json.dumps(reply.head, ensure_ascii=False).encode(errors="replace") + b"\n")
    replies.write(reply.data)
    if reply.table is not None:
        with pa.ipc.new_stream(replies, reply.table.schema) as stream:
            stream.write_table(reply.table, _BATCH_ROWS)
    replies.flush()
