"""Scaling studies of real runs."""

import signal
import time

import mpiprof as api
from mpiprof.run.folder import RunFolder

# The first argument is the number of steps. With fail=N, the program fails on N ranks.
PROGRAM = """
import sys, time
from mpi4py import MPI
comm = MPI.COMM_WORLD
if comm.rank == 0 and "stdin" in sys.argv:
    print("read", sys.stdin.read().strip(), "on", comm.size)
if f"fail={comm.size}" in sys.argv:
    sys.exit(7)
for _ in range(int(sys.argv[1])):
    time.sleep(0.03)
    comm.Barrier()
"""


def with_program(mpiprof):
    (mpiprof.folder / "app.py").write_text(PROGRAM)
    return mpiprof


def test_a_failed_size_loses_no_other_and_every_size_gets_the_input(mpiprof):
    with_program(mpiprof).put_on_path()
    submit = "mpiprof submit --ranks 1,3,2 --weak --tool builtin --format json --stdin - -- app.py {each:8:8:16}"
    done = mpiprof.line(f"echo hello | {submit} fail=3 stdin", status=7)
    assert "read hello on 1" in done.stderr
    assert "read hello on 2" in done.stderr
    study = done.json()
    assert (study["kind"], [run["ranks"] for run in study["runs"]]) == ("weak", [1, 2])
    assert "The job of 3 ranks ended as 'failed', with exit status 7." in study["left_out"][0]["reason"]
    assert len(list(mpiprof.folder.glob("reports/*.scaling.html"))) == 1
    assert len(list(mpiprof.folder.glob("reports/*/report.html"))) >= 2

    per_step = api.scaling(mpiprof.folder / "reports", per_step=True)
    assert list(per_step.runs["steps"]) == [8, 16]
    assert 0.03 <= per_step.runs["elapsed_s"][1] <= study["runs"][1]["elapsed_s"] / 16
    assert "Leave out --detach" in mpiprof.error("submit", "--ranks", "1,2", "--detach", "--", "app.py", "1")


def test_under_slurm_the_sizes_queue_together_and_a_refused_size_loses_no_other(slurm):
    submit = ("--ranks", "1,3,2", "--nodes", "1,4,2", "--tool", "builtin", "--detach", "--", "app.py", "8")
    done = with_program(slurm)("submit", "--format", "json", *submit, status=2)
    assert "The run of 3 ranks could not be submitted. 4 nodes are more than" in done.stderr
    runs = done.json()["runs"]
    assert len({run["slurm_job"] for run in runs}) == 2
    for run in runs:
        slurm("status", "--wait", run["folder"])
    assert [run["ranks"] for run in slurm.json("scaling")["runs"]] == [1, 2]


def test_an_interrupt_stops_the_study_and_starts_no_further_run(mpiprof):
    process = with_program(mpiprof).start("submit", "--ranks", "1,2", "--tool", "none", "--", "app.py", "2000")
    while not any(RunFolder(path.parent).rank_statuses() for path in mpiprof.folder.glob("reports/*/study.json")):
        assert process.poll() is None
        time.sleep(0.1)
    process.send_signal(signal.SIGTERM)
    mpiprof.finish(process, status=130)
    assert len(mpiprof.runs) == 1
    assert mpiprof.processes() == []
