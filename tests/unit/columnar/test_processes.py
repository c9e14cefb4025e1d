"""Work in processes."""

import multiprocessing
import operator
import os
import signal
import subprocess
import sys
import threading

import pytest

from mpiprof.columnar import parallel, processes

SLEEP_IN_PROCESSES = """
import multiprocessing, signal, time
from mpiprof.columnar import parallel, processes
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN
processes.allow_processes()
try:
    with parallel.on_cores(2):
        for done, _ in enumerate(processes.in_processes(time.sleep, [0.002] * 10_000)):
            if done == 0:
                print(len(multiprocessing.active_children()), flush=True)
except KeyboardInterrupt:
    pass
"""


@pytest.fixture(autouse=True)
def not_yet_allowed(monkeypatch):
    monkeypatch.setattr(processes, "_allowed", threading.Event())


def test_the_python_api_starts_no_process():
    with parallel.on_cores(2):
        assert set(processes.in_processes(operator.call, [os.getpid] * 40)) == {os.getpid()}


def test_threads_do_the_rest_if_a_process_is_killed():
    processes.allow_processes()
    with parallel.on_cores(2):
        results = processes.in_processes(abs, range(-500, 0))
        first = next(results)
        multiprocessing.active_children()[0].kill()
        assert [first, *results] == list(range(500, 0, -1))
    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_no_process_outlives_an_interrupted_or_killed_parent(send, number):
    command = [sys.executable, "-c", SLEEP_IN_PROCESSES]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as parent:
        assert parent.stdout.readline() == "2\n"
        send(parent.pid, number)
        _, errors = parent.communicate(timeout=30)  # the pipes stay open as long as any of the processes lives
    assert "Traceback" not in errors
