"""However a job ends, every surviving rank's report is kept. tests/soak repeats these."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.helpers.answers import operations
from tests.helpers.cluster import wait_until
from tests.helpers.debugging import on
from tests.helpers.needs import older_nsys
from tests.helpers.paths import PROGRAMS

pytestmark = pytest.mark.usefixtures("nsys", "repetition")


class Job:
    """A job of faults.c or faults.py under nsys, in which rank 1 goes wrong. `where` names the launcher."""

    def __init__(self, mpiprof, where, program, soak):
        self.mpiprof = mpiprof
        self.program = program
        # With three ranks on two nodes, each node has a survivor. Under pmix, Open MPI needs a real core for each rank.
        self.ranks = 3 if where == "slurm" or (soak and where != "slurm-pmix") else 2
        self.options = ["--format", "json", "-n", self.ranks]
        if where == "slurm":
            self.options += ["-N", 2]
        self.scratch = mpiprof.folder / "tmp"
        self.scratch.mkdir()
        mpiprof.env["TMPDIR"] = str(self.scratch)

    def start(self, fault, *options):
        if fault.startswith("python-"):
            command = [sys.executable, PROGRAMS / "faults.py", fault.removeprefix("python-")]
        else:
            command = [self.program, fault]
        return self.mpiprof.start("submit", *self.options, *options, "--", *command)

    def wait_until_it_hangs(self):
        def ready():
            return any("ready" in log.read_text() for log in self.mpiprof.folder.glob("reports/*/logs/rank.1.log"))

        wait_until(ready, "the program")

    def assert_nothing_is_lost_or_left(self, result, but=None):
        """Every rank's report is there, except perhaps that of rank `but`, and no process or scratch folder stays."""
        survivors = set(range(self.ranks)) - {but}
        assert set(result["ranks"]["found"]) >= survivors
        assert operations(result)["MPI_Allreduce"]["calls"] >= 50 * len(survivors)
        assert self.mpiprof.processes() == []
        assert list(self.scratch.glob("mpiprof.*")) == []


@pytest.fixture
def job(request, mpiprof, build):
    if request.param.startswith("slurm"):
        request.getfixturevalue("slurm")
    mpiprof.env |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    program = build("faults.c", open_mpi=request.param in ("openmpi", "slurm-pmix"))
    return Job(mpiprof, request.param, program, request.config.getoption("soak"))


def assert_fails(job, fault, status, message):
    done = job.mpiprof.finish(job.start(fault), status)
    assert f"Error: Rank 1 {message}" in done.stderr
    assert "the first to fail" in done.stderr
    # What a killed process had not yet handed to nsys is gone with it.
    job.assert_nothing_is_lost_or_left(done.json(), but=1 if status > 128 else None)
    return done


@on("openmpi", "slurm", in_soak=["hydra"])
def test_mpi_abort(job):
    assert_fails(job, "abort", 7, "ended with exit status 7")


@on("hydra", in_soak=["openmpi", "slurm", "slurm-pmix"])
def test_a_segfault(job):
    job.mpiprof.trace_cuda()
    assert_fails(job, "segfault", 139, "was killed by SIGSEGV")


@on("slurm-pmix", in_soak=["hydra", "openmpi"])
def test_a_fatal_error_inside_mpi(job):
    """Open MPI then has the launcher kill the ranks."""
    done = job.mpiprof.finish(job.start("bad-call"), None)
    assert done.returncode not in (0, 4)
    assert "Error:" in done.stderr
    assert not re.search("Rank [02] .* first to fail", done.stderr)
    job.assert_nothing_is_lost_or_left(done.json(), but=1)


@on("slurm")
def test_a_rank_that_leaves_without_finalizing(job):
    assert_fails(job, "stop", 1, "ended without calling MPI_Finalize")


@on("hydra")
@pytest.mark.parametrize(("fault", "status"), [("abort", 7), ("stop", 1)])
def test_without_a_profiler(job, fault, status):
    done = job.mpiprof.finish(job.start(fault, "--tool", "none"), status)
    assert "Rank 1 ended with" in done.stderr
    assert job.mpiprof.processes() == []


@on("hydra", in_soak=["slurm"])
def test_a_python_exception(job):
    assert "ValueError: a bad cell" in assert_fails(job, "python-raise", 1, "ended with exit status 1").stderr


