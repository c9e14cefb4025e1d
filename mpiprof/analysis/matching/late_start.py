"""Correct the ordinals of captures that began mid-run, where one rank's n-th recorded call is not another's n-th.

The correction is a *shift*, which is added to a rank's ordinals. For two ranks, the first of these rules that applies
gives the shift:

1. If both captures hold `MPI_Init`, no call is missing at the start, and the shift is 0.
2. If both hold `MPI_Finalize`, their last calls belong together, so the shift is the difference of their counts.
3. A root can run ahead of the other members, so the times of a broadcast or reduction say little. But all members call
   a communicator's collectives in one order. So if the two ranks met in an N-to-N collective of that communicator, the
   shift is the difference of their counts up to that one.
4. Otherwise, the shift is the one that fits the calls' times best.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.matching.message_ends import MessageEnds
from mpiprof.analysis.thresholds import matching as thresholds
from mpiprof.columnar.arrays import group_ids, group_min, latest_before, pick, take
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.events import Role
from mpiprof.trace.merged import Trace
from mpiprof.trace.operations import Pattern


@dataclass(frozen=True)
class Captures:
    """How much of the run each rank's capture holds. The arrays have a row for each rank."""

    has_init: Array
    has_finalize: Array
    last_event: Array  # empty if all ranks have MPI_Init, since nothing needs it then

    @classmethod
    def of(cls, trace: Trace) -> "Captures":
        has_init = trace.ranks_with(trace.inits)
        last_event = np.zeros(0) if has_init.all() else trace.extents[1]
        return cls(has_init, trace.ranks_with(trace.finalizes), last_event)


class _CallTimes(NamedTuple):
    """When one rank entered and left each collective of a series, on its host's clock."""

    start: Array
    end: Array


def collective_shifts(trace: Trace, rows: Array, series: Array) -> Array:
    """Return what to add to the ordinal of each of these transfers. The lowest rank of each series is the reference."""
    shifts = np.zeros(len(rows), np.int32)
    if len(rows) == 0:
        return shifts
    finder = _ShiftFinder(trace, rows)
    pairs = list(_with_references(series, finder.rank))
    for places, reference in sorted(pairs, key=lambda pair: finder.pattern[pair[0][0]] != Pattern.ALL):
        shifts[places] = finder.shift(places, reference)
    return shifts


