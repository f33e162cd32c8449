"""A project gives the same tables, verdicts and errors on a scheduler and two executors as it does alone."""

import json
import shutil
import signal
import socket

import duckdb
import pytest
from clusters import Cluster, Relay
from conftest import Project
from s3_server import BUCKET, seaweed, variables
from serving import eventually

SETTINGS = "name: shop\nretain: 0s\ntimezone: America/New_York\nvars: {least: 3, word: '${WORD}'}\n"
AS_OF = ["--as-of", "2026-03-20"]
# Just enough rows to be cut into parts.
ORDERS = 105_000
SOURCES = {
    "orders": "columns: {email: {pii: true}}",
    "cards": "key: card",
    "tiers": "key: id\nupsert: {order_by: changed, delete_when: gone}",
}
SLICED = "/*--- partition: {by: day, every: day, start: %s}\ndrop: {early: first < $start + interval '9 seconds'} ---*/"
BY_DAY = (
    "select cast(ts as date) as day, card, min(ts) as first from orders where ts >= $start and ts < $end group by 1, 2"
)

STEPS = {
    "cleaned": """
        /*---
        key: id
        drift: stop
        drop: {small: amount < $least}
        columns: {card: {references: cards.card}, id: {unique: true}, ts: {fresh_within: 30d}}
        checks: [median(price) > 0, {expect: count(distinct card) > 10, scope: table}, amount * 2 >= $least]
        ---*/
        select id, card, ts, amount, amount / 7 as price, $word as word, cast(ts as date) as day,
            date_trunc('day', ts) as midnight from orders
    """,
    "statistics": """
        select card, sum(price) as total, avg(price), stddev(price), median(amount), quantile(price, 0.9),
            count(distinct amount) as amounts, count(*) as n, string_agg(distinct shop, ',') as shops,
            array_agg(id order by id desc) as ids
        from orders group by card
    """,
    "overall": "select sum(price), median(price), count(distinct card) as cards, min(ts) from orders",
    "small_join": "select shop, region, count(*) from orders left join cards using (card) group by cube(shop, region)",
    "unmatched": "select card, count(id) as n from cards left join orders using (card) group by 1",
    "large_join": """
        select a.id, b.amount - a.amount as change from orders a full join orders b on a.id = b.id + 5 and a.amount > 3
    """,
    "between": """
        select c.card, count(o.id) as n from (select * from cards where card < 4) c
        left join orders o on o.amount > 96 + c.card * 2 group by 1
    """,
    "subqueries": """
        select id from orders where price > (select avg(price) from orders)
        and card not in (select card from cards where region = 'r1')
    """,
    "windows": """
        select id, sum(price) over (partition by card order by id rows 3 preceding) as recent,
            lag(amount) over (partition by card order by id) as before from orders
        qualify row_number() over (partition by card order by id) <= 50
    """,
    "by_day": """
        select id, count(*) over (partition by cast(ts as date), amount + 1) as n,
            max(id) over (partition by date_trunc('hour', ts)) as last from orders
    """,
    "leaders": """
        select region, count(*) as n, sum(id) as ids
        from (select * from orders order by abs(price - 3), id limit 100) join cards using (card) group by 1
    """,
    "sets": "select card from orders union select card + 1000 from cards except select amount from orders",
    "constant": "select card, count(*) as n from (select card from orders union all select 5) group by 1",
    "ordered": "select id, rank() over (order by price, id) as place from orders where card = 7 order by place",
    "latest": "/*--- {key: card, upsert: {order_by: id}} ---*/ select card, id from orders where card > 0",
    "few_days": SLICED % "2026-03-18" + BY_DAY,
    "many_days": SLICED % "2026-03-01" + BY_DAY,
    "small": "select region, count(*) as n from cards group by 1",
    "backwards": """
        select id, lag(amount) over (partition by card order by id) as before from orders
        qualify row_number() over (partition by card order by id desc) <= 5
    """,
    "filtered": "select id, sum(amount) filter (where shop = 's1') over (partition by card) as x from orders",
    "skipping": "select id, lag(card) ignore nulls over (partition by shop order by id) as x from orders",
    "recursive": """
        with recursive up as (select 1 as card union all select card + 1 from up where card < 5)
        select card, count(*) as n from up join orders using (card) group by 1
    """,
}
UNCUT = {"backwards", "filtered", "skipping", "recursive"}
# `cleaned` needs no shuffle either, but its checks do.
ONE_STAGE = UNCUT | {"many_days", "small", "latest"}
FEATURES = {
    "activity": """
        features:
          {from: orders, entity: card, time: ts, values: {last: amount, n: count(*) over 1d, spent: sum(price) over 3d}}
    """,
    "standing": """
        features:
          {from: tiers, entity: card, time: since, known_at: changed, max_lag: 3h,
           values: {tier: tier, m: count(*) over 9d}}
    """,
    "training": """
        training_set:
          from: orders
          time: ts
          features: [activity, standing]
          derive: {share: price / nullif(spent, 0)}
          matures: 3d
          guideline: tidegate.yaml
        key: id
    """,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    start = "timestamptz '2026-03-01 00:00:00+00'"
    tables = {
        f"orders{part}": f"""
            select i as id, nullif(i * 7919 % 301, 0) as card, {start} + to_seconds(i * 16) as ts,
                i * 31 % 101 as amount,
                cast(sin(i) * pow(10, i % 9) as double) + 1 as price, 's' || i % 7 as shop, 'person' || i as email
            from range({part}, {ORDERS}, 3) t(i)
        """
        for part in range(3)
    }
    tables["cards"] = "select i as card, 'r' || i % 4 as region from range(320) t(i)"
    # A key's revisions move from card to card.
    tables["tiers"] = f"""
        select i % 400 as id, i * 13 % 299 as card, i % 5 as tier, i % 17 = 0 as gone,
            {start} + to_hours(i // 60 * 19) as since,
            {start} + to_hours(i // 60 * 19) + to_minutes(i % 60) as changed from range(1400) t(i)
    """
    for name, query in tables.items():
        duckdb.sql(query).write_parquet(str(folder / f"{name}.parquet"))
    return folder


def shop(folder, data, settings=""):
    project = Project(folder)
    project.environment["WORD"] = "swordfish"
    project.write("tidegate.yaml", SETTINGS + settings)
    for name, contract in SOURCES.items():
        project.write(f"assets/{name}.yaml", f"source: {{files: '{data}/{name}*.parquet'}}\ndrift: off\n{contract}")
    return project


def run(project, *assets, status=0):
    report = json.loads(project.tidegate("run", *assets, "--json", *AS_OF, status=status))
    return {build["name"]: build for build in report["assets"]}


def outcome(build):
    return {
        fact: build.get(fact) for fact in ["status", "fingerprint", "rows", "rows_in", "dropped", "checks", "rejected"]
    }


def strays(project):
    return json.loads(project.tidegate("gc", "--dry-run", "--json"))["files"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), "--patience", "5m") as cluster:
        cluster.add()
        cluster.add(memory="20MB")
        yield cluster


