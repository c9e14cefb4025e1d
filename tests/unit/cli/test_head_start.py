"""What `submit` prepares while it waits, and when."""

import queue
import socket
import subprocess
import time

import pytest

from mpiprof.cli import head_start
from mpiprof.run.folder import RunFolder


@pytest.fixture
def imports(monkeypatch):
    """A queue that gets an entry when the merge's modules would be imported."""
    calls = queue.Queue()
    monkeypatch.setattr(head_start, "_import_modules", lambda: calls.put("imported"))
    monkeypatch.setattr(head_start, "_TICKS", (0.001, 0))
    monkeypatch.setattr(head_start, "_QUICK_TICKS", (0.001, 0))
    return calls


@pytest.fixture
def compilers(monkeypatch):
    """The processes that would compile the loops. They sleep instead."""
    started = []
    popen = subprocess.Popen

    def start(_, **options):
        started.append(popen(["sleep", "60"], **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return started


def running_job(path, host):
    (path / "logs").mkdir()
    (path / "logs/job.status").write_text(f"started=1\nhost={host}\n")
    return RunFolder(path)


def test_nothing_competes_with_a_program_on_this_host(tmp_path, imports, compilers):
    folder = running_job(tmp_path, socket.gethostname())
    (tmp_path / "logs/progress").mkdir()
    (tmp_path / "logs/progress/started.0").touch()
    folder.rank_status_file(0).write_text("program=0\n")
    folder.rank_status_file(1).write_text("pid=7\n")
    with head_start.head_start(folder):
        time.sleep(0.05)
        assert imports.empty()
        folder.rank_status_file(1).write_text("pid=7\nprogram=0\n")
        assert imports.get(timeout=30) == "imported"
    assert compilers == []


def test_the_loops_compile_while_a_job_runs_elsewhere_and_no_longer(tmp_path, imports, compilers):
    with head_start.head_start(running_job(tmp_path, "a-compute-node")):
        assert imports.get(timeout=30) == "imported"
        (compiler,) = compilers
        assert compiler.poll() is None
    assert compiler.returncode < 0
