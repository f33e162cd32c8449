"""The edit loop on 500 small SQL steps, beside dbt and SQLMesh. All three are timed as whole processes."""

import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cache import environment
from job import Act, Data, Job, Reader, Trial, published, totals
from measure import BINARY, write

STEPS = 500
LEAF = f"t{STEPS - 1}"
BASE = "id,x\n" + "".join(f"{row},{row % 97}\n" for row in range(1000))


def steps(reference: Callable[[str], str]) -> dict[str, str]:
    """Each joins two of the fifty before it."""
    chance, queries = random.Random(0), dict[str, str]()
    for step in range(STEPS):
        a, b = (reference(chance.choice(["base", *queries][-50:])) for _ in "ab")
        queries[f"t{step}"] = f"select a.id, (a.x + b.x + {step}) % 1000 as x from {a} a join {b} b on a.id = b.id"
    return queries


def in_duckdb(table: str) -> Reader:
    def read() -> dict[str, float]:
        import duckdb

        return totals(duckdb.connect("db.duckdb", read_only=True).table(table).pl())

    return read


@dataclass(frozen=True)
class Tool:
    files: dict[str, str]
    first: str
    later: str
    leaf: Reader
    peer: str | None = None

    def acts(self) -> tuple[Act, Act, Act]:
        """The first build, a run with nothing to do, and a run after an edit."""

        def run(trial: Trial, arguments: str) -> Reader:
            trial.time_program(str(environment(self.peer) / self.peer) if self.peer else BINARY, *arguments.split())
            return self.leaf

        def first(trial: Trial) -> Reader:
            write(Path(), self.files)
            reader = run(trial, self.first)
            # dbt finds what has changed by comparing with a saved manifest.
            if Path("target").exists():
                shutil.copytree("target", "previous")
            return reader

        def edit(trial: Trial) -> Reader:
            leaf = Path(next(name for name in self.files if name.endswith(f"/{LEAF}.sql")))
            leaf.write_text(leaf.read_text().replace("% 1000", "% 999"))
            return run(trial, self.later)

        built = Act(first, None, self.peer)
        # The second run of each tool still fills caches, so the timed ones come later.
        settled = Act(lambda trial: run(trial, self.later), built, self.peer)
        return built, Act(settled.play, settled, self.peer), Act(edit, settled, self.peer)


TIDEGATE = Tool(
    {f"assets/{name}.sql": query for name, query in steps(str).items()}
    | {"base.csv": BASE, "assets/base.yaml": "source: { files: base.csv }"},
    "run",
    "run",
    published(LEAF),
)
DBT = Tool(
    {f"models/{name}.sql": query for name, query in steps(lambda name: f"{{{{ ref('{name}') }}}}").items()}
    | {
        "seeds/base.csv": BASE,
        "dbt_project.yml": "name: loop\nprofile: loop\nmodels: { loop: { +materialized: table } }",
        "profiles.yml": "loop: { target: dev, outputs: { dev: { type: duckdb, path: db.duckdb, threads: 2 } } }",
    },
    "build",
    "build --select state:modified+ --state previous",
    in_duckdb(LEAF),
    "dbt",
)
SQLMESH = Tool(
    {f"models/{name}.sql": f"MODEL (name loop.{name}, kind FULL);\n{q}" for name, q in steps("loop.{}".format).items()}
    | {
        "seeds/base.csv": BASE,
        "models/base.sql": "MODEL (name loop.base, kind SEED (path '../seeds/base.csv'));",
        "config.yaml": """
gateways: { local: { connection: { type: duckdb, database: db.duckdb } } }
model_defaults: { dialect: duckdb }
disable_anonymized_analytics: true""",
    },
    "plan --auto-apply --no-prompts",
    "plan --auto-apply --no-prompts",
    in_duckdb(f"loop.{LEAF}"),
    "sqlmesh",
)

NOTHING = Data("nothing", lambda *_: None)
OURS, PEERS = TIDEGATE.acts(), {"dbt": DBT.acts(), "sqlmesh": SQLMESH.acts()}
JOBS = [
    Job(name, work, NOTHING, OURS[turn], {peer: PEERS[peer][turn] for peer in peers}, target, grows=False)
    for turn, (name, work, peers, target) in enumerate(
        [
            ("edit-first", f"build {STEPS} small SQL steps", ("sqlmesh", "dbt"), 4),
            ("edit-idle", "run them again, with nothing to do", ("dbt", "sqlmesh"), 50),
            ("edit-leaf", "run them after an edit to the last", ("dbt", "sqlmesh"), 20),
        ]
    )
]
