"""A real Redis on loopback, which keeps nothing on disk."""

import socket
import subprocess

from serving import eventually


class Redis:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as vacant:
            self.folder, self.port = folder, vacant.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self.answers)

    def answers(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
