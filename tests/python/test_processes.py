"""Several commands at once, and commands that are interrupted."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest


def test_runs_at_once_load_each_file_once(project):
    project.write("assets/orders.yaml", "source: { files: data/*.csv }")
    for number in range(5):
        project.write(f"data/{number}.csv", f"id\n{number}")
    runs = [project.start("run", "--json") for _ in range(4)]
    reports = [json.loads(project.finish(run)) for run in runs]
    assert sorted(report["run"] for report in reports) == [1, 2, 3, 4]
    assert sorted(report["assets"][0]["status"] for report in reports) == ["built", "fresh", "fresh", "fresh"]
    assert project.rows("select id from orders order by id") == [(number,) for number in range(5)]


def test_a_reader_sees_whole_versions_in_order(project):
    project.write("assets/stock.yaml", "source: { files: data/*.csv }\nkey: id\nupsert: { order_by: day }\ndrift: off")

    def deliver(days):
        for day in days:
            for half in range(2):
                rows = "".join(f"{id},{day}\n" for id in range(half, 1000, 2))
                project.write(f"data/{day}-{half}.csv", "id,day\n" + rows)
            project.tidegate("run")

    deliver([0])
    seen = []
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(deliver, range(1, 13))
        while not writer.done():
            seen += project.rows("select min(day), max(day), count(*) from stock")
        writer.result()
    assert len(set(seen)) > 1
    assert seen == sorted((day, day, 1000) for day, _, _ in seen)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_run_keeps_what_was_published(project, sent, status):
    def count_to(last):
        project.write("assets/last.sql", f"select {last} as last")
        project.write("assets/total.sql", f"select sum(value % 7) as total from generate_series(1, {last}), last")

    count_to(3)
    project.tidegate("run")
    count_to(10**13)
    run = project.start("run")
    try:
        # Readers do not wait for the run, whose second step starts once the first is published.
        while project.rows("select * from last") == [(3,)]:
            assert run.poll() is None
    finally:
        run.send_signal(sent)
    interrupted = time.monotonic()
    project.finish(run, status)
    assert time.monotonic() - interrupted < 10
    assert project.rows("select * from total") == [(6,)]

    count_to(4)
    project.tidegate("run")
    assert project.rows("select * from total") == [(10,)]
    project.tidegate("verify")
