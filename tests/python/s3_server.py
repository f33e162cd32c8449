"""A real SeaweedFS on loopback, and a proxy in front of it that counts requests and misbehaves as it is told.

Run as a program, it prints the variables that reach a new server, which lasts until its standard input closes.
"""

import contextlib
import hashlib
import hmac
import http.client
import http.server
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode
from xml.etree import ElementTree

BUCKET, KEY, SECRET = "lake", "test-key-7f3a", "test-secret-91c4"

Reply = tuple[int, dict[str, str], bytes]


def variables(port: int) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
    }


class S3:
    def __init__(self, port: int) -> None:
        self.port = port

    def send(self, method: str, target: str, body: bytes = b"", headers: dict[str, str] | None = None) -> Reply:
        """Signs the request with Signature Version 4."""
        path, _, query = target.partition("?")
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        own = {"host": f"127.0.0.1:{self.port}", "x-amz-date": now, "x-amz-content-sha256": digest}
        signed = dict(sorted({**(headers or {}), **own}.items()))
        names, scope = ";".join(signed), f"{now[:8]}/us-east-1/s3/aws4_request"
        query = urlencode(sorted(parse_qsl(query, keep_blank_values=True)), quote_via=quote)
        request = "\n".join([method, path, query, *(f"{name}:{signed[name]}" for name in signed), "", names, digest])
        text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        signature = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"AWS4-HMAC-SHA256 Credential={KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, target, body, {**signed, "authorization": proof})
            reply = connection.getresponse()
            return reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read()

    def put(self, key: str, body: bytes) -> None:
        status, _, said = self.send("PUT", f"/{BUCKET}/{quote(key)}", body)
        assert status == 200, said

    def get(self, key: str) -> bytes:
        status, _, body = self.send("GET", f"/{BUCKET}/{quote(key)}")
        assert status == 200, body
        return body

    def delete(self, key: str) -> None:
        assert self.send("DELETE", f"/{BUCKET}/{quote(key)}")[0] == 204

    def keys(self, prefix: str) -> list[str]:
        page = ElementTree.fromstring(self.send("GET", f"/{BUCKET}?list-type=2&prefix={quote(prefix, safe='')}")[2])
        assert page.findtext("{*}IsTruncated") == "false"
        return [key.text or "" for key in page.findall("{*}Contents/{*}Key")]

    def is_ready(self) -> bool:
        try:
            return self.send("PUT", f"/{BUCKET}")[0] in (200, 409) and self.send("PUT", f"/{BUCKET}/up", b"1")[0] == 200
        except OSError:
            return False


@contextlib.contextmanager
def seaweed() -> Iterator[S3]:
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "users.json").write_text(json.dumps({"identities": [user]}))
        # For a second volume, a new server waits 15 seconds.
        Path(folder, "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        options = {
            **ports,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 2048,
            "volume.max": 32,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": "users.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [os.environ.get("TIDEGATE_WEED", "weed"), "server", *(f"-{name}={options[name]}" for name in options)]
        environment = {"PATH": os.environ["PATH"], "HOME": folder}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            server, deadline = S3(ports["s3.port"]), time.monotonic() + 120
            while not server.is_ready():
                assert process.poll() is None and time.monotonic() < deadline, Path(folder, "log").read_text()
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
            process.wait()
            for name, port in ports.items():
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: "Proxy"

    def forward(self) -> Reply:
        return self.server.behind.send(self.command, self.path, self.body, self.passed)

    def answer(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.passed = {
            name: headers[name] for name in headers if name.startswith(("x-amz-", "if-", "range", "content-md5"))
        }
        self.server.seen.append(f"{self.command} {self.path}")
        reply = self.server.rule(self)
        if reply is None:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response_only(status)
        for name, value in {"content-length": str(len(body)), **headers}.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


class Proxy(http.server.ThreadingHTTPServer):
    """`rule` gives the reply to each request, or None to hang up."""

    request_queue_size = 128

    def __init__(self, behind: S3) -> None:
        super().__init__(("127.0.0.1", 0), Request)
        self.behind = behind
        self.seen: list[str] = []
        self.rule: Callable[[Request], Reply | None] = Request.forward
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    with seaweed() as started:
        print(json.dumps(variables(started.port)), flush=True)
        sys.stdin.read()
