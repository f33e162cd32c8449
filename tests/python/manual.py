"""Plays a page of the manual as a reader would, from top to bottom. `tests/README.md` says how a page is read.

Invariant: a page reaches nothing but its own folder and the servers that it starts.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Optional

CHECKOUT = Path(__file__).parents[2]
UPDATE = os.environ.get("TIDEGATE_UPDATE") == "1"

PART = re.compile(
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$"
    r"|^ *<!-- (?P<mark>given|run|not run):\s(?P<words>.*?)\s*-->",
    re.MULTILINE | re.DOTALL,
)
FILE = re.compile(r"(?:#!.*\n)?(?:#|--) (?!/)([\w./-]+\.\w+)\n")
KEEPS_RUNNING = re.compile(r"\btidegate (?:-C \S+ )?(serve|ui|schedule|cluster \w+)\b(?!.*--(next|help))")
ADDRESS = re.compile(r"s3://|(?:\b\d+\.){3}\d+(?::\d+)?|localhost|(?<=://)(?<!s3://)[a-z][\w.-]*")
DEFAULT_ADDRESSES = {"serve": "127.0.0.1:6566", "ui": "127.0.0.1:6567", "cluster scheduler": "127.0.0.1:50050"}
INSTANT = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?Z")
# What a page shows for the present, and for its own folder.
NOW, HOME = "2026-07-13T09:00:00Z", "/home/you"
UNSTEADY = [
    (r"\b\d+\.\d+s\b", "0s"),
    (r"\b\d[\d.]* ?(B|[kKMG]i?B)\b", "0B"),
    (r"\b[0-9a-f]{16,24}-\d+\b", "ID"),
    (r"(\.\d{4})\d+", r"\1"),
    (r"-{3,}", "---"),
    (r"[ \t]+", " "),
    (r"(?m)^ | $", ""),
    (r"\n+", "\n"),
]


@dataclass
class Part:
    """A block of code, or a comment that speaks to this runner."""

    kind: str
    text: str
    place: re.Match[str]

    @property
    def file(self) -> Optional[str]:
        named = FILE.match(self.text)
        return named[1] if named and self.kind != "console" else None


def parts(page: str) -> Iterator[Part]:
    """A block that is marked as not run comes as the mark alone."""
    found = PART.finditer(page)
    for place in found:
        yield Part(place["mark"] or place["language"], textwrap.dedent(place["words"] or place["code"]), place)
        if place["mark"] == "not run":
            next(found)


def commands(lines: list[str]) -> Iterator[str]:
    """Takes from `lines` one whole command at a time."""
    while lines:
        command = lines.pop(0)
        while lines and (command.endswith("\\") or not is_whole(command)):
            command += "\n" + lines.pop(0)
        yield command


def is_whole(command: str) -> bool:
    return not subprocess.run(["bash", "-n", "-c", command], capture_output=True).stderr


def agrees(shown: str, printed: str) -> bool:
    """In what a page shows, `…` stands for any text within a line, and on a line of its own for any lines."""
    for pattern, steady in UNSTEADY:
        shown, printed = (re.sub(pattern, steady, text.strip()) for text in (shown, printed))
    lines = (r"(.*\n)*" if line == "…" else re.escape(line).replace("…", ".*") + "\n" for line in shown.split("\n"))
    return re.fullmatch("".join(lines), printed + "\n") is not None


class Reader:
    """A shell in an empty folder. Its folder and variables last from one command to the next."""

    def __init__(self, home: Path, given: Callable[[str, "Reader"], None]) -> None:
        self.home, self.given, self.folder = home, given, home / "work"
        self.began = datetime.now(timezone.utc) - timedelta(seconds=1)
        self.services = contextlib.ExitStack()
        self.servers: list[subprocess.Popen[bytes]] = []
        # From what a page says to what stands for it here.
        self.stand_ins = {HOME: str(self.folder)}
        self.folder.mkdir(parents=True)
        (home / "bin").mkdir()
        (home / "bin/tidegate").symlink_to(Path(os.environ["TIDEGATE"]).resolve())
        self.environment = {
            "PATH": f"{home}/bin:{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(home),
            "USER": "you",
            "TZ": "Pacific/Chatham",
            "PYTHONPATH": str(CHECKOUT / "python"),
            "TIDEGATE": str(home / "bin/tidegate"),
            "PIP_NO_INDEX": "1",
        }

    def read(self, path: Path) -> None:
        page = played = path.read_text()
        if path.parents[1].name == "examples":
            self.succeed(f"tidegate init --example {path.parent.name}")
        try:
            for part in parts(page):
                shown = self.follow(part)
                if shown is not None and shown != part.text:
                    rest = len(page) - part.place.start("code")
                    after = page[part.place.end("code") :]
                    played = played[:-rest] + textwrap.indent(shown, part.place["indent"]) + after
        finally:
            self.stop_servers()
            if played != page:
                path.write_text(played)

    def follow(self, part: Part) -> Optional[str]:
        if part.kind == "given":
            self.given(part.text, self)
        elif part.kind == "diff":
            self.edit(part)
        elif part.file:
            (self.folder / part.file).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / part.file).write_text(self.here(part.text))
        elif part.kind in ("sh", "run"):
            for command in commands(part.text.splitlines()):
                self.succeed(command)
        elif part.kind == "python":
            self.succeed(f"python3 -c {shlex.quote(part.text)}")
        elif part.kind == "console":
            return "".join(self.exchange(text.splitlines()) for text in re.split(r"(?m)^\$ ", part.text)[1:])
        return None

    def edit(self, part: Part) -> None:
        assert part.file, "a diff starts with `# PATH`"
        file, lines = self.folder / part.file, part.text.splitlines(keepends=True)[1:]
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert file.read_text().count(old) == 1, f"{part.file} does not have, just once:\n{old}"
        file.write_text(file.read_text().replace(old, new))

    def exchange(self, lines: list[str]) -> str:
        """A command with what the page should show under it."""
        command = next(commands(lines))
        shown, (status, printed) = "\n".join(lines), self.type(command)
        # An update never writes a failure into a page that did not show one.
        is_meant = status in (1, 2) and re.search("error:|FAIL|[1-9] breaking", shown)
        assert status == 0 or is_meant, f"$ {command}\nexits with {status}:\n{printed}"
        if UPDATE and "…" not in lines and not agrees(shown, printed):
            shown = printed.rstrip()
        assert agrees(shown, printed), f"$ {command}\nthe page shows:\n{shown}\n\nbut it prints:\n{printed}"
        return f"$ {command}\n{shown}".rstrip() + "\n"

    def succeed(self, command: str) -> None:
        status, printed = self.type(command)
        assert status == 0, f"$ {command}\nexits with {status}:\n{printed}"

    def type(self, command: str) -> tuple[int, str]:
        server = KEEPS_RUNNING.search(command.partition("#")[0])
        status, printed = self.start(command, server[1]) if server else self.finish(command)
        for said, here in self.stand_ins.items():
            printed = printed.replace(here, said)
        return status, INSTANT.sub(lambda found: NOW if self.is_now(found[1]) else found[0], printed)

    def finish(self, command: str) -> tuple[int, str]:
        state = self.home / "state"
        process = self.spawn(f"trap 'env -0 > {state}' EXIT; set -a -o pipefail\n{command}", subprocess.PIPE)
        try:
            printed = process.communicate(timeout=600)[0].decode()
        finally:
            process.kill()
        self.environment = dict(entry.split("=", 1) for entry in state.read_text().split("\0") if entry)
        self.folder = Path(self.environment["PWD"])
        return process.returncode, printed

    def start(self, command: str, name: str) -> tuple[int, str]:
        """A server takes any free port, and has started once it has said something."""
        command, log = command.partition("#")[0].rstrip("& "), self.home / f"server-{len(self.servers)}"
        if name in DEFAULT_ADDRESSES:
            command += " --port 0"
        elif name == "cluster executor":
            command += f" --scheduler {DEFAULT_ADDRESSES['cluster scheduler']}"
        with log.open("wb") as output:
            self.servers.append(self.spawn(command, output.fileno()))
        for _ in range(1200):
            printed = log.read_text()
            if printed.endswith("\n") or self.servers[-1].poll() is not None:
                break
            time.sleep(0.05)
        if name in DEFAULT_ADDRESSES and (address := re.search(r"127\.0\.0\.1:\d+", printed)):
            self.stand_ins[DEFAULT_ADDRESSES[name]] = address[0]
        return self.servers[-1].poll() or 0, printed

    def spawn(self, script: str, output: int) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["bash", "-c", self.here(script)],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def stop_servers(self) -> None:
        for server in self.servers:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
                server.wait()
        self.services.close()

    def take(self, project: Path) -> None:
        shutil.copytree(project, self.folder, dirs_exist_ok=True)

    def here(self, text: str) -> str:
        """A command or a file as it is used here. One that names a server which the page has not started is refused."""
        for address in ADDRESS.findall(re.sub(r"\s# .*", "", text)):
            is_bucket = address == "s3://" and "AWS_ENDPOINT_URL" in self.environment
            assert is_bucket or address in self.stand_ins, f"the page has started no server at {address}:\n{text}"
        for said, here in self.stand_ins.items():
            text = text.replace(said, here)
        return text

    def is_now(self, instant: str) -> bool:
        return self.began <= datetime.fromisoformat(instant + "+00:00") <= datetime.now(timezone.utc)
