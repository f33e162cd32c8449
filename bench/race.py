"""Races Tidegate against its peers on one job, in turns, and compares their answers."""

import math
import statistics
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from arena import Arena, Failed, Overran
from job import Act, Answer, Job
from measure import Cost

OURS = "tidegate"
# A peer that takes this many times as long as another cannot be the fastest: it gets no more turns, or is stopped.
DROPPED_AT, STOPPED_AT = 2, 5
LEAST_PATIENCE = 30


@dataclass
class Result:
    job: Job
    runs: dict[str, list[Cost]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    growth: float | None = None

    def cost(self, tool: str) -> Cost:
        """The median times and the greatest memory."""
        seconds, cpu_seconds, peak_mb, _ = zip(*self.runs[tool], strict=True)
        return Cost(statistics.median(seconds), statistics.median(cpu_seconds), max(peak_mb))

    @property
    def fastest(self) -> str | None:
        return min(self.runs.keys() - {OURS}, key=self.cost, default=None)

    @property
    def ratio(self) -> float | None:
        return self.cost(self.fastest).seconds / self.cost(OURS).seconds if self.fastest and not self.faults else None


def race(arena: Arena, job: Job, peers: Mapping[str, Act], repeat: int) -> Result:
    result = Result(job)
    try:
        with job.server(arena.made(job.data)):
            for turn in range(repeat):
                answers = take_turns(arena, {OURS: job.ours, **peers}, result, read=turn == 0 and bool(peers))
                ours = answers.pop(OURS)
                for peer, theirs in answers.items():
                    result.faults += disagreements(ours, peer, theirs, job.tolerance)
                limit = DROPPED_AT * result.cost(result.fastest).seconds if result.fastest else 0
                peers = {peer: peers[peer] for peer in answers if result.cost(peer).seconds <= limit}
    except (Failed, OSError, subprocess.CalledProcessError) as failure:
        result.faults.append(str(failure))
    return result


def take_turns(arena: Arena, tools: Mapping[str, Act], result: Result, *, read: bool) -> dict[str, Answer]:
    """The answers of those who finished, which are empty unless they are `read`."""
    answers, patience = {}, None
    for tool, act in tools.items():
        try:
            arena.prepare(act, result.job.data)
            started = time.perf_counter()
            cost, answers[tool] = arena.play(act, result.job.data, read=read, patience=patience)
        except Overran as reason:
            result.notes.append(f"{tool} was {reason}")
            continue
        except Failed as failure:
            raise Failed(f"{tool} failed: {failure}") from None
        if not cost or (read and not answers[tool]):
            raise Failed(f"{tool} gave no time or no answer")
        result.runs.setdefault(tool, []).append(cost)
        if tool != OURS:
            patience = min(patience or math.inf, LEAST_PATIENCE + STOPPED_AT * (time.perf_counter() - started))
    return answers


def disagreements(ours: Answer, peer: str, theirs: Answer, tolerance: Mapping[str, float]) -> list[str]:
    return [
        f"`{part}` is {ours.get(part)}, where {peer} has {theirs.get(part)}"
        for part in ours | theirs
        if not math.isclose(ours.get(part, math.nan), theirs.get(part, math.nan), abs_tol=tolerance.get(part, 0))
    ]