def _with_references(series: Array, rank: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the places of each rank's calls in each series, with those of the series' lowest rank."""
    reference = None
    for places in _places_by_group(group_ids(series, rank)):
        if reference is None or series[reference[0]] != series[places[0]]:
            reference = places
        else:
            yield places, reference


class _ShiftFinder:
    """Applies the rules to parts of collectives. It must be given the N-to-N collectives first."""

    def __init__(self, trace: Trace, rows: Array) -> None:
        self._has_init = trace.ranks_with(trace.inits)
        self._has_finalize = trace.ranks_with(trace.finalizes)
        _, self._host_of_rank = trace.hosts()
        calls = trace.events.calls
        transfers = trace.events.transfers
        posted = transfers.posted.take(rows)
        done = transfers.done.take(rows)
        self.rank = take(calls.rank, posted)
        self.pattern = trace.events.names.map(operations.pattern, np.int8)[take(transfers.operation, rows)]
        self._comm = take(transfers.comm, rows)
        self._on_gpu = take(calls.gpu_op, posted) >= 0
        self._start = calls.start.take(posted)
        self._end = calls.end[np.where(done >= 0, done, posted)]
        # By communicator, rank and reference rank: the places of their two parts in one collective.
        self._meetings: dict[tuple[int, ...], tuple[int, int]] = {}

    def shift(self, places: Array, reference: Array) -> int:
        """Return the shift of one rank's calls in a series against those of the reference rank."""
        both_ranks = [self.rank[places[0]], self.rank[reference[0]]]
        if self._has_init[both_ranks].all():
            return 0
        if self._has_finalize[both_ranks].all():
            return len(reference) - len(places)
        pattern = self.pattern[places[0]]
        pair = (self._comm[places[0]], *both_ranks)
        if pattern in (Pattern.FROM_ROOT, Pattern.TO_ROOT):
            if meeting := self._meetings.get(pair):
                return int(np.searchsorted(reference, meeting[1]) - np.searchsorted(places, meeting[0]))
            if self._on_gpu[places[0]] and len(places) == len(reference):  # NCCL has no MPI_Init to go by
                return 0
        shift = _shift_by_time(
            _CallTimes(self._start[places], self._end[places]),
            _CallTimes(self._start[reference], self._end[reference]),
            same_clock=self._host_of_rank[both_ranks[0]] == self._host_of_rank[both_ranks[1]],
        )
        paired = range(max(0, -shift), min(len(places), len(reference) - shift))
        if pattern == Pattern.ALL and paired:
            self._meetings.setdefault(pair, (places[paired[0]], reference[paired[0] + shift]))
        return shift


def _places_by_group(groups: Array) -> list[Array]:
    """Return the places of each group's rows, in order."""
    group_ends = np.cumsum(np.bincount(groups))
    return np.split(np.argsort(groups, kind="stable"), group_ends[:-1])


def _shift_by_time(calls: _CallTimes, reference: _CallTimes, same_clock: bool) -> int:
    """Return the shift that pairs a rank's calls best with those of the reference rank."""
    equally_many = len(calls.start) == len(reference.start)
    if equally_many and same_clock:
        overlap = (calls.start <= reference.end) & (reference.start <= calls.end)
        if overlap.all():
            return 0
    guess = _shift_if_clocks_agree(calls, reference)
    if same_clock:
        return guess

    def scatter(shift: int) -> float:
        return _exit_scatter(calls.end, reference.end, shift)

    nearby = range(guess - thresholds.MAX_SHIFT_FROM_GUESS, guess + thresholds.MAX_SHIFT_FROM_GUESS)
    nearest_first = sorted(nearby, key=lambda shift: abs(shift - guess))  # so that the nearest wins a tie
    best = min([*nearest_first, 0], key=scatter)
    if equally_many and scatter(0) <= thresholds.UNSHIFTED_SCATTER_FACTOR * scatter(best):
        return 0
    return best


def _shift_if_clocks_agree(calls: _CallTimes, reference: _CallTimes) -> int:
    """Return the usual shift if each call's partner is the last one that was entered before the call ended."""
    partner = np.searchsorted(reference.start, calls.end, side="right") - 1
    in_both_captures = (partner >= 0) & (calls.start <= reference.end[-1])
    if not in_both_captures.any():
        return len(reference.start)  # which pairs no call
    shifts = partner - np.arange(len(partner))
    return int(np.median(shifts[in_both_captures]))


def _exit_scatter(exits: Array, reference_exits: Array, shift: int) -> float:
    """Return how much the difference of two ranks' exits changes from call to call, or inf if too few calls pair up.

    Ranks leave a collective together, so with the right shift the difference is constant, whatever their clocks say.
    """
    paired = np.arange(max(0, -shift), min(len(exits), len(reference_exits) - shift))[: thresholds.MAX_PAIRS_COMPARED]
    wanted_pairs = max(thresholds.MIN_PAIRED_CALLS, int(len(exits) * thresholds.MIN_PAIRED_SHARE))
    if len(paired) < min(wanted_pairs, len(exits), len(reference_exits)):
        return np.inf
    if len(paired) <= 1:
        return 0.0
    difference = exits[paired] - reference_exits[paired + shift]
    return float(np.abs(np.diff(difference)).mean())


def message_shifts(
    ends: MessageEnds, captures: Captures, channel: Array, ordinal: Array, surplus: Array, clocks_aligned: bool
) -> tuple[Array, Array]:
    """Return what to add to each end's ordinal, and for each end whether that is certain. Sends are never shifted.

    `surplus` says for each channel how many more messages were sent than received.
    """
    both_have_init = captures.has_init[ends.rank] & pick(captures.has_init, ends.peer, False)
    both_have_finalize = captures.has_finalize[ends.rank] & pick(captures.has_finalize, ends.peer, False)
    by_time = np.zeros(len(surplus), np.int64)
    if clocks_aligned:
        by_time = _channel_shifts_by_time(ends, captures, channel, ordinal, surplus)
    shift = np.where(both_have_finalize, surplus[channel], by_time[channel])
    shift[(ends.role == Role.SEND) | both_have_init] = 0
    return shift, both_have_init | both_have_finalize | clocks_aligned


def _channel_shifts_by_time(
    ends: MessageEnds, captures: Captures, channel: Array, ordinal: Array, surplus: Array
) -> Array:
    """Return for each channel the largest shift with which no message arrives before it was sent."""
    is_send = ends.role == Role.SEND
    # A receive that ends after the sender's capture may have taken a send that was not recorded.
    in_senders_capture = (ends.done_at >= 0) & (ends.done_at <= pick(captures.last_event, ends.peer))
    receives = np.flatnonzero(~is_send & in_senders_capture)
    latest_send = latest_before(channel[is_send], ends.posted_at[is_send], channel[receives], ends.done_at[receives])
    largest_shift = pick(ordinal[is_send], latest_send) - ordinal[receives]

    unlimited = len(ends)  # above any real shift
    shift = group_min(channel[receives], largest_shift, len(surplus), unlimited)
    return np.where(shift == unlimited, surplus, shift)