@pytest.fixture(scope="module")
def twins(tmp_path_factory, data, cluster):
    """The same project alone and on the cluster."""
    return [shop(tmp_path_factory.mktemp("shop"), data, engine) for engine in ["", f"engine: {cluster.url}"]]


def build_twice(twins, assets, *options, status=0):
    for project in twins:
        for file, text in assets.items():
            project.write(f"assets/{file}", text)
    return [run(project, *(file.partition(".")[0] for file in assets), *options, status=status) for project in twins]


@pytest.fixture(scope="module")
def steps(twins):
    return build_twice(twins, {f"{name}.sql": text for name, text in STEPS.items()})


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_the_same_on_a_cluster(steps, cluster, name):
    alone, spread = (builds[name] for builds in steps)
    assert alone["rows"] > 0 and outcome(spread) == outcome(alone)
    assert cluster.tasks(name) and (max(cluster.tasks(name)) == 1) == (name in ONE_STAGE)
    assert any("one executor" in notice for notice in spread.get("notices", [])) == (name in UNCUT)


def test_both_executors_work_and_leave_nothing_behind(steps, twins, cluster):
    assert all(any(executor.tasks(name) for name in STEPS) for executor in cluster.executors)
    assert twins[1].query("select * from ordered") == twins[0].query("select * from ordered")
    assert twins[1].rows("select count(*) from dropped.cleaned") == [(steps[0]["cleaned"]["dropped"]["small"],)]
    twins[1].tidegate("verify")
    assert strays(twins[1]) == 0
    eventually(lambda: not cluster.rows_on_disk())


