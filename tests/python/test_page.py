"""`tidegate ui` and `show --html`, in a real headless Chromium."""

import json
import os
import random
import re
import shutil
import sys
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "<img src=x onerror=window.ran=1>"
SECRET = "secret@example.com"
ORDERS = """
    source: {files: data/*.csv}
    drop: {refund: amount < 0}
    columns: {email: {pii: true}}
    checks: [median(amount) between 50 and 500]
"""
PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


class Site:
    """A project's server, and a browser's tab on it."""

    def __init__(self, project, page):
        self.server = project.start("ui", "--port", "0", "--json")
        self.url, self.page = json.loads(self.server.stdout.readline())["url"], page

    def open(self, path):
        self.page.goto(f"{self.url}/#/{path}")
        return self.page

    def ask(self, path, body=None, status=200, headers=()):
        headers = {"Content-Type": "application/json", **dict(headers)}
        request = urllib.request.Request(f"{self.url}/api/{path}", body and json.dumps(body).encode(), headers)
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            text = reply.read().decode()
        assert reply.status == status, text
        return json.loads(text)

    def everything(self, *assets):
        """All that the API will say of these assets and of the runs."""
        sides = ["", "/history", "/checks", "/stop", "/rows", "/rows?holding=rejected", "/rows?holding=dropped"]
        paths = [f"assets/{asset}{side}" for asset in assets for side in sides]
        runs = [f"runs/{run['run']}" for run in self.ask("runs")["runs"]]
        return json.dumps([self.ask(path) for path in ["assets", "stale", *paths, *runs]])


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=FLAGS)


