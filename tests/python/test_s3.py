"""A store and source files on a real S3 server, from several machines and over a bad connection."""

import collections
import gzip
import io
import itertools
import json
import random
import shutil
import threading
import uuid

import polars as pl
import pytest
from conftest import Project
from deltalake import DeltaTable, write_deltalake
from s3_server import BUCKET, KEY, SECRET, Proxy, seaweed, variables
from serving import AS_OF, LATER, Server, eventually, orders, shop

NAMED = ["--instance", "default"]


@pytest.fixture(scope="module")
def s3():
    with seaweed() as server:
        yield server


@pytest.fixture
def proxy(s3):
    with Proxy(s3) as proxy:
        yield proxy


@pytest.fixture
def shared(project, proxy):
    project.prefix = uuid.uuid4().hex
    project.url = f"s3://{BUCKET}/{project.prefix}"
    project.environment |= variables(proxy.server_port)
    settings(project)
    yield project
    assert not any(secret.encode() in text for text in project.printed for secret in [KEY, SECRET])


def settings(project, more=""):
    project.write("tidegate.yaml", f"name: shop\nretain: 0s\nstore: {project.url}/store\n{more}")


def counter(project):
    project.write("assets/t.yaml", "source: {files: data/*.csv}\ndrift: off")
    project.write("assets/total.sql", "select count(*) as n, sum(id) as ids from t")
    arrive(project, 1)


def arrive(project, number):
    project.write(f"data/{number}.csv", f"id\n{number}")


def run(project, *options, status=0):
    report = json.loads(project.tidegate("run", "--json", *(options or NAMED), status=status))
    return {asset["name"]: asset for asset in report.get("assets", [])}


def refusal(project, *arguments, status=2):
    project.tidegate(*arguments, status=status)
    return project.printed[-1].decode()


def elsewhere(project, folder):
    """Another machine: the same project and data, and nothing of its own."""
    other = Project(folder)
    shutil.copytree(project.folder, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".tidegate"))
    other.environment |= {name: value for name, value in project.environment.items() if name.startswith("AWS_")}
    return other


def options(s3):
    return variables(s3.port) | {"AWS_ALLOW_HTTP": "true"}


def error(status, code, more=""):
    return status, {}, f"<Error><Code>{code}</Code>{more}</Error>".encode()


def is_entry(request):
    return request.command == "PUT" and "/journal/" in request.path


def test_requests_are_few_however_long_the_past_and_other_tools_read_the_tables(shared, proxy, s3):
    def requests():
        proxy.seen.clear()
        run(shared)
        return len(proxy.seen)

    shared.write("assets/t.yaml", f"source: {{files: '{shared.url}/in/*.csv'}}\ndrift: off")
    loads = []
    for number in range(1, 102):
        s3.put(f"{shared.prefix}/in/{number}.csv", f"id\n{number}\n".encode())
        loads.append(requests())
        if number in (2, 101):
            assert requests() == 12, proxy.seen
    # The others merge small files, or write a Delta checkpoint.
    assert [loads[1], loads[52], loads[100]] == [21] * 3, (loads, proxy.seen)
    assert loads.count(21) > 90

    table = f"{shared.url}/store/default/tables/t"
    log = s3.keys(f"{shared.prefix}/store/default/tables/t/_delta_log/")
    assert any(key.endswith("099.checkpoint.parquet") for key in log)
    shared.tidegate("verify")
    shared.tidegate("compact", *NAMED)
    assert shared.rows('select count(*) from "t@3"') == [(3,)]
    shared.tidegate("gc", *NAMED)
    assert "deleted" in refusal(shared, "query", 'select * from "t@3"')
    assert len(s3.keys(f"{shared.prefix}/store/default/tables/t/part")) == 1
    # The checkpoint alone must tell of the first commits.
    s3.delete(log[0])
    assert DeltaTable(table, storage_options=options(s3)).version() == 101
    assert pl.read_delta(table, storage_options=options(s3))["id"].sum() == 101 * 51


def test_writing_needs_the_instance_named(shared, s3):
    counter(shared)
    shared.write("assets/nightly.sql", "/*---\nschedule: '0 2 * * *'\n---*/\nselect 1 as one")
    for command in ["run", "compact", "gc", "schedule"]:
        assert "--instance default" in refusal(shared, command)
    shared.tidegate("status")
    assert s3.keys(shared.prefix) == []


