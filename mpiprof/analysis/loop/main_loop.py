"""Find a run's main loop: the repeating part, between its start-up and its tear-down.

The loop is sought on one typical rank, since all ranks keep the same pace. A training job's steps are its
optimizer's. In other programs, an NVTX range that fills each step says what the author calls a step. Without one, a
step is the shortest stretch of calls and work that the rank repeats.
"""

import logging
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.loop.outer_loop import outer_step_edges
from mpiprof.analysis.loop.period import typical_step
from mpiprof.analysis.loop.sequence import Sequence, ranges_of, sequence_of
from mpiprof.analysis.loop.steps import step_edges, without_pauses
from mpiprof.analysis.loop.training_steps import TrainingSteps, may_have_other_loop
from mpiprof.analysis.thresholds import loop as thresholds
from mpiprof.analysis.thresholds import training as training_thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar.arrays import count_up_to, group_sum, pick
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
    """The steps of the main loop, in nanoseconds on the run's common clock."""

    edges: Array  # when each step begins, and when the last one ends
    host_edges: Array | None = None  # only of a training job: a row for each rank, with the edges on its host

    @property
    def steps(self) -> int:
        return len(self.edges) - 1

    @property
    def start(self) -> int:
        return int(self.edges[0])

    @property
    def end(self) -> int:
        return int(self.edges[-1])

    @property
    def length(self) -> int:
        return self.end - self.start

    def step_at(self, times: Array) -> Array:
        """Return the step that holds each time: -1 before the loop, and the number of steps after it."""
        return count_up_to(self.edges, times.astype(np.int64, copy=False)) - 1

    def step_on_host_at(self, ranks: Array, times: Array) -> Array:
        """Return the same as `step_at` for the hosts of some ranks, which can be steps ahead of their GPUs."""
        if self.host_edges is None:
            return self.step_at(times)
        # The ranks' edges are laid end to end, so that one search serves them all.
        span = int(max(self.host_edges.max(), times.max(initial=0))) + 1
        lanes = np.arange(len(self.host_edges)) * span
        reached = count_up_to((self.host_edges + lanes[:, None]).ravel(), lanes[ranks] + times.astype(np.int64))
        return reached - ranks * len(self.edges) - 1


