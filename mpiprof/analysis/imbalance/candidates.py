"""Find the groups of ranks that take longer in an activity than chance explains, and the pattern of their delay."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.imbalance.activity_profile import ActivityProfile
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.columnar.arrays import group_max
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import DelayPattern


@dataclass(frozen=True, eq=False)
class CauseCandidate:
    """Ranks that are slower in one activity than chance explains. Times are nanoseconds."""

    profile: ActivityProfile
    group: Array  # for each rank: whether it is one of the slow ones
    counted: Array  # for each occurrence, on any rank: whether it is part of the comparison
    pattern: DelayPattern
    cost: float  # the waiting that is blamed on it
    excess: Array  # for each occurrence: what a fix would remove

    @property
    def own(self) -> Array:
        """Whether each occurrence is a counted one of the slow ranks."""
        return self.group.take(self.profile.occurrences.rank) & self.counted

    @property
    def share_of_peers(self) -> float:
        return int(self.group.sum()) / self.profile.peer_count

    @property
    def slowdown(self) -> float:
        """How many times as long the delayed work takes as it should. Of a steady delay, that is all the work."""
        delayed = self.own if self.pattern is DelayPattern.STEADY else self.excess > 0
        duration = self.profile.occurrences.duration[delayed].sum()
        return float(duration / max(duration - self.excess[delayed].sum(), 1))

    @property
    def is_slight(self) -> bool:
        """Whether, over the whole activity, the ranks are slower by no more than equal cores can differ."""
        duration = self.profile.occurrences.duration.sum(where=self.own)
        return not self.on_gpu and bool(duration < thresholds.MAX_CORE_SLOWDOWN * (duration - self.excess.sum()))

    @property
    def on_gpu(self) -> bool:
        """Whether most of the excess is in kernels."""
        in_kernels = self.excess[self.profile.occurrences.gpu_name >= 0].sum()
        return bool(in_kernels > self.excess.sum() / 2)


class Outskirts(NamedTuple):
    """Which occurrences lie before the main part of the run, and which after it."""

    early: Array
    late: Array


def find_candidates(profile: ActivityProfile, outskirts: Outskirts, maybe_waiting: Array) -> list[CauseCandidate]:
    """Find the candidates in one activity. Costs at start-up and at tear-down are searched apart from the rest.

    `maybe_waiting` marks the ranks that may be waiting unseen.
    """
    far_out = _beyond_main_part(profile, outskirts) & (profile.occurrences.cost > 0)
    start_up = outskirts.early & profile.in_same_turn(outskirts.early & far_out)
    tear_down = outskirts.late & profile.in_same_turn(outskirts.late & far_out)
    candidates = list(_Search(profile, ~start_up & ~tear_down, maybe_waiting).candidates())
    for counted, pattern in ((start_up, DelayPattern.START_UP), (tear_down, DelayPattern.ONCE)):
        if counted.any():
            search = _Search(profile, counted, maybe_waiting)
            for group in search.groups(search.cost, profile.by_rank(far_out & counted) > 0):
                candidates.append(search.candidate(group, pattern, search.cost[group].sum()))
    return [candidate for candidate in candidates if candidate.excess.sum() > 0]


def pooled(steady: list[CauseCandidate], eligible: Array) -> CauseCandidate | None:
    """Return one candidate for an activity's steady ones, or None if that would add nothing to the first.

    The eligible ranks that are nearly as slow join it too. They get no blame, since they are never the last.
    """
    first = steady[0]
    search = _Search(first.profile, first.counted, ~eligible)
    least_excess = thresholds.NEARLY_AS_SLOW_SHARE * search.total_excess[first.group].max()
    added = eligible & (search.total_excess > max(least_excess, search.beyond_chance))
    group = np.logical_or.reduce([added, *(candidate.group for candidate in steady)])
    if not first.profile.others(group).any() or (group == first.group).all():
        return None
    return search.candidate(group, DelayPattern.STEADY, search.cost[group].sum())


def candidate_of_group(profile: ActivityProfile, counted: Array, group: Array, pattern: DelayPattern) -> CauseCandidate:
    """Compare a given group of ranks with all others."""
    search = _Search(profile, counted, np.zeros(profile.ranks, bool))
    make = search.once_or if pattern is DelayPattern.STEADY else search.candidate
    return make(group, pattern, search.cost[group].sum())


def _beyond_main_part(profile: ActivityProfile, outskirts: Outskirts) -> Array:
    """Mark the outliers whose excess is far above that of any occurrence in the main part of the run."""
    excess = profile.excess()
    worst_inside = excess.max(initial=0, where=~outskirts.early & ~outskirts.late)
    is_outlier = excess > thresholds.OUTLIER_SIGMAS * profile.noise.of_occurrence
    return is_outlier & (excess > thresholds.START_UP_FACTOR * worst_inside)


class _Search:
    """A search among some of an activity's occurrences. Its arrays have a value for each rank."""

    def __init__(self, profile: ActivityProfile, counted: Array, maybe_waiting: Array) -> None:
        self.profile = profile
        self.counted = counted
        self.may_be_late = profile.peers & ~maybe_waiting
        self.totals = profile.by_rank(profile.occurrences.duration * counted)
        self.total_excess = profile.above_other_peers(self.totals)
        self.cost = profile.by_rank(profile.occurrences.cost * counted)
        self.beyond_chance = thresholds.SLOW_TOTAL_SIGMAS * profile.noise.of_total

    def candidates(self) -> Iterator[CauseCandidate]:
        """Yield a slow majority, then other ranks that are always slow, then those that are slow now and then."""
        profile = self.profile
        excess = profile.excess(None, self.counted)
        is_outlier = (excess > thresholds.OUTLIER_SIGMAS * profile.noise.of_occurrence) & profile.aligned & self.counted
        is_slow = self.total_excess > self.beyond_chance

        taken = np.zeros(profile.ranks, bool)
        majority = self._slow_majority()
        if majority is not None:
            taken |= majority
            yield self.once_or(majority, DelayPattern.STEADY, self.cost[majority].sum())
        for group in self.groups(self.cost, is_slow & ~taken & ~self._is_seldom_slow(excess, is_outlier)):
            taken |= group
            yield self.once_or(group, DelayPattern.STEADY, self.cost[group].sum())

        outlier_cost = profile.by_rank(profile.occurrences.cost * is_outlier) * ~taken
        moving = self._moving_delay(excess, is_outlier, outlier_cost)
        if moving:
            yield moving
            return
        cost = np.where(is_slow, self.cost, outlier_cost)
        for group in self.groups(cost, (cost > 0) & ~taken):
            taken |= group
            yield self.once_or(group, DelayPattern.INTERMITTENT, cost[group].sum())

    def _is_seldom_slow(self, excess: Array, is_outlier: Array) -> Array:
        """Mark the ranks of which a minority of the occurrences holds most of the excess."""
        profile = self.profile
        # Only the kernel, or the host's work, that has the outliers is in question.
        in_question = profile.in_largest_part(excess * is_outlier)
        usual = np.maximum(profile.occurrences.duration - excess, 0) * (self.counted & in_question)
        is_frequent = profile.by_rank(usual * is_outlier) > thresholds.FREQUENT_SHARE * profile.by_rank(usual)
        outlier_excess = profile.by_rank(excess * is_outlier)
        return (outlier_excess > thresholds.OUTLIER_EXCESS_SHARE * self.total_excess) & ~is_frequent

    def _moving_delay(self, excess: Array, is_outlier: Array, outlier_cost: Array) -> CauseCandidate | None:
        """Return a delay that strikes one rank after another, if there is one."""
        takes_turns = outlier_cost > thresholds.MIN_TURN_COST_SHARE * outlier_cost.max()
        enough_ranks = takes_turns.sum() >= min(thresholds.MIN_MOVING_RANKS, self.profile.peer_count)
        none_dominates = outlier_cost.max() < thresholds.MAX_MOVING_COST_SHARE * outlier_cost.sum()
        if not (enough_ranks and none_dominates):
            return None
        removed = excess * (is_outlier & takes_turns[self.profile.occurrences.rank])
        cost = float(outlier_cost[takes_turns].sum())
        return CauseCandidate(self.profile, takes_turns, self.counted, DelayPattern.MOVING, cost, removed)

    def _slow_majority(self) -> Array | None:
        """Return the slow ranks where most are slow. Then none is above the median, but a few are well below it."""
        peers = self.profile.peers
        lead = (np.median(self.totals[peers]) - self.totals) * peers
        least_lead = lead.max() * thresholds.FAST_LEAD_SHARE
        is_fast = (lead > self.beyond_chance) & (lead > least_lead)
        majority = ~is_fast & self.may_be_late
        if is_fast.any() and majority.any() and self.total_excess.max() < least_lead:
            return majority
        return None

    def groups(self, cost: Array, eligible: Array) -> Iterator[Array]:
        """Yield groups of the eligible ranks, the costliest first.

        Ranks that cost about the same go together. So do equally slow ones, of which only the last gets any blame.
        """
        left = eligible & self.may_be_late
        for _ in range(thresholds.MAX_RANK_GROUPS):
            if not (left & (cost > 0)).any():
                return
            costliest = int(np.argmax(cost * left))
            its_excess = self.total_excess[costliest]
            margin = max(thresholds.TIED_EXCESS_SHARE * its_excess, self.beyond_chance)
            margin = min(margin, thresholds.MAX_TIED_EXCESS_SHARE * its_excess)
            equally_slow = (abs(self.total_excess - its_excess) <= margin) & self.may_be_late
            equally_costly = cost >= thresholds.SIMILAR_COST_SHARE * cost[costliest]
            group = left & (equally_slow | equally_costly)
            if not self.profile.others(group).any():
                return
            left &= ~group
            yield group

    def once_or(self, group: Array, pattern: DelayPattern, cost: float) -> CauseCandidate:
        """Make a candidate with this pattern, unless one occurrence on each rank holds nearly all its cost."""
        occurrences = self.profile.occurrences
        own = group.take(occurrences.rank) & self.counted
        worst_costs = group_max(occurrences.rank[own], occurrences.cost[own], self.profile.ranks, 0)
        if worst_costs.sum() > thresholds.ONCE_COST_SHARE * cost:
            pattern = DelayPattern.ONCE
        return self.candidate(group, pattern, cost)

    def candidate(self, group: Array, pattern: DelayPattern, cost: float) -> CauseCandidate:
        """Make a candidate of these ranks, with their excess over all other ranks."""
        excess = self.profile.excess(group, self.counted)
        excess *= group.take(self.profile.occurrences.rank)
        # Ranks may run different kernels for the same job. Then only the difference of the totals is excess.
        others_totals = self.totals[self.profile.others(group)]
        limit = (self.totals[group] - np.median(others_totals)).sum()
        if pattern is not DelayPattern.START_UP and excess.sum() > max(thresholds.MAX_EXCESS_OVER_TOTALS * limit, 0):
            excess *= max(limit, 0) / excess.sum()
        # A rank is also blamed for what chance or a lost core adds, which no fix of this excess would remove.
        lead = max(excess.sum(), (self.totals[group] - others_totals.mean()).sum())
        cost = min(cost, thresholds.MAX_COST_OVER_EXCESS * lead * (self.profile.ranks - 1))
        return CauseCandidate(self.profile, group, self.counted, pattern, float(cost), excess)
