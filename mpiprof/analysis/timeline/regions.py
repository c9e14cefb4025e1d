"""Say which NVTX range a rank is in at any time.

Ranges nest, and time belongs to the innermost one. Each rank has a *main thread*, whose ranges describe the rank's host
work. A GPU operation belongs to a range of the thread that launched it. If that thread has no ranges at all, the main
thread's ranges cover it.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.thresholds import timeline as thresholds
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import count_up_to, find, group_argmax, group_count, group_ids, group_sum, pick, run_starts
from mpiprof.columnar.compiled import for_rows
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.trace.time_axis import FlatTimeAxis


@dataclass(frozen=True)
class Innermost:
    """The innermost of a set of intervals, as a step function of time.

    The innermost interval is the one that began last and is still open.
    """

    times: Array  # sorted: when the innermost interval changes
    rows: Array  # the innermost interval from each time on, or -1

    @classmethod
    def of(cls, starts: Array, ends: Array) -> "Innermost":
        sweep = for_rows(_sweep, len(starts))
        if (starts[1:] > starts[:-1]).all():
            return cls(*sweep(starts, ends))
        order = np.argsort(starts, kind="stable")
        if not run_starts(starts.take(order)).all():
            # Of intervals that begin together, the longer is the outer one. This slower sort is needed only then.
            order = np.lexsort((-ends, starts))
        times, sorted_rows = sweep(starts.take(order), ends.take(order))
        return cls(times, pick(order, sorted_rows))

    def at(self, times: Array) -> Array:
        """Return the row of the innermost interval at each time, or -1."""
        return pick(self.rows, count_up_to(self.times, times) - 1)


def _sweep(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the fields of `Innermost` for intervals that are sorted by start, with a stack of the open intervals."""
    interval_count = len(starts)
    times = np.empty(2 * interval_count, np.int64)
    rows = np.empty(2 * interval_count, np.int64)
    stack = np.empty(interval_count, np.int64)
    depth = 0
    changes = 0
    for row in range(interval_count + 1):
        # Close what ends before this interval begins. One extra round closes all that is left.
        past_last = row == interval_count
        while depth > 0 and (past_last or ends[stack[depth - 1]] <= starts[row]):
            now = ends[stack[depth - 1]]
            # NVTX's start/end ranges need not nest, so the intervals further out may have ended already.
            while depth > 0 and ends[stack[depth - 1]] <= now:
                depth -= 1
            times[changes] = now
            rows[changes] = stack[depth - 1] if depth > 0 else -1
            changes += 1
        if not past_last:
            stack[depth] = row
            depth += 1
            times[changes] = starts[row]
            rows[changes] = row
            changes += 1
    return times[:changes], rows[:changes]


def busiest_threads(spans: Spans, ranks: int, by_time: bool = False) -> Array:
    """Return for each rank the thread with the most spans, or with the most time in them, or -1 if it has none."""
    # Neighbouring rows are mostly of one thread, so add up each such run of rows first.
    run_start = np.flatnonzero(run_starts(spans.rank, spans.thread))
    run_weight = np.add.reduceat(spans.duration, run_start) if by_time else np.diff(run_start, append=len(spans))
    rank = spans.rank[run_start]
    thread = spans.thread[run_start]
    thread_id = group_ids(rank, thread)
    thread_weight = group_sum(thread_id, run_weight, group_count(thread_id))
    return pick(thread, group_argmax(rank, thread_weight[thread_id], ranks))


