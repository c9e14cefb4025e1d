"""Compute the numbers behind the page's charts. Their size does not grow with the run's.

The keys of each chart are what the page's scripts read. Times in a chart are seconds from the start of the window.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.columnar.arrays import group_sum, run_starts
from mpiprof.columnar.table import Array
from mpiprof.reports.causes import late_ranks_by_cause, leading_causes
from mpiprof.reports.html.flame import flame_chart
from mpiprof.reports.html.lanes import timeline_chart
from mpiprof.reports.html.run_page import causes_on_page
from mpiprof.reports.html.steps import covered_between, find_steps, phases, steps_chart
from mpiprof.results.timeline import TimelineSummary
from mpiprof.trace.events import Role
from mpiprof.trace.merged import RankChunk

Chart = dict[str, Any]

_MOST_UNGROUPED_RANKS = 48  # up to this many ranks, each has a row of its own
_MOST_GROUPS = 32  # of neighbouring ranks, in a larger run
_MOST_SINGLED_OUT = 8  # up to this many late ranks, each keeps a row of its own
_MOST_ROWS = _MOST_UNGROUPED_RANKS + 2 * _MOST_SINGLED_OUT  # singling out a rank splits its group into three rows
_HEAT_MAP_COLUMNS = 300


@dataclass(frozen=True)
class RankRows:
    """The ranks as the rows of a chart.

    In a large run, neighbouring ranks share a row. Late ranks are kept apart, because a mean would hide them.
    """

    row_of_rank: Array

    @classmethod
    def of(cls, is_late: Array) -> "RankRows":
        """Group the ranks, given for each rank whether it is late."""
        ranks = np.arange(len(is_late))
        ranks_per_group = 1
        if len(ranks) > _MOST_UNGROUPED_RANKS:
            while len(ranks) > ranks_per_group * _MOST_GROUPS:
                ranks_per_group *= 2
        group = ranks // ranks_per_group

        if is_late.sum() <= _MOST_SINGLED_OUT:
            begins_row = run_starts(group, np.where(is_late, ranks, -1))
        else:
            begins_row = run_starts(group, is_late)
        if begins_row.sum() > _MOST_ROWS:  # the late ranks are scattered all over the run
            begins_row = run_starts(group)
        return cls(np.cumsum(begins_row) - 1)

    def __len__(self) -> int:
        return int(self.row_of_rank[-1]) + 1

    @property
    def sizes(self) -> Array:
        """The number of ranks in each row."""
        return np.bincount(self.row_of_rank)

    def matrix(self, row_rank: Array, column_rank: Array, values: Array) -> Array:
        """Sum values that each belong to a pair of ranks, into a matrix with a cell for each pair of rows."""
        cell = self.row_of_rank[row_rank] * len(self) + self.row_of_rank[column_rank]
        return group_sum(cell, values, len(self) ** 2).reshape(len(self), -1)


def chart_data(analysed: AnalysedTrace, timeline: TimelineSummary) -> Chart:
    """Return the data of all charts that need more than the result."""
    rank_numbers = np.array([rank.number for rank in analysed.trace.ranks])
    is_late = np.isin(rank_numbers, [rank for ranks in late_ranks_by_cause(timeline) for rank in ranks])
    rows = RankRows.of(is_late)
    causes = causes_on_page(timeline)
    steps = find_steps(analysed)
    begin, end = analysed.extent
    return {
        "rows": _row_labels(rows, rank_numbers, is_late),
        "ranks": rank_numbers.tolist(),
        "late": np.flatnonzero(is_late).tolist(),
        "length": (end - begin) / 1e9,
        "phases": phases(analysed),
        "heat": _heat_map(analysed, rows),
        "pacing": steps_chart(analysed, steps) if steps else None,
        "timeline": timeline_chart(analysed, steps.usual_ns if steps else 0, causes, bool(leading_causes(timeline))),
        "flame": flame_chart(analysed, timeline.profile, causes),
        "waits": _wait_matrix(analysed, rows),
        "traffic": _traffic(analysed, rows),
    }


def _row_labels(rows: RankRows, rank_numbers: Array, is_late: Array) -> Chart:
    """Return each row's first and last rank, its number of ranks, and whether all of them are late."""
    last_rank = np.cumsum(rows.sizes) - 1
    first_rank = last_rank - rows.sizes + 1
    late_count = group_sum(rows.row_of_rank, is_late, len(rows))
    return {
        "first": rank_numbers[first_rank].tolist(),
        "last": rank_numbers[last_rank].tolist(),
        "sizes": rows.sizes.tolist(),
        "late": (late_count == rows.sizes).tolist(),
    }


def _heat_map(analysed: AnalysedTrace, rows: RankRows) -> list[list[float | None]]:
    """Return the percentage of each slice of time that each row's ranks spend waiting. None is outside the window."""
    window = analysed.window
    edges = np.linspace(*analysed.extent, _HEAT_MAP_COLUMNS + 1).astype(np.int64)
    slice_ns = np.maximum(np.diff(edges), 1)
    heat_map = []
    for row in range(len(rows)):
        ranks = np.flatnonzero(rows.row_of_rank == row)
        edges_by_rank = window.axis.at(ranks[:, None], edges)
        waiting_ns = covered_between(analysed.waiting, edges_by_rank).mean(axis=0)
        in_window_ns = covered_between((window.starts, window.ends), edges_by_rank).mean(axis=0)
        percentages = np.round(100 * waiting_ns / slice_ns, 1).tolist()
        is_shown = waiting_ns + in_window_ns > 0
        heat_map.append([value if shown else None for value, shown in zip(percentages, is_shown, strict=True)])
    return heat_map


def _wait_matrix(analysed: AnalysedTrace, rows: RankRows) -> list[list[float]] | None:
    """Return how long the ranks of each row wait for those of each other row, or None if no rank waits."""
    waits = analysed.delay_costs.intervals
    if not waits.cost.any():
        return None
    return rows.matrix(waits.rank, waits.late, waits.cost / 1e9).tolist()


def _traffic(analysed: AnalysedTrace, rows: RankRows) -> Chart | None:
    """Return the messages and bytes that each row sends to each other row, or None if there are no messages."""
    events = analysed.trace.events

    def matrices_of(chunk: RankChunk) -> Array:
        transfers = events.transfers[chunk.transfers]
        is_in_window = analysed.selected.take(transfers.posted)
        sends = transfers[(transfers.role == Role.SEND) & (transfers.peer >= 0) & is_in_window]
        sender = events.calls.rank[sends.posted]
        return np.stack(
            [
                rows.matrix(sender, sends.peer, np.ones(len(sends))),
                rows.matrix(sender, sends.peer, sends.size < 0),
                rows.matrix(sender, sends.peer, np.maximum(sends.size, 0)),
            ]
        )

    no_traffic = np.zeros((3, len(rows), len(rows)))
    messages, messages_without_size, total_bytes = sum(analysed.trace.each_chunk(matrices_of), no_traffic)
    if not messages.any():
        return None
    return {
        "messages": messages.tolist(),
        "bytes": total_bytes.tolist(),
        "sizes_known": not messages_without_size.any(),
    }
