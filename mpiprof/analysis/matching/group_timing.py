"""Tell from their times which ranks' collectives belong together.

Nobody leaves an N-to-N collective before all have entered, and all leave at about the same time. So take a *series*:
one rank's calls of one operation and size, on one stream or thread. Another rank is in the same group if for nearly
each of those calls it has a *witness*: a like call that runs at a moment when all members found so far are inside too.

A rank that waits long overlaps other groups' calls by chance. So the ranks whose exits are nearest are tried first. The
late member is among them, and it narrows the common moments down to the transfer itself. For the same reason, a group
must also be found when the search starts from its most distant member.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.thresholds import matching as thresholds
from mpiprof.columnar.arrays import group_argmax, group_count, group_ids
from mpiprof.columnar.table import Array, Table, column

NO_GROUP = -1
RowsByRank = dict[int, Array]  # rows of each rank's `Collectives`


@dataclass(frozen=True)
class Collectives(Table):
    """One rank's parts in N-to-N collectives of unknown groups, sorted by end."""

    row: Array = column(np.int64)  # of the rank's transfers
    lane: Array = column(np.int64)  # the stream or thread
    kind: Array = column(np.int64)  # the operation and the size, numbered alike on all ranks
    start: Array = column(np.int64)
    end: Array = column(np.int64)


class TimedRank(NamedTuple):
    """What the search needs of a rank."""

    host: str
    collectives: Collectives
    captured: tuple[int, int]  # the times between which its calls were recorded


class FoundGroups(NamedTuple):
    """The groups, and for each rank the group of each of its `Collectives`, or NO_GROUP."""

    members: list[tuple[int, ...]]  # sorted indices into the ranks
    of_calls: list[Array]


class _Witnesses(NamedTuple):
    """Another rank's calls that may be the partners of those in a series."""

    distance: float  # between the ends, on average
    rank: int
    rows: Array
    is_captured: Array  # whether that rank was being traced during each call of the series


class _Clock(NamedTuple):
    """How a host's clock differs from the first host's."""

    middle: int = 0
    ahead: float = 0.0  # nanoseconds, at the time `middle`
    drift: float = 0.0

    def aligned(self, times: Array) -> Array:
        return times - (self.ahead + self.drift * (times - self.middle)).astype(np.int64)


def find_groups(ranks: Sequence[TimedRank]) -> FoundGroups:
    """Return the groups that the times of the ranks' collectives show."""
    search = _Search(_on_one_clock(ranks))
    for rank, timed in enumerate(ranks):
        for series in _series_of(timed.collectives):
            search.place(rank, series)
    return FoundGroups(list(search.groups), search.group_of_calls)


def _series_of(collectives: Collectives) -> list[Array]:
    """Return the rows of each series. The longest come first, since they are the best evidence."""
    series = group_ids(collectives.lane, collectives.kind)
    in_order = np.split(np.argsort(series, kind="stable"), np.cumsum(np.bincount(series))[:-1])
    return sorted((rows for rows in in_order if len(rows)), key=len, reverse=True)


