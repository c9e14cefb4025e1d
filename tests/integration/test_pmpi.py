"""The PMPI library on compiled programs: alone, and beside nsys."""

import re

import numpy as np
import pytest

from mpiprof.analysis.matching.collectives import match_collectives
from mpiprof.analysis.matching.pairing import Matches, match_messages
from mpiprof.analysis.waits.wait_states import find_waits
from mpiprof.ingest.reading import load_run
from mpiprof.readers.recording import read_recording
from mpiprof.trace.events import Role
from mpiprof.trace.joining import merge_rank_traces
from tests.helpers.answers import operations
from tests.helpers.needs import in_soak
from tests.helpers.paths import PROGRAMS


def trace_of(run):
    rank_traces = load_run([run], None).rank_traces
    return merge_rank_traces(rank_traces, len(rank_traces))


def longest_waits(trace, matches):
    """Map each function's name and rank to the rank that its longest call waited for."""
    waits = find_waits(trace, matches)
    calls = trace.events.calls
    waited_for = {}
    for row in np.argsort(waits.wait):
        if waits.wait[row] > 0:
            waited_for[trace.events.names[calls.name[row]], calls.rank[row]] = calls.rank[waits.partner[row]]
    return waited_for


def source_line(trace, call):
    frame = trace.events.call_paths.frames[trace.events.calls.site[call]]
    return (PROGRAMS / frame.file).read_text().splitlines()[frame.line - 1]


@pytest.mark.parametrize(
    ("tool", "open_mpi"), [("builtin", False), ("nsys", False), in_soak("builtin", True), in_soak("nsys", True)]
)
def test_every_family_is_matched_and_waits_for_the_late_rank(mpiprof, build, request, tool, open_mpi):
    if tool == "nsys":
        request.getfixturevalue("nsys")
    program = build("every_family.c", open_mpi)
    result = mpiprof.json("submit", "--tool", tool, "--sample", "-n", 3, "--", program)
    counts = {name: row["calls"] for name, row in operations(result).items()}
    once_each = ("Gatherv", "Comm_split", "Neighbor_allgather", "Intercomm_create", "File_close", "Sendrecv_replace")
    assert [counts[f"MPI_{name}"] for name in once_each] == [3] * len(once_each)
    assert counts["MPI_Barrier"] == 30 and counts["MPI_Issend"] == 120
    assert counts["MPI_Iprobe"] < 1000 and counts["MPI_Testall"] < 20  # a loop of polls is one call, if undisturbed
    assert counts["MPI_Test"] == 30  # but not with work between the polls
    assert ("MPI_File_close", "files") in [(row["operation"], row["function"]) for row in result["wait_sites"]]
    assert result["clocks"]["violations"] == 0 and operations(result)["MPI_Recv"]["bytes"] == 8

    for rank_trace in load_run(mpiprof.runs, None).rank_traces:
        assert len({comm.key for comm in rank_trace.comms}) == len(rank_trace.comms)
    trace = trace_of(mpiprof.runs[0])
    calls = trace.events.calls
    transfers = trace.events.transfers
    matches = Matches(match_messages(trace, clocks_aligned=True)[0], match_collectives(trace))
    is_collective = transfers.role == Role.COLLECTIVE
    assert (transfers.done >= 0).all() and (matches.partner[~is_collective] >= 0).all()
    instance = matches.collectives.instance[is_collective]
    assert (np.bincount(instance)[instance] == trace.comm_sizes[transfers.comm[is_collective]]).all()

    waited_for = longest_waits(trace, matches)
    expected = {
        ("MPI_Iprobe", 0): 1,
        ("MPI_Testall", 2): 1,
        ("MPI_Comm_dup", 0): 2,
        ("MPI_Neighbor_allgather", 1): 0,
        ("MPI_Probe", 1): 0,
        ("MPI_Allgather", 2): 1,
        ("MPI_File_close", 0): 1,
    }
    assert {key: waited_for.get(key) for key in expected} == expected
    assert waited_for.get(("MPI_Neighbor_allgather", 2)) != 0
    assert (calls.bytes_written.sum(), calls.bytes_read.sum()) == (3 * 32, 3 * 8)

    names = np.array(list(trace.events.names))[calls.name]
    for name in ("MPI_Testall", "MPI_Win_wait", "MPI_File_close"):
        assert name in source_line(trace, np.flatnonzero(names == name)[0])
    if tool == "builtin":
        stacks = {
            (blocked, *(frame.function for frame in trace.events.call_paths.frames_of(path)[:3]))
            for path, blocked in zip(trace.events.samples.path, trace.events.samples.blocked, strict=True)
        }
        assert (True, "main", "polling", "late") in stacks
        assert (False, "main", "polling", "compute") in stacks or "not allow sampling" in str(result["warnings"])


@pytest.mark.parametrize("tool", [in_soak("builtin"), "nsys"])
def test_each_fortran_binding_counts_once_and_has_its_line(mpiprof, build, nsys, tool):
    program = build("three_bindings.f90", open_mpi=True)
    result = mpiprof.json("submit", "--tool", tool, "-n", 2, "--", program)
    counts = {name: row["calls"] for name, row in operations(result).items()}
    assert [counts[f"MPI_{name}"] for name in ("Allreduce", "Irecv", "Isend", "Waitall")] == [6] * 4

    trace = trace_of(mpiprof.runs[0])
    transfers = trace.events.transfers
    assert transfers.tag[transfers.role == Role.RECEIVE].tolist() == [1, 2, 3] * 2
    for call in transfers.posted:
        assert trace.events.names[trace.events.calls.name[call]] in source_line(trace, call)


@pytest.mark.parametrize("ending", ["kill", "limit"])
def test_a_recording_survives_in_bounded_memory(mpiprof, build, ending):
    """The program is started by a script, which loads the library too, and no MPI. There is no nsys."""
    script = f"env true && {build('every_family.c')} {ending}"
    mpiprof.hide("nsys")
    done = mpiprof("submit", "-n", 1, "--", "sh", "-c", script, status=137 if ending == "kill" else 0)
    assert "so the built-in recorder" in done.stderr
    log = (mpiprof.runs[0] / "logs/rank.0.log").read_text()
    assert int(re.search(r"grown by (\d+) KiB", log)[1]) < 6000  # the rows take 12,500
    (rank,) = read_recording(next(mpiprof.runs[0].glob("*.mpiprof")))
    assert rank.cut_short
    if ending == "kill":
        assert len(rank.events.calls) == 1 + 200_000
    else:
        assert 1000 < len(rank.events.calls) < 20_000 and "stopped before the program" in rank.notes[0]


def test_without_a_compiler_a_compiled_program_is_refused(mpiprof, build):
    program = build("every_family.c")
    mpiprof.hide("gcc", "cc")
    assert "no C compiler" in mpiprof.error("submit", "--tool", "builtin", "-n", 1, "--", program)
