"""Find a run's iterations, from an NVTX range, a call or a kernel that all ranks repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.study import Study
from mpiprof.trace import operations
from mpiprof.trace.arrays import group_sum
from mpiprof.trace.events import GpuKind, Spans
from mpiprof.trace.table import Array

_FEWEST = 5
_CANDIDATES = 8  # of each kind, by their time
_NEARLY_AS_LONG = 0.8
_LEAST_SHARE = 0.02  # of the window
_MOST_PER_ITERATION = 8
_WARM_UP = 3  # times the longest later iteration


@dataclass(frozen=True)
class Iterations:
    name: str
    every: int  # occurrences of the name in one iteration
    ranks: Array  # those that have the usual number
    edges: Array  # a row for each of these ranks: when each iteration begins, and when the last one ends

    def __len__(self) -> int:
        return self.edges.shape[1] - 1

    @property
    def common_edges(self) -> Array:
        """Those of the last rank to get there, which sets the pace. The others run ahead, and then wait."""
        return self.edges.max(axis=0)

    @property
    def reach(self) -> int:
        """How long they would take at the pace of the middle ones, which no warm-up has a part in."""
        skipped = (len(self) + 2) // 4
        middle = np.median(self.edges[:, -1 - skipped] - self.edges[:, skipped])
        whole = np.median(self.edges[:, -1] - self.edges[:, 0])
        return int(min(middle * len(self) / (len(self) - 2 * skipped), whole))


def find_iterations(study: Study, preferred: str | None = None) -> Iterations | None:
    found = list(_candidates(study))
    # A host that runs ahead of its GPU is through its ranges early, so they do not pace the run.
    longest = max((candidate.reach for candidate in found), default=0)
    least = max(_NEARLY_AS_LONG * longest, _LEAST_SHARE * study.window.length(), 1)
    found = [candidate for candidate in found if candidate.reach >= least]
    return min(found, key=lambda candidate: candidate.name != preferred, default=None)


def _candidates(study: Study) -> Iterator[Iterations]:
    """The likeliest first."""
    events, window = study.trace.events, study.window
    ranges, calls, ops = events.ranges.but(name=study.timeline.range_names), events.calls, events.gpu_ops
    yield from _repeated(study, ranges[window.holds(ranges.rank, ranges.start)], are_ranges=True)
    calls = calls[study.selected]
    collective = events.names.map(operations.is_collective)[calls.name]
    kernels = ops[(ops.kind == GpuKind.KERNEL) & window.holds(ops.rank, ops.launch)]
    for spans in (calls[collective], calls[~collective], kernels):
        yield from _repeated(study, spans, are_ranges=False)


def _repeated(study: Study, spans: Spans, are_ranges: bool) -> Iterator[Iterations]:
    size = study.trace.size
    time = group_sum(spans.name, spans.duration, 0) * (np.bincount(spans.name) >= _FEWEST * size / 2)
    for name in np.argsort(-time, kind="stable")[: min(_CANDIDATES, np.count_nonzero(time))].tolist():
        own = spans[spans.name == name]
        counts = np.bincount(own.rank, minlength=size)
        usual = int(np.median(counts[counts > 0]))
        ranks = np.flatnonzero(counts >= usual)
        # A run that was cut leaves ranks an iteration apart. Beyond that, the name marks no common step.
        ranks = ranks[counts[ranks] <= usual + 1]
        if usual < _FEWEST or 2 * len(ranks) < size:
            continue
        own = own[np.lexsort((own.start, own.rank))]
        rows = (np.cumsum(counts) - counts)[ranks, None] + np.arange(usual)
        # A range opens its iteration. Calls end together on all ranks, however far apart they begin.
        edges = _edges_of_ranges(own.start[rows], own.end[rows]) if are_ranges else own.end[rows]
        edges = np.maximum.accumulate(edges, axis=1)
        edges = edges if are_ranges else _without_warm_up(edges)
        every = 1 if are_ranges else _period(np.diff(np.median(edges, axis=0)))
        yield Iterations(study.trace.events.names[name], every, ranks, edges[:, ::every])


def _edges_of_ranges(starts: Array, ends: Array) -> Array:
    """The last range's end is an iteration's only if the ranges fill theirs."""
    begun, ended = starts.max(axis=0), ends.max(axis=0)
    fill = np.median(ended - begun) >= _NEARLY_AS_LONG * np.median(np.diff(begun))
    return np.hstack([starts, ends[:, -1:]]) if fill else starts


def _without_warm_up(edges: Array) -> Array:
    """Programs often make a call or launch a kernel once or twice, long before their loop."""
    gaps = np.diff(edges.max(axis=0))
    spare = min(len(gaps) // 10, len(gaps) + 1 - _FEWEST)
    long = np.flatnonzero(gaps[:spare] > _WARM_UP * gaps[spare:].max())
    return edges[:, long[-1] + 1 :] if len(long) else edges


def _period(gaps: Array) -> int:
    """Two exchanges in an iteration make short and long gaps take turns."""

    def scatter(every: int) -> float:
        sums = gaps[: len(gaps) // every * every].reshape(-1, every).sum(axis=1)
        return float(abs(sums - np.median(sums)).mean() / max(sums.mean(), 1))

    possible = range(2, min(_MOST_PER_ITERATION, len(gaps) // _FEWEST) + 1)
    return next((every for every in possible if scatter(1) > 0.5 and scatter(every) < scatter(1) / 4), 1)