def test_a_server_that_ignores_conditions_is_refused(shared, proxy, s3):
    def careless(request):
        request.passed.pop("if-none-match", None)
        return request.forward()

    counter(shared)
    honest, proxy.rule = proxy.rule, careless
    assert "ignores conditional writes" in refusal(shared, "run", *NAMED)
    assert s3.keys(shared.prefix) == []
    proxy.rule = honest
    run(shared)
    proxy.rule, before = careless, set(s3.keys(f"{shared.prefix}/store/default"))
    assert "ignores conditional writes" in refusal(shared, "run", *NAMED)
    assert "ignores conditional writes" in refusal(shared, "erase", "t.id", "1", "--yes")
    assert set(s3.keys(f"{shared.prefix}/store/")) == before | {f"{shared.prefix}/store/format.json"}


@pytest.mark.parametrize("trouble", ["lost reply", "500 after", "503 before", "409 before"])
def test_every_write_may_go_wrong_once(shared, proxy, trouble):
    tries = collections.Counter()

    def once(request):
        tries[request.command, request.path] += 1
        if request.command not in ("PUT", "POST") or tries[request.command, request.path] > 1:
            return request.forward()
        if "before" not in trouble:
            request.forward()
        return None if trouble == "lost reply" else error(int(trouble[:3]), "Trouble")

    counter(shared)
    proxy.rule = once
    run(shared)
    assert tries["PUT", f"/{BUCKET}/{shared.prefix}/store/default/journal/{1:020}.json"] == 2
    assert shared.rows("select * from total") == [(1, 1)]
    assert json.loads(shared.tidegate("verify", "--json"))["entries"] == 3


def test_an_entry_that_lands_as_the_server_goes_away_is_loaded_once(shared, proxy):
    def vanish(request):
        reply = request.forward()
        if is_entry(request):
            proxy.rule = lambda _: error(503, "SlowDown")
        return None if is_entry(request) else reply

    counter(shared)
    shared.environment["AWS_MAX_ATTEMPTS"] = "2"
    honest, proxy.rule = proxy.rule, vanish
    assert "SlowDown" in refusal(shared, "run", *NAMED, status=3)
    proxy.rule = honest
    assert run(shared)["t"]["version"] == 1
    assert shared.rows("select * from total") == [(1, 1)]
    shared.tidegate("verify")


def test_of_two_machines_at_one_entry_one_publishes(shared, proxy, tmp_path_factory):
    counter(shared)
    run(shared)
    arrive(shared, 2)
    other, both, arrivals = elsewhere(shared, tmp_path_factory.mktemp("other")), threading.Barrier(2), itertools.count()

    def together(request):
        if is_entry(request) and next(arrivals) < 2:
            both.wait(100)
        return request.forward()

    proxy.rule = together
    racers = [machine.start("run", *NAMED) for machine in [shared, other]]
    said = b"".join(racer.communicate(timeout=120)[1] for racer in racers)
    assert sorted(racer.returncode for racer in racers) == [0, 3] and b"at the same time" in said
    for machine in [shared, other]:
        assert run(machine)["t"]["version"] == 2
        assert machine.rows("select * from total") == [(2, 3)]
    other.tidegate("verify")


def test_wrong_settings_are_named_and_credentials_are_not(shared, proxy, s3):
    counter(shared)
    good = dict(shared.environment)
    for change, status, expected in [
        (
            {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3.port}", "AWS_SECRET_ACCESS_KEY": "no"},
            3,
            "SignatureDoesNotMatch",
        ),
        ({"AWS_ENDPOINT_URL": f"http://{KEY}:{SECRET}@127.0.0.1:{s3.port}"}, 2, "no password"),
        ({"AWS_ACCESS_KEY_ID": KEY + "\n"}, 2, "AWS_ACCESS_KEY_ID has a space"),
        ({"AWS_REGION": "us east"}, 2, "AWS_REGION has a space"),
    ]:
        shared.environment = good | change
        assert expected in refusal(shared, "run", *NAMED, status=status)
    shared.environment = good
    run(shared)
    # The SQL engine makes its own requests, and the record of a failed step keeps their errors.
    quoting = error(403, "InvalidAccessKeyId", f"<AWSAccessKeyId>{KEY}</AWSAccessKeyId>")
    proxy.rule = lambda request: quoting if ".parquet" in request.path else request.forward()
    said = refusal(shared, "run", "total", "--force", *NAMED, status=3)
    assert "cannot be fetched from S3" in said and "InvalidAccessKeyId" in said
    assert not any(KEY.encode() in s3.get(key) for key in s3.keys(f"{shared.prefix}/store/default/journal/"))
    for store, status, expected in [
        ("s3://absent/shop", 3, "the bucket does not exist"),
        ("gs://lake/shop", 2, "starts with `s3://`"),
        (f"s3://{KEY}:{SECRET}@lake/shop", 2, "a bucket's name"),
        ("s3://lake/a/../b", 2, "cannot have"),
        ("${NOWHERE}", 2, "`NOWHERE` is not set"),
        ("data", 2, "holds other files"),
    ]:
        shared.write("tidegate.yaml", f"name: shop\nstore: {store}")
        assert expected in refusal(shared, "log", status=status)


