"""Kills runs with SIGKILL at random moments, and checks that nothing is ever half-published, lost or doubled.

    TIDEGATE=target/release/tidegate python3 bench/kills.py 1000

Each round delivers a file to two copies of one project. One copy runs undisturbed, which also says how long a run
takes. The other is killed within that time, looked at, and run again. Both are held to a model kept here in Python.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure import BINARY, write

ASSETS = {
    "orders.yaml": """
source: { files: data/*.csv }
key: id
upsert: { order_by: seq, delete_when: amount = 0 }
drift: off
""",
    "by_day.sql": """/*---
partition: { by: day, every: day, start: 2026-03-01 }
drift: off
---*/
select day, count(*) as orders, sum(amount) as amount from orders where day >= $start and day < $end group by day
""",
    "total.sql": """/*---
drift: off
---*/
select sum(orders) as orders, sum(amount) as amount from by_day
""",
}
TABLES = [Path(name).stem for name in ASSETS]
RUN = ["run", "--as-of", "2026-03-05", "--json"]
TOTALS = " union all ".join(
    f"select '{table}' as name, {orders} as orders, sum(amount) as amount from {table}"
    for table, orders in zip(TABLES, ["count(*)", "sum(orders)", "sum(orders)"], strict=True)
)
# Long enough for snapshots and automatic compaction, and short enough for `verify` to stay quick.
ROUNDS_IN_A_STORE = 40

Versions = dict[str, tuple[int, str]]


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        write(root, {"data/.keep": ""} | {f"assets/{name}": text for name, text in ASSETS.items()})

    def ask(self, *arguments: str) -> Any:
        done = subprocess.run([BINARY, *arguments], cwd=self.root, capture_output=True, text=True)
        expect(done.returncode, 0, f"the exit status of `{arguments[0]}`, which said {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def versions(self, *arguments: str) -> Versions:
        assets = self.ask(*arguments)["assets"]
        return {asset["name"]: (asset["version"], asset["fingerprint"]) for asset in assets if asset["version"]}

    def delta_versions(self) -> Versions:
        """What other tools see: the last commit of each Delta log, which must have no gap and name no missing file."""
        found = {}
        for table in self.root.glob(".tidegate/default/tables/*"):
            files = set()
            for number, commit in enumerate(sorted(table.glob("_delta_log/[0-9]*.json"))):
                expect(int(commit.stem), number, f"the next commit of {table.name}")
                info, *actions = map(json.loads, commit.read_text().splitlines())
                files |= {action["add"]["path"] for action in actions if "add" in action}
                files -= {action["remove"]["path"] for action in actions if "remove" in action}
                published = info["commitInfo"]["tidegate"]
                found[table.name] = (published["version"], published["fingerprint"])
            expect(files - set(os.listdir(table)), set(), f"the missing files of {table.name}")
        return found

    def kill_a_run(self, after: float) -> bool:
        """Whether it was still running."""
        with subprocess.Popen([BINARY, *RUN], cwd=self.root, stdout=subprocess.DEVNULL) as process:
            time.sleep(after)
            process.kill()
            return process.wait() == -signal.SIGKILL


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        sys.exit(f"{what}: found {found}, and expected {wanted}")


def kill_in_one_store(folder: Path, rounds: int, chance: random.Random) -> Counter[str]:
    calm, killed = Project(folder / "calm"), Project(folder / "killed")
    winners: dict[int, tuple[int, int]] = {}
    before: Versions = {}
    totals_before: dict[str, tuple[int, int]] = {}
    counts: Counter[str] = Counter()
    for number in range(rounds):
        lines = ["id,seq,day,amount"]
        for key in chance.choices(range(100 * (number + 1)), k=200):
            seq, amount = chance.randrange(5), chance.randrange(20)
            lines.append(f"{key},{seq},2026-03-0{chance.randint(1, 4)},{amount}")
            if seq >= winners.get(key, (0, 0))[0]:
                winners[key] = (seq, amount)
        for project in (calm, killed):
            (project.root / f"data/{number:04}.csv").write_text("\n".join(lines) + "\n")
        amounts = [amount for _, amount in winners.values() if amount]
        totals = dict.fromkeys(TABLES, (len(amounts), sum(amounts)))

        started = time.perf_counter()
        after = calm.versions(*RUN)
        was_running = killed.kill_a_run(chance.uniform(0, time.perf_counter() - started))

        # `status` writes nothing, so these two see the store just as the kill left it.
        seen, in_delta = killed.versions("status", "--json"), killed.delta_versions()
        for table in TABLES:
            for versions in (seen, in_delta):
                whole = versions.get(table) in (before.get(table), after[table])
                expect(whole, True, f"whether {versions.get(table)} is the last or the next version of {table}")
        # A query would bring the Delta logs up to date, so half the time that is left to the run.
        if len(seen) == len(TABLES) and chance.random() < 0.5:
            wanted = {table: (totals if seen[table] == after[table] else totals_before)[table] for table in TABLES}
            expect(read_totals(killed), wanted, "the totals after the kill")

        expect(killed.versions(*RUN), after, "the versions after the next run")
        expect(killed.delta_versions(), after, "the Delta logs after the next run")
        expect(read_totals(killed), totals, "the totals after the next run")
        counts["mid-run"] += was_running
        counts["part-published"] += seen not in (before, after)
        counts["behind"] += in_delta != seen
        before, totals_before = after, totals
    expect(killed.ask("verify", "--json")["problems"], [], "the problems that `verify` finds")
    return counts


def read_totals(project: Project) -> dict[str, tuple[int, int]]:
    return {row["name"]: (row["orders"], row["amount"]) for row in project.ask("query", TOTALS, "--format", "json")}


def main() -> None:
    parser = argparse.ArgumentParser(description="Kills runs at random moments and checks the store after each.")
    parser.add_argument("kills", type=int, nargs="?", default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    def kill_from(first: int) -> Counter[str]:
        rounds, chance = min(ROUNDS_IN_A_STORE, arguments.kills - first), random.Random(f"{arguments.seed} {first}")
        with tempfile.TemporaryDirectory(prefix="tidegate-kills-") as folder:
            return kill_in_one_store(Path(folder), rounds, chance)

    started = time.perf_counter()
    # A run this small spends much of its time waiting for the disk, so stores are taken several at a time.
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as pool:
        counts = sum(pool.map(kill_from, range(0, arguments.kills, ROUNDS_IN_A_STORE)), Counter[str]())
    print(f"{arguments.kills} kills in {time.perf_counter() - started:.0f} s; nothing was lost or doubled")
    print(f"{counts['mid-run']} landed mid-run")
    print(f"{counts['part-published']} left some assets published and others not")
    print(f"{counts['behind']} left a Delta log behind the journal")


if __name__ == "__main__":
    main()
