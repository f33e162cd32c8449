"""The scheduler as a process. Its arithmetic is tested in `crates/operations`, with a clock that the tests move."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from conftest import Project
from test_alerts import PAGE, events, paged, until, with_slow_step

EVERY_SECOND, HARDLY_EVER = "* * * * * *", "0 0 29 2 *"


def settle(project: Project, schedule: str) -> None:
    project.write("draft", f"name: shop\nalerts: {PAGE}\nschedule: '{schedule}'")
    project.path("draft").replace(project.path("tidegate.yaml"))


def said(project: Project, words: str) -> int:
    return project.path("log").read_text().count(words)


@contextmanager
def scheduler(project: Project) -> Iterator[subprocess.Popen]:
    with project.path("log").open("w") as log:
        command = [os.environ["TIDEGATE"], "-C", project.folder, "schedule"]
        process = subprocess.Popen(command, env=project.environment, stdout=log, stderr=log)
    try:
        until(lambda: said(project, "the next run is due"))
        yield process
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()


def test_edits_are_picked_up_and_a_broken_one_is_told_and_survived(project: Project):
    project.write("assets/one.sql", "select 1 as n")
    settle(project, HARDLY_EVER)
    with scheduler(project):
        project.tidegate("schedule", status=2)
        assert b"already running" in project.printed[-1]
        settle(project, EVERY_SECOND)
        until(lambda: said(project, "run 1 passed"))

        settle(project, "61 * * * *")
        until(lambda: events(project))
        runs = said(project, " passed in")
        until(lambda: said(project, " passed in") >= runs + 2)
        assert [alert["problems"][0][:16] for alert in paged(project)] == ["tidegate.yaml:3:"]

        project.write("assets/two.sql", "selec 2")
        until(lambda: said(project, "its runs wait"))
        project.write("assets/two.sql", "select 2 as n")
        settle(project, HARDLY_EVER)
        until(lambda: said(project, "built  two") and events(project)[-1] == "recovered")


def test_a_killed_run_is_told_and_a_stop_is_not(project: Project):
    with_slow_step(project)
    settle(project, EVERY_SECOND)
    with scheduler(project):
        until(project.path("started").exists)
        lease = project.path(".tidegate/default.lease").read_text()
        project.path("started").unlink()
        os.kill(int(lease.split("process ")[1].split(",")[0]), signal.SIGKILL)
        until(project.path("started").exists)
        assert said(project, "running every asset") == 2
    assert events(project) == ["failed"]

    # The run that was stopped is still owed, and only once, whatever the schedule has become.
    project.path("hold").unlink()
    settle(project, HARDLY_EVER)
    with scheduler(project):
        until(lambda: said(project, "the next run is due") == 2)
        assert said(project, "running every asset") == said(project, " passed in") == 1
    assert events(project) == ["failed", "recovered"]


def test_a_stop_in_the_middle_of_a_run_wakes_nobody(project: Project):
    with_slow_step(project)
    settle(project, EVERY_SECOND)
    with scheduler(project):
        until(project.path("started").exists)
    project.path("hold").unlink()
    project.tidegate("run")
    assert events(project) == []


def test_the_scheduler_delivers_what_a_run_could_not(project: Project):
    project.write("assets/one.sql", "/*---\nchecks: [n > 1]\n---*/\nselect 1 as n")
    project.write("tidegate.yaml", "name: shop\nalerts: { command: 'false' }")
    project.tidegate("run", status=1)
    settle(project, HARDLY_EVER)
    with scheduler(project):
        until(lambda: events(project))
    assert events(project) == ["stopped"]


def test_a_sample_takes_the_partners_of_its_rows_whatever_their_schedule(project: Project):
    half = "half: { from: full, sample: { by: people.id, share: 0.5 } }"
    project.write("tidegate.yaml", f"name: shop\nschedule: '@daily'\ninstances: {{ full: {{}}, {half} }}")
    project.write("assets/people.yaml", "source: { files: people/*.csv }\nkey: id\nschedule: '@weekly'")
    project.write("assets/orders.yaml", "source: { files: orders/*.csv }\ncolumns: { who: { references: people.id } }")
    for first in (0, 20):
        for folder, column in [("people", "id"), ("orders", "who")]:
            project.write(f"{folder}/{first}.csv", "\n".join([column, *map(str, range(first, first + 20))]))
        project.tidegate("run")
        project.tidegate("--instance", "half", "schedule", "--due", "orders")
    orders = project.rows("select who from orders order by 1", "--instance", "half")
    assert orders == project.rows("select id from people order by 1", "--instance", "half") and orders[-1][0] >= 20
