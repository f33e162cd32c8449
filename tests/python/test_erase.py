"""After an erasure no file of the store has the person, while a server goes on answering for everyone else."""

import json
import sys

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
        server.predict([{"card": PERSON, "amount": 5, "ts": AS_OF}])
        assert server.values(["card:total"], card=[PERSON, "c1"]) == [[0, *others[0]]]
    assert holders(project) == set()
    assert project.rows("select count(*) from meta.predictions") == [(2,)]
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


def customers(project, **steps):
    project.write(
        "customers.csv", f"id,name,boss,note,day\n1,Ann,,x,2026-01-01\n2,{PERSON},1,,2026-01-03\n3,Cy,2,,2026-01-01"
    )
    project.write(
        "assets/customers.yaml", "source: {files: customers.csv}\ncolumns: {boss: {references: customers.id}}"
    )
    for name, sql in steps.items():
        project.write(f"assets/{name}.sql", sql)


def test_other_peoples_rows_stay_in_every_version_that_stays(project):
    project.write("suppliers.csv", "id\n2")
    project.write("assets/suppliers.yaml", "source: {files: suppliers.csv}")
    customers(
        project,
        parties="select id from customers union all select id from suppliers",
        staff="select id, boss from customers",
    )
    project.tidegate("run")
    project.tidegate("erase", "customers.id", "2", "--yes")
    assert project.rows("select id from parties order by 1") == [(1,), (2,), (3,)]
    project.tidegate("query", 'select * from "parties@1"', status=2)
    assert project.rows('select * from "staff@1" order by 1') == [(1, None), (3, None)]


def test_a_row_that_nothing_shows_to_be_theirs_does_not_keep_them(project):
    project.write("orders.csv", "customer,gift\n2,roses\n2,\n1,tea")
    project.write("assets/orders.yaml", "source: {files: orders.csv}\ncolumns: {customer: {references: customers.id}}")
    customers(project, gifts="select gift, name || '!' as who from orders join customers on id = customer")
    project.tidegate("run")
    project.tidegate("erase", "customers.id", "2", "--yes")
    assert holders(project) == set()


def test_neither_a_rejection_nor_an_earlier_run_keeps_them(project):
    daily = "partition: {by: day, every: day, start: 2026-01-01}"
    customers(
        project,
        days=f"/*---\n{daily}\n---*/\nselect day, name || '!' as who from customers where day >= $start and day < $end",
        listed="/*---\nchecks: [count(*) = 3]\n---*/\nselect name || '!' as who from customers",
    )
    project.tidegate("run", "--as-of", "2026-01-05")
    project.tidegate("run", "customers", "--as-of", "2026-01-02")
    project.tidegate("erase", "customers.id", "2", "--yes", status=1)
    assert project.rows("select count(*) from days") == [(2,)]
    project.tidegate("reject", "listed", "--reason", "too few")
    project.tidegate("run", status=1)
    project.tidegate("accept", "listed", "--reason", "one has left")
    project.tidegate("run")
    assert holders(project) == set()


def test_nobody_is_taken_back_from_an_instance_that_has_not_finished(project):
    project.write("tidegate.yaml", "name: shop\ninstances: {full: {}, copy: {from: full}, late: {from: full}}")
    customers(project, listed="/*---\nchecks: [count(*) = 3]\n---*/\nselect name from customers")
    project.tidegate("run")
    project.tidegate("run", "customers", "--instance", "copy")
    project.tidegate("erase", "customers.id", "2", "--yes", status=1)
    for name in ["copy", "late"]:
        project.tidegate("run", "customers", "--force", "--instance", name, status=2)
        assert b"`full` still holds a person" in project.printed[-1]


def test_a_value_that_nobody_had_deletes_no_recent_version(project):
    customers(project, total="select count(*) as n from customers")
    for rows in ["4,Di,,,2026-01-01", "5,Ed,,,2026-01-01", "6,Flo,,,2026-01-01"]:
        project.tidegate("run")
        if rows.startswith("5"):
            project.tidegate("gc")
        project.write("customers.csv", project.path("customers.csv").read_text() + rows)
    project.tidegate("erase", "customers.id", "999", "--yes")
    assert project.rows('select n from "total@2"') == [(4,)]


def test_a_version_with_text_computed_from_theirs_or_a_doubtful_id_is_deleted(project):
    project.environment["TIDEGATE_PYTHON"] = sys.executable
    customers(
        project,
        grouped="select max(id) as id, string_agg(name, ';') as names from customers",
        paired="select one.id, two.id as other from customers one, customers two",
        plain="select id, name, day, case when day > '2026-01-02' then 'late' end as half from customers",
    )
    project.write(
        "assets/turned.py",
        "def turned(customers): return customers.assign(id=range(len(customers), 0, -1))[['id', 'day']]",
    )
    project.tidegate("run")
    project.tidegate("erase", "customers.id", "2", "--yes")
    assert holders(project) == set()
    for name in ["grouped", "paired", "turned"]:
        project.tidegate("query", f'select * from "{name}@1"', status=2)
    assert project.rows('select id from "plain@1" order by 1') == [(1,), (3,)]


def test_neither_a_new_name_nor_a_reference_to_a_step_lets_them_stay(project):
    customers(project, clean="select id as customer from customers")
    project.write("notes.csv", f"about,text\n1,fine\n2,{PERSON}")
    project.write("assets/notes.yaml", "source: {files: notes.csv}\ncolumns: {about: {references: clean.customer}}")
    project.tidegate("run")
    project.tidegate("erase", "customers.id", "2", "--yes")
    project.path("assets/notes.yaml").rename(project.path("assets/remarks.yaml"))
    project.tidegate("run")
    assert project.rows("select text from remarks") == [("fine",)]
    assert holders(project) == set()


def test_rows_that_refer_to_their_later_rows_stay_out_too(project):
    def source(name, more=""):
        project.write(f"assets/{name}.yaml", f"source: {{files: {name}/*.csv}}\n{more}")

    source("customers")
    source("orders", "columns: {customer: {references: customers.id}}")
    source("lines", "columns: {of: {references: orders.id}}")
    project.write("customers/1.csv", "id\n1\n2")
    project.write("orders/1.csv", "id,customer\n10,1\n20,2")
    project.write("lines/1.csv", "of,note\n10,old\n20,old")
    project.tidegate("run")
    project.tidegate("erase", "customers.id", "1", "--yes")
    project.write("orders/2.csv", "id,customer\n11,1\n12,1\n21,2")
    project.tidegate("run")
    project.write("lines/2.csv", f"of,note\n11,{PERSON}\n21,new")
    project.tidegate("run")
    assert holders(project) == set()

    # An order that turns out to be someone else's takes its lines again.
    project.write("orders/3.csv", "id,customer\n12,2")
    project.write("lines/3.csv", "of,note\n12,new")
    project.tidegate("run")
    assert project.rows("select of from lines order by of") == [(12,), (20,), (21,)]
