"""The tables behind a result, from which charts and exports are made."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from mpiprof.analysis.code.work_samples import SampledCode
from mpiprof.analysis.delay.critical_path import Path
from mpiprof.analysis.delay.delay_costs import DelayCosts
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import run_starts, union
from mpiprof.columnar.table import Array
from mpiprof.results.result import Result, merged_run_of
from mpiprof.trace.events import Role
from mpiprof.trace.merged import RankChunk, Trace


@dataclass(frozen=True)
class AnalysedTrace:
    """A trace on one clock, with the tables that the analysis derived from it. Times are nanoseconds."""

    trace: Trace
    matches: Matches
    waits: Waits
    window: Window
    timeline: Timeline
    delay_costs: DelayCosts
    path: Path | None  # the critical path; None if the trace cannot show waiting
    selected: Array  # for each call, whether it is in the window
    loop: Loop | None
    code: SampledCode

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The window's first moment and its last. The second is always the later one."""
        if len(self.window.starts) == 0:
            return 0, 1
        span = self.window.axis.span
        begin = int((self.window.starts % span).min())
        end = int((self.window.ends % span).max())
        return begin, max(end, begin + 1)

    @cached_property
    def waiting(self) -> tuple[Array, Array]:
        """The starts and ends, on the flat time axis, of the intervals in which ranks wait in MPI or NCCL."""

        def of_chunk(chunk: RankChunk) -> tuple[Array, Array]:
            calls = self.trace.events.calls[chunk.calls]
            wait = self.waits.wait[chunk.calls]
            rows = np.flatnonzero(self.selected[chunk.calls] & (wait > 0))
            starts = self.window.axis.at(calls.rank[rows], calls.start[rows])
            return union(starts, starts + wait[rows])

        return scratch.joined_pairs(self.trace.each_chunk(of_chunk), np.int64)

    def messages(self) -> tuple[Array, Array]:
        """Return the send and the receive, as rows of the transfers, of each message that was seen to arrive."""
        return scratch.joined_pairs(self.trace.each_chunk(self.messages_to), np.int64)

    def messages_to(self, chunk: RankChunk) -> tuple[Array, Array]:
        """Return those of `messages` that the ranks of one chunk receive."""
        transfers = self.trace.events.transfers[chunk.transfers]
        partner = self.matches.partner[chunk.transfers]
        receives = np.flatnonzero((transfers.role == Role.RECEIVE) & (partner >= 0) & (transfers.done >= 0))
        return partner[receives], receives + chunk.transfers.start

    def path_pieces(self) -> tuple[Array, Array, Array]:
        """Return the rank, start and end of each stay of the critical path on a rank, in order of time."""
        path = self.path[self.path.time > 0] if self.path else Path.of()
        pieces = self.timeline.pieces(path.segment)
        start = np.maximum(pieces.start, self.extent[0])
        end = start + path.time
        # Pieces that follow each other on one rank without a break are one stay.
        begins_stay = run_starts(pieces.rank) | (start != np.roll(end, 1))
        ends_stay = np.roll(begins_stay, -1)
        order = np.argsort(start[begins_stay], kind="stable")
        return pieces.rank[begins_stay][order], start[begins_stay][order], end[ends_stay][order]


def analysed_trace_of(result: Result) -> AnalysedTrace | None:
    """Return the tables behind a result, or None if the run has no timeline.

    This is no attribute of the result, so that it stays out of the public API.
    """
    timeline = merged_run_of(result).timeline
    if timeline is None:
        return None
    return cast(AnalysedTrace, timeline.analysed() if callable(timeline.analysed) else timeline.analysed)
