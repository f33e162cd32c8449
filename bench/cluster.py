"""Times SQL steps and a training set alone, and on a scheduler and two executors that share this machine's cores.

usage: cluster.py DATA_FOLDER   (TIDEGATE names the binary)

DATA_FOLDER has `orders.parquet` and `spine.parquet`, as `bench/run --prepare` makes for the feature jobs.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from measure import BINARY, cost, seconds, write

ASSETS = {
    "one_row.sql": "select 1 as one",
    "filtered.sql": "/*--- {key: order_id, checks: [avg(amount) > 0]} ---*/ select * from orders where amount > 500",
    "totals.sql": "select card_id, sum(amount) as spent, median(amount) as usual from orders group by 1",
    "joined.sql": "select id, label, amount from spine join orders on order_id = id",
    "training.yaml": "training_set: { from: spine, time: ts, features: activity }",
}
ACTIVITY = """
features: { from: orders, entity: card_id, time: ts, values: { n: count(*) over 1d, spent: sum(amount) over 7d } }
"""


def start(stack: ExitStack, folder: Path, *arguments: str) -> tuple[int, str]:
    """Its id and its first line."""
    log = Path(tempfile.mkdtemp(dir=folder), "log")
    with log.open("w") as sink:
        process = stack.enter_context(subprocess.Popen([BINARY, "cluster", *arguments, "--json"], stdout=sink))
    stack.callback(process.terminate)
    while not (said := log.read_text()).endswith("\n"):
        if process.poll() is not None:
            sys.exit(f"`tidegate cluster {arguments[0]}` failed")
    return process.pid, said


def cpu_seconds(process: int) -> float:
    ticks = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def peak_mb(process: int) -> int:
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        root, slots = Path(folder), str(max((os.cpu_count() or 2) // 2, 1))
        url = json.loads(start(stack, root, "scheduler", "--port", "0")[1])["url"]
        options = ["--scheduler", url, "--slots", slots, "--memory", "2GB", "--scratch", folder]
        executors = [start(stack, root, "executor", *options)[0] for _ in range(2)]
        sources = {f"{name}.yaml": f"source: {{ files: '{data}/{name}.parquet' }}" for name in ["orders", "spine"]}
        files = {f"assets/{file}": text for file, text in (ASSETS | sources | {"activity.yaml": ACTIVITY}).items()}
        write(root, files)
        seconds(root, "run", "activity", "spine")
        print("| Asset | Alone | On the cluster | The client's CPU | Its peak | The executors' CPU |")
        print("|---|---|---|---|---|---|")
        for asset in (file.partition(".")[0] for file in ASSETS):
            costs, before = [], sum(map(cpu_seconds, executors))
            for engine in ["local", url]:
                write(root, {"tidegate.yaml": f"name: bench\nengine: {engine}"})
                costs.append(cost([BINARY, "run", asset, "--force", "--json"], root))
            alone, spread = costs
            if len({json.loads(done.output)["assets"][-1]["fingerprint"] for done in costs}) != 1:
                sys.exit(f"`{asset}` is not the same on the cluster")
            theirs = sum(map(cpu_seconds, executors)) - before
            times = f"{alone.seconds:.2f} s | {spread.seconds:.2f} s | {spread.cpu_seconds:.2f} s"
            print(f"| `{asset}` | {times} | {spread.peak_mb} MB | {theirs:.2f} s |")
        print(f"\nThe executors peaked at {' and '.join(f'{peak_mb(executor)} MB' for executor in executors)}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