@on("hydra")
def test_sys_exit_on_one_rank(job):
    done = job.mpiprof.finish(job.start("python-exit", "--tool", "builtin"), 3)
    assert "Rank 1 ended with exit status 3" in done.stderr
    job.assert_nothing_is_lost_or_left(done.json())


@on(in_soak=["hydra"])
def test_a_sys_exit_that_the_program_catches_is_no_failure(job):
    job.assert_nothing_is_lost_or_left(job.mpiprof.finish(job.start("python-caught-exit", "--tool", "builtin")).json())


@on("hydra", in_soak=["slurm"])
def test_a_lingering_child(job):
    done = job.mpiprof.finish(job.start("child"))
    assert "left processes running on rank 1" in done.stderr
    job.assert_nothing_is_lost_or_left(done.json())


@on("hydra", in_soak=["openmpi", "slurm"])
def test_ctrl_c(job):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job it is inherited as ignored
    submit = job.start("hang")
    job.wait_until_it_hangs()
    submit.send_signal(signal.SIGINT)
    done = job.mpiprof.finish(submit, 130)
    assert "BAD TERMINATION" not in done.stderr
    job.assert_nothing_is_lost_or_left(done.json())


@on("slurm", in_soak=["hydra"])
def test_detach_status_and_cancel(job):
    mpiprof = job.mpiprof
    folder = mpiprof.finish(job.start("hang", "--detach")).json()["folder"]
    job.wait_until_it_hangs()
    assert [(run["folder"], run["state"]) for run in mpiprof.json("status")["runs"]] == [(folder, "running")]
    assert "Cancelled" in mpiprof("cancel").stdout
    job.assert_nothing_is_lost_or_left(mpiprof.json("merge"))
    assert mpiprof("status").stdout.splitlines()[1].endswith("cancelled")


@on("slurm")
def test_scancel(job):
    submit = job.start("hang")
    job.wait_until_it_hangs()
    job.mpiprof.shell("scancel", job.mpiprof.json("status")["runs"][0]["slurm_job"])
    done = job.mpiprof.finish(submit, 143)
    assert "cancelled" in done.stderr.split("Error:")[-1] or "scancel" in done.stderr.split("Error:")[-1]
    job.assert_nothing_is_lost_or_left(done.json())


@on("slurm")
def test_the_time_limit(job, time_limit_margin):
    job.mpiprof.site(f"stop_margin_s = {time_limit_margin}")
    done = job.mpiprof.finish(job.start("hang", "--time", "1"), 143)
    assert "time limit" in done.stderr.split("Error:")[-1]
    job.assert_nothing_is_lost_or_left(done.json())


@on("hydra")
def test_another_version_of_nsys_starts_on_the_node(job):
    other = older_nsys(0)
    submit = job.start("hang")
    job.wait_until_it_hangs()
    job.mpiprof.shell(other, "profile", "--sample=none", "true")
    job.mpiprof("cancel")
    job.assert_nothing_is_lost_or_left(job.mpiprof.finish(submit, 143).json())


@on("hydra")
def test_one_ranks_nsys_is_killed(job):
    submit = job.start("hang")
    job.wait_until_it_hangs()
    pid = int((job.mpiprof.runs[0] / "logs/rank.0.status").read_text().split("pid=")[1].split()[0])
    while not job.mpiprof.command_of(pid).startswith(f"{shutil.which('nsys')} profile"):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(pid, signal.SIGKILL)
    job.mpiprof("cancel")
    job.assert_nothing_is_lost_or_left(job.mpiprof.finish(submit, 143).json(), but=0)


@on("hydra")
def test_the_job_script_is_killed_with_its_launcher(job):
    submit = job.start("hang")
    job.wait_until_it_hangs()
    script = int((job.mpiprof.runs[0] / "job.id").read_text().split("pid=")[1])
    children = Path(f"/proc/{script}/task/{script}/children").read_text().split()
    os.killpg(script, signal.SIGKILL)
    for child in map(int, children):
        if job.mpiprof.command_of(child).endswith("on_each_rank"):
            os.kill(child, signal.SIGKILL)
    done = job.mpiprof.finish(submit, 1)
    assert "job script was killed" in done.stderr
    job.assert_nothing_is_lost_or_left(done.json())