class Regions:
    """The NVTX ranges of a chunk's ranks. Rows count from the chunk's first range.

    A rank's main thread is its working thread if that has ranges, and otherwise the thread with the most time in them.
    """

    def __init__(self, ranges: Spans, axis: FlatTimeAxis, working_thread: Array) -> None:
        self._ranges = ranges
        self._axis = axis
        rank_count = len(working_thread)
        # Neighbouring rows are mostly of one thread, so look only at the first of each such run of rows.
        run_start = np.flatnonzero(run_starts(ranges.rank, ranges.thread))
        rank = ranges.rank[run_start]
        thread = ranges.thread[run_start]

        worker_has_ranges = np.bincount(rank[thread == working_thread[rank]], minlength=rank_count) > 0
        self.main_thread = np.where(worker_has_ranges, working_thread, -1)  # for each rank; -1 if it has no ranges
        if not worker_has_ranges[rank].all():
            busiest = busiest_threads(ranges, rank_count, by_time=True)
            self.main_thread = np.where(worker_has_ranges, working_thread, busiest)

        on_main_thread = np.repeat(thread == self.main_thread[rank], np.diff(run_start, append=len(ranges)))
        self._main_rows = np.flatnonzero(on_main_thread)
        self._main = Innermost.of(*axis.intervals(ranges[on_main_thread]))

    @property
    def changes(self) -> Array:
        """The times on the flat axis at which a main thread's innermost range changes."""
        return self._main.times

    def rows_from_changes(self) -> Array:
        """Return the innermost range from each of the `changes` on, or -1."""
        if len(self._main_rows) == len(self._ranges):
            return self._main.rows
        return pick(self._main_rows, self._main.rows)

    def of_thread(self, rank: Array, thread: Array, time: Array) -> Array:
        """Return the innermost range for each rank, thread and time, or -1. The times are not on the flat axis."""
        axis = self._axis
        main_range = pick(self._main_rows, self._main.at(axis.at(rank, time)))
        other_rows = np.flatnonzero(self._ranges.thread != self.main_thread[self._ranges.rank])
        if len(other_rows) == 0:
            return main_range

        # Each other thread that has ranges gets a lane of its own on the axis, as if it were a rank.
        ranges = self._ranges[other_rows]
        range_keys = _thread_keys(ranges.rank, ranges.thread)
        lane_keys = np.unique(range_keys)
        range_lane = find(lane_keys, range_keys)
        innermost = Innermost.of(axis.at(range_lane, ranges.start), axis.at(range_lane, ranges.end))
        lane = find(lane_keys, _thread_keys(rank, thread))
        thread_range = pick(other_rows, innermost.at(axis.at(lane, time)))
        return np.where(lane >= 0, thread_range, main_range)


def _thread_keys(rank: Array, thread: Array) -> Array:
    """Return one 64-bit number for each pair of a 32-bit rank and thread."""
    return rank.astype(np.int64) << 32 | thread


def folded_names(trace: Trace) -> Array:
    """Return each range's name, with 'step 17' as 'step #' and 'rank 3 work' as 'rank # work'.

    Left apart, such ranges would each look like work that happens once, or that one rank alone does. The new names are
    added to the trace's names.
    """
    names = trace.events.names
    range_names = trace.events.ranges.name
    ranks_using, uses = _count_range_names(trace)
    families: dict[str, list[int]] = defaultdict(list)
    for name in np.flatnonzero(uses).tolist():
        families[re.sub(r"\d+", "#", names[name])].append(name)

    folded = np.arange(len(names), dtype=np.int32)
    for pattern, members in families.items():
        once_per_rank = (uses[members] == ranks_using[members]).all()
        numbered_by_step = len(members) >= thresholds.MIN_NUMBERED_STEPS and once_per_rank
        numbered_by_rank = len(members) > 1 and (ranks_using[members] == 1).all()
        if numbered_by_step or numbered_by_rank:
            folded[members] = names.add(pattern)
    if (folded == np.arange(len(folded))).all():
        return range_names
    return scratch.joined(trace.each_chunk(lambda chunk: kept(folded.take(range_names[chunk.ranges]))), np.int32)


def _count_range_names(trace: Trace) -> tuple[Array, Array]:
    """Return for each name how many ranks have a range of that name, and how many such ranges there are."""
    name_count = len(trace.events.names)

    def count_in(chunk: RankChunk) -> Array:
        ranges = trace.events.ranges[chunk.ranges]
        name_on_rank = group_ids(ranges.name, ranges.rank)
        once_for_each_rank = np.zeros(group_count(name_on_rank), np.int64)
        once_for_each_rank[name_on_rank] = ranges.name
        ranks_using = np.bincount(once_for_each_rank, minlength=name_count)
        return np.stack([ranks_using, np.bincount(ranges.name, minlength=name_count)])

    ranks_using, uses = sum(trace.each_chunk(count_in), np.zeros((2, name_count), np.int64))
    return ranks_using, uses
