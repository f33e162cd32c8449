"""Writes a small store that has one of everything, for later releases to open. See test_stored_formats.py.

usage: write.py FILE.tar.gz   (TIDEGATE names the binary)

Run it once for each new format, and never over a file that has been released.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

from conftest import Project
from serving import Server

DAYS, EACH_DAY = 28, 20
RUN = ["run", "--as-of", "2026-03-29"]
FILES = {
    "tidegate.yaml": """
        name: shop
        retain: 36500d
        instances:
          live: {}
          stable: { from: live, frozen: true }
          mini: { from: stable, sample: { by: cards.card_id, keys: 2 } }""",
    "assets/cards.yaml": "source: { files: data/cards.csv }\nkey: card_id\ncolumns: { owner: { pii: true } }",
    "assets/orders.yaml": """
        source: { files: data/orders/*.csv }
        key: id
        upsert: { order_by: seq }
        drop: { free: amount = 0 }
        columns:
          card_id: { references: cards.card_id }
          amount: { type: float, max: 1000 }""",
    "assets/daily.sql": """
        /*---
        partition: { by: day, every: day, start: 2026-03-25 }
        ---*/
        select cast(ts as date) as day, count(*) as n from orders where ts >= $start and ts < $end group by 1""",
    "assets/activity.yaml": """
        features: { from: orders, entity: card_id, time: ts, known_at: ts, values: { n: count(*) over 365d } }""",
    "assets/training.yaml": "training_set: { from: orders, time: ts, features: activity }",
    "assets/large.yaml": """
        model: { from: training, label: large, inputs: [amount, n], algorithm: logistic, split: { test: 0.3 } }""",
    "assets/size.yaml": """
        model: { from: training, label: amount, inputs: [large, n], algorithm: boosted_trees, split: { test: 0.3 } }""",
}
HEADER = "id,seq,card_id,ts,amount,large"


def order(number, seq=1, amount=None):
    amount = number * 37 % 100 if amount is None else amount
    time = f"2026-03-{number // EACH_DAY % 31 + 1:02}T{number % EACH_DAY:02}:00:00Z"
    return f"{number},{seq},{number % 7},{time},{amount},{int(amount + number % 13 * 3 > 70)}"


def deliver(project, name, rows):
    project.write(f"data/orders/{name}.csv", "\n".join([HEADER, *rows]))


def fill(project):
    for name, text in FILES.items():
        project.write(name, text)
    project.write("data/cards.csv", "card_id,owner\n" + "".join(f"{card},owner {card}\n" for card in range(7)))
    for day in range(DAYS):
        deliver(project, f"{day:02}", map(order, range(day * EACH_DAY, (day + 1) * EACH_DAY)))
        project.tidegate("run", "orders")
    project.tidegate(*RUN)
    project.tidegate("run", "--instance", "mini", "orders")
    deliver(project, "corrected", [order(1, seq=2, amount=99.5)])
    project.tidegate(*RUN)
    deliver(project, "wrong", [order(700, amount=5000)])
    project.tidegate(*RUN, status=1)
    project.tidegate("reject", "orders", "--reason", "a mistake")
    project.tidegate("erase", "cards.card_id", "6", "--yes")
    project.tidegate(*RUN, "--force", "large", "size")
    project.tidegate("compact")
    with Server(project) as server:
        row = {"id": 701, "seq": 1, "card_id": 1, "ts": "2026-03-29T10:00:00Z", "amount": 12.5, "large": 0}
        assert server.push([row])[0] == 200
        server.predict([{"card_id": 1, "amount": 90}], model="large")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "x:gz") as archive:
        fill(Project(Path(folder)))
        archive.add(folder, ".", filter=lambda file: file.replace(uid=0, gid=0, uname="", gname="", deep=False))
