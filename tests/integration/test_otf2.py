"""The OTF2 export, read back by otf2-print and compared with the Perfetto export."""

from collections import Counter

import pytest

import mpiprof as api
from tests.helpers.exported_traces import SKEWED, read_otf2, read_perfetto
from tests.simulated_runs import result_of, run_program
from tests.simulation import patterns
from tests.simulation.cases import Case

RECORDINGS = ["cpu-every-call", "cpu-groups", "cpu-thread", "cpu-aborted", "gpu-nccl-overlap", "kineto-loader"]


def test_otf2_has_the_messages_and_collectives(tmp_path):
    events = read_otf2(result_of(SKEWED.processes()), tmp_path)
    counts = Counter(kind for kind, *_ in events)
    assert [counts[f"MPI_{kind}"] for kind in ("ISEND", "ISEND_COMPLETE", "IRECV_REQUEST", "IRECV")] == [160] * 4
    assert counts["MPI_COLLECTIVE_BEGIN"] == counts["MPI_COLLECTIVE_END"] == 4 * 21
    assert sum("Operation: ALLREDUCE" in rest for *_, rest in events) == 80
    assert all("Length: 200000" in rest for kind, *_, rest in events if kind == "MPI_IRECV")


@pytest.mark.parametrize("name", RECORDINGS)
def test_both_traces_of_a_real_run_have_every_call(recording, tmp_path, name):
    result = api.merge(recording(name))
    slices, _ = read_perfetto(result, tmp_path)
    in_perfetto = Counter(row[2] for row in slices if row[0] is not None)
    in_otf2 = Counter(rest.split('"')[1] for kind, *_, rest in read_otf2(result, tmp_path) if kind == "ENTER")
    assert in_perfetto == in_otf2
    assert all(in_otf2[row.name] >= row.calls for row in result.operations.itertuples())


def test_ranges_that_cross_keep_their_times(tmp_path):
    def program(rank):
        start = rank.now
        rank.work(1e6 * (rank.number + 1))
        yield from patterns.ring(rank)
        first_call = rank.calls[1]
        rank.ranges += [(start, first_call[0] + 100, "into a call"), (start + 10, start + 30, "a")]
        rank.ranges += [(start + 20, start + 50, "b"), (start + 25, start + 60, "c"), (start + 70, start + 70, "none")]

    result = run_program(2, program)
    slices, _ = read_perfetto(result, tmp_path)
    lengths = {name: end - start for rank, _, name, start, end in slices if rank == 0}
    assert [lengths[name] for name in ("into a call", "a", "b", "c", "none")] == [1_000_100, 20, 30, 35, 0]
    assert {track for _, track, name, _, _ in slices if name == "MPI_Sendrecv"} == {"main thread"}
    assert Counter(kind for kind, *_ in read_otf2(result, tmp_path))["MPI_RECV"] == 4


def test_a_missing_rank_leaves_no_half_messages(tmp_path):
    processes = Case(pattern=patterns.cuda_aware_ring).processes()
    result = result_of(processes[:2] + processes[3:], expected=4)
    counts = Counter(kind for kind, *_ in read_otf2(result, tmp_path))
    assert counts["MPI_SEND"] == 4 * 20
    assert counts["MPI_COLLECTIVE_END"] == 3 * 21  # the communicator has only the three ranks
    assert {row[0] for row in read_perfetto(result, tmp_path)[0]} == {0, 1, 3, None}
