"""How the commands behave on a terminal, in a pipe and under Tab."""

import contextlib
import contextvars
import os
import pty
import re
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from rich.console import Console

from mpiprof.cli import counter, main
from mpiprof.cli.output import fitted
from mpiprof.reports.text.layout import print_text

ESCAPE = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(mpiprof, *arguments, **variables):
    """Run a command on a terminal of 200 columns, with these variables, and return what the terminal shows."""
    ours, theirs = pty.openpty()
    env = {k: v for k, v in mpiprof.env.items() if k != "NO_COLOR"} | {"TERM": "xterm", "COLUMNS": "200"} | variables
    command = [sys.executable, "-m", "mpiprof", *map(str, arguments)]
    printed = b""
    with subprocess.Popen(command, cwd=mpiprof.folder, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while chunk := os.read(ours, 4096):
                printed += chunk
    os.close(ours)
    return re.sub(r"\r[^\n]*\r +\r", "", printed.decode())  # on a busy machine, a counter shows


def test_a_terminal_gets_80_columns_and_colour_unless_it_says_no(mpiprof, recording):
    arguments = ("merge", recording("gpu-nccl-overlap"), "--details")
    coloured = on_terminal(mpiprof, *arguments)
    plain = on_terminal(mpiprof, *arguments, NO_COLOR="1")
    assert ESCAPE.search(coloured)
    assert not ESCAPE.search(plain)
    assert ESCAPE.sub("", coloured) == plain
    assert "Note: " in plain
    assert max(map(len, plain.splitlines())) <= 80


def test_a_long_status_is_wrapped_on_a_terminal_only(mpiprof, recording):
    folder = recording("format-1")
    folder = folder.rename(folder.with_name("a-long-name" * 5))
    assert max(map(len, on_terminal(mpiprof, "status", folder).splitlines())) <= 80
    assert len(mpiprof("status", folder).stdout.splitlines()[1]) > 80


def test_a_suggested_command_can_be_copied(recording, monkeypatch):
    folder = recording("gpu-timelines")
    folder = folder.rename(folder.with_name("a long name" * 8))
    monkeypatch.chdir(folder.parent)
    printed = contextvars.copy_context().run(CliRunner().invoke, main, ["merge", str(folder / "busy.sqlite")]).stdout
    assert "mpiprof submit --tool ncu --kernel NAME -- PROGRAM\n" in printed  # drill would refuse the folder

    for name in ("manifest.json", "job.sh"):
        shutil.copy(recording("format-1") / name, folder)
    (folder / "busy.sqlite").rename(folder / "jacobi.0.sqlite")
    assert f"mpiprof drill '{folder.name}'\n" in CliRunner().invoke(main, ["merge", folder.name]).stdout


def test_a_note_is_wrapped_before_its_command_and_not_in_it():
    command = f"mpiprof status --wait reports/{'x' * 40}"
    assert fitted(f"To follow it: {command}", SimpleNamespace(isatty=lambda: True)) == f"To follow it:\n  {command}"


@pytest.mark.parametrize(
    ("terminal", "printed"),
    [
        (True, f"\rMatching: 1 of 3\rSums: 2 of 3    \r{' ' * 16}\r"),
        (False, "Matching: 1 of 3\nSums: 2 of 3\n"),
    ],
)
def test_long_work_shows_its_progress(monkeypatch, capsys, terminal, printed):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    count = counter.Counter()
    count("Quick", 0, 1)
    count("Quick", 1, 1)
    monkeypatch.setattr(counter.Counter, "_delay_s", lambda _: 0)
    for done, stage in enumerate(["Matching", "Sums"], start=1):
        count(stage, done, 3)
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
    count("Sums", 3, 3)
    assert capsys.readouterr().err == printed


def test_a_merge_names_each_stage_as_it_begins(monkeypatch, recording):
    calls = []
    monkeypatch.setattr(counter.Counter, "__call__", lambda _, *call: calls.append(call))
    CliRunner().invoke(main, ["merge", str(recording("cpu-waitall"))])
    stages = [call for call in calls if call[0].startswith("Analysing")]
    assert [done for _, done, _ in stages] == list(range(9))
    assert stages[4] == ("Analysing (tracing waits to their causes)", 4, 8)


def test_a_closed_pipe_changes_neither_the_status_nor_the_exports(mpiprof, recording):
    process = mpiprof.start("merge", recording("cpu-waitall"), "--csv", "tables", "--fail-on", "imbalanced")
    process.stdout.close()
    assert process.wait() == 3
    assert "Traceback" not in process.stderr.read()
    assert (mpiprof.folder / "tables/causes.csv").exists()


def test_a_pipe_gets_plain_text_in_any_encoding(recording):
    done = CliRunner(charset="ascii").invoke(main, ["merge", str(recording("gpu-host")), "--details"])
    assert done.exit_code == 0
    assert "on the critical path" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize("command", [["-v", "merge"], ["merge", "--verbose"], ["-v", "merge", "-v"]])
def test_verbose_adds_debug_lines_to_standard_error_only(recording, command):
    arguments = [str(recording("cpu-waitall")), "--format", "json"]
    verbose = CliRunner().invoke(main, [*command, *arguments])
    quiet = CliRunner().invoke(main, ["merge", *arguments])
    assert verbose.stderr.count("Debug: The verdict rests on") == 1
    assert "Debug" not in quiet.stderr
    assert verbose.stdout == quiet.stdout


def test_every_command_takes_verbose():
    for name in main.commands:
        assert "-v, --verbose" in CliRunner().invoke(main, [name, "--help"]).stdout, name


def test_every_help_fits_80_columns():
    for command in ([], *([name] for name in main.commands)):
        done = CliRunner().invoke(main, [*command, "--help"], terminal_width=80)
        assert done.exit_code == 0, command
        assert max(map(len, done.stdout.splitlines())) <= 80, command
    assert "...\n" not in CliRunner().invoke(main, ["--help"]).stdout.partition("Commands:")[2]


def test_help_imports_nothing_heavy(mpiprof):
    imported = mpiprof.shell(sys.executable, "-X", "importtime", "-m", "mpiprof", "--help").stderr
    heavy = ("numpy", "pyarrow", "pandas", "rich", "jinja2", "cattrs", "mpiprof.results.timeline")
    assert not [name for name in heavy if name in imported]


def test_a_number_stays_on_the_line_of_its_unit():
    console = Console(width=20)
    with console.capture() as captured:
        print_text(console, "the others wait 1.03 s in all")
    assert captured.get() == "the others wait\n1.03 s in all\n"