@pytest.fixture
def page(browser):
    """A tab in which no script may throw, break the page's policy, or ask another machine for anything."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda sent: re.match("http://127.0.0.1:|file:", sent.url) or faults.append(sent.url))
        yield page
        assert page.evaluate("window.ran") is None
    assert faults == []


@pytest.fixture
def serve(project, page):
    sites = []
    yield lambda: sites.append(Site(project, page)) or sites[-1]
    for site in sites:
        site.server.terminate()
        project.finish(site.server)


def deliver(project, name, unit=1, city="Pune"):
    chance = random.Random(name)
    amounts = [-1, *(chance.randint(50, 200) * unit for _ in range(150))]
    rows = (
        f"{amount},{chance.choice([city, 'Delhi'])},{SECRET},{int(amount * chance.random() > 60)}" for amount in amounts
    )
    project.write(f"data/{name}.csv", "\n".join(["amount,city,email,label", *rows]))


@pytest.fixture
def shop(project):
    """A source whose third file is in cents, after a run that stopped it."""
    project.write("assets/orders.yaml", ORDERS)
    project.write("assets/contacts.sql", "select upper(email) as contact, amount from orders")
    for name in ("1", "2"):
        deliver(project, name)
    project.tidegate("run")
    deliver(project, "3", unit=100)
    project.tidegate("run", status=1)
    return project


def node(page, name):
    return page.locator(f".node[data-name={name}]")


def decide(page, choice, reason):
    page.get_by_role("radio", name=choice).check()
    page.get_by_label("Reason").fill(reason)
    page.locator("form button").click()


def test_a_stopped_run_leads_to_an_accepted_batch(shop, serve):
    page = serve().open("")
    expect(page.get_by_role("heading", name="1 asset needs attention")).to_be_visible()
    expect(node(page, "contacts")).to_have_accessible_name("contacts, step, skipped")
    page.get_by_role("link", name="Run 2", exact=True).click()
    expect(page.locator(".span.stopped")).to_be_visible()
    page.get_by_role("link", name="Review").click()

    expect(page.get_by_text("is about 100 times its usual size")).to_be_visible()
    expect(page.locator("figure").first).to_contain_text(re.compile(r"amount.*median 1\d,\d{3}, was 1\d\d"))
    expect(page.get_by_text("baseline, 300 earlier rows")).to_be_visible()
    expect(page.get_by_text("the first 100 of 150")).to_be_visible()
    page.get_by_label("Your name").fill("on call")
    decide(page, "Accept Publish", "prices are in cents now")
    expect(page.get_by_role("status")).to_contain_text("Accepted by on call")
    assert shop.rows("select decision, who, reason from meta.reviews") == [
        ("accepted", "on call", "prices are in cents now")
    ]

    page.get_by_role("link", name="Overview").click()
    expect(node(page, "orders")).to_have_accessible_name("orders, source, decided")
    shop.tidegate("run")
    expect(node(page, "contacts")).to_contain_text("v2 · 450 rows")
    assert not list(shop.folder.rglob("evidence-*"))


def test_the_distribution_is_that_of_the_rows(shop, serve):
    (batch,) = serve().ask("assets/orders/stop")["batches"]
    amount, city, email, _ = batch["compared"]["columns"]
    edges, shares = amount["shape"]["edges"], amount["shape"]["shares"]
    for side, table in enumerate(["rejected.orders", "orders"]):
        values = [value for (value,) in shop.rows(f"select amount from {table}")]
        for at in range(1, len(shares)):
            below = sum(value < edges[at] for value in values) / len(values)
            assert sum(pair[side] for pair in shares[:at]) == pytest.approx(below)
        [(pune,)] = shop.rows(f"select avg(cast(city = 'Pune' as int)) from {table}")
        assert dict(city["shape"]["shares"])["Pune"][side] == pytest.approx(pune)
    assert email["shape"] is None


def test_a_decision_is_only_about_what_was_shown(shop, serve):
    site = serve()
    (shown,) = site.ask("assets/orders/stop")["batches"]
    ruling = {"decision": "accepted", "batches": {shown["batch"]: shown["fingerprint"]}, "reason": "fine"}
    for wrong in [{"reason": " "}, {"batches": {}}, {"decision": "promoted"}]:
        site.ask("assets/orders/review", ruling | wrong, status=400)
    site.ask("assets/orders/review", ruling, status=403, headers={"Origin": "http://localhost:1"})
    deliver(shop, "3", unit=1000)
    shop.tidegate("run", status=1)
    assert "has changed" in site.ask("assets/orders/review", ruling, status=409)["error"]["message"]
    assert shop.rows("select * from meta.reviews") == []


def test_markup_stays_text(project, serve, page):
    project.write("tidegate.yaml", f"name: '{MARKUP}'")
    check = f"{{name: '{MARKUP}', expect: \"city in ('Pune', 'Delhi')\", why: '{MARKUP}'}}"
    project.write(
        "assets/constructor.yaml", f"description: '{MARKUP}'\nsource: {{files: data/*.csv}}\nchecks: [{check}]"
    )
    deliver(project, "1")
    project.tidegate("run")
    deliver(project, MARKUP, city=MARKUP)
    project.tidegate("run", status=1)
    project.path("run.html").write_bytes(project.tidegate("show", "--html"))
    site = serve()

    def shows_text(*places):
        for place in places:
            expect(page.locator(place).filter(has_text=MARKUP).first).to_be_visible()
        assert page.locator("img[src=x]").count() == 0

    page.goto(project.path("run.html").as_uri())
    shows_text("h1 ~ span", ".findings", ".pair")
    assert page.locator("script, link").count() == 0
    for path, place in [("", ".attention"), ("runs/2", ".findings"), ("assets/constructor/checks", "td")]:
        site.open(path)
        shows_text(".brand", place)
    site.open("assets/constructor/stop")
    shows_text(".heading p", "h2", ".findings", ".pair", "td.cell")
    decide(page, "Reject", MARKUP)
    shows_text("blockquote")
    site.open("runs")
    shows_text("td")


def test_private_values_never_leave_the_server(shop, serve):
    # A step that has never been published has no lineage in its ledger.
    shop.write(
        "assets/early.sql", "/*---\nchecks: [amount > 100]\n---*/\nselect lower(email) as login, amount from orders"
    )
    shop.path("data/3.csv").unlink()
    shop.tidegate("run", status=1)
    site = serve()

    def said():
        return (site.everything("orders", "contacts", "early") + shop.tidegate("show", "--html").decode()).lower()

    assert "pune" in said() and SECRET not in said()
    expect(site.open("assets/early/stop").locator("td.cell").first).to_have_text("hidden")

    shop.path("data/4.csv").write_text(shop.path("data/1.csv").read_text().replace("email", "e_mail"))
    shop.tidegate("run", status=1)
    assert SECRET not in said()

    # The published rows still hold what they were made from, though the step no longer reads it.
    shop.write("assets/contacts.sql", "/*---\nchecks: [count(*) > 1]\n---*/\nselect 'nobody' as contact")
    assert SECRET not in said()
    shop.tidegate("run", status=1)
    assert site.ask("assets/contacts/stop")["batches"] and SECRET not in said()


def test_a_column_is_hidden_as_soon_as_it_is_marked(project, serve):
    source = "source: {files: data/*.csv}\nchecks: [{name: last, expect: max(city) < 'Q'}]"
    project.write("assets/orders.yaml", source)
    for name, city, status in [("1", "Pune", 0), ("2", "Surat", 1)]:
        deliver(project, name, city=city)
        project.tidegate("run", status=status)
    site = serve()
    assert "Surat" in site.everything("orders")
    project.write("assets/orders.yaml", source + "\ncolumns: {city: {pii: true}}")
    assert not re.search("Surat|Pune|Delhi", site.everything("orders") + project.tidegate("show", "--html").decode())
    project.tidegate("reject", "orders", "--reason", "too far")
    project.tidegate("run")
    project.path("assets/orders.yaml").unlink()
    assert not re.search("Surat|Pune|Delhi", site.everything("orders"))


@pytest.mark.parametrize(("batches", "people", "rule"), [(5, 5, ""), (1, 300, ", city: {allowed: [a, b, c]}")])
def test_a_column_that_is_swapped_with_a_private_one_is_hidden(project, serve, batches, people, rule):
    project.write("assets/people.yaml", f"source: {{files: data/*.csv}}\ncolumns: {{email: {{pii: true}}{rule}}}")
    for batch, header in enumerate(["email,city,n"] * batches + ["city,email,n"]):
        rows = (f"secret{n % people}@example.com,{'abc'[n % 3]},{n + batch}" for n in range(300))
        project.write(f"data/{batch}.csv", "\n".join([header, *rows]))
    project.tidegate("run", status=1)
    project.tidegate("show", "--html")
    assert "secret" not in serve().everything("people") + str(project.printed)


def test_a_project_that_is_being_edited_shows_its_store_without_values(shop, serve):
    shop.write("assets/orders.yaml", ORDERS.replace("pii", "pi"))
    site = serve()
    page = site.open("")
    expect(page.get_by_role("status")).to_contain_text("assets/orders.yaml:3")
    expect(node(page, "contacts")).to_be_visible()
    assert not re.search(f"Pune|{SECRET}", site.everything("orders", "contacts"), re.IGNORECASE)
    expect(site.open("assets/orders/rows").get_by_text("Values are hidden")).to_be_visible()
    shop.write("assets/orders.yaml", ORDERS)
    expect(page.get_by_role("cell", name="Pune").first).to_be_visible()


def test_a_run_is_seen_while_it_lives_and_not_once_it_is_killed(shop, serve):
    shop.environment["TIDEGATE_PYTHON"] = sys.executable
    wait = f"while os.path.exists({str(shop.path('hold'))!r}): time.sleep(0.05)"
    shop.write("assets/slow.py", f"import os, time\ndef slow():\n    {wait}")
    shop.write("assets/after.sql", "select * from slow")
    shop.path("hold").touch()
    site = serve()
    page, run = site.open(""), shop.start("run")
    try:
        expect(node(page, "slow")).to_contain_text("running")
        expect(node(page, "after")).to_contain_text("queued")
        page.get_by_role("link", name="Run 3: 2 of 4").click()
        expect(page.locator(".span.running")).to_be_visible()
        site.open("assets/orders/stop")
        decide(page, "Reject", "in cents")
        expect(page.get_by_role("alert")).to_contain_text(f"tidegate run (process {run.pid}")
        expect(page.get_by_label("Reason")).to_have_value("in cents")
    finally:
        run.kill()
        os.remove(shop.path("hold"))
        run.communicate()
    expect(site.open("runs").locator("tbody tr").first).to_contain_text("unfinished")
    assert site.ask("pulse")["going"] is None


def test_an_assets_past_and_a_models_versions(project, serve):
    project.write("assets/orders.yaml", ORDERS)
    project.write(
        "assets/risk.yaml", "model: {from: orders, label: label, inputs: amount, algorithm: logistic, seeds: [1, 2]}"
    )
    for name in ("1", "2"):
        deliver(project, name)
        project.tidegate("run")
    project.tidegate("model", "rollback", "risk", "--reason", "to compare")
    site = serve()
    page = site.open("assets/orders")
    for title, latest in [
        ("Rows published", "300"),
        ("Dropped", "refund 0.66%"),
        ("Duration", "s"),
        ("Peak memory", "MB"),
    ]:
        expect(page.locator("figure", has_text=title).locator("figcaption")).to_contain_text(latest)
    page.get_by_role("link", name="Checks").click()
    expect(page.locator("figure", has_text="median(amount)").locator("canvas")).to_be_visible()
    read = "async (text) => (await import(document.querySelector('[href$=\"bounds.js\"]').href)).bounds(text)"
    expected = site.ask("assets/orders/checks")["checks"]
    assert page.evaluate(read, expected["median(amount) between 50 and 500"][0][5]) == {"low": 50, "high": 500}
    assert page.evaluate(read, expected["rows.drift"][0][5]) == {"usual": 151, "unit": "rows"}

    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="risk").click()
    auc = json.loads(project.tidegate("model", "show", "risk", "--json"))["metrics"]["auc"]
    expect(page.locator("tr.chosen")).to_contain_text(re.compile(f"v1.*champion.*{auc:.3f} ±"))
    page.get_by_role("link", name="v2").click()
    page.reload()
    expect(page.locator("section", has_text="Built from").get_by_role("row", name="orders v2 300")).to_be_visible()


def test_a_large_graph_is_searched_by_keyboard_and_instances_are_apart(project, serve):
    project.write("tidegate.yaml", "name: shop\ninstances: {full: {}, other: {}}")
    for step in range(60):
        project.write(f"assets/step_{step}.sql", f"select * from step_{step - 1}" if step else "select 1 as x")
    project.tidegate("run", "step_0")
    site = serve()
    page = site.open("")
    expect(page.locator(".node")).to_have_count(60)
    page.keyboard.type("/p_30")
    expect(page.get_by_role("option", name="step_30")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator(".node")).to_have_count(5)
    page.reload()
    node(page, "step_30").press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_role("complementary", name="step_31")).to_be_visible()

    expect(site.open("runs").locator("tbody tr")).to_have_count(1)
    page.get_by_label("Instance").select_option("other")
    expect(page.get_by_text("Nothing has run yet")).to_be_visible()
    assert not (project.folder / ".tidegate/other").exists()
    for path, message in [
        ("assets/stop_1", "Did you mean step_1?"),
        ("runs/9", "no run 9"),
        ("?instance=x", "no instance"),
    ]:
        expect(site.open(path).get_by_role("alert")).to_contain_text(message)


def test_the_index_is_only_a_cache(shop, serve):
    site, index = serve(), shop.folder / ".tidegate/default/index"
    shutil.copytree(shop.folder / ".tidegate", shop.folder / "backup", ignore=shutil.ignore_patterns("index"))
    early = site.everything("orders")
    shop.tidegate("reject", "orders", "--reason", "in cents")
    shop.tidegate("run")
    late = site.everything("orders")
    assert early != late
    shutil.rmtree(index)
    assert site.everything("orders") == late
    (file,) = index.iterdir()
    file.write_bytes(b"damage" * 1000)
    assert site.everything("orders") == late
    for folder in ("journal", "snapshots", "side", "tables"):
        shutil.rmtree(index.parent / folder, ignore_errors=True)
    shutil.copytree(shop.folder / "backup", shop.folder / ".tidegate", dirs_exist_ok=True)
    assert site.everything("orders") == early
