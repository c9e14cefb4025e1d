"""Programs without NVTX, recorded by hand with real nsys, as a user's own reports are."""

import os
from pathlib import Path

import pytest

from tests.conftest import need, operations, top_cause


def record(mpiprof, nsys, ranks, *command, options=(), name="app.%h_%p"):
    mpiprof.env["TMPDIR"] = str(mpiprof.folder)  # versions of nsys delete each other's data there
    profile = [nsys, "profile", "-t", "mpi,osrt", "--mpi-impl=mpich", "-o", name]
    mpiprof.shell(*map(str, ["mpirun", "-n", ranks, *profile, *(options or ["-s", "none"]), *command]))
    return mpiprof.json("merge", ".")


@pytest.mark.parametrize("pattern", ["master", "rooted", "persistent"])
def test_patterns(mpiprof, nsys, build, pattern):
    result = record(mpiprof, nsys, 3, build("patterns.c"), pattern, 2, 25)
    assert top_cause(result)["ranks"] == [2]
    assert "sleep" in top_cause(result)["os_call"]
    assert sum(row["unmatched_s"] for row in result["operations"]) < result["elapsed_s"] / 100


def test_waiting_in_a_polling_loop_is_not_called_balanced(mpiprof, nsys, build):
    mpiprof.let_ranks_spin()  # or MPI_Testall naps, and nsys sees it
    result = record(mpiprof, nsys, 2, build("patterns.c"), "polling", 1, 25)
    assert result["verdict"] == "unknown" and "polling loops" in result["reason"]


def test_uneven_work_is_traced_to_its_function(mpiprof, nsys, build):
    sampling = "Environment (process-tree): OK" in mpiprof.shell(nsys, "status", "-e").stdout
    cause = top_cause(record(mpiprof, nsys, 2, build("uneven.c"), options=["-s", "process-tree"]))
    assert cause["ranks"] == [1]
    assert cause["region"] == f"{'count_primes' if sampling else 'code'} between MPI_Allreduce and MPI_Allreduce"


def test_rank_0_writing_a_file(mpiprof, nsys, build):
    cause = top_cause(record(mpiprof, nsys, 2, build("checkpoint.c"), "checkpoint.bin"))
    assert (cause["ranks"], cause["region"]) == ([0], "write between MPI_Gather and MPI_Barrier")


def test_fortran_with_mpi_f08(mpiprof, nsys, build):
    result = mpiprof.json("submit", "-n", "3", "--", build("wave.f90", open_mpi=True))
    assert top_cause(result)["ranks"] == [1]
    assert operations(result)["MPI_Waitall"]["calls"] == 60


def test_reports_of_older_nsys(mpiprof, nsys, build):
    """Each is merged from its .nsys-rep by the newest nsys, and from an export of its own."""
    older = [path for path in os.environ.get("MPIPROF_TEST_OLD_NSYS", "").split(os.pathsep) if path]
    need("older versions of nsys in MPIPROF_TEST_OLD_NSYS", older)
    top = mpiprof.folder
    for number, old in enumerate(older):
        mpiprof.folder = top / str(number)
        mpiprof.folder.mkdir()
        assert top_cause(record(mpiprof, old, 2, build("patterns.c"), "allreduce", 1, 20))["ranks"] == [1]
        for report in mpiprof.folder.glob("*.nsys-rep"):
            mpiprof.shell(old, "export", "--type=sqlite", report)
            Path(report).unlink()
        assert top_cause(mpiprof.json("merge", "."))["ranks"] == [1]
