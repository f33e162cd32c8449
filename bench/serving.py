"""Online serving over loopback, under wrk: Feast with Redis beside Tidegate, and then Tidegate's other routes.

usage: serving.py DATA_FOLDER [--seconds 10] [--no-feast]   (TIDEGATE names the binary; needs wrk and redis-server)

DATA_FOLDER has an `orders.parquet`, as `bench/run --prepare` makes. Each fill stores every card's latest order.
"""

import argparse
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from cache import environment
from measure import BINARY, seconds, write

LATEST = "features: {from: orders, entity: card_id, time: ts, values: {amount: amount, age: account_age, items: items}}"
# The end of the orders. Pushes and predictions are for this moment, so that their windows are not empty.
END = "2026-03-31T00:00:00Z"
FRAUD = {
    "assets/activity.yaml": """features:
  from: orders
  entity: card_id
  time: ts
  values: {last: amount, n: count(*) over 1d, total: sum(amount) over 7d}""",
    "assets/labelled.sql": "select order_id, card_id, ts, amount, is_fraud from orders where order_id % 50 = 0",
    "assets/training.yaml": """training_set:
  from: labelled
  time: ts
  features: activity
  derive: {share: "amount / nullif(total, 0)"}""",
    "assets/fraud.yaml": """model:
  from: training
  label: is_fraud
  inputs: [amount, last, n, share]
  algorithm: logistic""",
}

FEAST = """
import sys, time
from datetime import UTC, datetime
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType, types
from feast.data_format import ParquetFormat

card = Entity(name="card", join_keys=["card_id"], value_type=ValueType.INT64)
kinds = {"amount": types.Float64, "age": types.Int64, "items": types.Int64}
orders = FileSource(
    path=sys.argv[1], timestamp_field="ts", file_format=ParquetFormat(), field_mapping={"account_age": "age"}
)
fields = [Field(name=name, dtype=kind) for name, kind in kinds.items()]
store = FeatureStore(".")
store.apply([card, FeatureView(name="latest", entities=[card], schema=fields, source=orders)])
started = time.perf_counter()
store.materialize(datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 4, 1, tzinfo=UTC))
print(time.perf_counter() - started)
"""

# In a body, CARD becomes a card at random, and SERIAL a number that no order has.
SCRIPT = """
local serial = (1 + os.time() %% 100000) * 100000000
local headers = {["Content-Type"] = "application/json"}
function request()
  serial = serial + 1
  local body = ([==[%s]==]):gsub('"CARD"', function() return math.random(0, %d) end):gsub('"SERIAL"', serial)
  return wrk.format("POST", "%s", headers, body)
end
"""
ORDER = {"order_id": "SERIAL", "seq": 1, "ts": END, "card_id": "CARD", "amount": 1500.5, "account_age": 9, "items": 2}
ORDER |= {"payment": "upi", "country": "IN", "email": "a@example.com", "is_fraud": 0}


def lookup(keys: int) -> dict[str, object]:
    return {"features": ["latest:amount", "latest:age", "latest:items"], "entities": {"card_id": ["CARD"] * keys}}


