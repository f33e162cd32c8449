"""What the tests of `tidegate serve` share: a small shop, a running server, and steady load."""

import contextlib
import http.client
import json
import random
import threading
import time
from datetime import datetime, timedelta, timezone

START = datetime(2026, 5, 1, tzinfo=timezone.utc)
AS_OF = "2026-05-02T00:00:00Z"
LATER = "2026-05-02T00:30:00Z"

ORDERS = """
source: {files: data/*.csv}
key: id
upsert: {order_by: seq}
columns: {amount: {type: float, min: 0}, card: {pii: true}, id: {pii: false}}
drift: off
"""
CARD = """
features:
  from: orders
  entity: card
  time: ts
  ttl: 2d
  values: {last: amount, last_shop: shop, seen: ts, n: count(*) over 6h, total: sum(amount) over 1d}
"""


def orders(count, first=0, start=START, seconds=86_000):
    chance = random.Random(first)
    for number in range(first, first + count):
        amount = round(chance.lognormvariate(4, 0.5), 2)
        yield {
            "id": number,
            "seq": 1,
            "card": f"c{chance.randrange(20)}",
            "shop": chance.randrange(3),
            "ts": (start + timedelta(seconds=seconds * (number - first) // count)).isoformat(),
            "amount": amount,
            "fraud": int(chance.random() < amount / 200),
        }


def deliver(project, file, rows):
    project.write(f"data/{file}", "\n".join(",".join(map(str, row)) for row in [rows[0], *map(dict.values, rows)]))


def shop(project):
    project.write("assets/orders.yaml", ORDERS)
    project.write("assets/card.yaml", CARD)
    deliver(project, "1.csv", list(orders(600)))


def eventually(condition):
    for _ in range(1200):
        if found := condition():
            return found
        time.sleep(0.05)
    raise AssertionError("it never came true")


class Server:
    def __init__(self, project, *arguments):
        self.project, self.process = project, project.start("serve", "--port", "0", "--json", *arguments)
        said = self.process.stdout.readline()
        assert said.startswith(b'{"url"'), self.process.communicate()[1].decode()
        self.url = json.loads(said)["url"]
        self.port = int(self.url.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.said = self.process.communicate()[1].decode()

    def send(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            content = reply.read()
        return reply.status, json.loads(content) if reply.headers["Content-Type"] == "application/json" else content

    def post(self, path, body, **headers):
        return self.send("POST", path, json.dumps(body), **{"Content_Type": "application/json", **headers})

    def look_up(self, features, at=LATER, **entities):
        return self.post("/get-online-features", {"features": features, "entities": entities, "at": at})

    def values(self, features, **entities):
        status, reply = self.look_up(features, **entities)
        assert status == 200, reply
        return [column["values"] for column in reply["results"][len(entities) :]]

    def push(self, rows):
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return self.post("/push", {"push_source_name": "orders", "df": columns})

    def predict(self, rows, model="fraud", **more):
        status, reply = self.post(f"/predict/{model}", {"rows": rows, **more})
        assert status == 200, reply
        return reply


@contextlib.contextmanager
def load(request, clients=3):
    """Repeats a request from several threads, and yields the growing list of what it returned or raised."""
    outcomes, over = [], threading.Event()

    def repeat():
        while not over.wait(0.005):
            try:
                outcomes.append(request())
            except (OSError, http.client.HTTPException) as error:
                outcomes.append((None, error))

    threads = [threading.Thread(target=repeat) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        over.set()
        for thread in threads:
            thread.join()