def test_a_training_set_is_the_same_on_a_cluster(twins, cluster):
    alone, spread = build_twice(twins, {f"{name}.yaml": text for name, text in FEATURES.items()})
    assert outcome(spread["training"]) == outcome(alone["training"])
    assert all(twins[1].rows("select count(tier) > 0, count(tier) < count(*), count(share) > 0 from training")[0])
    assert all(executor.tasks("training") for executor in cluster.executors)
    for time, status in [("2026-03-20 00:00:07", "fresh"), ("2026-03-20 00:00:20", "stale")]:
        said = [project.tidegate("status", "training", "--json", "--as-of", time) for project in twins]
        assert said[0] == said[1] and json.loads(said[1])["assets"][-1]["status"] == status


def test_a_gate_stops_alike(twins):
    checks = """
        /*---
        columns: {amount: {max: 99}, card: {unique: true}, id: {references: cards.card}, email: {pattern: '.*[^7]'}}
        checks: [sum(amount) < 0]
        ---*/
        select * from orders
    """
    files = {
        "faulty.sql": checks,
        "misfit.sql": "/*--- columns: {shop: {type: int}} ---*/ select 'x' as shop from orders",
    }
    alone, spread = build_twice(twins, files, status=1)
    for name in ["faulty", "misfit"]:
        # Which failing row comes first depends on the threads of a query, even alone.
        examples = [
            [bool(check.pop("example", None)) for check in builds[name]["checks"]] for builds in [alone, spread]
        ]
        assert spread[name]["status"] == "stopped" and outcome(spread[name]) == outcome(alone[name])
        assert any(examples[0]) and examples[0] == examples[1]
    rejected = [
        project.rows("select failed_checks, count(*), sum(id) from rejected.faulty group by 1 order by 1")
        for project in twins
    ]
    assert len(rejected[0]) > 3 and rejected[0] == rejected[1]
    assert not any(b"person" in text for text in twins[1].printed)


def test_errors_are_the_same_and_quote_no_private_value(twins, cluster):
    queries = {
        "product.sql": "select id * 9223372036854775807 as x from orders",
        "total.sql": "select card, sum(9223372036854775807 - id) as x from orders group by 1",
        "unreadable.sql": "select cast(email as int) as x from orders",
        "several.sql": "select id, (select card from cards) as x from orders",
    }
    alone, spread = build_twice(twins, queries, status=3)
    for name in (file.removesuffix(".sql") for file in queries):
        assert spread[name]["status"] == "failed" and spread[name]["error"] == alone[name]["error"]
        assert cluster.tasks(name, "failed")
    assert "overflow" in spread["product"]["error"] and "overflow" in spread["total"]["error"]
    logs = [process.log.read_bytes() for process in [cluster.scheduler, *cluster.executors]]
    assert not any(secret in text for text in logs + twins[1].printed for secret in [b"person", b"swordfish"])


def test_a_timeout_and_ctrl_c_cancel_the_job(twins, cluster):
    project = twins[1]
    total = "select sum(value % 7) as total from generate_series(1, 900000000000000)"
    endless = f"select * from ({total}), (select card, count(*) as n from orders group by 1)"
    project.write("assets/endless.sql", endless)
    process = project.start("run", "endless", *AS_OF)
    eventually(lambda: cluster.tasks("endless"))
    process.send_signal(signal.SIGINT)
    project.finish(process, status=130)
    project.write("assets/endless.sql", f"/*--- timeout: 1s ---*/ {endless}")
    assert "`timeout`" in run(project, "endless", status=3)["endless"]["error"]
    # Either job would hold its slots for hours.
    eventually(lambda: cluster.tasks("endless", "cancelled"))
    project.write("assets/endless.sql", "select card, count(*) as n from orders group by 1")
    assert run(project, "endless")["endless"]["rows"] == 301


