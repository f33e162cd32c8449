"""The server as HTTP clients meet it: the guard, the limits, errors and stopping. All is on loopback."""

import base64
import contextlib
import resource
import signal
import socket

import pytest
from conftest import Project
from serving import AS_OF, Server, shop

LOOKUP = {"features": ["card:n"], "entities": {"card": ["c1"]}}
PATH = "/get-online-features"
TOKEN = "a-token-for-this-test"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    shop(project)
    project.tidegate("run", "--as-of", AS_OF)
    return project


@pytest.fixture(scope="module")
def server(built):
    with Server(built) as server:
        yield server


def refused(outcome):
    status, reply = outcome
    return status, reply["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "shop.example"}, 403),
        ({"Host": "127.0.0.1.shop.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec_Fetch_Site": "same-origin"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}, 403),
        ({"Content_Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content_Type": "text/plain; application/json"}, 415),
        ({"Content_Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_a_page_of_another_site_is_refused(server, headers, status):
    found, reply = server.post(PATH, LOOKUP, **headers)
    assert (found, "error" in reply) == (status, status != 200)


def test_a_link_may_be_followed_but_not_embedded(server):
    assert server.send("GET", "/metrics", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200
    assert server.send("GET", "/metrics", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="iframe")[0] == 403


def test_another_address_needs_a_token(built):
    built.tidegate("serve", "--host", "0.0.0.0", "--port", "0", status=2)
    assert b"needs a token" in built.printed[-1]
    built.write("short", "secret")
    built.tidegate("serve", "--port", "0", "--token-file", "short", status=2)
    assert b"at least 16" in built.printed[-1] and b"secret" not in built.printed[-1]


def test_a_token_is_a_bearer_or_a_password(built):
    built.write("token", TOKEN)
    basic = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    with Server(built, "--token-file", "token") as server:
        assert [server.post(PATH, LOOKUP)[0], server.send("GET", "/metrics")[0]] == [401, 401]
        for wrong in ["Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN, f"Basic {TOKEN}"]:
            assert server.post(PATH, LOOKUP, Authorization=wrong)[0] == 401
        for right in [f"Bearer {TOKEN}", basic]:
            assert server.post(PATH, LOOKUP, Authorization=right, Host="shop.example")[0] == 200
        assert server.post(PATH, LOOKUP, Authorization=basic, Origin="http://other.example")[0] == 403
        assert server.send("GET", "/health")[0] == 200
    assert TOKEN not in server.said


def test_errors_are_json_and_name_their_cause(server):
    def ask(**changed):
        return refused(server.post(PATH, LOOKUP | changed))

    assert refused(server.send("GET", "/nowhere"))[0] == 404
    assert refused(server.send("GET", PATH))[0] == 405
    assert refused(server.send("POST", PATH, "{", Content_Type="application/json"))[0] == 400
    assert refused(server.post(PATH, "x" * (8 << 20))) == (413, "the body is larger than the limit of 8 MiB")
    assert refused(server.send("POST", PATH, iter([b" " * (1 << 20)] * 9), Content_Type="application/json"))[0] == 413
    cases = [
        (ask(entities={"card": ["c1"] * 10_001}), 413, "10,000"),
        (ask(features=["crad:n"]), 404, "`crad`"),
        (ask(features=["card:m"]), 404, "`m`"),
        (ask(features=["n"]), 422, "GROUP:VALUE"),
        (ask(features=["card:n", "card:n"]), 422, "twice"),
        (ask(entities={"shop": [1]}), 422, "`card`"),
        (ask(entities={"card": [7]}), 422, "text"),
        (ask(entities={"card": ["c1"], "shop": [1, 2]}), 422, "length"),
        (ask(at="soon"), 422, "`soon`"),
        (ask(at="2020-01-01"), 422, "before"),
        (ask(time="2030-01-01"), 422, "`time`"),
    ]
    for (status, message), expected, cause in cases:
        assert status == expected and cause in message, message


def test_connections_past_the_limit_are_told_so(built):
    with Server(built) as server, contextlib.ExitStack() as held:
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        for _ in range(1024):
            client = held.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert client.recv(4096).startswith(b"HTTP/1.1 200")
        assert refused(server.post(PATH, LOOKUP))[0] == 503


def test_a_stalled_client_is_cut_off_and_holds_up_nobody(server):
    address = ("127.0.0.1", server.port)
    with socket.create_connection(address, 60) as in_headers, socket.create_connection(address, 60) as in_body:
        in_headers.sendall(b"POST /push HTTP/1.1\r\nContent-")
        in_body.sendall(b"POST /push HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
        assert server.post(PATH, LOOKUP)[0] == 200
        assert in_headers.recv(4096) == b""
        assert in_body.recv(4096).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("asked", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(built, asked):
    with Server(built) as server, socket.create_connection(("127.0.0.1", server.port)):
        assert server.send("GET", "/health")[0] == 200
        server.process.send_signal(asked)
        assert server.process.wait(60) == 0


def test_openapi_describes_the_routes_that_there_are(server):
    paths = server.send("GET", "/openapi.json")[1]["paths"]
    routes = server.send("GET", "/")[1]["routes"]
    assert sorted(routes) == sorted(f"{method.upper()} {path}" for path in paths for method in paths[path])
    for method, path in map(str.split, routes):
        other = "POST" if method == "GET" else "GET"
        assert server.send(other, path.replace("{model}", "m"), Content_Type="application/json")[0] == 405
    example = paths[PATH]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
    fields = server.post(PATH, {"unheard_of": 1})[1]["error"]["message"].split("one of ")[1].split("`")[1::2]
    assert sorted(fields) == sorted(example)


def test_metrics_count_requests_by_route_and_status(built):
    with Server(built) as server:
        for body in [LOOKUP, LOOKUP, {}]:
            server.post(PATH, body)
        server.send("GET", "/anything/else")
        lines = server.send("GET", "/metrics")[1].decode().splitlines()
    assert f'tidegate_requests_total{{route="{PATH}",status="200"}} 2' in lines
    assert f'tidegate_requests_total{{route="{PATH}",status="422"}} 1' in lines
    assert 'tidegate_requests_total{route="other",status="404"} 1' in lines
    assert f'tidegate_request_seconds_count{{route="{PATH}"}} 3' in lines
