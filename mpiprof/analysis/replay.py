"""Run the recorded dependencies again with some work made shorter."""

import numpy as np

from mpiprof.analysis.compiled import for_rows
from mpiprof.analysis.matching import Matches
from mpiprof.analysis.timeline import Timeline
from mpiprof.analysis.waits import Waits
from mpiprof.analysis.window import Window
from mpiprof.trace.arrays import group_count, group_ids, group_max, pick, run_starts
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array


class Replay:
    """A graph of points in time. Each follows its predecessor by a cost, and its other sources by a lag.

    The points are the GPU operations' ends and starts, the host's segment bounds, and one for each collective.
    Waiting costs nothing; it comes back only if its partner is still late.
    """

    def __init__(self, trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, window: Window) -> None:
        calls, transfers, tape = trace.events.calls, trace.events.transfers, timeline.tape
        ops, bounds = trace.events.gpu_ops[timeline.gpu_ops], timeline.bounds
        op_end, op_start = np.arange(len(ops)), len(ops) + np.arange(len(ops))
        first_bound, first_hub = 2 * len(ops), 2 * len(ops) + len(bounds)

        def point(times: Array) -> Array:
            return first_bound + np.searchsorted(bounds, times)

        enter, leave = np.full((2, len(calls)), -1)
        enter[timeline.host_calls], leave[timeline.host_calls] = map(point, tape.intervals(calls[timeline.host_calls]))
        op_of = np.full(len(trace.events.gpu_ops) + 1, -1)
        op_of[timeline.gpu_ops] = op_end
        kernels = np.flatnonzero(op_of[calls.gpu_op] >= 0)
        enter[kernels], leave[kernels] = op_start[op_of[calls.gpu_op[kernels]]], op_of[calls.gpu_op[kernels]]

        members, held = np.flatnonzero(matches.instance >= 0), np.flatnonzero(waits.meets_all)
        hub_time = group_max(
            matches.instance[members], calls.start[transfers.posted[members]], group_count(matches.instance)
        )
        self._time = time = np.concatenate([ops.end, ops.start, bounds % tape.span, hub_time])
        launched = point(tape.at(ops.rank, np.minimum(ops.launch, ops.start - 1)))
        # A clock error can put an arrival just after the exit that it caused. Then it holds up the next point.
        waiter, arrived = calls[waits.arrivals.call], calls.start[waits.arrivals.partner]
        after_arrival = np.where(waiter.gpu_op < 0, point(tape.at(waiter.rank, arrived + 1)), -1)
        released = leave[waits.arrivals.call]
        edges = [
            (enter[waits.arrivals.partner], np.where(released >= 0, np.maximum(released, after_arrival), -1)),
            (enter[transfers.posted[members]], first_hub + matches.instance[members]),
            (first_hub + matches.instance[held], leave[transfers.done[held]]),
            (timeline.blocks.op, point(timeline.blocks.end)),
            (launched, op_start),
            *((before, op_start) for before in _earlier_operations(trace, timeline)),
        ]
        source, target = (np.concatenate(side) for side in zip(*edges, strict=True))

        # Everything depends only on the past, so time gives the order. Edges against it are clock errors.
        self._order = np.argsort(time, kind="stable")
        place = np.empty(len(time), np.int64)
        place[self._order] = np.arange(len(time))
        forward = (source >= 0) & (target >= 0) & (place[source] < place[target])
        source, target = source[forward], target[forward]
        ready = group_max(target, time[source], len(time), 0)
        np.maximum.at(ready, leave[leave >= 0], (calls.start + waits.wait)[leave >= 0])
        np.maximum.at(ready, point(timeline.blocks.end), timeline.blocks.start % tape.span)
        self._lag = time - ready
        self._sources = source[np.argsort(target, kind="stable")]
        self._first_source = np.append(0, np.cumsum(np.bincount(target, minlength=len(time))))

        self._point_after = np.concatenate([first_bound + 1 + np.arange(len(bounds) - 1), op_end])  # each piece
        self._previous, self._cost = np.full(len(time), -1), np.zeros(len(time))
        self._previous[self._point_after] = np.concatenate([first_bound + np.arange(len(bounds) - 1), op_start])
        self._previous[(time == 0) | (place[self._previous] > place)] = -1
        self._cost[self._point_after] = timeline.pieces.duration * ~np.append(timeline.idle, np.zeros(len(ops), bool))
        self._window, self._window_points = window, (point(window.starts), point(window.ends))
        self.length = self._window_length(self._cost)

    def gain(self, removed: Array) -> float:
        """How many nanoseconds shorter the window gets if each piece is shorter by `removed`."""
        cost = self._cost.copy()
        cost[self._point_after] = np.maximum(cost[self._point_after] - removed, 0)
        return max(self.length - self._window_length(cost), 0.0)

    def _window_length(self, cost: Array) -> float:
        times = for_rows(_forward, len(cost))(
            self._order, self._time, self._previous, cost, self._first_source, self._sources, self._lag
        )
        return self._window.length(*(times[points] for points in self._window_points))


def _earlier_operations(trace: Trace, timeline: Timeline) -> tuple[Array, Array]:
    """For each GPU operation: the one before it in its stream, and one elsewhere that it seems to wait for."""
    ops = trace.events.gpu_ops[timeline.gpu_ops]
    order = np.lexsort((ops.start, group_ids(ops.rank, ops.device, ops.stream)))
    in_stream = np.full(len(ops), -1)
    in_stream[order] = np.where(
        run_starts(ops.rank[order], ops.device[order], ops.stream[order]), -1, np.roll(order, 1)
    )
    # Events between streams are not read. An operation that starts when another ends is taken to follow it.
    start, end = timeline.tape.intervals(ops)
    by_end = np.argsort(end, kind="stable")
    latest = pick(by_end, np.searchsorted(end[by_end], start, side="right") - 1)
    held = (pick(ops.rank, latest) == ops.rank) & (pick(ops.end, latest) > ops.launch)
    return in_stream, np.where(held & (pick(ops.launch, latest) <= ops.launch), latest, -1)


def _forward(
    order: Array, time: Array, previous: Array, cost: Array, first_source: Array, sources: Array, lag: Array
) -> Array:
    replayed = np.zeros(len(time))
    for point in order:
        first, last = first_source[point], first_source[point + 1]
        if previous[point] >= 0:
            when = replayed[previous[point]] + cost[point]
        else:
            when = float(time[point]) if first == last else 0.0
        for edge in range(first, last):
            when = max(when, replayed[sources[edge]] + lag[point])
        replayed[point] = when
    return replayed
