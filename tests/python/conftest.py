"""These tests run the real program, which `TIDEGATE` names, beside the tools that people use with it."""

import os
import subprocess
import textwrap

import pyarrow as pa
import pytest


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TZ": "Pacific/Chatham"}
        self.printed = []
        self.write("tidegate.yaml", "name: shop\nretain: 0s")

    def path(self, file):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, file, text):
        self.path(file).write_text(textwrap.dedent(text).strip() + "\n")

    def start(self, *arguments):
        command = [os.environ["TIDEGATE"], "-C", self.folder, *arguments]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def finish(self, process, status=0):
        try:
            results, messages = process.communicate(timeout=120)
        finally:
            process.kill()
        self.printed += [results, messages]
        assert process.returncode == status, messages.decode()
        return results

    def tidegate(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def query(self, sql, *options):
        return pa.ipc.open_stream(self.tidegate("query", sql, "--format", "arrow", *options)).read_all()

    def rows(self, sql, *options):
        return [tuple(row.values()) for row in self.query(sql, *options).to_pylist()]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
