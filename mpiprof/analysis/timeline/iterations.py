"""Find a run's iterations, from an NVTX range, a call or a kernel that the ranks repeat.

Such a name is a *marker*. The search has three steps:

1. Take the names with the most time among the NVTX ranges, then the collectives, the other calls and the kernels. That
   is also the order of preference.
2. Keep the names that enough ranks repeat equally often, and turn their occurrences into the edges of iterations.
3. Keep the markers whose loop lasts nearly as long as the longest. Those set the pace of the run, and the first wins.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mpiprof.analysis.thresholds import timeline as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import group_sum, stable_order
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.events import GpuKind, Spans
from mpiprof.trace.merged import RankChunk, Trace

# Gives a chunk's spans of one kind, and for each span whether it counts.
_SpanSource = Callable[[RankChunk], tuple[Spans, Array]]


class WindowedTrace(Protocol):
    """The parts of an analysed trace in which iterations are looked for."""

    @property
    def trace(self) -> Trace: ...
    @property
    def timeline(self) -> Timeline: ...
    @property
    def window(self) -> Window: ...
    @property
    def selected(self) -> Array: ...


@dataclass(frozen=True)
class Iterations:
    """The iterations that one marker shows. Times are nanoseconds, and not on the flat axis."""

    name: str  # of the marker
    every: int  # the marker's occurrences in one iteration
    ranks: Array  # those that have the usual number of occurrences
    edges: Array  # a row for each of these ranks: when each iteration begins, and when the last one ends

    def __len__(self) -> int:
        return self.edges.shape[1] - 1

    @property
    def common_edges(self) -> Array:
        """When the last rank reaches each edge. That rank sets the pace: the others run ahead, and then wait."""
        return self.edges.max(axis=0)

    @functools.cached_property
    def steady_length(self) -> int:
        """How long the loop would take at the pace of its middle iterations, but no longer than it did take."""
        trimmed = int(len(self) * thresholds.PACE_TRIMMED_SHARE + 0.5)  # at each end, rounded
        middle_length = np.median(self.edges[:, -1 - trimmed] - self.edges[:, trimmed])
        whole_length = np.median(self.edges[:, -1] - self.edges[:, 0])
        return int(min(middle_length * len(self) / (len(self) - 2 * trimmed), whole_length))


def find_iterations(run: WindowedTrace) -> Iterations | None:
    """Return the iterations of the run's main loop, or None if no loop shows."""
    loops = _pace_setting_loops(run)
    return loops[0] if loops else None


def _pace_setting_loops(run: WindowedTrace) -> list[Iterations]:
    """Return the loops that last long enough to be the main loop, the likeliest first."""
    loops = list(_all_loops(run))
    longest = max((loop.steady_length for loop in loops), default=0)
    least_length = max(
        thresholds.MIN_SHARE_OF_LONGEST_LOOP * longest,
        thresholds.MIN_LOOP_SHARE_OF_WINDOW * run.window.length(),
        1,
    )
    return [loop for loop in loops if loop.steady_length >= least_length]


def _all_loops(run: WindowedTrace) -> Iterator[Iterations]:
    """Yield the iterations of each marker, the likeliest first."""
    events = run.trace.events
    is_collective = events.names.map(operations.is_collective)

    def ranges(chunk: RankChunk) -> tuple[Spans, Array]:
        spans = events.ranges[chunk.ranges].but(name=run.timeline.range_names[chunk.ranges])
        return spans, run.window.of_chunk(chunk).holds(spans.rank, spans.start)

    def collectives(chunk: RankChunk) -> tuple[Spans, Array]:
        calls = events.calls[chunk.calls]
        return calls, run.selected[chunk.calls] & is_collective.take(calls.name)

    def other_calls(chunk: RankChunk) -> tuple[Spans, Array]:
        calls = events.calls[chunk.calls]
        return calls, run.selected[chunk.calls] & ~is_collective.take(calls.name)

    def kernels(chunk: RankChunk) -> tuple[Spans, Array]:
        ops = events.gpu_ops[chunk.gpu_ops]
        return ops, (ops.kind == GpuKind.KERNEL) & run.window.of_chunk(chunk).holds(ops.rank, ops.launch)

    for source in (ranges, collectives, other_calls, kernels):
        for name in _busiest_names(run.trace, source):
            occurrences = _occurrences(run, source, name)
            loop = _loop_of(events.names[name], occurrences, run.trace.size, is_range=source is ranges)
            if loop is not None:
                yield loop


