"""Have numba compile the loops of a large merge ahead of time: python -m mpiprof.workflows.compile_loops

numba compiles a loop when it is first called, and keeps the code for later processes. So this analyses a made-up run
that calls every loop with the types that real runs give it.
"""

import numpy as np

from mpiprof.analysis.pipeline import analyse
from mpiprof.columnar import compiled
from mpiprof.trace.events import WORLD, Calls, Events, Membership, Names, RankTrace, Role, Spans, Transfers
from mpiprof.trace.joining import merge_rank_traces

_RANKS = 2
_STEPS = 1000  # enough for every loop to count as long
_STEP_NS = 10_000_000


def compile_loops() -> None:
    """Compile the loops that analyse a run, or load them if that has been done."""
    compiled.expect_long_loops()
    analyse(merge_rank_traces([_rank_trace(rank) for rank in range(_RANKS)], _RANKS))


def _rank_trace(rank: int) -> RankTrace:
    """Return a trace in each step of which rank 1 sends late, and rank 0 receives from any source."""
    names = Names()
    is_sender = rank == 1
    operation = names.add("MPI_Send" if is_sender else "MPI_Recv")
    step = np.arange(_STEPS)
    begin = step * _STEP_NS
    computed = begin + (_STEP_NS * 9 // 10 if is_sender else _STEP_NS // 10)
    events = Events(
        names=names,
        calls=Calls.of(start=computed, end=begin + _STEP_NS - 1, name=operation),
        transfers=Transfers.of(
            posted=step,
            done=step,
            role=Role.SEND if is_sender else Role.RECEIVE,
            operation=operation,
            comm=0,
            peer=0 if is_sender else -1,
            tag=0,
        ),
        ranges=Spans.of(start=begin, end=computed, name=names.add("compute")),
    )
    return RankTrace(file="", host="", events=events, comms=(Membership(WORLD, rank, _RANKS),), rank=rank)


if __name__ == "__main__":
    compile_loops()
