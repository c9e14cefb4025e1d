"""Find how many events make one step, by laying a rank's events over themselves at each distance."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.loop.sequence import Sequence
from mpiprof.analysis.thresholds import loop as thresholds
from mpiprof.columnar.arrays import group_ids
from mpiprof.columnar.table import Array


@dataclass(frozen=True)
class Step:
    """A typical step: for each of its events, the token and the median weight."""

    tokens: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.tokens)


def typical_step(sequence: Sequence, least_event_share: float = thresholds.STEP_EVENT_SHARE_OF_BEST) -> Step | None:
    """Return the events that the rank repeats, or None if it has no rhythm.

    The step is the shortest that repeats `least_event_share` of the events that the best period does.
    """
    if len(sequence) < thresholds.MIN_STEPS:
        return None
    middle = sequence[_around_middle(sequence)]
    # What happens fewer times than a loop has steps, such as reading the input, must not outweigh the loop.
    heaviest_repeated = np.sort(middle.weight)[-thresholds.MIN_STEPS]
    weights = np.minimum(middle.weight, heaviest_repeated) + 1
    period = _period(middle.token, weights, least_event_share)
    if period is None:
        return None
    step = _step_of_length(period, middle.token, weights)
    return None if step is None else _without_own_repeats(step)


def _around_middle(sequence: Sequence) -> slice:
    """Choose the events to compare: those around the middle of the rank's time, without its longest pauses."""
    weights = sequence.weight
    heaviest_repeated = np.partition(weights, -thresholds.MIN_STEPS)[-thresholds.MIN_STEPS]
    reached = np.cumsum(np.minimum(weights, heaviest_repeated))
    middle = int(np.searchsorted(reached, reached[-1] / 2))
    first = max(min(middle - thresholds.EVENTS_COMPARED // 2, len(sequence) - thresholds.EVENTS_COMPARED), 0)
    return slice(first, first + thresholds.EVENTS_COMPARED)


def _period(tokens: Array, weights: Array, least_event_share: float) -> int | None:
    """Return the number of events in a step."""
    longest = min(thresholds.MAX_EVENTS_IN_STEP, len(tokens) // thresholds.MIN_STEPS)
    repeated_events = np.zeros(longest + 1)
    repeated_work = np.zeros(longest + 1)
    for period in range(1, longest + 1):
        alike = tokens[period:] == tokens[:-period]
        repeated_events[period] = np.count_nonzero(alike) / len(alike)
        if repeated_events[period]:
            repeated_work[period] = (np.minimum(weights[period:], weights[:-period]) * alike).sum()
    repeated_work /= weights.sum()
    best = int(repeated_work.argmax())
    if repeated_work[best] < thresholds.MIN_REPEATED_WORK_SHARE:
        return None

    enough_work = repeated_work >= thresholds.STEP_WORK_SHARE_OF_BEST * repeated_work[best]
    enough_events = repeated_events >= least_event_share * repeated_events[enough_work].max()
    shortest = int(np.argmax(enough_work & enough_events))
    for period in range(shortest + 1, min(thresholds.MAX_PHASES_IN_STEP * shortest + 1, longest) + 1):
        if repeated_work[period] >= repeated_work[shortest] + thresholds.PHASES_WORK_GAIN:
            return period
    return shortest


def _step_of_length(period: int, tokens: Array, weights: Array) -> Step | None:
    """Return the most common stretch of events of this length that begins with its heaviest event."""
    stretches = np.lib.stride_tricks.sliding_window_view(weights, period)
    begins_heaviest = weights[: len(stretches)] >= stretches.max(axis=1)
    recurs = tokens[: len(stretches) - 1] == tokens[period:]
    firsts = np.flatnonzero(begins_heaviest[:-1] & recurs)
    if len(firsts) == 0:
        return None
    rows = firsts[:, None] + np.arange(period)
    kind_of_stretch = group_ids(*tokens[rows].T)
    most_common = rows[kind_of_stretch == np.bincount(kind_of_stretch, weights[firsts]).argmax()]
    return Step(tokens[most_common[0]], np.median(weights[most_common], axis=0))


def _without_own_repeats(step: Step) -> Step:
    """Return the first part of a step that only repeats that part.

    If steps have 9 events in one half of a run and 12 in the other, a period of 36 events fits best, and is no step.
    """
    for length in range(1, len(step) // 2 + 1):
        if len(step) % length or (step.tokens != np.roll(step.tokens, length)).any():
            continue
        repeated_work = np.minimum(step.weights, np.roll(step.weights, length)).sum()
        if repeated_work >= thresholds.OWN_REPEAT_WORK_SHARE * step.weights.sum():
            return Step(step.tokens[:length], step.weights[:length])
    return step
