"""Five columns of the orders go from each kind of source to a published table; the peers write them as Parquet."""

import os
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import postgres
from job import Data, Job, Reader, Shape, Trial, act, builds, written
from orders import ORDERS

from .common import duckdb_writes, polars_writes, with_times

SHEET_ROWS = 1_048_575
PLAIN_TIME = "%Y-%m-%d %H:%M:%S"
URL = "BENCH_DATABASE"


def as_file(kind: str, write: Callable[[Any, str], object]) -> Data:
    def make(_: Shape, orders: Path) -> None:
        import polars as pl

        # Whole seconds with no zone, which every format can hold.
        time = pl.col("ts").dt.replace_time_zone(None).dt.truncate("1s")
        frame = pl.scan_parquet(orders / "orders.parquet").select("order_id", time, "amount", "payment", "email")
        write(frame.collect(), f"orders.{kind}")

    return Data(kind, make, ORDERS)


def compressed(codec: str) -> Callable[[Any, str], object]:
    return lambda frame, file: frame.write_csv(file, compression=codec, compression_level=1)


def write_sqlite(frame: Any, file: str) -> None:
    with sqlite3.connect(file) as database:
        database.execute("create table orders (order_id integer, ts datetime, amount real, payment text, email text)")
        rows = frame.with_columns(frame["ts"].dt.to_string(PLAIN_TIME)).iter_rows()
        database.executemany("insert into orders values (?, ?, ?, ?, ?)", rows)


def scan_csv(pl: Any, file: Path) -> Any:
    return with_times(pl, pl.scan_csv(file), "%Y-%m-%dT%H:%M:%S%.6f")


def load(
    kind: str,
    write: Callable[[Any, str], object],
    read: Callable[[Any, Path], Any],
    *imports: str,
    source: str = "files: {}",
    duckdb: bool = False,
) -> Job:
    """DuckDB is a peer where it needs no downloaded extension."""
    file = f"orders.{kind}"
    ours = builds("orders", {"orders.yaml": f"source: {{ {source.format(f'data/{file}')} }}"}, receives=(file,))
    peers = {"polars": polars_writes(lambda pl, data: read(pl, data / file), *imports)}
    if duckdb:
        peers["duckdb"] = duckdb_writes(f"from '{{data}}/{file}'")
    work = f"load `{file}`" + ", with a tenth of the rows" * (kind == "xlsx")
    return Job(f"load-{kind}", work, as_file(kind, write), ours, peers)


@contextmanager
def in_postgres(data: Path) -> Iterator[None]:
    with postgres.server() as url:
        commands = [
            "create unlogged table orders (order_id bigint, ts timestamp, amount float8, payment text, email text)",
            f"\\copy orders from '{data}/orders.csv' (format csv, header, freeze)",
            "analyze orders",
        ]
        psql = [str(postgres.program("psql")), "-Xq1", "-v", "ON_ERROR_STOP=1", url]
        subprocess.run([*psql, *(f"--command={command}" for command in commands)], check=True)
        os.sync()
        os.environ[URL] = url
        yield


@act()
def by_adbc(trial: Trial) -> Reader:
    import pyarrow.parquet as pq
    from adbc_driver_postgresql import dbapi

    with trial.timed(), dbapi.connect(os.environ[URL]) as connection, connection.cursor() as cursor:
        cursor.execute("select * from orders")
        batches = cursor.fetch_record_batch()
        with pq.ParquetWriter("out.parquet", batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
    return written()


def by_connectorx(pl: Any, _: Path) -> Any:
    split = {"partition_on": "order_id", "partition_num": os.cpu_count()}
    return pl.read_database_uri("select * from orders", os.environ[URL], **split)


CSV = load("csv", lambda frame, file: frame.write_csv(file), scan_csv, duckdb=True)
JOBS = [
    CSV,
    load("csv.gz", compressed("gzip"), scan_csv, duckdb=True),
    load("csv.zst", compressed("zstd"), scan_csv, duckdb=True),
    load(
        "parquet",
        lambda frame, file: frame.write_parquet(file, compression="snappy"),
        lambda pl, file: pl.scan_parquet(file),
        duckdb=True,
    ),
    load("arrow", lambda frame, file: frame.write_ipc(file), lambda pl, file: pl.scan_ipc(file)),
    load("avro", lambda frame, file: frame.write_avro(file, name="orders"), lambda pl, file: pl.read_avro(file)),
    load(
        "jsonl",
        lambda frame, file: frame.write_ndjson(file),
        lambda pl, file: with_times(pl, pl.scan_ndjson(file), PLAIN_TIME),
        duckdb=True,
    ),
    load(
        "json",
        lambda frame, file: frame.write_json(file),
        lambda pl, file: with_times(pl, pl.read_json(file), PLAIN_TIME),
        duckdb=True,
    ),
    load(
        "xlsx",
        lambda frame, file: frame.head(min(len(frame) // 10, SHEET_ROWS)).write_excel(file),
        lambda pl, file: pl.read_excel(file),
        "fastexcel",
        "pyarrow",
    ),
    load(
        "delta",
        lambda frame, file: frame.write_delta(file),
        lambda pl, file: pl.scan_delta(str(file)),
        "deltalake",
        source="delta: {}",
    ),
    load(
        "sqlite",
        write_sqlite,
        lambda pl, file: pl.read_database_uri("select * from orders", f"sqlite://{file}"),
        "connectorx",
        "pyarrow",
        source="database: {}, table: orders",
    ),
    Job(
        "load-postgres",
        "load a table of PostgreSQL, over loopback",
        CSV.data,
        builds("orders", {"orders.yaml": f"source: {{ database: '${{{URL}}}', table: orders }}"}),
        {"adbc": by_adbc, "polars": polars_writes(by_connectorx, "connectorx", "pyarrow")},
        server=in_postgres,
    ),
]
