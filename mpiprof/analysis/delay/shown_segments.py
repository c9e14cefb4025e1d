"""Give the loop that charges the waits what it reads of the timeline.

That loop goes through the run in the order of time. In a shared merge, each worker therefore takes a *slab*: one
stretch of time on all ranks. The slabs are run in turn, and each has excerpts in place of the whole columns.
"""

from dataclasses import dataclass
from typing import NamedTuple

from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.columnar.compiled import unsigned
from mpiprof.columnar.excerpts import Rows
from mpiprof.columnar.table import Array


class ShownSegments(NamedTuple):
    """What each segment shows. The pairs hold a column of the host's view and of the GPU's."""

    span: int
    wait_activity: int
    bounds: Array
    activity: tuple[Array, Array]
    waits_in: tuple[Array, Array]
    interval_of_call: Array


@dataclass(frozen=True)
class SlabTimeline:
    """The timeline for some segments, and the wait intervals that those segments show."""

    shown: ShownSegments
    intervals: Rows

    @classmethod
    def of(cls, timeline: Timeline, interval_of_call: Array, segments: Rows) -> "SlabTimeline":
        host, gpu = timeline.views
        waits_in = excerpts_of_views(segments, host.waits_in, gpu.waits_in)
        calls = segments.pointed_to_by(waits_in[0])
        if waits_in[1] is not waits_in[0]:
            calls |= segments.pointed_to_by(waits_in[1])
        host_activity, gpu_activity = excerpts_of_views(segments, host.activity, gpu.activity)
        shown = ShownSegments(
            span=timeline.axis.span,
            wait_activity=timeline.wait_activity,
            bounds=segments.and_next_row().excerpt_of(timeline.bounds),
            activity=(unsigned(host_activity), unsigned(gpu_activity)),
            waits_in=waits_in,
            interval_of_call=calls.excerpt_of(interval_of_call),
        )
        return cls(shown, calls.pointed_to_by(shown.interval_of_call))


def excerpts_of_views(segments: Rows, of_host: Array, of_gpu: Array) -> tuple[Array, Array]:
    """Return excerpts of a column of both views. Without a GPU the two are one."""
    host_excerpt = segments.excerpt_of(of_host)
    return host_excerpt, host_excerpt if of_gpu is of_host else segments.excerpt_of(of_gpu)
