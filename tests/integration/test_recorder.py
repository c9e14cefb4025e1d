"""The built-in recorder, on real mpi4py programs."""

import sys

import numpy as np
import pytest

from mpiprof.analysis.matching.collectives import match_collectives
from mpiprof.analysis.matching.pairing import match_messages
from mpiprof.readers.recording import read_recording
from mpiprof.trace.events import Role
from mpiprof.trace.joining import merge_rank_traces
from tests.helpers.answers import operations, top_cause
from tests.helpers.needs import need_programs
from tests.helpers.paths import PROGRAMS


def record(mpiprof, ranks, source, status=0):
    """Run this source under the recorder, with `world` defined, and give the merged result."""
    (mpiprof.folder / "app.py").write_text("import os, time\nfrom mpi4py import MPI\nworld = MPI.COMM_WORLD\n" + source)
    return mpiprof.json("submit", "--tool", "builtin", "-n", ranks, "--", "app.py", status=status)


def test_every_call_finds_its_partner(mpiprof):
    result = mpiprof.json("submit", "--tool", "builtin", "-n", "3", "--", sys.executable, PROGRAMS / "every_call.py")
    assert "rank 2 is done" in (mpiprof.runs[0] / "logs/rank.2.log").read_text()
    assert {row["name"] for row in result["regions"]} == {"messages", "requests", "collectives"}
    counts = {name: row["calls"] for name, row in operations(result).items()}
    expected = {"MPI_Sendrecv": 18, "MPI_Startall": 6, "MPI_Comm_split": 6, "MPI_Bcast": 9, "MPI_Barrier": 9}
    assert counts.items() >= expected.items()
    assert result["clocks"]["violations"] == 0

    trace = merge_rank_traces([read_recording(path)[0] for path in mpiprof.runs[0].glob("*.mpiprof")], 3)
    transfers = trace.events.transfers
    instance = match_collectives(trace).instance
    collective = transfers.role == Role.COLLECTIVE
    assert (transfers.done >= 0).all()
    assert (transfers.peer[~collective] >= 0).all()
    assert (match_messages(trace, clocks_aligned=True)[0][~collective] >= 0).all()
    members_found = np.bincount(instance[collective])[instance[collective]]
    assert (members_found == trace.comm_sizes[transfers.comm[collective]]).all()


def test_nsys_changes_no_result_either(mpiprof, nsys):
    result = mpiprof.json("submit", "--tool", "nsys", "-n", "2", "--", sys.executable, PROGRAMS / "every_call.py")
    assert "rank 1 is done" in (mpiprof.runs[0] / "logs/rank.1.log").read_text()
    assert {"MPI_Sendrecv", "MPI_Allgatherv", "MPI_Iallreduce", "MPI_Mprobe", "MPI_Probe"} <= set(operations(result))


def test_a_killed_rank_keeps_what_it_had(mpiprof):
    source = """
for _ in range(5000):
    world.Barrier()
if world.rank:
    time.sleep(0.3)
    os.kill(os.getpid(), 9)
world.bcast(0, 1)
"""
    result = record(mpiprof, 2, source, status=137)
    assert operations(result)["MPI_Barrier"]["calls"] == 10000
    assert any("Rank 0: still in MPI_Bcast" in warning for warning in result["warnings"])


def test_an_exception_on_one_rank_ends_the_job(mpiprof):
    result = record(mpiprof, 2, "world.Barrier()\nassert world.rank == 0\nworld.Barrier()", status=1)
    assert result["ranks"]["found"] == [0, 1]
    assert "AssertionError" in (mpiprof.runs[0] / "logs/rank.1.log").read_text()


def test_a_polling_loop_is_waiting(mpiprof):
    source = """
for _ in range(10):
    time.sleep(0.002 + 0.04 * world.rank)
    request = world.Ibarrier()
    while not request.Test():
        pass
"""
    result = record(mpiprof, 2, source)
    assert top_cause(result)["ranks"] == [1]
    assert operations(result)["MPI_Test"]["wait_s"] > result["elapsed_s"] / 2


def test_work_between_polls_is_work(mpiprof):
    # A poll that gives up its core would take longer than the work, on a busy host.
    mpiprof.env |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "0", "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "0"}
    source = """
if world.rank == 1:
    time.sleep(0.5)
request = world.Ibarrier()
while not request.Test():
    sum(range(20_000))
"""
    result = record(mpiprof, 2, source)
    assert result["per_rank"][0]["useful_s"] > result["per_rank"][0]["mpi_s"]


def test_the_users_sitecustomize_and_child_processes_are_left_alone(mpiprof):
    (mpiprof.folder / "sitecustomize.py").write_text("import os; os.environ['CUSTOMISED'] = 'yes'")
    mpiprof.site('scheduler = "local"\nenv = { PYTHONPATH = ".:$PYTHONPATH" }')
    source = """
import nvtx
assert os.environ["CUSTOMISED"]
if os.fork() == 0:
    with nvtx.annotate("child"):
        os._exit(0)
os.wait()
with nvtx.annotate("parent"):
    world.Barrier()
"""
    assert [row["name"] for row in record(mpiprof, 2, source)["regions"]] == ["parent"]


@pytest.mark.parametrize("has_library", [True, False])
def test_polls_with_sleeps_wait_across_an_intercommunicator(mpiprof, has_library):
    """With the PMPI library, which also takes the file calls, and with only Python's wrappers."""
    source = """
between = world.Split(world.rank).Create_intercomm(0, world, 1 - world.rank)
for step in range(5):
    if world.rank:
        time.sleep(0.05)
        between.send(step, 0)
    else:
        while not between.iprobe():
            time.sleep(0.002)
        between.recv()
file = MPI.File.Open(world, "out.bin", MPI.MODE_CREATE | MPI.MODE_WRONLY)
file.Write_at_all(8 * world.rank, bytes(8))
file.Close()
"""
    if has_library:
        need_programs("gcc")
    else:
        mpiprof.hide("gcc", "cc")
    result = record(mpiprof, 2, source)
    assert top_cause(result)["ranks"] == [1]
    assert operations(result)["MPI_Iprobe"]["wait_s"] > 0.15
    assert operations(result)["MPI_File_write_at_all"]["calls"] == 2
    (rank,) = read_recording(mpiprof.runs[0] / "app.0.mpiprof")
    assert rank.events.calls.bytes_written.sum() == (8 if has_library else 0)