class _Search:
    """Gives the calls their groups, one series at a time."""

    def __init__(self, ranks: Sequence[TimedRank]) -> None:
        self._ranks = ranks
        self.groups: dict[tuple[int, ...], int] = {}
        self.group_of_calls = [np.full(len(timed.collectives), NO_GROUP) for timed in ranks]

    def place(self, rank: int, series: Array) -> None:
        """Find the group of a series, unless its calls were witnesses to other ranks' series."""
        rows = series[self.group_of_calls[rank][series] == NO_GROUP]
        if len(rows) <= thresholds.MAX_UNWITNESSED_SHARE * len(series):
            return
        kind = self._ranks[rank].collectives.kind[rows[0]]
        unplaced = {
            other: np.flatnonzero((timed.collectives.kind == kind) & (self.group_of_calls[other] == NO_GROUP))
            for other, timed in enumerate(self._ranks)
        }
        unplaced = {other: pool for other, pool in unplaced.items() if len(pool)}
        for members in self._best_division(rank, rows, unplaced):
            if len(members) > 1:
                group = self.groups.setdefault(tuple(sorted(members)), len(self.groups))
                for member, member_rows in members.items():
                    self.group_of_calls[member][member_rows] = group

    def _best_division(self, rank: int, rows: Array, unplaced: RowsByRank) -> list[RowsByRank]:
        """Return the members of the series with their calls, or of each of its turns if groups take turns in it."""
        whole = self._confirmed_members(rank, rows, unplaced)
        if len(whole) == len(self._ranks):
            return [whole]
        most_turns = min(thresholds.MAX_GROUPS_IN_TURN, len(rows) // thresholds.MIN_PAIRED_CALLS)
        for count in range(2, most_turns + 1):
            turns = [rows[turn::count] for turn in range(count)]
            division = [self._confirmed_members(rank, turn, unplaced) for turn in turns]
            newcomers = set().union(*division) - set(whole)
            if not newcomers:
                continue
            # A group that runs in step with ours overlaps often in every turn, and in one of them always by chance.
            often = [self._confirmed_members(rank, turn, unplaced, thresholds.CHANCE_OVERLAP_SHARE) for turn in turns]
            if newcomers.isdisjoint(set(often[0]).intersection(*often)):
                return division
        return [whole]

    def _confirmed_members(
        self, rank: int, rows: Array, unplaced: RowsByRank, most_missed: float = thresholds.MAX_UNWITNESSED_SHARE
    ) -> RowsByRank:
        """Return the `_members`, without ranks that only seem to be members because they wait in another group."""
        while True:
            members = self._members(rank, rows, unplaced, most_missed)
            farthest = list(members)[-1]
            if len(members[farthest]) == 0:
                return {rank: rows}
            if farthest == rank:
                return members
            theirs = self._members(farthest, members[farthest], unplaced, most_missed)
            if rank in theirs:
                return members
            unplaced = {other: pool for other, pool in unplaced.items() if other != farthest}

    def _members(self, rank: int, rows: Array, unplaced: RowsByRank, most_missed: float) -> RowsByRank:
        """Return the ranks that take part in these calls, the nearest first, each with the rows of its own calls."""
        calls = self._ranks[rank].collectives[rows]
        candidates = [self._witnesses(calls, other, pool) for other, pool in unplaced.items() if other != rank]
        last_entry = calls.start
        first_exit = calls.end
        all_met = np.ones(len(rows), bool)
        members = {rank: (rows, all_met.copy())}
        for _, other, witnesses, is_captured in sorted(candidates, key=lambda found: found[:2]):
            theirs = self._ranks[other].collectives[witnesses]
            entry = np.maximum(last_entry, theirs.start)
            leaving = np.minimum(first_exit, theirs.end)
            meets = entry <= leaving + thresholds.GROUP_CLOCK_ERROR_NS
            # A long call overlaps many, but is the partner of only one.
            witness = group_ids(witnesses)
            nearest_call = group_argmax(witness, -np.abs(theirs.end - calls.end), group_count(witness))
            meets &= nearest_call[witness] == np.arange(len(rows))
            is_missed = is_captured & ~meets
            if meets.any() and is_missed.sum() <= most_missed * is_captured.sum():
                members[other] = (witnesses, meets)
                all_met &= ~is_missed
                last_entry = np.where(meets, entry, last_entry)
                first_exit = np.where(meets, leaving, first_exit)
        # A collective that one member lacks is left out on all, or their later calls would be paired wrongly.
        return {member: own_rows[meets & all_met] for member, (own_rows, meets) in members.items()}

    def _witnesses(self, calls: Collectives, other: int, pool: Array) -> _Witnesses:
        """Choose among some like calls of another rank the one that is most likely each call's partner."""
        theirs = self._ranks[other].collectives
        rows = pool[_nearest(theirs.end[pool], calls.end)]
        # Exits are noisy on a busy host. So a whole lane that fits call by call is better than the nearest calls.
        lanes, lengths = np.unique(theirs.lane[pool], return_counts=True)
        of_equal_length = [pool[theirs.lane[pool] == lane] for lane in lanes[lengths == len(calls)]]
        fitting = [lane for lane in of_equal_length if _overlap(calls, theirs[lane]).all()]
        rows = min(fitting, key=lambda lane: np.abs(theirs.end[lane] - calls.end).sum(), default=rows)

        first, last = self._ranks[other].captured
        is_captured = (calls.start >= first) & (calls.end <= last)
        distances = np.abs(theirs.end[rows] - calls.end)
        distance = distances[is_captured].mean() if is_captured.any() else distances.min()
        return _Witnesses(float(distance), other, rows, is_captured)


def _overlap(ours: Collectives, theirs: Collectives) -> Array:
    return np.maximum(ours.start, theirs.start) <= np.minimum(ours.end, theirs.end) + thresholds.GROUP_CLOCK_ERROR_NS


def _nearest(times: Array, wanted: Array) -> Array:
    """Return for each wanted time the place of the nearest among some sorted times."""
    return np.searchsorted(times[:-1] + np.diff(times) // 2, wanted)


def _on_one_clock(ranks: Sequence[TimedRank]) -> list[TimedRank]:
    """Move each host's times onto the clock of the hosts before it."""
    aligned: list[TimedRank] = []
    clock_of_host: dict[str, _Clock] = {}
    for timed in ranks:
        if timed.host not in clock_of_host:
            clock_of_host[timed.host] = _clock_against(aligned, timed.collectives)
        clock = clock_of_host[timed.host]
        calls = timed.collectives
        calls = calls.but(start=clock.aligned(calls.start), end=clock.aligned(calls.end))
        first, last = clock.aligned(np.array(timed.captured)).tolist()
        aligned.append(TimedRank(timed.host, calls, (first, last)))
    return aligned


def _clock_against(earlier: Sequence[TimedRank], collectives: Collectives) -> _Clock:
    """Return how a rank's clock differs from the earlier ranks'.

    It is the difference between the exits of the two series in which that difference changes least from call to call.
    """
    pairs = [
        _paired_exits(collectives[ours], other.collectives)
        for ours in _series_of(collectives)[: thresholds.MAX_SERIES_FOR_CLOCK]
        if len(ours) >= thresholds.MIN_CALLS_FOR_CLOCK
        for other in earlier[-thresholds.MAX_RANKS_FOR_CLOCK :]
    ]
    candidates = [pair for of_rank in pairs for pair in of_rank]
    if not candidates:
        return _Clock()
    exits, ahead = min(candidates, key=lambda pair: (np.abs(np.diff(pair[1])).mean(), np.abs(pair[1]).mean()))
    middle = int(exits[len(exits) // 2])
    times = exits - middle
    # Medians, since the calls at the ends of a capture can lack their partners.
    half = len(exits) // 2
    gained = np.median(ahead[half:]) - np.median(ahead[:half])
    drift = gained / max(float(np.median(times[half:]) - np.median(times[:half])), 1)
    drift = np.clip(drift, -thresholds.MAX_GROUP_CLOCK_DRIFT, thresholds.MAX_GROUP_CLOCK_DRIFT)
    return _Clock(middle, float(np.median(ahead - drift * times)), drift)


def _paired_exits(series: Collectives, other: Collectives) -> list[tuple[Array, Array]]:
    """Pair a series with each like series of another rank. Return its exits, and how much later than theirs each is."""
    alike = other[other.kind == series.kind[0]]
    pairs = []
    # Threads can share a group's calls in any way, so the other rank's like calls are also tried as a whole.
    for ends in [alike.end, *(alike.end[rows] for rows in _series_of(alike)[: thresholds.MAX_SERIES_FOR_CLOCK])]:
        if len(ends) == len(series):
            pairs.append((series.end, series.end - ends))
        elif len(ends):
            within = series.end[(series.end >= ends[0]) & (series.end <= ends[-1])]
            if len(within) >= thresholds.MIN_PAIRED_CALLS:
                pairs.append((within, within - ends[_nearest(ends, within)]))
    return pairs
