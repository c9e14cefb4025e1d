"""Find the ranks that take part in one rank's N-to-N collectives, by the times of their calls.

Nobody leaves such a collective before all have entered, and all leave at about the same time. So another rank is a
member if for nearly each call it has a *witness*: a like call that runs at a moment when all other members are inside.

Other groups' calls overlap too, if they wait long or transfer long. So the ranks whose exits are nearest are tried
first. One that leaves much further away is first joined with its own nearest ranks. The two sets are one group only if
they still meet, and if their exits follow the last entry of both sets as closely as each follows its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.thresholds import matching as thresholds
from mpiprof.columnar.arrays import group_argmax, group_count, group_ids, nearest
from mpiprof.columnar.table import Array, Table, column

RowsByRank = dict[int, Array]  # rows of each rank's `Collectives`


@dataclass(frozen=True)
class Collectives(Table):
    """One rank's parts in N-to-N collectives of unknown groups, sorted by end."""

    row: Array = column(np.int64)  # among the rank's transfers that name no communicator
    lane: Array = column(np.int64)  # the stream or thread
    kind: Array = column(np.int64)  # the operation and the size, numbered alike on all ranks
    start: Array = column(np.int64)
    end: Array = column(np.int64)


class TimedRank(NamedTuple):
    """What the search needs of a rank."""

    host: str
    collectives: Collectives
    captured: tuple[int, int]  # the times between which its calls were recorded


class _Witnesses(NamedTuple):
    """Another rank's calls that may be the partners of some calls, one for each."""

    distance: float  # between the exits, on average
    rank: int
    rows: Array
    calls: Collectives
    is_captured: Array  # whether that rank was being traced at the time


class _Group:
    """The members that have been found so far. The arrays have a row for each of the first member's calls."""

    def __init__(self, rank: int, rows: Array, calls: Collectives) -> None:
        self.calls = calls
        self.parts = {rank: (rows, np.ones(len(rows), bool))}  # each member's witnesses, and which of them meet
        self.last_entry = calls.start
        self._first_exit = calls.end
        self._all_met = np.ones(len(rows), bool)
        self._farthest: float | None = None

    def is_far(self, witnesses: _Witnesses) -> bool:
        return self._farthest is not None and witnesses.distance > thresholds.FAR_EXIT_FACTOR * self._farthest

    def meets(self, theirs: Collectives, their_entry: Array) -> Array:
        """Return for each call whether the witness is inside at a moment when all members are."""
        last_entry = np.maximum(self.last_entry, their_entry)
        overlaps = last_entry <= np.minimum(self._first_exit, theirs.end) + thresholds.GROUP_CLOCK_ERROR_NS
        # A long call overlaps many, but is the partner of only one.
        witness = group_ids(theirs.row)
        nearest_call = group_argmax(witness, -np.abs(theirs.end - self.calls.end), group_count(witness))
        return overlaps & (nearest_call[witness] == np.arange(len(witness)))

    def is_independent_of(self, other: "_Group", meets: Array) -> bool:
        """Whether the transfer times of both scatter much more if they are counted from the last entry of either."""
        joint_entry = np.maximum(self.last_entry, other.last_entry)
        apart = sum((each.calls.end - each.last_entry)[meets].std() for each in (self, other))
        together = sum((each.calls.end - joint_entry)[meets].std() for each in (self, other))
        return bool(together > thresholds.UNSTEADY_TRANSFER_FACTOR * apart)

    def add(self, witnesses: _Witnesses, meets: Array) -> None:
        self.parts[witnesses.rank] = (witnesses.rows, meets)
        self.last_entry = np.where(meets, np.maximum(self.last_entry, witnesses.calls.start), self.last_entry)
        self._first_exit = np.where(meets, np.minimum(self._first_exit, witnesses.calls.end), self._first_exit)
        self._all_met &= meets | ~witnesses.is_captured
        self._farthest = witnesses.distance

    def members(self) -> RowsByRank:
        """Return each member's calls. One that any member lacks is left out, or later ones would be paired wrongly."""
        return {rank: rows[meets & self._all_met] for rank, (rows, meets) in self.parts.items()}


@dataclass(frozen=True)
class MemberSearch:
    """A search among the calls of one kind, on ranks whose times are on one clock."""

    ranks: Sequence[TimedRank]
    pools: RowsByRank  # the calls that can be witnesses
    most_missed: float = thresholds.MAX_UNWITNESSED_SHARE  # of the calls

    def members(self, rank: int, rows: Array) -> RowsByRank:
        """Return the ranks that take part in these calls of a rank, each with its own calls."""
        group, candidates = self._begin(rank, rows)
        strangers: set[int] = set()
        for witnesses in candidates:
            meets = group.meets(witnesses.calls, witnesses.calls.start)
            if witnesses.rank in strangers or not self._suffices(witnesses, meets):
                continue
            if group.is_far(witnesses):
                theirs = self._nearest_members(witnesses.rank, witnesses.rows)
                all_meet = group.meets(witnesses.calls, theirs.last_entry)
                if not self._suffices(witnesses, all_meet) or group.is_independent_of(theirs, all_meet):
                    strangers.update(theirs.parts)
                    continue
            group.add(witnesses, meets)
        return group.members()

    def _nearest_members(self, rank: int, rows: Array) -> _Group:
        """Return the members up to the first rank that leaves far from them."""
        group, candidates = self._begin(rank, rows)
        for witnesses in candidates:
            if group.is_far(witnesses):
                break
            meets = group.meets(witnesses.calls, witnesses.calls.start)
            if self._suffices(witnesses, meets):
                group.add(witnesses, meets)
        return group

    def _begin(self, rank: int, rows: Array) -> tuple[_Group, list[_Witnesses]]:
        """Return a group of the rank alone, and the other ranks' witnesses with the nearest first."""
        calls = self.ranks[rank].collectives[rows]
        candidates = [
            self._witnesses(calls, other) for other, pool in self.pools.items() if other != rank and len(pool)
        ]
        return _Group(rank, rows, calls), sorted(candidates, key=lambda found: (found.distance, found.rank))

    def _suffices(self, witnesses: _Witnesses, meets: Array) -> bool:
        missed = (witnesses.is_captured & ~meets).sum()
        return bool(meets.any() and missed <= self.most_missed * witnesses.is_captured.sum())

    def _witnesses(self, calls: Collectives, other: int) -> _Witnesses:
        """Choose for each call the one of another rank that is most likely its partner."""
        pool = self.pools[other]
        theirs = self.ranks[other].collectives
        nearest_rows = pool[nearest(theirs.end[pool], calls.end)]
        # Exits are noisy on a busy host. So a whole lane that fits call by call is better than the nearest calls.
        lanes, lengths = np.unique(theirs.lane[pool], return_counts=True)
        of_equal_length = [pool[theirs.lane[pool] == lane] for lane in lanes[lengths == len(calls)]]
        fitting = [lane for lane in of_equal_length if _overlap(calls, theirs[lane]).all()]
        rows = min(fitting, key=lambda lane: np.abs(theirs.end[lane] - calls.end).sum(), default=nearest_rows)

        first, last = self.ranks[other].captured
        is_captured = (calls.start >= first) & (calls.end <= last)
        distances = np.abs(theirs.end[rows] - calls.end)
        distance = distances[is_captured].mean() if is_captured.any() else distances.min()
        return _Witnesses(float(distance), other, rows, theirs[rows], is_captured)


def _overlap(ours: Collectives, theirs: Collectives) -> Array:
    return np.maximum(ours.start, theirs.start) <= np.minimum(ours.end, theirs.end) + thresholds.GROUP_CLOCK_ERROR_NS
