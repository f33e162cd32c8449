"""What a shell user expects: colour and progress only on a terminal, no complaint at a closed pipe, and completions."""

import contextlib
import os
import pty
import re
import subprocess

import pytest

COLOUR = re.compile(rb"\x1b\[[\d;]*m")


@pytest.fixture
def stopping(project):
    project.write("assets/one.sql", "/*---\nchecks: [n > 1]\n---*/\nselect 1 as n")
    return project


def on_a_terminal(project, *arguments, **environment):
    screen, terminal = pty.openpty()
    command = [os.environ["TIDEGATE"], "-C", project.folder, *arguments]
    with subprocess.Popen(command, env={"TERM": "xterm", **environment}, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    return shown


@pytest.mark.parametrize("command", ["run", "--help", "walk"])
def test_a_terminal_gets_colour_unless_no_color_is_set(stopping, command):
    assert COLOUR.search(on_a_terminal(stopping, command))
    plain = on_a_terminal(stopping, command, NO_COLOR="1")
    assert plain and not COLOUR.search(plain)


def test_a_pipe_gets_no_colour_and_no_progress(stopping):
    stopping.environment["TERM"] = "xterm"
    stopping.tidegate("run", status=1)
    assert all(stream and b"\x1b" not in stream and b"\r" not in stream for stream in stopping.printed)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["run"], 1),
        (["run", "--json"], 1),
        (["status"], 0),
        (["--help"], 0),
        (["completions", "bash"], 0),
        (["schema", "asset"], 0),
        *((["query", "select * from range(9999)", "--format", form], 0) for form in ["table", "csv", "parquet"]),
    ],
    ids=str,
)
def test_a_closed_pipe_changes_no_exit_status(stopping, arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = [os.environ["TIDEGATE"], "-C", stopping.folder, *arguments]
    assert subprocess.run(command, stdout=writer, stderr=writer).returncode == status
    os.close(writer)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ba", "backfill"), ("model rep", "reproduce"), ("run --as", "--as-of"), ("init --example fr", "fraud")],
)
def test_bash_completes_commands_options_and_values(project, typed, offered):
    project.path("completions").write_bytes(project.tidegate("completions", "bash"))
    script = """
        source completions
        COMP_WORDS=(tidegate "$@") COMP_CWORD=$#
        _tidegate tidegate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    done = subprocess.run(["bash", "-c", script, "-", *typed.split()], cwd=project.folder, capture_output=True)
    assert done.stdout.decode().split() == [offered]


@pytest.mark.parametrize("shell", ["elvish", "fish", "powershell", "zsh"])
def test_other_shells_get_a_script(project, shell):
    assert b"rebaseline" in project.tidegate("completions", shell)
