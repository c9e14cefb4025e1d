"""A Slurm job merges its own reports, if that is asked for or clearly quicker."""

import json
import signal
import sys

import pytest

from mpiprof.run.folder import RunFolder
from tests.helpers.cluster import wait_until
from tests.helpers.needs import in_soak

SUBMIT = ("submit", "-n2", "-N2", "--tool=builtin")
JACOBI = ("jacobi", "--", "--slow-rank", 1, "--delay-ms", 20, "-niter", 20)


def with_merge_step(slurm, replacement):
    """Have a line of bash run in place of the srun that starts a merge."""
    slurm.put_in_front("srun", f'[[ $* != *mpiprof-merge* ]] || {{ {replacement}; }}\nexec "$real" "$@"')


def test_submit_prints_what_the_job_has_merged(slurm):
    done = slurm(*SUBMIT, "--merge-in-job", "-v", *JACOBI)
    (run,) = slurm.runs
    assert "The job merges its reports in one process" in done.stderr
    assert "Reading the run" not in done.stderr  # which -v says of a merge in submit's own process
    assert "report.html" in done.stderr
    assert done.stdout == slurm("merge", "--no-cache", run).stdout
    assert json.loads((run / "result.json").read_text()) == slurm.json("merge", run)
    assert not list(run.glob(f".cache/{run.name}*"))


def test_a_small_run_is_left_to_submit(slurm):
    assert slurm.json(*SUBMIT, *JACOBI)["ranks"]["found"] == [0, 1]
    assert not RunFolder(slurm.runs[0]).merge_log.exists()


def test_submit_merges_where_the_job_fails_to(slurm):
    with_merge_step(slurm, "exit 1")
    done = slurm(*SUBMIT, "--format=json", "--merge-in-job", *JACOBI)
    assert "That merge has failed" in done.stderr
    assert done.json()["ranks"]["found"] == [0, 1]


@pytest.mark.parametrize("ending", ["ctrl-c", in_soak("scancel"), "kill"])
def test_the_end_of_a_merge_is_not_the_end_of_the_program(slurm, ending):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job it is inherited as ignored
    with_merge_step(slurm, 'exec "$real" --job-name=mpiprof-merge --ntasks=2 sleep 100')
    submit = slurm.start(*SUBMIT, "--merge-in-job", *JACOBI)
    assert any("The job merges" in line for line in submit.stderr)
    job = RunFolder(slurm.runs[0]).job_facts().slurm_job
    if ending == "ctrl-c":
        submit.send_signal(signal.SIGINT)
        slurm.finish(submit, 130)
    else:
        slurm.shell("scancel", *(["--full", "--signal=KILL"] if ending == "kill" else []), job)
        slurm.finish(submit, 0)
        assert (slurm.runs[0] / "report.html").exists()
    wait_until(lambda: job not in slurm.shell("squeue", "--format=%i").stdout, "the job's end")
    assert slurm.json("status")["runs"][0]["state"] == "completed"


def test_the_merge_is_left_before_the_time_limit(slurm):
    slurm.site("merge_in_job = true")
    slurm.put_in_front("squeue", '[[ $* == *%L* ]] && echo "$SLURM_JOB_ID 0:01" || exec "$real" "$@"')
    with_merge_step(slurm, "exec sleep 100")
    done = slurm(*SUBMIT, "--format=json", *JACOBI)
    assert "time is nearly up" in done.stderr
    assert done.json()["ranks"]["found"] == [0, 1]


# This stands in for a run too large for a test: the job takes its two reports for 4,000.
AS_IF_LARGE = """
import sys
from pathlib import Path
from mpiprof.launch import merge_layout
from mpiprof.run.folder import RunFolder
from mpiprof.workflows import merge_in_job

merge_layout.is_worth_it = lambda *_: True
merge_in_job.size_of = lambda _: merge_layout.MergeSize(reports=4000, events=1e6, unexported_share=1)
sys.exit(not merge_in_job.merge_in_job(RunFolder(Path(sys.argv[1])), always=False, mpi_options=sys.argv[2:]))
"""


@pytest.mark.parametrize("plugin", ["pmi2", "none"])
def test_a_shared_merge_and_its_fall_back_on_one_process(slurm, plugin):
    expected = slurm.json("submit", "-n2", "--scheduler=local", "--tool=builtin", *JACOBI)
    (run,) = slurm.runs
    (run / "result.json").unlink()
    (run / ".awaited").write_text("cores=1\n")
    allocation = ("salloc", "--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=2")
    done = slurm.shell(*allocation, sys.executable, "-c", AS_IF_LARGE, run, f"--mpi={plugin}")
    assert "in 4 processes" in done.stderr
    assert ("in one process" in done.stderr) == (plugin == "none")
    assert json.loads((run / "result.json").read_text()) == expected
