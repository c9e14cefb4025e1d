"""Join candidates into findings, so that one piece of code is one cause.

A candidate is about one activity, such as the work between two kinds of call. The samples divide its excess among
functions. The parts of one function then make one finding, whatever calls surround them and whichever ranks are late.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from mpiprof.analysis.code.attribution import Holder, SampleComparison, find_holders
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate
from mpiprof.analysis.imbalance.phases import phase_of
from mpiprof.analysis.thresholds import code as thresholds
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.columnar.arrays import group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import DelayPattern, Phase, Spread


@dataclass(frozen=True, eq=False)
class Part:
    """A candidate, or the share of it that one function holds."""

    candidate: CauseCandidate
    phase: Phase | None
    group: Array  # the candidate's ranks that are late in this part
    share: float = 1.0  # of the candidate's excess and cost
    holder: Holder | None = None

    @property
    def cost(self) -> float:
        return float(self.share * self.candidate.cost)

    @property
    def excess(self) -> Array:
        """What a fix of this part would remove from each occurrence."""
        whole = self.candidate.excess
        of_group = whole * self.group.take(self.candidate.profile.occurrences.rank)
        return of_group * min(self.share * whole.sum() / max(of_group.sum(), 1), 1)


@dataclass(frozen=True, eq=False)
class Finding:
    """What becomes one cause."""

    parts: list[Part]  # the costliest first
    spread: Spread | None = None  # set where no one place holds the excess

    @property
    def main(self) -> Part:
        return self.parts[0]

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

    @property
    def group(self) -> Array:
        """The late ranks. A small part has too few samples to say who is late in it."""
        least_cost = thresholds.MIN_PART_SHARE * self.main.cost
        return np.logical_or.reduce([part.group for part in self.parts if part.cost >= least_cost])

    @property
    def is_outside_loop(self) -> bool:
        """Whether this is a one-off cost, which would not grow with a longer run."""
        if self.main.phase is None:
            return self.main.candidate.pattern is DelayPattern.START_UP
        return self.main.phase is not Phase.MAIN_LOOP


def join_by_code(parts: list[Part]) -> list[Finding]:
    """Join the parts that are in one function, one NVTX range and one phase. The costliest finding comes first."""
    by_place: dict[Hashable, list[Part]] = {}
    for part in sorted(parts, key=lambda part: -part.cost):
        profile = part.candidate.profile
        place: Hashable = part
        if part.holder:
            nvtx_range = profile.activity if profile.kind is Kind.REGION else None
            place = (part.holder.function, nvtx_range, part.phase, Finding([part]).is_outside_loop)
        by_place.setdefault(place, []).append(part)
    return sorted(map(Finding, by_place.values()), key=lambda finding: -finding.cost)


def split_by_code(run: BlamedRun, candidate: CauseCandidate) -> list[Part]:
    """Divide a candidate among the functions that hold its excess. An NVTX range stays whole."""
    whole = Part(candidate, phase_of(run.loop, candidate), candidate.group)
    if len(run.code.samples) == 0 or candidate.on_gpu or candidate.profile.kind is Kind.TRANSFER:
        return [whole]
    if _is_usual_work_unknown(run, candidate):
        return [whole]
    comparison = _compare_samples(run, candidate)
    is_range = candidate.profile.kind is Kind.REGION
    holders = find_holders(run.code.tree, comparison, split=not is_range)
    if not holders:
        return [whole]
    if is_range:
        return [replace(whole, holder=holders[0])]

    named_share = sum(holder.share for holder in holders)
    scale = 1 / named_share if named_share >= thresholds.NEARLY_ALL_SHARE else 1.0
    parts = [
        replace(
            whole, group=_ranks_late_in(run, holder, candidate, comparison), share=scale * holder.share, holder=holder
        )
        for holder in holders
    ]
    if named_share < thresholds.HOLDS_EXCESS_SHARE:
        parts.append(replace(whole, share=1 - named_share))
    return parts


def _is_usual_work_unknown(run: BlamedRun, candidate: CauseCandidate) -> bool:
    """Whether the other ranks spend time here too, but none has samples. All of it would then pass for excess."""
    profile = candidate.profile
    others = profile.others(candidate.group)
    if candidate.pattern is DelayPattern.MOVING or not others.any() or run.code.is_comparable[others].any():
        return False
    usual_ns = (profile.occurrences.duration - candidate.excess)[candidate.own].sum()
    return bool(usual_ns > thresholds.MIN_PART_SHARE * candidate.excess.sum())


def _compare_samples(run: BlamedRun, candidate: CauseCandidate) -> SampleComparison:
    """Set the samples of the delayed occurrences against those of the same work on the other ranks."""
    profile = candidate.profile
    duration = profile.occurrences.duration
    is_sampled = (profile.occurrences.gpu_name < 0) & run.code.is_comparable.take(profile.occurrences.rank)
    delayed = candidate.own & is_sampled
    if candidate.pattern is not DelayPattern.STEADY:
        delayed &= candidate.excess > thresholds.DELAYED_SHARE * duration
    on_time = candidate.counted & is_sampled & ~delayed
    if candidate.pattern is not DelayPattern.MOVING:
        on_time &= ~candidate.own
    if profile.aligned[delayed].all():
        on_time &= profile.in_same_turn(delayed)

    samples = run.code.samples
    place = np.minimum(np.searchsorted(profile.pieces, samples.segment), len(profile.pieces) - 1)
    in_activity = profile.pieces[place] == samples.segment
    occurrence = profile.of_piece[place]
    late_samples = samples[in_activity & delayed[occurrence]]
    on_time_samples = samples[in_activity & on_time[occurrence]]

    on_time_ns = max(duration[on_time].sum(), 1)
    coverage = 1.0
    if len(on_time_samples) >= thresholds.MIN_SAMPLES_FOR_COVERAGE:
        coverage = min(on_time_samples.time.sum() / on_time_ns, 1)
    should_take_ns = max((duration - candidate.excess)[delayed].sum(), 0)
    excess_ns = coverage * candidate.excess[delayed].sum()
    return SampleComparison(late_samples, on_time_samples, should_take_ns / on_time_ns, excess_ns)


def _ranks_late_in(run: BlamedRun, holder: Holder, candidate: CauseCandidate, comparison: SampleComparison) -> Array:
    """Return the candidate's ranks without those whose samples show that they are late in other code."""
    ranks = candidate.profile.ranks
    sampled = candidate.group & run.code.is_comparable
    excess = np.maximum(candidate.profile.by_rank(candidate.excess), 0) * sampled
    late = comparison.late[holder.has_path[comparison.late.path]]
    on_time = comparison.on_time[holder.has_path[comparison.on_time.path]]
    usual_ns = comparison.scale * on_time.time.sum() / sampled.sum()
    surplus = group_sum(late.rank, late.time, ranks) - usual_ns
    fair_surplus = surplus[sampled].sum() * excess / max(excess.sum(), 1)

    error = np.sqrt(np.median(late.time) * np.maximum(usual_ns + fair_surplus, 0))
    too_little = surplus < thresholds.MEMBER_SHARE * fair_surplus
    beyond_chance = fair_surplus - surplus > thresholds.CERTAIN_SIGMAS * error
    return candidate.group & ~(sampled & too_little & beyond_chance)
