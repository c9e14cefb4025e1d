"""The chain of work, across ranks, that has no waiting in it and so sets the run's length."""

import numpy as np

from mpiprof.analysis.blame import Delays
from mpiprof.analysis.compiled import for_rows
from mpiprof.analysis.timeline import Timeline
from mpiprof.analysis.window import Window
from mpiprof.trace.table import Array


def critical_path(timeline: Timeline, delays: Delays, window: Window, calls: int) -> tuple[Array, Array]:
    """For each segment: its time on the path, and the activity that it shows there."""
    span = timeline.tape.span
    delay_of = np.full(calls + 1, -1)
    delay_of[delays.call] = np.arange(len(delays))
    last = window.ends[np.argmax(window.ends % span)]
    return for_rows(_walk_back, len(timeline.bounds) // 4)(
        last, (window.starts % span).min(), span, timeline.bounds, timeline.activity, timeline.waits_in,
        delay_of, delays.late, delays.view,
    )  # fmt: skip


def _walk_back(
    now: int, begin: int, span: int, bounds: Array, activity: Array, waits_in: Array, delay_of: Array,
    late: Array, views: Array,
) -> tuple[Array, Array]:  # fmt: skip
    on_path, shown = np.zeros(len(bounds) - 1), np.zeros(len(bounds) - 1, np.int64)
    segment, view, jumps = np.searchsorted(bounds, now) - 1, 0, 0
    while now % span > begin:
        delay = delay_of[waits_in[view, segment]]
        if delay >= 0 and jumps < 64:  # with a clock error, ranks can seem to wait in a circle
            now, view, jumps = late[delay] * span + now % span, views[delay], jumps + 1
            segment = np.searchsorted(bounds, now) - 1
        else:
            earlier = max(bounds[segment], now - now % span + begin)
            on_path[segment] += now - earlier
            shown[segment] = activity[view, segment]
            now, segment, jumps = earlier, segment - 1, 0
    return on_path, shown
