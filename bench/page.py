"""Times each screen of `tidegate ui` in Chromium, with 500 assets that have each been built daily for a year.

usage: page.py [FOLDER [DAYS [REAL]]]   (default a scratch folder, 365 and 5; TIDEGATE names the binary)

It needs `playwright` and `xxhash` from PyPI, and `chromium` on PATH. A FOLDER that has the store already is used again.

Only REAL of the days are run: the first few and the last. For those between, the journal gets copies of the day before
under new numbers and dates, which a screen reads as it would any others. Give REAL as DAYS to run them all.

A screen's time is from the start of navigation, with an empty browser cache, to the first frame after it has its data.
"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

import xxhash
from measure import BINARY, write
from playwright.sync_api import Browser, sync_playwright

SOURCES, STEPS, MODELS, ROWS, TRIALS = 50, 440, 10, 200, 5
START = date(2026, 1, 1)
SOURCE = """source: {{files: data/{name}.csv}}
drift: notice
columns: {{id: {{required: true}}, amount: {{min: 0}}, email: {{pii: true}}}}
checks: [median(amount) between 10 and 1000]"""
CHECKS = "/*---\nkey: id\ncolumns: {amount: {required: true}}\nchecks: [count(*) >= 100, avg(amount) > 0]\n---*/\n"
MODEL = "model: {{from: {table}, label: label, inputs: [amount], algorithm: logistic, seeds: [1, 2, 3]}}"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Each screen, with something that it shows only once it has all its data.
SCREENS = {
    "graph": ("", ".node"),
    "neighbourhood": ("?asset=step_200&depth=2", ".node"),
    "assets": ("assets", "tbody tr"),
    "runs": ("runs", "tbody tr"),
    "run": ("runs/2", ".span"),
    "history": ("assets/source_1/history", "canvas"),
    "checks": ("assets/source_1/checks", "canvas"),
    "rows": ("assets/step_439/rows", "td.cell"),
    "lineage": ("assets/step_439/lineage", ".node"),
    "stop": ("assets/source_0/stop", "td.cell"),
    "models": ("models", "tbody tr"),
    "model": ("assets/model_9", "canvas"),
}
WATCH = """window.shown = new Promise((done) => {
    const look = () => requestAnimationFrame(document.querySelector(%s) ? () => done(performance.now()) : look);
    look();
})"""


def project(root: Path) -> None:
    chance = random.Random(1)
    tables = [f"source_{number}" for number in range(SOURCES)]
    files = {f"assets/{name}.yaml": SOURCE.format(name=name) for name in tables}
    for number in range(STEPS):
        first, second = chance.sample(tables[-150:], 2)
        join = f" join {second} b using (id)" if number % 3 == 0 else ""
        files[f"assets/step_{number}.sql"] = (
            f"{CHECKS}select a.id, a.amount + 1 as amount, a.label from {first} a{join}"
        )
        tables.append(f"step_{number}")
    files |= {f"assets/model_{number}.yaml": MODEL.format(table=tables[-1 - number]) for number in range(MODELS)}
    write(root, files)


def run(root: Path, day: int, is_faulty: bool = False) -> None:
    chance = random.Random(day)
    for source in range(SOURCES):
        unit = 100 if is_faulty and source == 0 else 1
        amounts = (round(chance.lognormvariate(4.5, 0.5), 2) for _ in range(ROWS))
        rows = (f"{row},{x * unit},{int(x * chance.random() > 50)},p{row}@example.com" for row, x in enumerate(amounts))
        write(root, {f"data/source_{source}.csv": "\n".join(["id,amount,label,email", *rows, ""])})
    done = subprocess.run([BINARY, "run", "--as-of", str(START + timedelta(day))], cwd=root, capture_output=True)
    assert done.returncode == int(is_faulty), done.stderr.decode()


def repeat(root: Path, days: range) -> None:
    files = sorted((root / ".tidegate/default/journal").glob("*.json"))
    last = [json.loads(file.read_text().splitlines()[0]) for file in files[-(SOURCES + STEPS + MODELS + 1) :]]
    for day in days:
        for entry in last:
            entry["number"] += len(last)
            (record,) = entry["record"].values()
            record["run"] += 1
            if update := entry.get("update"):
                update |= {"previous": update["head"]["entry"], "delta_commit": False}
                update["head"] |= {"entry": entry["number"], "version": update["head"]["version"] + 1}
                record["build"]["version"] += 1
            else:
                record["as_of"] = f"{START + timedelta(day)}T00:00:00Z"
            text = json.dumps(entry, separators=(",", ":"))
            file = files[0].with_name(f"{entry['number']:020}.json")
            file.write_text(f'{text}\n"{xxhash.xxh3_128_hexdigest(text.encode())}"\n')


@contextmanager
def served(root: Path) -> Iterator[tuple[str, float]]:
    """The page's address, and how long it took until the server could list the runs."""
    started = time.perf_counter()
    with subprocess.Popen([BINARY, "ui", "--port", "0", "--json"], cwd=root, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            url = json.loads(server.stdout.readline())["url"]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            while json.load(direct.open(f"{url}/api/pulse"))["indexing"]:
                time.sleep(0.1)
            direct.open(f"{url}/api/runs").close()
            yield url, time.perf_counter() - started
        finally:
            server.terminate()


def load(browser: Browser, url: str, screen: str) -> float:
    path, sign = SCREENS[screen]
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = context.new_page()
        page.add_init_script(WATCH % json.dumps(sign))
        # A new tab's process is still starting, which is no cost of the page's.
        page.wait_for_timeout(500)
        page.goto(f"{url}/#/{path}")
        page.wait_for_selector(sign)
        return float(page.evaluate("window.shown"))


def main(root: Path, days: int = 365, real: int = 5) -> None:
    if not (root / ".tidegate").exists():
        project(root)
        for day in range(real - 2):
            run(root, day)
        repeat(root, range(real - 2, days - 2))
        run(root, days - 2)
        run(root, days - 1, is_faulty=True)
    shutil.rmtree(root / ".tidegate/default/index", ignore_errors=True)
    for index in ("with no index", "with its index"):
        with served(root) as (_, seconds):
            print(f"start {index}: {seconds:.2f} s")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for screen in SCREENS:
            with served(root) as (url, _):
                first, *later = (load(browser, url, screen) for _ in range(TRIALS + 1))
            print(f"{screen}: {first:.0f} ms just after a start, then {statistics.median(later):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch), *map(int, sys.argv[2:]))
