"""Find the steps of a training job. Its author counts optimizer steps, however many layers repeat inside each."""

import numpy as np

from mpiprof.analysis.loop.sequence import ranges_of
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import choose_window
from mpiprof.analysis.training import pytorch
from mpiprof.analysis.training.passes import PassFinder
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace


class TrainingSteps:
    """Finds the steps on the host of any rank, in the whole run."""

    def __init__(self, trace: Trace, timeline: Timeline) -> None:
        self._trace = trace
        self._timeline = timeline
        self._whole_run = choose_window(trace, timeline.axis, None)
        self._passes = PassFinder(trace, timeline)
        self._is_profiler_step = trace.events.names.map(pytorch.is_profiler_step)
        self._is_optimizer_step = trace.events.names.map(pytorch.is_optimizer_step)

    def edges(self, rank: int) -> Array:
        """Return when the host begins each step and when it ends the last. A rank that does not train has no edges.

        Without a range for each step, a step runs from one optimizer's end to the next. So the first is left out. It
        loads the kernels and is no usual step anyway, unless a capture has cut it.
        """
        ranges = Spans.of()
        if self._is_profiler_step.any() or self._is_optimizer_step.any():
            ranges = ranges_of(self._trace, self._timeline, self._whole_run, rank)

        steps = ranges[self._is_profiler_step[ranges.name]]
        if len(steps) >= thresholds.MIN_STEPS:
            return np.append(np.sort(steps.start), steps.end.max())

        ends = _ends_of_one_optimizer(ranges[self._is_optimizer_step[ranges.name]])
        return ends if len(ends) else self._passes.of_rank(rank).step_ends()

    def edges_of_all(self, example: Array) -> Array:
        """Return a row of edges for each rank. A rank whose steps are not those of the example gets the example.

        Hosts run ahead of their GPUs, each by another amount. So no one moment parts the same steps on all of them.
        """
        rows = [self.edges(rank) for rank in range(self._trace.size)]
        return np.array([edges if len(edges) == len(example) else example for edges in rows])


def may_have_other_loop(trace: Trace, rank: int, edges: Array) -> bool:
    """Whether a rank does so much beside the training steps with these edges that its main loop may lie there.

    A simulation can train a small model before or after its time steps, and a CUDA graph follows a few ordinary steps.
    What a training job does before its steps is start-up, however often it repeats.
    """
    launches = trace.events.gpu_ops.launch[trace.rows_of_rank("gpu_ops", rank)]
    if (launches > edges[-1]).sum() > (launches <= edges[-1]).sum():
        return True
    calls = trace.events.calls[trace.rows_of_rank("calls", rank)]
    is_inside = (calls.start >= edges[0]) & (calls.start <= edges[-1])
    is_mpi = trace.events.names.map(lambda name: operations.is_mpi(name) and operations.uses_network(name))[calls.name]
    return bool((is_mpi & ~is_inside).sum() > is_inside.sum())


def _ends_of_one_optimizer(optimizer_steps: Spans) -> Array:
    """Return the ends of the steps of the optimizer that ends last. One optimizer can wrap or follow another."""
    if len(optimizer_steps) == 0:
        return optimizer_steps.end
    last_name = optimizer_steps.name[optimizer_steps.end.argmax()]
    return np.sort(optimizer_steps.end[optimizer_steps.name == last_name])
