"""Each miss of the ML Test Score says what would earn it. These tests do that, and something just short of it."""

import json
import random

from conftest import Project
from test_schedule import HARDLY_EVER, scheduler

TRAINING = "training_set: { from: orders, time: ts, features: [cards] }\n"
MODEL = "model: { from: training, label: bad, inputs: [amount, before], algorithm: logistic, promote_if: [auc > 0] }\n"
SCORED = "predictions: { model: fraud, from: training }\n"
CI = ".github/workflows/test.yml"


def orders(project: Project, columns: str = "", more: str = "") -> None:
    project.write("assets/orders.yaml", f"source: {{ files: orders.csv }}\nkey: id\ncolumns: {{ {columns} }}\n{more}")


def shop(project: Project) -> None:
    chance = random.Random(1)
    amounts = [chance.randint(1, 100) for _ in range(60)]
    rows = [f"{n},c{n % 5},2026-03-01 10:{n:02},{a},{int(a + chance.gauss(0, 20) > 50)}" for n, a in enumerate(amounts)]
    project.write("orders.csv", "\n".join(["id,card,ts,amount,bad", *rows]))
    orders(project)
    values = "values: { before: count(*) over 1h }"
    project.write("assets/cards.yaml", f"features: {{ from: orders, entity: card, time: ts, {values} }}")
    project.write("assets/training.yaml", TRAINING)
    project.write("assets/fraud.yaml", MODEL)
    project.tidegate("run")


def scored(project: Project) -> dict[str, dict]:
    score = json.loads(project.tidegate("score", "--json"))
    assert score["score"] == min(sum(test["points"] for test in area["tests"]) for area in score["areas"])
    tests = {test["id"]: test for area in score["areas"] for test in area["tests"]}
    assert len(tests) == 28
    for test in tests.values():
        assert (bool(test["evidence"]), bool(test["to_earn"])) == (test["points"] > 0, test["points"] < 1)
    return tests


def test_doing_what_a_miss_says_earns_it(project: Project):
    shop(project)
    tests = scored(project)
    assert not any(test["points"] for test in tests.values())

    def gains(**advice: str) -> None:
        """Just these tests have gained, and each had been given this advice."""
        before = tests.copy()
        tests.update(scored(project))
        assert {name for name in tests if tests[name]["points"] != before[name]["points"]} == set(advice)
        for name, words in advice.items():
            assert words in before[name]["to_earn"] and tests[name]["points"] > before[name]["points"]

    orders(project, "amount: { min: 1 }, card: { pii: true }", "drift: off")
    empty = "auc >= 0.5, log_loss < 100, precision >= 0.01, average_precision > 0.01, recall > 0.9"
    project.write("assets/fraud.yaml", MODEL + f"checks: [{empty}, {{ expect: auc >= 0.6, severity: notice }}]")
    idle = "\n- run: echo 'soon; tidegate features verify'\n- run: tidegate features verify --help"
    project.write(CI, "- name: tidegate run\n  run: tidegate run orders # && tidegate features verify" + idle)
    gains(data_4="as `pii`")

    rules = "columns: { before: { min: 0 }, ts: { fresh_within: 36500d } }"
    project.write("assets/training.yaml", TRAINING + rules)
    project.write("assets/fraud.yaml", MODEL + "checks: [auc >= 0.6]")
    gains(data_1="bound `before` with", infra_4="a check that chance would fail")

    commands = ["run --instance default", "model reproduce fraud@1", "features verify --keys 9", "test"]
    project.write(CI, "\n".join(f"- run: tidegate -C . {command}" for command in commands))
    given = "given: { orders: [{ id: 1, card: a, ts: 2026-03-01 09:00, amount: 5, bad: 0 }] }"
    project.write("tests/training.yaml", f"asset: training\n{given}\nexpect: [{{ id: 1, before: 0 }}]")
    cards = f"asset: cards\n{given}\nexpect: [{{ card: a, ts: 2026-03-01 09:30, before: %d }}]"
    project.write("tests/cards.yaml", cards % 2)
    gains(infra_1="`tidegate model reproduce fraud`", infra_3="`tidegate run`", monitor_3="`tidegate features verify`")
    project.write("tests/cards.yaml", cards % 1)
    gains(data_7="step tests that pass for `cards`")

    project.write("tidegate.yaml", f"name: shop\nalerts: {{ command: 'true' }}\nschedule: '{HARDLY_EVER}'")
    project.write("assets/scored.yaml", SCORED)
    project.write("assets/fraud.yaml", MODEL.replace("logistic", "logistic, params: { l2: 9 }") + "checks: [auc > 0.6]")
    project.tidegate("run")
    gains()
    with scheduler(project):
        gains(monitor_2="start `tidegate schedule`", monitor_4="start `tidegate schedule`")

    orders(project, "amount: { min: 1 }, card: { pii: true }")
    bounds = "columns: { prediction: { required: true, min: 0, max: 1 } }"
    project.write("assets/scored.yaml", f"{SCORED}{bounds}\nchecks: [avg(abs(prediction - bad)) < 0.5]")
    project.write("score.yaml", "model_6: { automated: assets/scored.yaml }")
    project.tidegate("model", "rollback", "fraud", "--reason", "a drill")
    project.tidegate("model", "promote", "fraud")
    gains(
        monitor_1="`drift` stop `orders`",
        monitor_5="`required`, `min` and `max`",
        monitor_7="`prediction` and `bad`",
        infra_7="model rollback fraud",
        model_6="score.yaml",
    )


def test_any_test_can_be_declared_and_the_lowest_area_counts(project: Project):
    names = list(scored(project))
    project.write("docs/results.md", "What we found.")
    project.write("checks/all.py", "assert 1")
    both = "{ manual: docs/results.md, automated: checks/all.py }"
    project.write("score.yaml", "\n".join(f"{name}: {both}" for name in names[1:]))
    tests = scored(project)
    assert [tests[name]["points"] for name in names] == [0] + [0.5] * 27
    assert tests["model_1"]["to_earn"] == "have CI run checks/all.py"
    project.write(".gitlab-ci.yml", "test:\n  script: [python ./checks/all.py]")
    assert b"ML Test Score: 6 of 7" in project.tidegate("score")
