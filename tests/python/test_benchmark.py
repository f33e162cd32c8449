"""The benchmark still runs, and notices a wrong answer. Nothing here looks at the time."""

import json
import os
import subprocess
import sys
from pathlib import Path

MAIN = Path(__file__).parents[2] / "bench/main.py"


def bench(cache, *arguments, **environment):
    command = [sys.executable, MAIN, *arguments, "--rows=10000", "--repeat=1", "--json"]
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache), **environment}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def test_tidegate_agrees_with_its_peers(tmp_path):
    done, results = bench(tmp_path, "gates", "windows", "--peers=duckdb", "--text-keys")
    assert done.returncode == 0, done.stderr
    assert [(result["job"], list(result["runs"])) for result in results] == [
        ("gates", ["tidegate", "duckdb"]),
        ("windows", ["tidegate", "duckdb"]),
    ]


def test_a_wrong_answer_fails_the_benchmark(tmp_path):
    wrong = tmp_path / "wrong"
    wrong.write_text(
        f"""#!/bin/sh
[ -e assets/result.sql ] && sed -i 's/> 500/> 600/' assets/result.sql
exec '{os.path.abspath(os.environ["TIDEGATE"])}' "$@"
"""
    )
    wrong.chmod(0o755)
    done, [result] = bench(tmp_path, "sql-filter", "--peers=duckdb", TIDEGATE=str(wrong))
    assert done.returncode == 1
    assert result["ratio"] is None
    assert "error: sql-filter: `rows` is " in done.stderr
