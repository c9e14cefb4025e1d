"""Programs without NVTX, recorded by hand with real nsys, as a user's own reports are."""

import sqlite3
import subprocess
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import pytest

from tests.helpers.answers import operations, top_cause
from tests.helpers.cluster import wait_until
from tests.helpers.needs import in_soak, older_nsys

MOST_TRIES = 4  # on busy cores, plain nsys now and then crashes or resolves no symbols


def nsys_survives(mpiprof, command):
    """Run the command, and return False if nsys crashed.

    nsys's agent now and then dies as it starts. Without mpiprof's supervisor, the other ranks then stay in MPI_Init.
    """
    with tempfile.NamedTemporaryFile() as log:
        printed = Path(log.name).read_text
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen(command, cwd=mpiprof.folder, env=mpiprof.env, **streams) as mpirun:
            try:
                wait_until(lambda: mpirun.poll() is not None or "Agent lost" in printed(), "mpirun", 120)
            finally:
                mpirun.terminate()
        if "Agent lost" in printed():
            warnings.warn(f"nsys crashed:\n{printed()}", stacklevel=2)
            return False
        assert mpirun.returncode == 0, printed()
        return True


def record(mpiprof, nsys, ranks, *command, options=(), name="app.%h_%p"):
    """Record the command with plain mpirun and nsys, and return the JSON of its merge."""
    mpiprof.env["TMPDIR"] = str(mpiprof.folder)  # versions of nsys delete each other's data there
    profile = [nsys, "profile", "-t", "mpi,osrt", "--mpi-impl=mpich", "-o", name]
    command = list(map(str, ["mpirun", "-n", ranks, *profile, *(options or ["-s", "none"]), *command]))
    for _ in range(MOST_TRIES):
        if nsys_survives(mpiprof, command):
            return mpiprof.json("merge", ".")
        mpiprof.folder /= "again"  # apart from the reports of the earlier try
        mpiprof.folder.mkdir()
    pytest.fail("nsys crashed in every try")


@pytest.mark.parametrize("pattern", ["master", in_soak("rooted"), "persistent"])
def test_patterns(mpiprof, nsys, build, pattern):
    result = record(mpiprof, nsys, 3, build("patterns.c"), pattern, 2, 25)
    assert top_cause(result)["ranks"] == [2]
    assert "sleep" in top_cause(result)["os_call"]
    assert sum(row["unmatched_s"] for row in result["operations"]) < result["elapsed_s"] / 100


def test_waiting_in_a_polling_loop_is_not_called_balanced(mpiprof, nsys, build):
    mpiprof.let_ranks_spin()  # or MPI_Testall naps, and nsys sees it
    result = record(mpiprof, nsys, 2, build("patterns.c"), "polling", 1, 25)
    assert result["verdict"] == "unknown"
    assert "polling loops" in result["reason"]


def nsys_resolved(mpiprof, nsys, function):
    """Return whether every report names the function. Now and then nsys puts all samples in the module [Unknown]."""
    matches = []
    for report in mpiprof.folder.glob("*.nsys-rep"):
        with tempfile.TemporaryDirectory() as scratch:
            mpiprof.shell(nsys, "export", "--type=sqlite", f"--output={scratch}/r.sqlite", report)
            with closing(sqlite3.connect(f"{scratch}/r.sqlite")) as database:
                matches.append(database.execute("SELECT 1 FROM StringIds WHERE value = ?", [function]).fetchone())
    return all(matches)


def test_uneven_work_is_traced_to_its_function(mpiprof, nsys, build):
    sampling = "Environment (process-tree): OK" in mpiprof.shell(nsys, "status", "-e").stdout
    for attempt in range(MOST_TRIES):
        mpiprof.folder /= f"try-{attempt}"
        mpiprof.folder.mkdir()
        cause = top_cause(record(mpiprof, nsys, 2, build("uneven.c"), options=["-s", "process-tree"]))
        if not sampling or cause["function"] or nsys_resolved(mpiprof, nsys, "count_primes"):
            break
        warnings.warn("nsys resolved no symbols on a rank, so the run is recorded again", stacklevel=1)
    assert cause["ranks"] == [1]
    # Samples cover only the time on a core, so no function explains a rank that was mostly preempted.
    had_a_core = float((mpiprof.folder / "share_of_a_core").read_text()) > 0.6
    unnamed = "code between MPI_Allreduce and MPI_Allreduce"
    if not sampling:
        assert cause["region"] == unnamed
    elif had_a_core:
        assert cause["region"] == "count_primes"
    else:
        assert cause["region"] in (unnamed, "count_primes")


def test_rank_0_writing_a_file(mpiprof, nsys, build):
    cause = top_cause(record(mpiprof, nsys, 2, build("checkpoint.c"), "checkpoint.bin"))
    assert (cause["ranks"], cause["region"]) == ([0], "write between MPI_Gather and MPI_Barrier")


def test_fortran_with_mpi_f08(mpiprof, nsys, build):
    result = mpiprof.json("submit", "-n", "3", "--", build("wave.f90", open_mpi=True))
    assert top_cause(result)["ranks"] == [1]
    assert operations(result)["MPI_Waitall"]["calls"] == 60
    assert "%q{OMPI_COMM_WORLD_RANK}" in (mpiprof.runs[0] / "job.sh").read_text()


@pytest.mark.parametrize("age", [in_soak(0), in_soak(1), -1])
def test_reports_of_older_nsys(mpiprof, nsys, build, age):
    """Merge an older version's reports twice: exported by the newest nsys, and exported by that older version."""
    older = older_nsys(age)
    assert top_cause(record(mpiprof, older, 2, build("patterns.c"), "allreduce", 1, 20))["ranks"] == [1]
    for report in mpiprof.folder.glob("*.nsys-rep"):
        mpiprof.shell(older, "export", "--type=sqlite", report)
        Path(report).unlink()
    assert top_cause(mpiprof.json("merge", "."))["ranks"] == [1]
