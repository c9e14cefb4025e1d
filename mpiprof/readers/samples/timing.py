"""Work out how much of a thread's time each sample stands for.

A thread's time is split three ways, and no moment counts twice: blocked in an OS call, off its core, and running.
"""

from typing import NamedTuple, Self

import numpy as np

from mpiprof.columnar.arrays import containing, covered, distinct, union
from mpiprof.columnar.table import Array

BLOCKED_PIECE_NS = 10_000_000  # a long OS call is cut into samples of at most this length
# A CPU sample also stands for the time in the kernel that follows it, such as page faults, since the kernel is seldom
# sampled. A longer gap than this is more likely to be lost samples, and its rest is left without a call path.
LONGEST_SAMPLE_NS = 100_000_000


class Intervals(NamedTuple):
    """Sorted stretches of one thread's time that do not overlap."""

    start: Array
    end: Array

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64))

    def holding(self, times: Array) -> Array:
        """Return for each time the interval that holds it, or -1."""
        return containing(self.start, self.end, times)

    def joined_with(self, other: "Intervals") -> "Intervals":
        """Return the time that lies in either."""
        if len(self.start) == 0 or len(other.start) == 0:
            return self if len(self.start) else other
        return Intervals(*union(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end])))

    def without(self, other: "Intervals") -> "Intervals":
        """Return the time that lies in these intervals and not in the others."""
        edges = distinct(np.concatenate([*self, *other]))
        start, end = edges[:-1], edges[1:]
        kept = (self.holding(start) >= 0) & (other.holding(start) < 0)
        return Intervals(start[kept], end[kept])

    def at_least(self, length_ns: int) -> "Intervals":
        is_long = self.end - self.start >= length_ns
        return Intervals(self.start[is_long], self.end[is_long])


def time_until_next(times: Array, left_out: Intervals, last_ns: int) -> Array:
    """Return the time from each of a thread's sorted samples to the next, without the time that is left out."""
    until = np.append(times[1:], times[-1:] + last_ns)
    if len(left_out.start) == 0:
        return until - times
    return until - times - covered(left_out.start, left_out.end, times, until)


def cut_into_pieces(start: Array, end: Array, longest_ns: int) -> tuple[Array, Intervals]:
    """Cut each span into equal pieces. Return the row that each piece comes from, and the pieces."""
    counts = np.maximum(-((start - end) // longest_ns), 1)
    rows = np.repeat(np.arange(len(start)), counts)
    place = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    step = ((end - start) // counts)[rows]
    piece_start = start[rows] + place * step
    is_last = place == counts[rows] - 1
    return rows, Intervals(piece_start, np.where(is_last, end[rows], piece_start + step))


def fill_gaps(times: Array, period_ns: int) -> tuple[Array, Array]:
    """Add the samples that a Python sampler missed. Return each sample's time, and the row whose stack it has.

    The sampler has to wait while native code holds the GIL. The first sample after the wait still shows the line that
    called the native code, so the missed samples get that stack.
    """
    rows, pieces = cut_into_pieces(times, np.append(times[1:], times[-1:]), 2 * period_ns)
    was_missed = pieces.start > times[rows]
    return pieces.start, rows + was_missed


def usual_period(times: Array) -> int:
    """Return the usual time between a thread's sorted wall-clock samples."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return int(np.median(steps)) if len(steps) else BLOCKED_PIECE_NS
