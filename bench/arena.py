"""Plays acts, each in a process of its own, and keeps the folders that other acts start from.

Invariant: an act sees the same files at the same path whichever acts ran before it, and leaves no process behind.
"""

import multiprocessing
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cache import CACHE, environment
from job import Act, Answer, Data, Shape, Trial
from measure import Cost

T = TypeVar("T")


class Failed(Exception):
    pass


class Overran(Failed):
    pass


class Arena:
    """Works in `scratch`. `acts` are all that may be played."""

    def __init__(self, scratch: Path, shape: Shape, acts: Iterable[Act]) -> None:
        scratch.mkdir()
        self.scratch, self.shape = scratch, shape
        self.starts = {start for act in acts for start in list(lineage(act))[1:]}
        self.kept: dict[tuple[Act, Data], Path] = {}
        self.warm: set[Data] = set()

    def made(self, data: Data) -> Path:
        """The data's folder in the cache."""
        folder = CACHE / "data" / str(self.shape) / data.name
        if not folder.exists():
            print(f"making {folder}", file=sys.stderr)
            source, draft = self.made(data.of) if data.of else folder, folder.with_name(f"{data.name}.{os.getpid()}")
            draft.mkdir(parents=True)
            try:
                self.apart(lambda: data.make(self.shape, source) is None, draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            os.sync()
        return folder

    def prepare(self, act: Act, data: Data) -> None:
        """Does all that must come before the act, unless it has been done."""
        if data not in self.warm:
            self.warm.add(data)
            for file in filter(Path.is_file, self.made(data).rglob("*")):
                # Into the page cache, so that the first to play does not wait for the disk.
                with file.open("rb") as source, open(os.devnull, "wb") as nowhere:
                    shutil.copyfileobj(source, nowhere, 1 << 20)
        if act.environment:
            environment(act.environment)
        if act.after and (act.after, data) not in self.kept:
            self.play(act.after, data)

    def play(
        self, act: Act, data: Data, *, read: bool = False, patience: float | None = None
    ) -> tuple[Cost | None, Answer]:
        self.prepare(act, data)
        # Always one path, since some peers' caches hold it.
        folder, trial = self.scratch / "trial", Trial(self.made(data))
        if act.after:
            shutil.copytree(self.kept[act.after, data], folder, symlinks=True, copy_function=copy)
        folder.mkdir(exist_ok=True)

        def work() -> tuple[Cost | None, Answer]:
            reader = act.play(trial)
            return trial.cost, reader() if read and reader else {}

        try:
            result = self.apart(work, folder, patience)
            if act in self.starts and (act, data) not in self.kept:
                self.kept[act, data] = folder.rename(self.scratch / f"kept-{len(self.kept)}")
                # Or the next act to sync a file would wait for these too.
                os.sync()
            return result
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def apart(self, work: Callable[[], T], folder: Path, patience: float | None = None) -> T:
        """The result of `work` in a fork. What it prints is shown only if it fails."""
        forks, log = multiprocessing.get_context("fork"), self.scratch / "log"
        results, sender = forks.Pipe(duplex=False)

        def child() -> None:
            os.setsid()
            os.chdir(folder)
            with log.open("w") as file:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(file.fileno(), stream.fileno())
            sender.send(work())

        process = forks.Process(target=child)
        process.start()
        sender.close()
        try:
            if not results.poll(patience):
                raise Overran(f"stopped after {patience:.0f} s")
            result: T = results.recv()
            return result
        except EOFError:
            process.join()
            raise Failed(f"exit status {process.exitcode}\n{log.read_text(errors='replace')[-3000:]}") from None
        finally:
            with suppress(ProcessLookupError):
                if process.pid:
                    os.killpg(process.pid, signal.SIGKILL)
            process.join()


def lineage(act: Act | None) -> Iterable[Act]:
    while act:
        yield act
        act = act.after


def copy(source: str, target: str) -> None:
    """No tool changes a Parquet file that it has written, so those are shared."""
    (os.link if source.endswith(".parquet") else shutil.copy2)(source, target)
