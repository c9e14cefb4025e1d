"""Cut a rank's events into steps, given a typical step.

Real steps differ: one in twenty rebuilds the neighbour lists, and one in a hundred prints. So the steps are counted by
one event that each step has once, the marker, and not by the number of events.
"""

import numpy as np

from mpiprof.analysis.loop.period import Step
from mpiprof.analysis.loop.sequence import Sequence
from mpiprof.analysis.thresholds import loop as thresholds
from mpiprof.columnar.arrays import run_starts
from mpiprof.columnar.table import Array


def step_edges(sequence: Sequence, step: Step) -> Array | None:
    """Return when each step begins and when the last one ends, or None if there are too few steps."""
    place, markers = find_markers(sequence, step)
    if len(markers) < thresholds.MIN_STEPS:
        return None
    markers = markers[without_pauses(np.diff(sequence.end[markers]))]
    if len(markers) < thresholds.MIN_STEPS:
        return None

    # The loop begins with the first event that fits it, and so does each of its steps.
    before_marker = _fitting_events(sequence, step, place, markers[0], direction=-1)
    after_marker = _fitting_events(sequence, step, place, markers[-1], direction=1)
    after_marker = min(after_marker, len(step) - 1 - before_marker)
    starts = np.maximum.accumulate(sequence.since[np.maximum(markers - before_marker, 0)])
    edges = np.append(starts, sequence.end[markers[-1] + after_marker])

    # Where no call ends the set-up, the first step holds it.
    lengths = np.diff(edges)
    if lengths[0] > thresholds.PAUSE_FACTOR * lengths[1:].max():
        edges[0] = edges[1] - np.median(lengths)
    return edges


def find_markers(sequence: Sequence, step: Step) -> tuple[int, Array]:
    """Return the marker's place in the typical step, and the events that are markers."""
    for place in np.argsort(-step.weights, kind="stable").tolist():
        token = step.tokens[place]
        is_rival = step.tokens == token
        is_rival[place] = False
        rival_weight = step.weights[is_rival].max(initial=0)
        if step.weights[place] < thresholds.MARKER_WORK_FACTOR * rival_weight:
            continue
        least_weight = np.sqrt(step.weights[place] * rival_weight)
        if place == 0:  # only the heaviest event's work is steady enough to go by
            least_weight = max(least_weight, thresholds.MIN_MARKER_WORK_SHARE * step.weights[place])
        alike = np.flatnonzero(sequence.token == token)
        markers = alike[sequence[alike].weight + 1 >= least_weight]
        if place == 0:
            markers = _with_stand_ins(sequence, step, markers)
        return place, _spaced_out(markers, len(step))

    # No event stands out, so a step is a fixed number of the heaviest event's kind.
    alike = np.flatnonzero(sequence.token == step.tokens[0])
    return 0, alike[:: np.count_nonzero(step.tokens == step.tokens[0])]


def _with_stand_ins(sequence: Sequence, step: Step, markers: Array) -> Array:
    """Add the events that mark the steps in those stretches of the loop that lack the marker.

    A rank that has nothing to exchange with a neighbour for a while leaves those calls out. The step's main work then
    comes before another of its calls.
    """
    main_work = step.weights[0]
    if main_work < thresholds.MARKER_WORK_FACTOR * step.weights[1:].max(initial=0):
        return markers
    is_heavy = sequence.weight * thresholds.STAND_IN_WORK_FACTOR >= main_work
    heavy = np.flatnonzero(is_heavy & np.isin(sequence.token, step.tokens))
    tokens = sequence.token[heavy]

    # A stand-in follows the main work in step after step. The call after an occasional task does not.
    follows_gap = np.diff(heavy, prepend=0) > thresholds.STAND_IN_EVENTS_FACTOR * len(step)
    stretch = np.cumsum(run_starts(tokens) | follows_gap)
    marking_tokens = np.union1d(tokens[np.bincount(stretch)[stretch] >= thresholds.MIN_STEPS], step.tokens[:1])
    return heavy[np.isin(tokens, marking_tokens)] if len(marking_tokens) > 1 else markers


def _spaced_out(markers: Array, period: int) -> Array:
    """Drop the markers that come too soon after another to begin a new step.

    A step with extra tasks, or with a lost time slice, can have a second event that looks like the marker.
    """
    least_distance = thresholds.MIN_STEP_EVENT_SHARE * period
    if (np.diff(markers) >= least_distance).all():
        return markers
    kept = [markers[0]]
    for marker in markers[1:].tolist():
        if marker - kept[-1] >= least_distance:
            kept.append(marker)
    return np.array(kept)


def without_pauses(gaps: Array) -> slice:
    """Given the gaps between markers, return the markers that no long pause separates from the loop.

    Programs often make the loop's call once or twice long before the loop, or after it.
    """
    searched = max(int(len(gaps) * thresholds.PAUSE_SEARCH_SHARE), 1)
    middle_gaps = gaps[searched:-searched]
    if len(middle_gaps) == 0:
        return slice(None)
    pauses = np.flatnonzero(gaps > thresholds.PAUSE_FACTOR * middle_gaps.max())
    first = int(pauses[pauses < searched].max(initial=-1)) + 1
    last = int(pauses[pauses >= searched].min(initial=len(gaps)))
    return slice(first, last + 1)


def _fitting_events(sequence: Sequence, step: Step, place: int, marker: int, direction: int) -> int:
    """Count the events next to a marker, backwards or forwards, that are those of the typical step."""
    longest_usual_work = thresholds.PAUSE_FACTOR * step.weights.sum()
    for distance in range(1, len(step)):
        event = marker + direction * distance
        if not 0 <= event < len(sequence):
            return distance - 1
        # Work lies before its event, so going backwards it is the work before the previous event that is crossed.
        crossed = event if direction > 0 else event + 1
        is_pause = sequence.start[crossed] - sequence.since[crossed] > longest_usual_work
        if is_pause or sequence.token[event] != step.tokens[(place + direction * distance) % len(step)]:
            return distance - 1
    return len(step) - 1
