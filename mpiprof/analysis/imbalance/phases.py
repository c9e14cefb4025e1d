"""Place occurrences and delays in the start-up, the main loop or the tear-down."""

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate, Outskirts
from mpiprof.analysis.imbalance.occurrences import Occurrences
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.columnar.arrays import pick
from mpiprof.columnar.parallel import stretches
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import DelayPattern, Phase


def steps_of(loop: Loop, occurrences: Occurrences) -> Array:
    """Return the step that holds the middle of each occurrence. Ranks begin a step at slightly different times."""
    step = np.empty(len(occurrences), np.int32)
    for rows in stretches(len(occurrences)):  # so that the temporary arrays stay short
        step[rows] = _steps_in(loop, occurrences[rows])
    return step


def _steps_in(loop: Loop, occurrences: Occurrences) -> Array:
    middle = occurrences.start + occurrences.duration / 2
    step = loop.step_on_host_at(occurrences.rank, middle)
    if loop.host_edges is None:
        return step
    return np.where(occurrences.gpu_name < 0, step, loop.step_at(middle))


def outskirts_of(run: BlamedRun, occurrences: Occurrences) -> Outskirts:
    """Mark the occurrences before and after the main loop. Without a loop, those that begin early are the start-up."""
    if run.loop:
        step = steps_of(run.loop, occurrences)
        return Outskirts(early=step < 0, late=step >= run.loop.steps)

    until = run.window.first_moment + thresholds.START_UP_TIME_SHARE * run.window.length()
    # A start-up is followed by more.
    first_call = run.trace.first_rows["calls"]
    latest_call = first_call[1:] - thresholds.MIN_CALLS_AFTER_START_UP
    latest_time = pick(run.trace.events.calls.start, np.where(latest_call >= first_call[:-1], latest_call, -1))
    early = occurrences.start <= np.minimum(until, latest_time).take(occurrences.rank)
    return Outskirts(early=early, late=np.zeros(len(occurrences), bool))


def phase_of(loop: Loop | None, candidate: CauseCandidate) -> Phase | None:
    """Return the phase that holds most of a candidate's excess."""
    if loop is None:
        return None
    delayed = np.flatnonzero(candidate.excess > 0)
    step = steps_of(loop, candidate.profile.occurrences[delayed])
    phase = (step >= 0).astype(int) + (step >= loop.steps)
    costliest = np.bincount(phase, candidate.excess[delayed], 3).argmax()
    return (Phase.START_UP, Phase.MAIN_LOOP, Phase.TEAR_DOWN)[costliest]


def excess_by_step(loop: Loop, occurrences: Occurrences, excess: Array) -> Array:
    """Return the excess in each step of the loop."""
    rows = np.flatnonzero(excess)
    step = steps_of(loop, occurrences[rows])
    return np.bincount(step + 1, excess[rows], loop.steps + 2)[1:-1]


def count_late_steps(excess_in_step: Array) -> int:
    """Count the steps that have a notable part of the excess."""
    return int((excess_in_step > thresholds.LATE_STEP_SHARE * max(excess_in_step.mean(), 0)).sum())


def is_in_most_steps(loop: Loop | None, candidate: CauseCandidate) -> bool:
    """Whether a delay is steady, or at least comes in most steps."""
    if loop is None or candidate.pattern is not DelayPattern.INTERMITTENT:
        return candidate.pattern is DelayPattern.STEADY
    late_steps = count_late_steps(excess_by_step(loop, candidate.profile.occurrences, candidate.excess))
    return late_steps >= thresholds.STEADY_STEPS_SHARE * loop.steps
