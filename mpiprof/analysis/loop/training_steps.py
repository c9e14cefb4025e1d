"""Find the steps of a training job. Its author counts optimizer steps, however many layers repeat inside each."""

import numpy as np

from mpiprof.analysis.loop.sequence import ranges_of
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.training import pytorch
from mpiprof.analysis.training.passes import PassFinder
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace


class TrainingSteps:
    """Finds the steps on the host of any rank."""

    def __init__(self, trace: Trace, timeline: Timeline, window: Window) -> None:
        self._trace = trace
        self._timeline = timeline
        self._window = window
        self._passes = PassFinder(trace, timeline)
        self._is_profiler_step = trace.events.names.map(pytorch.is_profiler_step)
        self._is_optimizer_step = trace.events.names.map(pytorch.is_optimizer_step)

    def edges(self, rank: int) -> Array | None:
        """Return when the host begins each step and when it ends the last, or None if the rank does not train.

        Without a range for each step, a step runs from one optimizer's end to the next. So the first is left out. It
        loads the kernels and is no usual step anyway, unless a capture has cut it.
        """
        ranges = Spans.of()
        if self._is_profiler_step.any() or self._is_optimizer_step.any():
            ranges = ranges_of(self._trace, self._timeline, self._window, rank)

        steps = ranges[self._is_profiler_step[ranges.name]]
        if len(steps) >= thresholds.MIN_STEPS:
            return np.append(np.sort(steps.start), steps.end.max())

        ends = _ends_of_one_optimizer(ranges[self._is_optimizer_step[ranges.name]])
        if len(ends) == 0:
            ends = self._passes.of_rank(rank).step_ends()
            ends = ends[self._window.holds(np.full(len(ends), rank), ends)]
        return ends if len(ends) > thresholds.MIN_STEPS else None

    def edges_of_all(self, example: Array) -> Array:
        """Return a row of edges for each rank. A rank whose steps are not those of the example gets the example.

        Hosts run ahead of their GPUs, each by another amount. So no one moment parts the same steps on all of them.
        """
        rows = [self.edges(rank) for rank in range(self._trace.size)]
        return np.array([example if edges is None or len(edges) != len(example) else edges for edges in rows])


def _ends_of_one_optimizer(optimizer_steps: Spans) -> Array:
    """Return the ends of the steps of the optimizer that ends last. One optimizer can wrap or follow another."""
    if len(optimizer_steps) == 0:
        return optimizer_steps.end
    last_name = optimizer_steps.name[optimizer_steps.end.argmax()]
    return np.sort(optimizer_steps.end[optimizer_steps.name == last_name])