def find_main_loop(trace: Trace, timeline: Timeline, window: Window) -> Loop | None:
    """Return the run's main loop, or None if it has none."""
    by_work = np.argsort(timeline.shares.useful, kind="stable")
    busiest = int(by_work[-1])
    # A typical rank has no extra tasks, such as output. The busiest is tried next, in case most ranks are idle.
    ranks_to_try = [int(by_work[len(by_work) // 2]), busiest]

    # The busiest rank sets a training job's pace. The other stages of a pipeline can be many steps ahead or behind.
    steps = TrainingSteps(trace, timeline)
    host_edges = steps.edges(busiest)
    if len(host_edges) == 0 or host_edges[-1] <= window.first_moment:
        return _repeating_loop(trace, timeline, window, ranks_to_try)

    training = _training_loop(steps, host_edges, _when_gpu_is_done(trace, busiest, host_edges), window)
    if may_have_other_loop(trace, busiest, host_edges):
        other = _repeating_loop(trace, timeline, window, ranks_to_try)
        if training is None or (other is not None and other.length > training.length):
            return other
    # With too few steps there is no loop. What repeats in them is only the model's layers.
    return training


def _training_loop(steps: TrainingSteps, host_edges: Array, edges: Array, window: Window) -> Loop | None:
    """Return the training steps in the window, if there are enough. The edges are one rank's, on its host and GPU."""
    steps_kept = np.arange(len(edges))[without_pauses(np.diff(edges))][:-1]  # compiling can take the first few steps
    is_inside = _is_step_inside(edges, window) | _is_step_inside(host_edges, window)
    steps_kept = steps_kept[is_inside[steps_kept]]
    if len(steps_kept) < training_thresholds.MIN_STEPS:
        return None
    log.debug("The run has a training loop of %d steps", len(steps_kept))
    kept = slice(steps_kept[0], steps_kept[-1] + 2)
    return Loop(edges[kept], steps.edges_of_all(host_edges)[:, kept])


def _is_step_inside(edges: Array, window: Window) -> Array:
    """Return for each step whether nearly all of it lies between the window's first and last moment."""
    inside_ns = np.diff(edges.clip(window.first_moment, window.last_moment))
    return (inside_ns > 0) & (inside_ns >= training_thresholds.MIN_WHOLE_STEP_SHARE * np.diff(edges))


def _repeating_loop(trace: Trace, timeline: Timeline, window: Window, ranks: list[int]) -> Loop | None:
    """Return the loop of the first of these ranks whose calls, ranges or kernels show one."""
    for rank in dict.fromkeys(ranks):
        loop = _loop_on_rank(trace, timeline, window, rank)
        if loop:
            log.debug("Rank %d shows a main loop of %d steps", trace.ranks[rank].number, loop.steps)
            return loop
    return None


def _loop_on_rank(trace: Trace, timeline: Timeline, window: Window, rank: int) -> Loop | None:
    sequence, on_host = sequence_of(trace, timeline, window, rank)
    edges = _edges_of_repeated_events(sequence)
    least_length = 0 if edges is None else thresholds.RANGE_LOOP_SHARE * (edges[-1] - edges[0])
    by_range = _edges_of_filling_range(ranges_of(trace, timeline, window, rank), least_length)
    if by_range is not None:
        edges = by_range
    if edges is None:
        return None
    if on_host or by_range is not None:
        edges = np.append(edges[0], _when_gpu_is_done(trace, rank, edges[1:]))
    loop = Loop(edges)
    objection = _objection(loop, sequence, window)
    if objection:
        log.debug("The %d steps of rank %d are no main loop: %s", loop.steps, trace.ranks[rank].number, objection)
        return None
    return loop


def _edges_of_repeated_events(sequence: Sequence) -> Array | None:
    step = typical_step(sequence)
    if step is None:
        return None
    around_solver = outer_step_edges(sequence, step)
    return step_edges(sequence, step) if around_solver is None else around_solver


def _edges_of_filling_range(ranges: Spans, least_length: float) -> Array | None:
    """Return the steps that the longest repeated NVTX range marks, if it fills them."""
    if len(ranges) == 0:
        return None
    is_repeated = np.bincount(ranges.name) >= thresholds.MIN_STEPS
    time = group_sum(ranges.name, ranges.duration, 0) * is_repeated
    if not time.any():
        return None
    repeats = ranges[ranges.name == time.argmax()]
    repeats = repeats[np.argsort(repeats.start, kind="stable")]
    # A pause is long beside a step, and not only beside the moments between the other ranges.
    gaps = repeats.start[1:] - repeats.end[:-1]
    repeats = repeats[without_pauses(gaps + np.median(repeats.duration))]
    if len(repeats) < thresholds.MIN_STEPS:
        return None
    edges = np.append(repeats.start, repeats.end[-1])
    fills_steps = np.median(repeats.duration) >= thresholds.RANGE_FILLS_STEP_SHARE * np.median(np.diff(edges))
    return edges if fills_steps and edges[-1] - edges[0] >= least_length else None


def _when_gpu_is_done(trace: Trace, rank: int, edges: Array) -> Array:
    """Move each edge of a step to when the GPU has done what was launched until then. A host can run far ahead."""
    ops = trace.events.gpu_ops[trace.rows_of_rank("gpu_ops", rank)]
    ops = ops[np.argsort(ops.launch, kind="stable")]
    done = pick(np.maximum.accumulate(ops.end), np.searchsorted(ops.launch, edges) - 1, 0)
    return np.maximum(edges, done)


def _objection(loop: Loop, sequence: Sequence, window: Window) -> str | None:
    """Say why these steps are not the run's main loop, for the log."""
    lengths = np.diff(loop.edges)
    is_regular = lengths <= thresholds.REGULAR_STEP_FACTOR * np.median(lengths)
    if loop.length <= 0 or lengths[is_regular].sum() < thresholds.MIN_REGULAR_SHARE * loop.length:
        return "most of their time is in a few long steps"
    share_of_window = loop.length / max(window.length(), 1)
    if share_of_window >= thresholds.MAIN_LOOP_TIME_SHARE:
        return None
    if share_of_window < thresholds.SHORT_LOOP_TIME_SHARE:
        return "they are too short"
    inside = (sequence.start >= loop.start) & (sequence.start <= loop.end)
    if inside.sum() < thresholds.SHORT_LOOP_EVENT_SHARE * len(sequence):
        return "most of the time and many of the calls lie outside them"
    in_calls = (sequence.end - sequence.start)[inside].sum()
    if in_calls > (1 - thresholds.SHORT_LOOP_WORK_SHARE) * loop.length:
        return "they are short, and hold no work"
    return None
