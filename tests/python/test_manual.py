"""Every command in the manual runs and prints what its page shows, and all that a page names or links to exists."""

import functools
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import s3_server
from manual import CHECKOUT, PART, Reader, parts

EVERY_PAGE = [*sorted(CHECKOUT.glob("docs/*.md")), *sorted(CHECKOUT.glob("examples/*/README.md"))]
# The commands of these build or measure the checkout itself. `test_flights.py` plays that example, and checks its rows.
NOT_PLAYED = ["docs/architecture.md", "docs/performance.md", "examples/flights/README.md"]
PAGES = [page for page in EVERY_PAGE if str(page.relative_to(CHECKOUT)) not in NOT_PLAYED]
EVERY_PAGE += sorted(CHECKOUT.glob("*.md"))
# What `<!-- given: NAME -->` starts from.
EXAMPLES = {
    "loans": "tidegate init --example loans && tidegate run",
    "fraud": "tidegate init --example fraud && tidegate run --as-of 2026-03-30",
}


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def start_buckets(reader):
    server = reader.services.enter_context(s3_server.seaweed())
    for target, body in [
        ("/my-bucket", b""),
        ("/landing", b""),
        ("/landing/orders/day=2026-03-01/1.csv", b"id\n1\n2\n"),
    ]:
        assert server.send("PUT", quote(target), body)[0] == 200
    variables = s3_server.variables(server.port)
    reader.environment |= {**variables, "AWS_ALLOW_HTTP": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    reader.stand_ins |= {f"{name}=...": f"{name}={value}" for name, value in variables.items()}


@pytest.fixture(scope="module")
def played(request, tmp_path_factory):
    """The chosen pages, played side by side."""
    root, turns = tmp_path_factory.mktemp("manual"), {name: threading.Lock() for name in EXAMPLES}

    def given(name, reader):
        if name == "s3":
            return start_buckets(reader)
        with turns[name]:
            if not (root / name).exists():
                Reader(root / name, given).succeed(EXAMPLES[name])
        reader.take(root / name / "work")

    def play(page):
        Reader(root / name_of(page).replace("/", "-"), given).read(page)

    chosen = [item.callspec.params["page"] for item in request.session.items if "played" in item.fixturenames]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        longest_first = sorted(chosen, key=lambda page: -page.read_text().count("tidegate run"))
        yield {page: pool.submit(play, page) for page in longest_first}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_page_shows_what_its_commands_print(page, played):
    played[page].result()


def test_few_blocks_are_not_run():
    excused = [
        (name_of(page), part.text) for page in PAGES for part in parts(page.read_text()) if part.kind == "not run"
    ]
    assert len(excused) <= 16, excused
    known = {"sh", "console", "python", "diff", "yaml", "sql", "json", "text", "given", "run", "not run"}
    assert [
        (name_of(page), part.kind) for page in PAGES for part in parts(page.read_text()) if part.kind not in known
    ] == []


@functools.cache
def help_of(*words):
    return subprocess.run([os.environ["TIDEGATE"], *words, "--help"], capture_output=True, text=True, check=True).stdout


def test_commands_within_sentences_exist_with_their_options():
    quoted = [
        (page, command)
        for page in EVERY_PAGE
        for command in re.findall(r"`tidegate\s([a-z][^`]*)`", PART.sub("", page.read_text()))
    ]
    assert len(quoted) > 50
    for page, command in quoted:
        first, second, *_ = [*command.split(), "help"]
        is_below = "\nCommands:" in help_of(first) and second != "help"
        options = re.findall(r"--[a-z-]+", help_of(first, second) if is_below else help_of(first))
        assert set(re.findall(r"(?<= )--[a-z-]+", command)) <= set(options), f"{name_of(page)}: {command}"


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in EVERY_PAGE:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PART.sub("", page.read_text())):
            target = page.parent / file if file else page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not target.exists() or anchor not in ["", *anchors]:
                broken.append(f"{name_of(page)}: {file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize(
    "block",
    [
        "console\n$ echo one\ntwo",
        "console\n$ echo one; echo two\none",
        "console\n$ echo one; false\n…",
        "sh\ntrue\ntidegate walk",
        "python\nimport tidegate\ntidegate.walk()",
    ],
)
def test_a_stale_page_fails(block, tmp_path, monkeypatch):
    monkeypatch.setattr("manual.UPDATE", False)
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError, match=r"but it prints|exits with"):
        Reader(tmp_path, print).read(tmp_path / "page.md")


@pytest.mark.parametrize("place", ["127.0.0.1:6566", "10.0.0.5", "https://example.com/a", "s3://bucket/shop"])
def test_a_page_cannot_name_a_server_that_it_has_not_started(place, tmp_path):
    (tmp_path / "page.md").write_text(f"```sh\necho {place}\n```\n")
    with pytest.raises(AssertionError, match="has started no server"):
        Reader(tmp_path, print).read(tmp_path / "page.md")