def test_killing_an_executor_gives_the_right_table_or_none(steps, data, tmp_path):
    with Cluster(tmp_path / "cluster", "--patience", "6s") as cluster:
        victim, _ = cluster.add(), cluster.add()
        project = shop(tmp_path / "shop", data, f"engine: {cluster.url}")
        project.write("assets/large_join.sql", STEPS["large_join"])
        process = project.start("run", "large_join", *AS_OF)
        eventually(lambda: victim.tasks("large_join") or process.poll() is not None)
        victim.kill()
        status = process.wait(timeout=120)
        project.finish(process, status)
        assert status in (0, 3) and victim.tasks("large_join")
        if status == 3:
            project.tidegate("query", "select * from large_join", status=2)
        assert run(project, "large_join")["large_join"]["fingerprint"] == steps[0]["large_join"]["fingerprint"]
        project.tidegate("verify")


def test_a_cluster_shares_a_store_in_a_bucket(steps, twins, data, tmp_path):
    names = ["cleaned", "large_join", "many_days"]
    with seaweed() as s3, Cluster(tmp_path / "cluster", "--patience", "5m") as cluster:
        executors = [cluster.add(variables(s3.port)) for _ in range(2)]
        project = shop(tmp_path / "shop", data, f"engine: {cluster.url}\nstore: s3://{BUCKET}/shop")
        project.environment |= variables(s3.port)
        files = {f"{name}.sql": STEPS[name] for name in names} | {
            f"{name}.yaml": text for name, text in FEATURES.items()
        }
        alone, spread = build_twice([twins[0], project], files, "--instance", "default")
        assert all(spread[name]["fingerprint"] == alone[name]["fingerprint"] for name in [*names, "training"])
        assert all(executor.tasks("training") for executor in executors)
        assert not list(project.folder.rglob("*.parquet"))
        project.tidegate("verify", "--instance", "default")


def small_shop(folder, settings):
    project = Project(folder)
    project.write("tidegate.yaml", f"name: shop\n{settings}")
    project.write("data/t.csv", "id\n1\n2")
    project.write("assets/t.yaml", "source: {files: data/t.csv}")
    project.write("assets/total.sql", "select sum(id) as ids from t")
    return project


def test_a_cluster_that_cannot_work_says_so_and_an_instance_can_stay_local(tmp_path):
    with Cluster(tmp_path / "cluster") as cluster, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = f"{{engine: 'ballista://127.0.0.1:{closed.getsockname()[1]}'}}"
        instances = f"instances: {{full: {{}}, away: {away}, mini: {{engine: local}}}}"
        project = small_shop(tmp_path / "shop", f"engine: {cluster.url}\n{instances}")
        assert "has no executors" in run(project, status=3)["total"]["error"]
        assert "cannot reach the scheduler" in run(project, "--instance", "away", status=3)["total"]["error"]
        assert run(project, "--instance", "mini")["total"]["rows"] == 1
        executor = cluster.add()
        assert run(project)["total"]["rows"] == 1
        executor.process.terminate()
        assert executor.process.wait(timeout=120) == 0
        assert [file.name for file in executor.log.parent.iterdir()] == ["log"]


def test_another_version_is_refused(cluster, tmp_path):
    version = Project(tmp_path).tidegate("--version").decode().strip()
    older = version[:-1] + "x"
    with Relay(cluster.port, version, older) as relay:
        error = run(small_shop(tmp_path, f"engine: {relay.url}"), status=3)["total"]["error"]
    assert version in error and older in error


def test_a_copy_of_the_store_is_not_taken_for_the_store(cluster, tmp_path):
    with Relay(cluster.port, "/ours/", "/copy/") as relay:
        project = small_shop(tmp_path / "ours", f"engine: {relay.url}")
        run(project, "t")
        assert "does not see the store" in run(project, status=3)["total"]["error"]
        shutil.copytree(project.folder, tmp_path / "copy")
        assert "does not see the store" in run(project, status=3)["total"]["error"]


@pytest.mark.parametrize("engine", ["spark://host:1", "ballista://host", "ballista://a:b@host:1", "ballista://host:0"])
def test_a_wrong_engine_is_refused(project, engine):
    project.write("tidegate.yaml", f"name: shop\nengine: {engine}")
    project.tidegate("run", status=2)
    assert b"ballista://HOST:PORT" in project.printed[-1]