@contextmanager
def listening(folder: Path, *command: str) -> Iterator[int]:
    """Runs a server, whose last argument is a free port."""
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    log = folder / f"{port}.log"
    with log.open("w") as said, subprocess.Popen([*command, str(port)], cwd=folder, stdout=said, stderr=said) as server:
        try:
            while not answers(port):
                if server.poll() is not None:
                    sys.exit(f"`{command[0]}` ended before it listened:\n{log.read_text()}")
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def answers(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Bench:
    def __init__(self, orders: Path, scratch: Path, length: int) -> None:
        self.orders, self.scratch, self.length = orders, scratch, length
        write(scratch / "cards", {"assets/orders.yaml": f"source: {{files: '{orders}'}}"})
        seconds(scratch / "cards", "run")
        query = [BINARY, "query", "select max(card_id) as most from orders", "--json"]
        self.last_card = json.loads(subprocess.check_output(query, cwd=scratch / "cards"))[0]["most"]

    def redis(self) -> AbstractContextManager[int]:
        return listening(self.scratch, "redis-server", "--bind", "127.0.0.1", "--save", "", "--port")

    def load(self, name: str, port: int, path: str, body: object) -> float:
        script = self.scratch / "request.lua"
        script.write_text(SCRIPT % (json.dumps(body), self.last_card, path))
        wrk = ["wrk", "-t1", "-c16", "--latency", "--timeout", "30s", "-s", str(script), f"http://127.0.0.1:{port}"]
        # The first round warms up.
        for length in (max(1, self.length // 3), self.length):
            said = subprocess.check_output([*wrk, f"-d{length}s"], text=True)
        if "Non-2xx" in said or "Socket errors" in said:
            sys.exit(f"{name}: requests failed\n{said}")
        rate, median, p99 = (re.findall(rf"{label}\s+(\S+)", said)[-1] for label in ("Requests/sec:", " 50%", " 99%"))
        print(f"| {name} | {float(rate):,.0f} | {median} | {p99} |", flush=True)
        return float(rate)

    def feast(self) -> tuple[float, float]:
        programs, root = environment("feast"), self.scratch / "feast"
        with self.redis() as redis:
            settings = {
                "project": "bench",
                "provider": "local",
                "registry": "registry.db",
                "offline_store": {"type": "duckdb"},
                "online_store": {"type": "redis", "connection_string": f"127.0.0.1:{redis}"},
            }
            write(root, {"feature_store.yaml": json.dumps(settings)})
            fill = float(
                subprocess.check_output([programs / "python", "-Wignore", "-c", FEAST, self.orders], cwd=root).split()[
                    -1
                ]
            )
            options = ["--host", "127.0.0.1", "--workers", "2", "--max-requests", "0", "--no-access-log", "--port"]
            with listening(root, str(programs / "feast"), "serve", *options) as port:
                return self.load("Feast, Redis: 1 key", port, "/get-online-features", lookup(1)), fill

    def tidegate(self, store: str, online: str) -> tuple[float, float]:
        root, source = self.scratch / store, f"source: {{files: '{self.orders}'}}\n"
        write(root, {"tidegate.yaml": f"name: latest\nonline: {online}", "assets/orders.yaml": source})
        seconds(root, "run", "--as-of", END)
        write(root, {"assets/latest.yaml": LATEST})
        fill = seconds(root, "run", "--as-of", END)
        with listening(root, BINARY, "serve", "--port") as port:
            rate = self.load(f"Tidegate, {store}: 1 key", port, "/get-online-features", lookup(1))
            self.load(f"Tidegate, {store}: 100 keys", port, "/get-online-features", lookup(100))

        root, source = self.scratch / f"{store}-fraud", source + "key: order_id\nupsert: {order_by: seq}"
        write(root, {"tidegate.yaml": f"name: fraud\nonline: {online}", "assets/orders.yaml": source, **FRAUD})
        seconds(root, "run", "--as-of", END)
        with listening(root, BINARY, "serve", "--port") as port:
            self.load(f"Tidegate, {store}: `/predict`, 1 row", port, "/predict/fraud", {"rows": [ORDER]})
            push = {"push_source_name": "orders", "df": {name: [value] for name, value in ORDER.items()}}
            self.load(f"Tidegate, {store}: `/push`, 1 row", port, "/push", push)
        return rate, fill


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--no-feast", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data.resolve() / "orders.parquet", Path(scratch), arguments.seconds)
        print("| 16 connections | Requests a second | Median | p99 |\n|---|---|---|---|")
        rate, fill = bench.tidegate("embedded", "embedded")
        with bench.redis() as redis:
            _, redis_fill = bench.tidegate("Redis", f"redis://127.0.0.1:{redis}")
        feast = None if arguments.no_feast else bench.feast()
    print(f"\nThe fill takes {fill:.2f} s embedded, and {redis_fill:.2f} s into Redis.")
    if feast:
        print(f"Feast's takes {feast[1]:.1f} s: {feast[1] / fill:.1f} times as long (target 10).")
        print(f"One key: {rate / feast[0]:.1f} times Feast's requests a second (target 20, with p99 under 1 ms).")


if __name__ == "__main__":
    main()
