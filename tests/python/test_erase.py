"""After an erasure no file of the store has the person, while a server goes on answering for everyone else."""

import json

import pyarrow.parquet as pq
from serving import AS_OF, Server, deliver, eventually, orders, shop

PERSON = "card-of-a-person"


def holders(project, text=PERSON):
    def content(file):
        return str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()

    store = project.folder / ".tidegate"
    files = [file for file in store.rglob("*") if file.is_file()]
    return {file.relative_to(store).parts[1] for file in files if text.encode() in content(file)}


def test_a_person_leaves_the_online_store_the_pushes_and_the_prediction_log(project):
    shop(project)
    project.write("assets/training.yaml", "training_set: {from: orders, time: ts, features: card}\nkey: id")
    project.write(
        "assets/fraud.yaml", "model: {from: training, label: fraud, inputs: [amount, n], algorithm: logistic}"
    )
    project.tidegate("run", "--as-of", AS_OF)
    theirs = [row | {"card": PERSON} for row in orders(6, first=1000)]
    deliver(project, "2.csv", theirs[:4])
    project.tidegate("run", "--as-of", AS_OF)
    with Server(project) as server:
        others = server.values(["card:total"], card=["c1"])
        assert server.push(theirs[4:5])[0] == 200
        server.predict([{"card": card, "amount": 5, "ts": AS_OF} for card in [PERSON, "c1"]])
        assert holders(project) == {"tables", "online", "pushes", "predictions"}

        (plan,) = json.loads(project.tidegate("erase", "orders.card", PERSON, "--yes", "--json"))["instances"]
        assert (plan["models"], plan["predictions"], plan["pushed_rows"]) == (["fraud@2"], 1, 1)
        assert holders(project) == set()
        eventually(lambda: server.look_up(["card:total"], card=["c1"])[0] == 200)
        assert server.push(theirs[5:])[0] == 200
        assert server.values(["card:total"], card=[PERSON, "c1"]) == [[0, *others[0]]]
    assert holders(project) == set()
    assert project.rows("select count(*) from meta.predictions") == [(1,)]
    assert json.loads(project.tidegate("model", "reproduce", "fraud@1", "--json"))["claim"] == "bit-identical"
    assert b"have been erased" in project.start("model", "reproduce", "fraud@2").communicate()[0]
    project.tidegate("features", "verify")


def test_a_value_that_drift_has_quoted_leaves_the_records_and_the_baseline(project):
    project.write("assets/visits.yaml", "source: {files: data/*.csv}\ndrift: notice")
    for day in range(5):
        names = [PERSON if day == 4 and n % 2 else f"page {n % 3}" for n in range(300)]
        deliver(project, f"{day}.csv", [{"n": day * 300 + n, "who": name} for n, name in enumerate(names)])
        project.tidegate("run")
    assert holders(project) == {"tables", "side", "journal"}
    project.tidegate("erase", "visits.who", PERSON, "--yes")
    assert holders(project) == set()
    assert "side" in holders(project, "page 1"), "the rest of the baseline stays"
    project.tidegate("verify")


def test_a_stop_leaves_it_unfinished_until_a_run_passes(project):
    project.write("people.csv", f"id,name\n1,other\n2,{PERSON}")
    project.write("assets/people.yaml", "source: {files: people.csv}")
    project.write("assets/listed.sql", "/*---\nchecks: [count(*) = 2]\n---*/\nselect name || '!' as name from people")
    project.tidegate("run")
    project.tidegate("erase", "people.id", "2", "--yes", status=1)
    project.tidegate("status")
    assert b"still in some tables" in project.printed[-1]
    project.tidegate("accept", "listed", "--reason", "one has left")
    project.tidegate("run")
    assert holders(project) == set()
    assert project.rows("select name from listed") == [("other!",)]