def test_each_store_has_its_own_past_and_its_own_local_folder(shared):
    counter(shared)
    for number, store in enumerate([f"{shared.url}/a", f"{shared.url}/b", "kept/here", ".tidegate"], start=1):
        arrive(shared, number)
        shared.write("tidegate.yaml", f"name: shop\nstore: {store}")
        assert run(shared)["t"]["version"] == 1
    shared.write("tidegate.yaml", "name: shop\nstore: kept/here")
    assert shared.rows("select n from total") == [(3,)]
    assert len(list(shared.folder.glob(".tidegate/.remote/*/default.lease"))) == 2


def test_instances_are_copied_by_the_server_and_dropped_whole(shared, proxy, s3):
    counter(shared)
    settings(shared, "instances: {full: {}, copy: {from: full}}")
    built = run(shared, "--instance", "full")
    taken = run(shared, "--instance", "copy")
    assert taken["total"]["reused"] == "full" and taken["t"]["fingerprint"] == built["t"]["fingerprint"]
    assert "aws s3 mv" in refusal(shared, "instance", "rename", "full", "other")
    shared.tidegate("instance", "drop", "full", "--yes")
    assert s3.keys(f"{shared.prefix}/store/full/") == []
    assert shared.rows("select * from total", "--instance", "copy") == [(1, 1)]
    assert run(shared, "--instance", "full")["t"]["version"] == 1
    shared.tidegate("verify")


def test_an_erasure_reaches_the_log_of_a_machine_that_was_off(shared, s3, tmp_path_factory):
    def holders(text):
        return [path for path in server.folder.glob(".tidegate/**/*") if path.is_file() and text in path.read_bytes()]

    shop(shared)
    csv = shared.path("data/1.csv")
    csv.write_text(csv.read_text().replace(",c7,", ",card-of-ada,"))
    shared.write("assets/training.yaml", "training_set: {from: orders, time: ts, features: [card.n]}\nkey: id")
    shared.write("assets/fraud.yaml", "model: {from: training, label: fraud, inputs: [amount, n], algorithm: logistic}")
    run(shared, *NAMED, "--as-of", AS_OF)
    server = elsewhere(shared, tmp_path_factory.mktemp("server"))
    with Server(server) as serving:
        serving.predict([{"card": card, "amount": 5.0, "ts": LATER} for card in ["card-of-ada", "c1"]])
        status, reply = serving.push(list(orders(1)))
        assert status == 422 and "takes no pushes" in str(reply)
        shared.write("data/2.csv", "id,seq,card,shop,ts,amount,fraud\n9000,1,c1,1,2026-05-01T23:59:59Z,77.5,0")
        run(shared, *NAMED, "--as-of", AS_OF)
        eventually(
            lambda: serving.look_up(["card:last"], card=["c1"])[1].get("results", [{}])[-1].get("values") == [77.5]
        )
    assert "logged on this machine" in serving.said and holders(b"card-of-ada")

    said = refusal(shared, "erase", "orders.card", "card-of-ada", "--yes", status=0)
    assert "versioning" in said and "another machine" in said
    assert not any(b"card-of-ada" in s3.get(key) for key in s3.keys(shared.prefix))
    server.tidegate("log")
    assert not holders(b"card-of-ada")
    assert server.rows("select count(*) from meta.predictions") == [(1,)]


