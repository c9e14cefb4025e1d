"""Groups that the trace does not name are told apart by their times, on simulated jobs whose groups are known."""

import random
from dataclasses import replace

import numpy as np
import pytest

from mpiprof.analysis.matching.unnamed_groups import with_groups_by_timing
from mpiprof.analysis.pipeline import analyse
from mpiprof.trace.communicators import UNNAMED_NCCL
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Membership, Role
from mpiprof.trace.joining import merge_rank_traces
from tests.simulation.machine import NO_ROOT, Machine

MS = 1_000_000
STEPS = 24
WHY = "This NCCL is too old."


def simulate(collectives, size=4, per_host=64, clocks=None):
    """Return the traces of a job in which the last rank is late. `collectives(rank)` lists those of one step."""
    chance = random.Random(1)

    def program(rank):
        for _ in range(STEPS):
            with rank.range("prepare"):
                rank.work(chance.uniform(2, 3) * MS + (20 * MS if rank.number == size - 1 else 0))
            for name, members, message_bytes, root in collectives(rank.number):
                rank.launch("compute", chance.uniform(0.2, 1) * MS)
                rank.launch(name, parts=[rank.part(Role.COLLECTIVE, root, name, members, size=message_bytes)])
            yield from rank.synchronize()

    machine = Machine(size)
    machine.run(program)
    return machine.processes(per_host, clocks)


def unnamed(rank_trace, stream_for_each_group):
    """Return the trace as an old NCCL leaves it."""
    events = rank_trace.events
    stream = np.zeros(len(events.gpu_ops), int)
    if stream_for_each_group:
        stream[events.calls.gpu_op[events.transfers.posted]] = events.transfers.comm
    events = replace(events, transfers=events.transfers.but(comm=0), gpu_ops=events.gpu_ops.but(stream=stream))
    comms = (Membership(UNNAMED_NCCL, None, None),)
    return replace(rank_trace, events=events, comms=comms, coverage=Coverage(why_no_groups=WHY))


def summary_of(rank_traces):
    size = len(rank_traces)
    return analyse(merge_rank_traces(with_groups_by_timing(rank_traces, size), size))


def waits(summary):
    return [row.wait_s for row in summary.per_rank]


def row_of(rank):
    return rank // 2 * 2, rank // 2 * 2 + 1


def rows_and_columns(rank, size=4):
    column = tuple(range(rank % 2, size, 2))
    row = ("ncclAllReduce", row_of(rank), 4096, NO_ROOT)
    return [row, row, ("ncclBroadcast", column, 64, 1), ("ncclAllReduce", column, 10**6, NO_ROOT)]


@pytest.mark.parametrize("clocks", [None, [(0, 0), (25 * MS, 2e-5), (-900 * MS, 0), (3 * MS, -1e-5)]])
def test_rows_and_columns_on_their_own_streams(clocks):
    named = simulate(lambda rank: rows_and_columns(rank, 8), 8, per_host=2 if clocks else 8, clocks=clocks)
    found = summary_of([unnamed(rank_trace, stream_for_each_group=True) for rank_trace in named])
    assert waits(found) == pytest.approx(waits(summary_of(named)))
    assert found.causes[0].ranks == [7]
    assert any("(0-1; 0,2,4,6; 1,3,5,7; 2-3; 4-5; 6-7)" in warning and WHY in warning for warning in found.warnings)


def test_groups_that_take_turns_on_one_stream_with_one_size():
    def collectives(rank):
        return [("ncclAllReduce", members, 4096, NO_ROOT) for members in (row_of(rank), (0, 1, 2, 3))]

    named = simulate(collectives)
    found = summary_of([unnamed(rank_trace, stream_for_each_group=False) for rank_trace in named])
    assert waits(found) == pytest.approx(waits(summary_of(named)))


def test_a_lost_kernel_does_not_shift_the_later_ones():
    named = simulate(lambda rank: [("ncclAllReduce", (0, 1, 2, 3), 4096, NO_ROOT)])
    traces = [unnamed(rank_trace, stream_for_each_group=True) for rank_trace in named]
    events = traces[1].events
    traces[1] = replace(traces[1], events=replace(events, transfers=events.transfers[np.arange(STEPS) != STEPS // 2]))
    assert waits(summary_of(traces))[:3] == pytest.approx(waits(summary_of(named))[:3], rel=1.5 / STEPS)


def test_where_the_times_do_not_tell_the_version_is_named():
    def collectives(rank):
        return [("ncclBroadcast", row_of(rank), 64, 1), *[("ncclAllReduce", row_of(rank), 8, NO_ROOT)] * 2]

    traces = []
    for rank_trace in simulate(collectives):
        rank_trace = unnamed(rank_trace, stream_for_each_group=False)
        events = rank_trace.events
        # The broadcasts, in which the ranks wait, get a stream that has no other collective.
        is_broadcast = events.names.map(lambda name: name == "ncclBroadcast")[events.gpu_ops.name]
        traces.append(replace(rank_trace, events=replace(events, gpu_ops=events.gpu_ops.but(stream=is_broadcast))))
    found = summary_of(traces)
    assert found.verdict == "unknown"
    assert found.reason.endswith(WHY)


def test_a_root_that_runs_ahead_keeps_its_partners():
    """Without MPI_Init, calls are paired by their times. But the root has left long before the late rank enters."""
    everybody = (0, 1, 2, 3)
    named = simulate(lambda _: [*[("ncclBroadcast", everybody, 64, 0)] * 2, ("ncclAllReduce", everybody, 8, NO_ROOT)])
    trace = merge_rank_traces(named, 4)
    with_init = analyse(trace).analysed.matches.collectives.instance
    without = analyse(
        replace(trace, inits=trace.inits[:0], finalizes=trace.finalizes[:0])
    ).analysed.matches.collectives.instance
    assert without.tolist() == with_init.tolist()


def test_a_rank_that_waits_in_another_group_is_no_member():
    """Rank 2 waits for rank 3 all the while that ranks 0 and 1 meet."""

    def program(rank):
        for _ in range(STEPS):
            rank.work([5, 5, 1, 20][rank.number] * MS)
            for members, size in ((row_of(rank.number), 64), (rank.world, 8)):
                rank.launch(
                    "ncclAllReduce", parts=[rank.part(Role.COLLECTIVE, NO_ROOT, "ncclAllReduce", members, size=size)]
                )
            yield from rank.synchronize()

    machine = Machine(4)
    machine.run(program)
    found = summary_of([unnamed(rank_trace, stream_for_each_group=True) for rank_trace in machine.processes()])
    assert any("(0-1; 0-3; 2-3)" in warning for warning in found.warnings)


def test_groups_whose_long_transfers_run_side_by_side():
    def collectives(rank):
        column = tuple(range(rank % 2, 8, 2))
        return [("ncclAllReduce", row_of(rank), 4096, NO_ROOT), ("ncclAllGather", column, 5 * 10**7, NO_ROOT)]

    found = summary_of([unnamed(rank_trace, stream_for_each_group=True) for rank_trace in simulate(collectives, 8)])
    assert any("(0-1; 0,2,4,6; 1,3,5,7; 2-3; 4-5; 6-7)" in warning for warning in found.warnings)
