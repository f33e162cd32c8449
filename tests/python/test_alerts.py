"""Alerts, against a receiver on loopback and real commands."""

import json
import os
import shlex
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import Project

SECRET = "T000/B000/sesame"
PAGE = "{ command: [sh, -c, 'cat >> paged'] }"
HOOK = '{ webhook: "${ALERT_URL}" }'
SLOW = """
    import pathlib, time
    import pyarrow as pa

    def slow():
        pathlib.Path("started").touch()
        while pathlib.Path("hold").exists():
            time.sleep(0.02)
        return pa.table({"n": [1]})
"""


class Receiver(ThreadingHTTPServer):
    """Answers with each of `answers` in turn, and then with `usual`. It hangs while `open` is not set."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers: list[int] = []
        self.usual = 200
        self.paths: list[str] = []
        self.taken: list[str] = []
        self.open = threading.Event()
        self.open.set()


class Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.paths.append(self.path)
        if not self.server.open.is_set():
            self.server.open.wait()
            return
        status = self.server.answers.pop(0) if self.server.answers else self.server.usual
        if status == 200 and self.headers["Content-Type"] == "application/json":
            self.server.taken.append(json.loads(body)["text"])
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def receiver(project: Project) -> Iterator[Receiver]:
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.environment["ALERT_URL"] = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        yield server
        server.open.set()
        server.shutdown()
    stored = [file.read_bytes() for file in project.path(".tidegate").rglob("*") if file.is_file()]
    assert not any(b"sesame" in text for text in project.printed + stored)


def until(is_done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def shop(project: Project, *destinations: str, amount: int = -5) -> None:
    project.write("tidegate.yaml", f"name: shop\nalerts: [{', '.join(destinations)}]")
    project.write("assets/orders.yaml", "source: { files: data/*.csv }\ncolumns: { amount: { min: 1 } }")
    project.write("data/1.csv", f"id,amount\n1,{amount}")


def paged(project: Project) -> list[dict]:
    lines = project.path("paged").read_text().split("\n")[:-1] if project.path("paged").exists() else []
    return [json.loads(line) for line in lines]


def events(project: Project) -> list[str]:
    return [alert["event"] for alert in paged(project)]


def with_slow_step(project: Project) -> None:
    project.environment["TIDEGATE_PYTHON"] = os.environ["TIDEGATE_PYTHON"]
    project.write("assets/slow.py", SLOW)
    project.write("hold", "")


def test_an_incident_is_told_once_and_other_assets_neither_repeat_nor_close_it(project: Project, receiver: Receiver):
    shop(project, HOOK, PAGE, amount=5)
    project.write("assets/other.sql", "select 1 as n")
    project.write("assets/total.sql", "select sum(amount) as total from orders")
    project.tidegate("run")
    project.write("data/2.csv", "id,amount\n2,-5")
    project.tidegate("run", status=1)
    project.tidegate("run", "other")
    project.tidegate("run", status=1)
    [text] = receiver.taken
    for part in [
        "shop: the gate stopped `orders`",
        "'amount.min' in data/2.csv: observed 1, expected",
        "version 1 remains published",
        "skipped: 'total'",
        "next: tidegate accept orders --batch=data/2.csv",
    ]:
        assert part in text
    project.tidegate("reject", "orders", "--reason", "wrong")
    project.write("data/3.csv", "id,amount\n3,-5")
    project.tidegate("run", status=1)
    project.tidegate("accept", "orders", "--reason", "a refund")
    project.tidegate("run")
    project.tidegate("run")
    assert events(project) == ["stopped", "stopped", "recovered"]
    assert len(receiver.taken) == 3


def test_a_destination_that_is_down_holds_up_no_other_and_gets_everything_later(project: Project, receiver: Receiver):
    shop(project, HOOK, PAGE)
    receiver.usual = 503
    project.tidegate("run", status=1)
    assert b"could not alert destination 1 (webhook): it answered 503" in project.printed[-1]
    project.write("data/1.csv", "id,amount\n1,5")
    project.tidegate("run")
    assert len(json.loads(project.tidegate("alerts", "status", "--json"))["destinations"][0]["waiting"]) == 2
    receiver.usual = 200
    project.tidegate("run")
    project.tidegate("run")
    assert [text.split("\n")[0] for text in receiver.taken] == [
        "shop: the gate stopped `orders`",
        "shop: `orders` recovered",
    ]
    assert events(project) == ["stopped", "recovered"]


def test_a_failed_attempt_is_retried_and_a_redirect_is_not_followed(project: Project, receiver: Receiver):
    shop(project, HOOK)
    receiver.answers = [307, 302]
    project.tidegate("alerts", "test", status=3)
    project.tidegate("run", status=1)
    assert receiver.paths == [f"/{SECRET}"] * 3
    assert len(receiver.taken) == 1


def test_sending_holds_no_lease_and_a_crash_while_sending_loses_nothing(project: Project, receiver: Receiver):
    shop(project, '{ webhook: "${ALERT_URL}", timeout: 5m }')
    receiver.open.clear()
    run = project.start("run")
    until(lambda: receiver.paths)
    project.tidegate("compact")
    run.kill()
    project.finish(run, -signal.SIGKILL)
    receiver.open.set()
    project.tidegate("run", status=1)
    assert len(receiver.taken) == 1


def test_data_cannot_ping_link_or_overflow_and_no_cell_is_kept(project: Project, receiver: Receiver):
    shop(project, HOOK, PAGE)
    columns = "{ email: { pii: true, pattern: x }, note: { allowed: [a] } }"
    for number in range(12):
        source = "source: { files: odd/*.csv }\nchecks: [max(email) = 'x']"
        project.write(f"assets/odd_{number}.yaml", f"{source}\ncolumns: {columns}")
    project.write("odd/```<!channel> <x|click>" + "&" * 200 + ".csv", "email,note\nasha@example.com,confidential")
    receiver.usual = 400
    project.tidegate("run", status=1)
    kept = b"".join(file.read_bytes() for file in project.path(".tidegate/default/alerts").iterdir())
    receiver.usual = 200
    project.tidegate("run", status=1)
    [text] = receiver.taken
    assert "&lt;!channel&gt;" in text and "<" not in text and text.count("```") == 2
    assert 3000 < len(text) <= 4000 and "next: tidegate show 1" in text
    assert len(paged(project)[0]["assets"]) == 13
    for cell in ["asha", "confidential"]:
        assert cell not in text + project.path("paged").read_text() + kept.decode("latin-1")


def test_a_command_that_hangs_or_is_missing_changes_no_exit_status(project: Project):
    shop(project, "{ command: [sleep, '600'], timeout: 50ms }", "{ command: ./absent.sh }")
    project.tidegate("run", status=1)
    assert b"still running after its `timeout`" in project.printed[-1] and b"cannot be started" in project.printed[-1]
    shop(project, PAGE)
    project.tidegate("run", status=1)
    assert events(project) == ["stopped"]


def test_a_command_that_refuses_one_alert_still_gets_the_next(project: Project):
    shop(project, "{ command: [sh, -c, 'grep -v recovered >> paged'] }")
    for amount, status in [(-5, 1), (5, 0), (-6, 1)]:
        project.write("data/1.csv", f"id,amount\n1,{amount}")
        project.tidegate("run", status=status)
    assert events(project) == ["stopped", "stopped"]


def test_history_is_not_replayed_when_alerts_are_added_or_put_back(project: Project):
    for _ in range(2):
        for amount, status in [(-5, 1), (5, 0)]:
            shop(project, amount=amount)
            project.tidegate("run", status=status)
        shop(project, PAGE, amount=5)
        project.tidegate("run")
    assert events(project) == []


@pytest.mark.parametrize(
    ("file", "mistake"),
    [("assets/bad.sql", "selec 1"), ("tidegate.yaml", "vars: { a: [ }"), ("tidegate.yaml", "vars: { a: '${UNSET}' }")],
)
def test_a_project_that_does_not_load_is_told_once(project: Project, receiver: Receiver, file: str, mistake: str):
    shop(project, HOOK, PAGE, amount=5)
    with project.path(file).open("a") as broken:
        broken.write(mistake)
    project.tidegate("run", status=2)
    project.tidegate("run", status=2)
    project.path(file).unlink()
    shop(project, HOOK, PAGE, amount=5)
    project.tidegate("run")
    assert events(project) == ["failed", "recovered"] and len(receiver.taken) == 2
    assert paged(project)[0]["problems"][0].startswith(file)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_is_told_by_the_time_that_the_next_one_starts(project: Project, ending: int):
    shop(project, PAGE, amount=5)
    with_slow_step(project)
    run = project.start("run")
    until(project.path("started").exists)
    run.send_signal(ending)
    run.communicate()
    project.tidegate("run", "orders")
    assert [alert["summary"] for alert in paged(project)] == ["shop: a run was killed before it finished"]
    project.path("hold").unlink()
    project.tidegate("run")
    assert events(project) == ["failed", "recovered"]


def test_a_run_that_is_killed_before_it_publishes_is_in_the_records(project: Project):
    with_slow_step(project)
    run = project.start("run")
    until(project.path("started").exists)
    run.kill()
    run.communicate()
    project.path("hold").unlink()
    project.tidegate("run")
    assert project.rows("select run, status from meta.runs order by run") == [(1, "failed"), (2, "passed")]
    assert project.rows("select asset, error from meta.builds where run = 1") == [("slow", "interrupted")]


def test_a_backfill_of_other_partitions_is_no_recovery(project: Project):
    project.write("tidegate.yaml", f"name: shop\nalerts: {PAGE}")
    header = "/*---\npartition: { by: day, every: day, start: 2026-03-01 }\nchecks: [day <> '2026-03-02']\n---*/"
    project.write("assets/daily.sql", f"{header}\nselect cast($start as date) as day")
    for day, status in [("2026-03-02", 1), ("2026-03-01", 0)]:
        project.tidegate("backfill", "daily", "--from", day, "--to", day, "--as-of", "2026-03-03", status=status)
    assert events(project) == ["stopped"]


def test_only_the_first_instance_inherits_alerts(project: Project):
    shop(project)
    own = "own: { alerts: { command: [sh, -c, 'cat >> paged'] } }"
    project.write("tidegate.yaml", f"name: shop\nalerts: {PAGE}\ninstances: {{ main: {{}}, quiet: {{}}, {own} }}")
    for instance in ["main", "quiet", "own"]:
        project.tidegate("run", "--instance", instance, status=1)
    assert [(alert["instance"], alert["next"][0]) for alert in paged(project)] == [
        ("main", "tidegate show 1"),
        ("own", "tidegate --instance own show 1"),
    ]


def test_a_refresh_is_watched_as_a_run_is(project: Project):
    shop(project)
    project.write("tidegate.yaml", f"name: shop\nalerts: {PAGE}\ninstances: {{ held: {{ frozen: true }} }}")
    project.write("assets/total.sql", "select sum(amount) as total from orders")
    project.tidegate("refresh", "held", status=1)
    assert events(project) == ["stopped"]
    project.tidegate("refresh", "held", "--as-of", "never", status=2)
    project.write("data/1.csv", "id,amount\n1,5")
    project.tidegate("refresh", "held")
    assert [alert["summary"] for alert in paged(project)[1:]] == [
        "shop: a refresh could not be carried out",
        "shop: `orders` recovered",
        "shop: a refresh has reached its end again",
    ]


def test_an_alerts_command_decides_only_about_what_it_told(project: Project):
    shop(project, PAGE, amount=5)
    for file in ["it's $2", "later"]:
        project.write(f"data/{file}.csv", f"id,amount\n{len(file)},-5")
        project.tidegate("run", status=1)
    (alert,) = paged(project)
    (accept,) = (shlex.split(command) for command in alert["next"] if " accept " in command)
    project.tidegate(*accept[1:])
    project.tidegate("run", status=1)
    assert [check["batch"] for check in paged(project)[1]["assets"][0]["checks"]] == ["data/later.csv"]
    project.path("assets/orders.yaml").unlink()
    project.tidegate("run")
    assert paged(project)[2]["summary"] == "shop: the project no longer has `orders`"


def test_a_group_that_is_published_but_not_served_has_failed(project: Project):
    project.write("assets/orders.yaml", "source: { files: data/*.csv }")
    project.write(
        "assets/cards.yaml", "features: { from: orders, entity: card, time: ts, values: { n: count(*) over 1d } }"
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        project.write("tidegate.yaml", f"name: shop\nalerts: {PAGE}\nonline: redis://127.0.0.1:{deaf.getsockname()[1]}")
        for card in (1, 2):
            project.write(f"data/{card}.csv", f"card,ts\n{card},2026-03-01 10:00:00")
            project.tidegate("run", status=3)
    assert events(project) == ["failed"]
    assert project.rows("select status from meta.builds where asset = 'cards'") == [("failed",)] * 2
