"""Compute the page's chart of steps, and the phases that are marked on its time axes."""

import math
from typing import Any, NamedTuple

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.delay.delay_costs import BlamedPieces
from mpiprof.analysis.timeline.iterations import find_iterations
from mpiprof.columnar.arrays import count_up_to, covered, group_max, group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import Phase
from mpiprof.trace.merged import RankChunk

_MOST_POINTS = 1000


class Steps(NamedTuple):
    """The steps that the page shows."""

    edges: Array  # in nanoseconds: when each step begins, and when the last one ends
    # Where no main loop was found, a repeated name marks the steps.
    marker: str | None = None
    marks_in_step: int = 1

    @property
    def usual_ns(self) -> int:
        return int(np.median(np.diff(self.edges)))


def find_steps(analysed: AnalysedTrace) -> Steps | None:
    """Return the main loop's steps, so that the page counts as its answer does, or else any iterations."""
    if analysed.loop:
        return Steps(analysed.loop.edges)
    iterations = find_iterations(analysed)
    return Steps(iterations.common_edges, iterations.name, iterations.every) if iterations else None


def phases(analysed: AnalysedTrace) -> list[dict[str, Any]]:
    """Return the start-up, the main loop and the tear-down, as far as the window has them, in seconds."""
    if analysed.loop is None:
        return []
    begin, end = analysed.extent
    edges = ((np.clip([begin, analysed.loop.start, analysed.loop.end, end], begin, end) - begin) / 1e9).tolist()
    spans = zip(Phase, edges[:-1], edges[1:], strict=True)
    return [{"name": phase.value, "begin": first, "end": last} for phase, first, last in spans if last > first]


def covered_between(intervals: tuple[Array, Array], edges: Array) -> Array:
    """Return how much of the time between neighbouring edges the intervals cover. `edges` has a row for each rank."""
    return covered(*intervals, edges[:, :-1].ravel(), edges[:, 1:].ravel()).reshape(len(edges), -1)


def steps_chart(analysed: AnalysedTrace, steps: Steps) -> dict[str, Any]:
    """Return how long the steps take and, if ranks can be compared, how busy they are and which of them is latest.

    In a long run, one point of the chart stands for several steps.
    """
    length_ns = np.diff(steps.edges)
    steps_per_point = math.ceil(len(length_ns) / _MOST_POINTS)
    point_of_step = np.arange(len(length_ns)) // steps_per_point
    point_sizes = np.bincount(point_of_step)
    point_edges = np.append(steps.edges[:-1:steps_per_point], steps.edges[-1])

    def mean_of_each_point(times_ns: Array) -> list[float]:
        return (group_sum(point_of_step, times_ns, len(point_sizes)) / point_sizes / 1e9).tolist()

    chart = {
        "marker": steps.marker,
        "marks_in_step": steps.marks_in_step,
        "count": len(length_ns),
        "steps_per_point": steps_per_point,
        "edges": ((point_edges - analysed.extent[0]) / 1e9).tolist(),
        "length": mean_of_each_point(length_ns),
        "longest": (group_max(point_of_step, length_ns, len(point_sizes)) / 1e9).tolist(),
    }
    if analysed.trace.size == 1 or analysed.path is None:
        return chart
    busy_ns = _time_without_waits(analysed, steps.edges)
    return chart | {
        "most_busy": mean_of_each_point(busy_ns.max(axis=0)),
        "median_busy": mean_of_each_point(np.median(busy_ns, axis=0)),
        "latest": _latest_ranks(analysed, point_edges),
    }


def _time_without_waits(analysed: AnalysedTrace, edges: Array) -> Array:
    """Return the time in which each rank does not wait, by rank and step. All ranks have the same edges."""
    window = analysed.window
    edges_by_rank = window.axis.at(np.arange(analysed.trace.size)[:, None], edges)
    in_window_ns = covered_between((window.starts, window.ends), edges_by_rank)
    return np.maximum(in_window_ns - covered_between(analysed.waiting, edges_by_rank), 0)


def _latest_ranks(analysed: AnalysedTrace, edges: Array) -> list[int | None]:
    """Return for each stretch between two edges the rank whose work in it causes the most waiting, as an index."""
    timeline = analysed.timeline
    blamed = analysed.delay_costs.blamed
    stretches = len(edges) - 1

    def costs_in(chunk: RankChunk) -> Array:
        segments = timeline.segments_of(chunk)
        ops = timeline.ops_of(chunk)
        first_op = len(timeline.segments) + ops.start
        blamed_ops = blamed.among(slice(first_op, first_op + ops.stop - ops.start))
        own = BlamedPieces.concat([blamed.among(segments), blamed_ops])
        pieces = timeline.pieces(own.number)
        stretch = count_up_to(edges, pieces.start + pieces.duration // 2) - 1
        is_inside = (stretch >= 0) & (stretch < stretches)
        cell = (pieces.rank - chunk.ranks.start) * stretches + stretch
        cell_count = (chunk.ranks.stop - chunk.ranks.start) * stretches
        return group_sum(cell[is_inside], own.cost[is_inside], cell_count).reshape(-1, stretches)

    costs = np.concatenate(list(analysed.trace.each_chunk(costs_in)))
    return [int(of_ranks.argmax()) if of_ranks.any() else None for of_ranks in costs.T]