def test_source_files_of_any_format_are_found_by_a_paged_listing(shared, proxy, s3):
    def paged(request):
        request.path += "&max-keys=2" if "list-type" in request.path else ""
        return request.forward()

    def encoded(number, write):
        write(pl.DataFrame({"id": [number]}), buffer := io.BytesIO())
        return buffer.getvalue()

    files = {
        "day=1/a b+é%20.csv": b"id\n1\n",
        "day=1/deep/b.CSV.gz": gzip.compress(b"id\n2\n"),
        "day=2/c.parquet": encoded(3, pl.DataFrame.write_parquet),
        "day=2/d.jsonl": b'{"id": 4}\n',
        "day=2/e.arrow": encoded(5, pl.DataFrame.write_ipc),
        "day=2/_SUCCESS": b"",
        "day=2/_temporary/f.csv": b"id\n100\n",
        "day=2/folder/": b"",
        "other/g.csv": b"id\n100\n",
    }
    for name, body in files.items():
        s3.put(f"{shared.prefix}/in/{name}", body)
    proxy.rule = paged
    shared.write("assets/t.yaml", f"source: {{files: '{shared.url}/in/day={{day}}/**'}}\ndrift: off")
    shared.write("assets/one.yaml", f"source: {{files: '{shared.url}/in/other/g.csv'}}")
    run(shared)
    assert shared.rows("select day, sum(id) from t group by 1 order by 1") == [(1, 3), (2, 12)]
    assert any("continuation-token" in request for request in proxy.seen)
    assert run(shared)["t"]["status"] == "fresh"
    s3.put(f"{shared.prefix}/in/day=2/d.jsonl", b'{"id": 9}\n')
    assert run(shared)["t"]["why"] == "1 changed file"
    assert shared.rows("select sum(id) from t") == [(20,)]
    s3.delete(f"{shared.prefix}/in/day=2/d.jsonl")
    assert "vanished" in refusal(shared, "run", *NAMED, status=1)
    assert not list(shared.folder.glob(".tidegate/**/fetched/*"))


def test_a_large_file_that_is_replaced_as_it_is_read_is_read_again_and_stored_in_parts(shared, proxy, s3):
    def content(version):
        chance, buffer = random.Random(version), io.BytesIO()
        rows = {"version": version, "blob": [chance.randbytes(9_000_000) for _ in range(2)]}
        pl.DataFrame(rows).write_parquet(buffer, compression="uncompressed", statistics=False)
        return buffer.getvalue()

    key, first_part, completions = f"{shared.prefix}/in/t.parquet", threading.Event(), itertools.count()

    def replacing(request):
        if request.path.endswith(key) and request.command == "GET" and not first_part.is_set():
            if request.passed["range"].startswith("bytes=0-"):
                reply = request.forward()
                s3.put(key, content(2))
                first_part.set()
                return reply
            first_part.wait(100)
        reply = request.forward()
        return None if request.command == "POST" and "uploadId" in request.path and next(completions) == 0 else reply

    s3.put(key, content(1))
    proxy.rule = replacing
    shared.write("assets/t.yaml", f"source: {{files: 's3://{BUCKET}/{key}'}}\ndrift: off")
    run(shared)
    assert shared.query("select * from t").to_pylist() == pl.read_parquet(content(2)).to_dicts()
    assert sum("partNumber" in request for request in proxy.seen) == 3
    assert run(shared)["t"]["version"] == 1
    shared.tidegate("verify")


def test_a_source_that_cannot_be_fetched_fails_and_is_not_taken_for_damaged(shared, proxy, s3):
    s3.put(f"{shared.prefix}/in/t.csv", b"id\n1\n")
    shared.write("assets/t.yaml", f"source: {{files: '{shared.url}/in/*.csv'}}")
    proxy.rule = lambda request: error(403, "AccessDenied") if request.path.endswith(".csv") else request.forward()
    assert "AccessDenied" in run(shared, status=3)["t"]["error"]


def test_a_delta_table_on_s3_is_a_source(shared, s3):
    table = f"{shared.url}/lake/orders"
    shared.write("assets/t.yaml", f"source: {{delta: '{table}'}}")
    for number in (1, 2):
        rows = pl.DataFrame({"id": [number], "city": ["a b"]}).to_arrow()
        write_deltalake(table, rows, mode="append", partition_by="city", storage_options=options(s3))
        run(shared)
    assert shared.rows("select city, sum(id) from t group by 1") == [("a b", 3)]
    assert run(shared)["t"]["status"] == "fresh"
