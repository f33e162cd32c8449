"""The words that jobs are written in.

No module here imports a data library at its top. Each trial is a fork that imports what it needs before its clock
starts, so none is charged for another's memory.
"""

import json
import resource
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measure import BINARY, Cost, cost, write

Answer = dict[str, float]
# Reading an answer can cost more than the work, so it is put off until it is wanted.
Reader = Callable[[], Answer]


@dataclass(frozen=True)
class Shape:
    rows: int
    seed: int
    skew: float
    text_keys: bool

    def __str__(self) -> str:
        return f"rows-{self.rows}-seed-{self.seed}-skew-{self.skew:g}{'-text-keys' * self.text_keys}"


@dataclass(frozen=True)
class Data:
    """Input files. `make` writes them in the current folder, given the shape and the folder of what they are `of`."""

    name: str
    make: Callable[[Shape, Path], object]
    of: "Data | None" = None


class Trial:
    """One tool's turn, in a scratch folder that is the current one. `data` is the folder of its inputs."""

    def __init__(self, data: Path) -> None:
        self.data = data
        self.cost: Cost | None = None

    @contextmanager
    def timed(self, *, with_child: bool = False) -> Iterator[None]:
        """Times work in this process. Memory is its peak so far, to which that of a program it starts can be added."""
        whose = [resource.RUSAGE_SELF] + [resource.RUSAGE_CHILDREN] * with_child

        def usage() -> tuple[float, int]:
            both = list(map(resource.getrusage, whose))
            return sum(one.ru_utime + one.ru_stime for one in both), sum(one.ru_maxrss for one in both) // 1024

        cpu_before, started = usage()[0], time.perf_counter()
        yield
        seconds, (cpu, peak_mb) = time.perf_counter() - started, usage()
        self.cost = Cost(seconds, cpu - cpu_before, peak_mb)

    def time_program(self, *command: str) -> str:
        self.cost = cost(list(command), Path())
        return self.cost.output

    def time_tidegate(self, *arguments: str) -> Any:
        return json.loads(self.time_program(BINARY, "--json", *arguments))

    def receive(self, file: str, name: str | None = None) -> None:
        """Delivers an input file or folder to the project's `data/`."""
        link = Path("data", name or file)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(self.data / file)


@dataclass(frozen=True, eq=False)
class Act:
    """What one tool does in a trial. It starts from a copy of the folder that the act it comes `after` left."""

    play: Callable[[Trial], Reader | None]
    after: "Act | None" = None
    environment: str | None = None
    """The name of the requirements of a program that it starts."""


@dataclass(frozen=True)
class Job:
    name: str
    work: str
    data: Data
    ours: Act
    peers: Mapping[str, Act]
    """`--peers fastest` takes the first."""
    target: float | None = None
    tolerance: Mapping[str, float] = field(default_factory=dict)
    """How far apart these parts of two answers may be. The rest may differ only by the rounding of a sum."""
    grows: bool = True
    """Whether `--rows` sets its size."""
    server: Callable[[Path], AbstractContextManager[object]] = nullcontext
    """What must be running meanwhile, given the folder of the data."""


def act(after: Act | None = None) -> Callable[[Callable[[Trial], Reader | None]], Act]:
    return lambda play: Act(play, after)


def define(assets: Mapping[str, str]) -> None:
    """Writes assets, by their files' names."""
    write(Path(), {f"assets/{name}": text for name, text in assets.items()})


def tidegate(*arguments: str) -> Any:
    """A command that is not timed."""
    return json.loads(subprocess.check_output([BINARY, "--json", *arguments]))


def builds(table: str, assets: Mapping[str, str], after: Act | None = None, receives: tuple[str, ...] = ()) -> Act:
    """The usual act of Tidegate: with these assets and files added, it runs, and the answer is that table."""

    def play(trial: Trial) -> Reader:
        define(assets)
        for file in receives:
            trial.receive(file)
        trial.time_tidegate("run", table)
        return published(table)

    return Act(play, after)


def totals(frame: Any) -> Answer:
    """The row count of a Polars frame, and each column's blanks and sum: enough to tell that two tables are alike."""
    import polars as pl

    parts = [pl.len().alias("rows")]
    for name, kind in frame.collect_schema().items():
        column = pl.col(name)
        number = column.str.len_bytes() if kind == pl.String else column.dt.epoch("s") if kind.is_temporal() else column
        parts += [column.null_count().alias(f"{name} blanks"), number.cast(pl.Float64).sum()]
    return dict(frame.lazy().select(parts).collect().row(0, named=True))


def written(parquet: str = "out.parquet") -> Reader:
    def read() -> Answer:
        import polars as pl

        return totals(pl.scan_parquet(parquet))

    return read


def delta(folder: str) -> Reader:
    def read() -> Answer:
        import polars as pl

        return totals(pl.scan_delta(folder))

    return read


def published(table: str) -> Reader:
    return delta(f".tidegate/default/tables/{table}")
