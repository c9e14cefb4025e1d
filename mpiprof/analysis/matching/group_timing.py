"""Sort the ranks' N-to-N collectives into groups by their times.

The hosts' clocks are first aligned roughly. The members are then found for one *series* at a time: a rank's calls of
one operation and size, on one stream or thread.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.matching.group_members import Collectives, MemberSearch, RowsByRank, TimedRank
from mpiprof.analysis.thresholds import matching as thresholds
from mpiprof.columnar.arrays import group_ids, nearest
from mpiprof.columnar.table import Array

NO_GROUP = -1


class FoundGroups(NamedTuple):
    """The groups, and for each rank the group of each of its `Collectives`, or NO_GROUP."""

    members: list[tuple[int, ...]]  # sorted indices into the ranks
    of_calls: list[Array]


class _Clock(NamedTuple):
    """How a host's clock differs from the first host's."""

    middle: int = 0
    ahead: float = 0.0  # nanoseconds, at the time `middle`
    drift: float = 0.0

    def aligned(self, times: Array) -> Array:
        return times - (self.ahead + self.drift * (times - self.middle)).astype(np.int64)


def find_groups(ranks: Sequence[TimedRank], has_all_ranks: bool) -> FoundGroups:
    """Return the groups that the times of the ranks' collectives show."""
    taking_part = sum(len(timed.collectives) > 0 for timed in ranks)
    ranks = _on_one_clock(ranks)
    groups: dict[tuple[int, ...], int] = {}
    group_of_calls = [np.full(len(timed.collectives), NO_GROUP) for timed in ranks]
    for rank, timed in enumerate(ranks):
        for series in _series_of(timed.collectives):
            rows = series[group_of_calls[rank][series] == NO_GROUP]
            if len(rows) <= thresholds.MAX_UNWITNESSED_SHARE * len(series):  # they were witnesses to an earlier series
                continue
            kind = timed.collectives.kind[rows[0]]
            pools = {
                other: np.flatnonzero((ranks[other].collectives.kind == kind) & (group == NO_GROUP))
                for other, group in enumerate(group_of_calls)
            }
            for members in _members_by_turn(MemberSearch(ranks, pools), rank, rows):
                # Programs divide their ranks evenly. Another size means that a rank overlapped by chance.
                is_plausible = taking_part % len(members) == 0 or not has_all_ranks
                if len(members) > 1 and len(members[rank]) and is_plausible:
                    number = groups.setdefault(tuple(sorted(members)), len(groups))
                    for member, member_rows in members.items():
                        group_of_calls[member][member_rows] = number
    return FoundGroups(list(groups), group_of_calls)


def _series_of(collectives: Collectives) -> list[Array]:
    """Return the rows of each series. The longest come first, since they are the best evidence."""
    series = group_ids(collectives.lane, collectives.kind)
    in_order = np.split(np.argsort(series, kind="stable"), np.cumsum(np.bincount(series))[:-1])
    return sorted((rows for rows in in_order if len(rows)), key=len, reverse=True)


def _members_by_turn(search: MemberSearch, rank: int, rows: Array) -> list[RowsByRank]:
    """Return the members of a series with their calls, or those of each of its turns if groups take turns in it."""
    whole = search.members(rank, rows)
    if len(whole) == len(search.ranks):
        return [whole]
    lenient_search = replace(search, most_missed=thresholds.CHANCE_OVERLAP_SHARE)
    most_turns = min(thresholds.MAX_GROUPS_IN_TURN, len(rows) // thresholds.MIN_PAIRED_CALLS)
    for count in range(2, most_turns + 1):
        turns = [rows[turn::count] for turn in range(count)]
        division = [search.members(rank, turn) for turn in turns]
        if newcomers := set().union(*division) - set(whole):
            # A group that runs in step with ours overlaps often in every turn, and in one of them always by chance.
            often = set.intersection(*(set(lenient_search.members(rank, turn)) for turn in turns))
            if newcomers.isdisjoint(often):
                return division
    return [whole]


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
                pairs.append((within, within - ends[nearest(ends, within)]))
    return pairs
