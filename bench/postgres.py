"""A real PostgreSQL on loopback, for the benchmark and the tests. It is gone, with its files, when the block ends."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "hush-7c1e9"


def program(name: str) -> Path:
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        raise FileNotFoundError("this needs a PostgreSQL server: run scripts/test, or put `initdb` on PATH")
    return Path(initdb).resolve().with_name(name)


@contextmanager
def server() -> Iterator[str]:
    """Gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        # PostgreSQL will not run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def run(name: str, *arguments: str) -> None:
            command = [str(program(name)), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "--no-sync", "--locale=C", "-E", "UTF8", "-U", "shop", "-A", "scram-sha-256", "--pwfile=password")
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        try:
            yield f"postgres://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