def _busiest_names(trace: Trace, source: _SpanSource) -> list[int]:
    """Return the names that occur often enough to be markers, the one with the most time first."""
    name_count = len(trace.events.names)

    def totals_in(chunk: RankChunk) -> Array:
        spans, counted = source(chunk)
        time = group_sum(spans.name, spans.duration * counted, name_count)
        return np.stack([time, group_sum(spans.name, counted, name_count)])

    time, occurrences = sum(trace.each_chunk(totals_in), np.zeros((2, name_count)))
    time[occurrences < thresholds.MIN_ITERATIONS * trace.size * thresholds.MIN_MARKED_RANKS_SHARE] = 0
    count = min(thresholds.MAX_MARKERS_OF_A_KIND, np.count_nonzero(time))
    return np.argsort(-time, kind="stable")[:count].tolist()


def _occurrences(run: WindowedTrace, source: _SpanSource, name: int) -> Spans:
    """Return the counted spans of this name, sorted by rank and start."""

    def occurrences_in(chunk: RankChunk) -> Spans:
        spans, counted = source(chunk)
        named = Spans.of(rank=spans.rank, start=spans.start, end=spans.end)[counted & (spans.name == name)]
        return named[stable_order(run.window.axis.at(named.rank, named.start))]

    return scratch.stacked(Spans, run.trace.each_chunk(occurrences_in))


def _loop_of(name: str, occurrences: Spans, rank_count: int, is_range: bool) -> Iterations | None:
    """Return the iterations that the occurrences mark, or None if too few ranks repeat them alike."""
    counts = np.bincount(occurrences.rank, minlength=rank_count)
    usual_count = int(np.median(counts[counts > 0]))
    # A run that was cut leaves ranks an iteration apart. Beyond that, the name marks no common step.
    ranks = np.flatnonzero((counts >= usual_count) & (counts <= usual_count + 1))
    if usual_count < thresholds.MIN_ITERATIONS or len(ranks) < thresholds.MIN_MARKED_RANKS_SHARE * rank_count:
        return None

    first_row = np.cumsum(counts) - counts
    rows = first_row[ranks, None] + np.arange(usual_count)  # a row for each rank, and a column for each occurrence
    if is_range:
        # A range opens its iteration.
        edges = _edges_of_ranges(occurrences.start[rows], occurrences.end[rows])
        edges = np.maximum.accumulate(edges, axis=1)
        every = 1
    else:
        # Calls end together on all ranks, however far apart they begin.
        edges = np.maximum.accumulate(occurrences.end[rows], axis=1)
        edges = _without_warm_up(edges)
        every = _occurrences_per_iteration(np.diff(np.median(edges, axis=0)))
    return Iterations(name, every, ranks, edges[:, ::every])


def _edges_of_ranges(starts: Array, ends: Array) -> Array:
    """Return the ranges' starts, and also the last range's end if the ranges fill their iterations."""
    last_start = starts.max(axis=0)
    last_end = ends.max(axis=0)
    range_length = np.median(last_end - last_start)
    iteration_length = np.median(np.diff(last_start))
    if range_length >= thresholds.RANGE_FILLS_ITERATION_SHARE * iteration_length:
        return np.hstack([starts, ends[:, -1:]])
    return starts


def _without_warm_up(edges: Array) -> Array:
    """Return the edges without the first few, if those lie long before the loop."""
    gaps = np.diff(edges.max(axis=0))
    early_count = min(len(gaps) // thresholds.WARM_UP_ONE_GAP_IN, len(gaps) + 1 - thresholds.MIN_ITERATIONS)
    longest_later_gap = gaps[early_count:].max()
    warm_up_gaps = np.flatnonzero(gaps[:early_count] > thresholds.WARM_UP_GAP_FACTOR * longest_later_gap)
    if len(warm_up_gaps) == 0:
        return edges
    return edges[:, warm_up_gaps[-1] + 1 :]


def _occurrences_per_iteration(gaps: Array) -> int:
    """Return how many of the gaps between a marker's occurrences make one iteration.

    Two exchanges in an iteration make short and long gaps take turns, while the sums of two gaps are even.
    """

    def unevenness(every: int) -> float:
        """Return the mean deviation of the sums of `every` gaps, as a share of their mean."""
        whole_iterations = len(gaps) // every
        sums = gaps[: whole_iterations * every].reshape(-1, every).sum(axis=1)
        return float(abs(sums - np.median(sums)).mean() / max(sums.mean(), 1))

    of_single_gaps = unevenness(1)
    if of_single_gaps > thresholds.UNEVEN_GAPS_SHARE:
        most = min(thresholds.MAX_OCCURRENCES_PER_ITERATION, len(gaps) // thresholds.MIN_ITERATIONS)
        for every in range(2, most + 1):
            if unevenness(every) < thresholds.EVENED_GAPS_SHARE * of_single_gaps:
                return every
    return 1
