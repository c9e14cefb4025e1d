"""Search the most blamed activities for ranks that are slower than chance and their circumstances explain."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mpiprof.analysis.code.call_tree import Function
from mpiprof.analysis.imbalance.activity_profile import ActivityProfile
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate, find_candidates, pooled
from mpiprof.analysis.imbalance.findings import Finding, Part, split_by_code
from mpiprof.analysis.imbalance.occurrences import ALL_WORK, collect_occurrences
from mpiprof.analysis.imbalance.phases import is_in_most_steps, outskirts_of
from mpiprof.analysis.imbalance.time_slicing import TimeSlicing
from mpiprof.analysis.imbalance.unseen_excess import ranks_waiting_unseen
from mpiprof.analysis.imbalance.whole_programs import program_candidates, program_finding
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.columnar import scratch_files
from mpiprof.columnar.arrays import containing, group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.rejections import RejectedFor
from mpiprof.results.timeline import DelayPattern

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SetAside:
    """Ranks that are not blamed for the waiting that was traced to one of their activities."""

    activity: int
    group: Array  # for each rank
    cost: float
    reason: RejectedFor
    function: str | None = None


@dataclass
class Search:
    """A search for candidates, which keeps what it has examined and what it has set aside."""

    run: BlamedRun
    slicing: TimeSlicing
    least_cost: float  # an activity that is blamed for less waiting is not examined
    work_profiles: list[ActivityProfile] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)

    def parts_of_activities(self) -> list[Part]:
        """Return the candidates of the most blamed activities, divided among their functions."""
        cost = self.run.delay_costs.by_activity * (self.run.timeline.activities.kind <= Kind.TRANSFER)
        parts = []
        for activity in np.argsort(-cost)[: thresholds.MAX_ACTIVITIES].tolist():
            if cost[activity] < self.least_cost or cost[activity] <= 0:
                break
            for profile in self._profiles(activity):
                if profile.kind is not Kind.TRANSFER:
                    self.work_profiles.append(profile)
                parts += self._parts_of(profile)
            scratch_files.release()
        return parts

    def candidates_in_all_work(self) -> list[CauseCandidate]:
        """Return the ranks whose work as a whole is steadily slower."""
        candidates = []
        for profile in self._profiles(ALL_WORK):
            maybe_waiting = _ranks_maybe_waiting(self.run, profile)
            candidates += find_candidates(profile, outskirts_of(self.run, profile.occurrences), maybe_waiting)
        return [
            candidate
            for candidate in candidates
            if is_in_most_steps(self.run.loop, candidate) and self._objection(candidate) is None
        ]

    def late_programs(self, findings: list[Finding]) -> list[Finding]:
        """Return the programs of an MPMD job that are late as a whole, beyond these findings about single ranks."""
        all_ranks = np.ones(self.run.trace.size, bool)
        profile = self._profile(ALL_WORK, all_ranks) if self.run.trace.is_mpmd else None
        if profile is None:
            return []
        maybe_waiting = _ranks_maybe_waiting(self.run, profile)
        late = []
        for candidate in program_candidates(self.run, profile, findings):
            objection = RejectedFor.MAYBE_WAITING if maybe_waiting[candidate.group].all() else None
            if objection := objection or self._objection(candidate):
                self.reject(SetAside(ALL_WORK, candidate.group, candidate.cost, objection))
            else:
                late.append(program_finding(self.run, candidate))
        return late

    def _profiles(self, activity: int) -> Iterator[ActivityProfile]:
        """Yield an activity's profile in each program that has the activity, and has ranks to compare."""
        trace = self.run.trace
        # A training job's start-up is long and erratic, and would pass for the noise of its short steps.
        scopes = [True, False] if self.run.step_parts else [None]
        for peers in trace.ranks_of_programs:
            has_ranks_to_compare = peers.sum() > 1 or not trace.is_mpmd
            for in_loop in scopes:
                if has_ranks_to_compare and (profile := self._profile(activity, peers, in_loop)):
                    yield profile

    def _profile(self, activity: int, peers: Array, in_loop: bool | None = None) -> ActivityProfile | None:
        collected = collect_occurrences(self.run, activity, peers, in_loop)
        return ActivityProfile(self.run.timeline, activity, peers, collected) if len(collected.occurrences) else None

    def _parts_of(self, profile: ActivityProfile) -> list[Part]:
        maybe_waiting = _ranks_maybe_waiting(self.run, profile)
        candidates = find_candidates(profile, outskirts_of(self.run, profile.occurrences), maybe_waiting)
        in_no_candidate = profile.peers.copy()
        for candidate in candidates:
            in_no_candidate &= ~candidate.group

        parts_of_candidate = {}
        for candidate in candidates:
            objection = self._objection(candidate)
            if objection:
                self.reject(SetAside(profile.activity, candidate.group, candidate.cost, objection))
            else:
                parts_of_candidate[candidate] = split_by_code(self.run, candidate)
        parts = self._pooled_by_function(parts_of_candidate, in_no_candidate & ~maybe_waiting)
        for part in parts:
            in_no_candidate &= ~part.group
        self._reject_the_rest(profile, in_no_candidate, maybe_waiting)
        return parts

    def _pooled_by_function(self, parts_of_candidate: dict[CauseCandidate, list[Part]], eligible: Array) -> list[Part]:
        """Return an activity's parts, with the steadily slow ranks together if the samples show them in one function.

        Together they also have more samples, and so may get a name that none of them would get alone.
        """
        separate = [part for parts in parts_of_candidate.values() for part in parts]
        steady = [candidate for candidate in parts_of_candidate if candidate.pattern is DelayPattern.STEADY]
        if not steady or len(self.run.code.samples) == 0:
            return separate
        functions = {candidate: _leading_function(parts_of_candidate[candidate]) for candidate in steady}
        function = next(filter(None, functions.values()), None)
        alike = [candidate for candidate in steady if functions[candidate] in (None, function)]
        together = pooled(alike, eligible)
        if together is None:
            return separate
        parts = split_by_code(self.run, together)
        if _leading_function(parts) is None or function not in (None, _leading_function(parts)):
            return separate
        return parts + [part for part in separate if part.candidate not in alike]

    def _objection(self, candidate: CauseCandidate) -> RejectedFor | None:
        """Say what else than the code could make these ranks that much slower."""
        if candidate.cost < thresholds.MIN_PART_OF_ACTIVITY_SHARE * self.least_cost:
            return RejectedFor.TOO_SMALL
        if self.slicing.is_brief_stall(candidate):
            return RejectedFor.BRIEF_STALL
        if self.slicing.could_explain(candidate):
            return RejectedFor.TIME_SLICING
        return None

    def _reject_the_rest(self, profile: ActivityProfile, in_no_candidate: Array, maybe_waiting: Array) -> None:
        """Record the ranks that others waited for in this activity, but that are no slower than chance explains."""
        cost = profile.by_rank(profile.occurrences.cost)
        blamed = in_no_candidate & (cost > 0)
        groups = {RejectedFor.MAYBE_WAITING: blamed & maybe_waiting, RejectedFor.WITHIN_NOISE: blamed & ~maybe_waiting}
        for reason, group in groups.items():
            if group.any():
                self.reject(SetAside(profile.activity, group, float(cost[group].sum()), reason))

    def reject(self, rejected: SetAside) -> None:
        """Record that some ranks are not blamed."""
        ranks = self.run.trace.numbers(np.flatnonzero(rejected.group))
        log.debug("Ranks %s are not blamed for %.3g s of waiting: %s", ranks, rejected.cost / 1e9, rejected.reason)
        self.set_aside.append(rejected)


def _leading_function(parts: list[Part]) -> Function | None:
    return parts[0].holder.function if parts[0].holder else None


def _ranks_maybe_waiting(run: BlamedRun, profile: ActivityProfile) -> Array:
    """Mark the ranks that may look slow in this activity only because they wait in calls that the tool does not see."""
    return _ranks_in_hidden_waits(run.timeline, profile) | ranks_waiting_unseen(run, profile)


def _ranks_in_hidden_waits(timeline: Timeline, profile: ActivityProfile) -> Array:
    """Mark the ranks that spend much of this activity's time in suspected waits."""
    if len(timeline.hidden) == 0:
        return np.zeros(profile.ranks, bool)
    pieces = timeline.pieces(profile.pieces)
    starts = timeline.axis.at(pieces.rank, pieces.start)
    is_hidden = containing(timeline.hidden.start, timeline.hidden.end, starts) >= 0
    hidden_time = group_sum(pieces.rank, pieces.duration * is_hidden, profile.ranks)
    total_time = group_sum(pieces.rank, pieces.duration, profile.ranks)
    return hidden_time > thresholds.MAX_HIDDEN_WAIT_SHARE * total_time
