"""A scheduler and its executors, as separate processes on loopback, and a relay that alters what a client says."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from pathlib import Path
from typing import Any

from serving import eventually


class Process:
    def __init__(self, folder: Path, environment: dict[str, str], *arguments: str) -> None:
        folder.mkdir(parents=True)
        self.log = folder / "log"
        command = [os.environ["TIDEGATE"], "cluster", *arguments, "--json"]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

    def said(self) -> list[dict[str, Any]]:
        lines = self.log.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]

    def greeting(self) -> dict[str, Any]:
        eventually(lambda: self.said() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self.said()[0]

    def tasks(self, asset: str, outcome: str = "done") -> list[int]:
        """The stage of each."""
        return [line["stage"] for line in self.said() if (line.get("asset"), line.get("outcome")) == (asset, outcome)]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster(contextlib.ExitStack):
    def __init__(self, folder: Path, *options: str) -> None:
        super().__init__()
        self.folder = folder
        self.executors: list[Process] = []
        self.scheduler = Process(folder / "scheduler", {}, "scheduler", "--port", "0", *options)
        self.callback(self.scheduler.kill)
        self.url: str = self.scheduler.greeting()["url"]
        self.port = int(self.url.rpartition(":")[2])

    def add(self, environment: dict[str, str] | None = None, memory: str = "1GB") -> Process:
        folder = self.folder / f"executor{len(self.executors)}"
        options = ["--scheduler", self.url, "--slots", "2", "--memory", memory, "--scratch", "."]
        executor = Process(folder, environment or {}, "executor", *options)
        self.callback(executor.kill)
        self.executors.append(executor)
        executor.greeting()
        return executor

    def tasks(self, asset: str, outcome: str = "done") -> list[int]:
        return [stage for executor in self.executors for stage in executor.tasks(asset, outcome)]

    def rows_on_disk(self) -> list[Path]:
        return [Path(at, name) for at, _, names in os.walk(self.folder) for name in names if name != "log"]


class Relay:
    """Stands for a client that differs from this one, by putting `new` for `old` in all that it sends."""

    def __init__(self, port: int, old: str, new: str) -> None:
        assert len(old) == len(new)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"ballista://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, args=[port, old.encode(), new.encode()], daemon=True).start()

    def accept(self, port: int, old: bytes, new: bytes) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, server = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                threading.Thread(target=self.copy, args=[client, server, old, new], daemon=True).start()
                threading.Thread(target=self.copy, args=[server, client, old, old], daemon=True).start()

    @staticmethod
    def copy(source: socket.socket, target: socket.socket, old: bytes, new: bytes) -> None:
        with contextlib.suppress(OSError), target:
            while sent := source.recv(1 << 20):
                target.sendall(sent.replace(old, new))

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.close()
