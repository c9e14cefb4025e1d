"""Find the steps of a training job. Its author counts optimizer steps, however many layers repeat inside each."""

import numpy as np

from mpiprof.analysis.loop.sequence import ranges_of
from mpiprof.analysis.loop.steps import without_pauses
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.training import pytorch
from mpiprof.analysis.training.passes import PassFinder
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace


def training_step_edges(trace: Trace, timeline: Timeline, window: Window, rank: int) -> Array | None:
    """Return when the host begins each step and when it ends the last, or None if the rank does not train."""
    names = trace.events.names
    is_profiler_step = names.map(pytorch.is_profiler_step)
    is_optimizer_step = names.map(pytorch.is_optimizer_step)
    ranges = Spans.of()
    if is_profiler_step.any() or is_optimizer_step.any():
        ranges = ranges_of(trace, timeline, window, rank)

    steps = ranges[is_profiler_step[ranges.name]]
    if len(steps) >= thresholds.MIN_STEPS:
        return np.append(np.sort(steps.start), steps.end.max())

    ends = _ends_of_one_optimizer(ranges[is_optimizer_step[ranges.name]])
    if len(ends) == 0:
        ends = PassFinder(trace, timeline).of_rank(rank).step_ends()
        ends = ends[window.holds(np.full(len(ends), rank), ends)]
    ends = ends[without_pauses(np.diff(ends))]
    if len(ends) < thresholds.MIN_STEPS:
        return None
    # Nothing marks the start of the first step, which also loads the kernels. Only a usual step's length of it counts.
    start = max(ends[0] - int(np.median(np.diff(ends))), window.first_moment)
    return np.append(start, ends)


def _ends_of_one_optimizer(optimizer_steps: Spans) -> Array:
    """Return the ends of the steps of the optimizer that ends last. One optimizer can wrap or follow another."""
    if len(optimizer_steps) == 0:
        return optimizer_steps.end
    last_name = optimizer_steps.name[optimizer_steps.end.argmax()]
    return np.sort(optimizer_steps.end[optimizer_steps.name == last_name])
