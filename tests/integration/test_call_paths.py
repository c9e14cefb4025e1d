"""Call paths from the launch to the trace, with real nsys and with the built-in recorder."""

import shutil
import sys

import pytest

from mpiprof.trace.sampling import ModuleSymbols, Sampling
from tests.helpers.cluster import wait_until
from tests.helpers.paths import PROGRAMS
from tests.helpers.samples import line_of, places, samples_in, seconds, trace_of, usual_path


@pytest.fixture
def may_sample(mpiprof, nsys):
    if "Environment (process-tree): OK" not in mpiprof.shell(nsys, "status", "-e").stdout:
        pytest.skip("this machine does not allow perf")


def nsys_line(mpiprof, *arguments):
    script = mpiprof("submit", "--dry-run", "-n", 1, *arguments).stdout
    return next(line for line in script.splitlines() if " profile --" in line)


def test_sampling_is_the_default_and_asks_only_for_what_nsys_knows(mpiprof, nsys, build):
    mpiprof.trace_cuda()
    compiled = nsys_line(mpiprof, "--", build("sampled.c"))
    assert "--sample=process-tree --cpuctxsw=process-tree --backtrace=dwarf --samples-per-backtrace=2" in compiled
    assert "python-sampling" not in compiled
    for limit, samples in (("2", 2), ("10", 4), ("24:00:00", 32), ("unlimited", 32)):
        assert f"--samples-per-backtrace={samples} " in nsys_line(mpiprof, "--time", limit, "--", build("sampled.c"))
    assert "--python-sampling=true" in nsys_line(mpiprof, "--", PROGRAMS / "sampled.py")
    assert "sampling" not in nsys_line(mpiprof, "--no-sample", "--", PROGRAMS / "sampled.py")

    old_nsys = mpiprof.folder / "old-nsys"
    old_nsys.write_text("#!/bin/sh\necho --sample= --python-sampling=\n")
    old_nsys.chmod(0o755)
    mpiprof.site(f'scheduler = "local"\nnsys = "{old_nsys}"')
    for_old_nsys = nsys_line(mpiprof, "--", PROGRAMS / "sampled.py")
    assert "--sample=process-tree" in for_old_nsys
    assert "backtrace" not in for_old_nsys
    assert "sampling" not in for_old_nsys.partition(" profile ")[2]


@pytest.mark.usefixtures("may_sample")
def test_a_detached_run_that_crashed_in_a_wrapper_keeps_its_lines_when_moved(mpiprof, build):
    program = shutil.copy(build("sampled.c"), mpiprof.folder / "my app")
    wrapper = ["bash", "-c", 'ulimit -c 0; "$0" abort; exit $?', program]
    mpiprof("submit", "--sample", "--detach", "--nsys-arg=--mpi-impl=mpich", "-n", 1, "--", *wrapper)
    status = mpiprof.runs[0] / "logs/job.status"
    wait_until(lambda: status.exists() and "exit=" in status.read_text(), "the job's end", 120)
    program.unlink()

    trace = trace_of(mpiprof.runs[0].rename(mpiprof.folder / "moved"))
    assert trace.modules["my app"] is ModuleSymbols.LINES and trace.ranks[0].preempted_ns is not None
    assert places(usual_path(trace, samples_in(trace, "update"))) == [
        ("main", line_of("sampled.c", "the call of update")),
        ("update", line_of("sampled.c", "the inlined call")),
        ("equation_of_state", line_of("sampled.c", "the hot line")),
    ]
    assert usual_path(trace, samples_in(trace, "update"))[-1].folder == str(PROGRAMS)
    asleep = usual_path(trace, samples_in(trace, "wait_for_input"))
    assert places(asleep)[1] == ("wait_for_input", line_of("sampled.c", "the blocking line"))


def test_a_node_that_forbids_perf_gives_its_report_and_says_how_to_allow_sampling(mpiprof, nsys, build):
    command = [sys.executable, "-m", "mpiprof", "submit", "--sample", "-n", "1", "--", build("sampled.c")]
    done = mpiprof.shell(build("forbid_perf.c"), *command)
    assert "perf_event_paranoid" in done.stdout + done.stderr
    trace = trace_of(mpiprof.runs[0])
    assert trace.ranks[0].sampling is Sampling.NOT_ALLOWED and len(trace.events.calls) == 10


def test_the_recorder_samples_python_by_the_wall_clock(mpiprof):
    mpiprof("submit", "--tool", "builtin", "--sample", "-n", 1, "--", PROGRAMS / "sampled.py")
    trace = trace_of(mpiprof.runs[0])
    assert trace.ranks[0].has_scheduling and trace.ranks[0].preempted_ns is not None
    for function, comment in (("load_chunk", "the Python line"), ("wait_for_input", "the blocking line")):
        frames = usual_path(trace, samples_in(trace, function))
        assert places(frames)[1:] == [(function, line_of("sampled.py", comment))]
    asleep, computing = samples_in(trace, "wait_for_input"), samples_in(trace, "load_chunk")
    assert seconds(asleep[asleep.blocked]) > seconds(asleep) / 2 and computing.blocked.mean() < 0.5


def test_the_recorders_sampler_sees_short_steps_and_is_not_seen_itself(mpiprof):
    (mpiprof.folder / "app.py").write_text(
        """
import gc, signal, threading, time
from mpi4py import MPI

class Cycle:
    def __init__(self):
        self.me = self
    def __del__(self):
        finalizing_threads.add(threading.get_ident())

def step():  # much shorter than the 5 ms for which Python lets a thread keep the GIL
    for _ in range(9000):
        Cycle()

finalizing_threads = set()
for _ in range(500):
    step()
    MPI.COMM_WORLD.Barrier()
assert finalizing_threads == {threading.get_ident()}
assert threading.active_count() == 1
assert any(time.sleep(0.003) or gc.isenabled() for _ in range(20))  # it is off for the moment of a sample
assert signal.getitimer(signal.ITIMER_REAL) == (0, 0) and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
"""
    )
    mpiprof("submit", "--tool", "builtin", "--sample", "-n", 1, "--", "app.py")
    trace = trace_of(mpiprof.runs[0])
    assert seconds(samples_in(trace, "step")) > seconds(trace.events.samples) / 2
