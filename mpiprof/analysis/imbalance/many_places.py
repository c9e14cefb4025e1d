"""Find ranks that are late in so many places that no one place stands out, as on a slow node.

All of a rank's work is compared at once. Its small delays then add up, where each alone would pass for noise.
"""

from dataclasses import replace

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate
from mpiprof.analysis.imbalance.findings import Finding, Part, split_by_code
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.results.timeline import Spread


def may_be_late_in_many_places(run: BlamedRun, findings: list[Finding], least_cost: float) -> bool:
    """Whether comparing all work at once, which takes long, could change the answer."""
    of_work = [finding for finding in findings if finding.main.candidate.profile.kind is not Kind.TRANSFER]
    findings_of_rank = sum((finding.group for finding in of_work), np.zeros(run.trace.size))
    if findings_of_rank.max() >= thresholds.MIN_PLACES_FOR_EVERYWHERE or any(map(_is_only_in_driver, of_work)):
        return True
    if run.step_parts and sum(finding.main.candidate.on_gpu for finding in of_work) > 1:
        return True
    cost_by_activity = run.delay_costs.by_activity[run.timeline.activities.kind < Kind.TRANSFER]
    unexplained = cost_by_activity.sum() - sum(finding.cost for finding in of_work if finding.cost >= least_cost)
    return bool(unexplained >= least_cost and cost_by_activity.sum() - cost_by_activity.max() >= least_cost)


def with_overall_delay(run: BlamedRun, findings: list[Finding], overall: CauseCandidate) -> list[Finding]:
    """Return the findings, changed by what a candidate in all of some ranks' work adds to them."""
    parts = split_by_code(run, overall)
    whole = Part(overall, parts[0].phase, overall.group)
    theirs = [finding for finding in findings if _is_part_of(finding, whole)]
    others = [finding for finding in findings if finding not in theirs]
    explained = sum(finding.cost for finding in theirs) / overall.cost
    largest = max((finding.cost for finding in theirs), default=0) / overall.cost
    spread = Spread.EVERYWHERE if _is_slower_everywhere(overall) else Spread.MANY_PLACES

    if spread is Spread.EVERYWHERE and _is_only_in_driver(Finding(parts)) and any(map(_is_only_in_driver, theirs)):
        return [*others, Finding([whole], spread)]
    if run.step_parts and overall.on_gpu and len(theirs) > 1:
        # A larger batch or a slow GPU stretches many kernels, and most of all those of the backward pass.
        return [*others, Finding([whole], spread)]
    if largest >= thresholds.ONE_PLACE_SHARE:
        if 1 - explained < thresholds.MIN_REMAINDER_SHARE:
            return findings
        return [*findings, Finding([replace(whole, share=1 - explained)], Spread.MANY_PLACES)]
    holder = parts[0].holder
    if holder and holder.share >= thresholds.ONE_PLACE_SHARE and not holder.is_driver:
        # One function is called between many different calls.
        return [*others, Finding(parts[:1])]
    is_uniform = spread is Spread.EVERYWHERE and len(theirs) >= thresholds.MIN_PLACES_FOR_EVERYWHERE
    if explained >= thresholds.FEW_PLACES_SHARE and not is_uniform and len(theirs) <= thresholds.MAX_CAUSES:
        return findings
    return [*others, Finding([whole], spread)]


def _is_only_in_driver(finding: Finding) -> bool:
    """Whether nothing more telling than a function such as `main` holds the excess of a finding outside ranges."""
    main = finding.main
    return main.candidate.profile.kind is Kind.GAP and main.holder is not None and main.holder.is_driver


def _is_part_of(finding: Finding, whole: Part) -> bool:
    is_work = finding.main.candidate.profile.kind is not Kind.TRANSFER
    return is_work and not finding.is_outside_loop and bool((finding.group & whole.group).any())


def _is_slower_everywhere(overall: CauseCandidate) -> bool:
    """Whether most of the late ranks' work is slowed by about the same factor."""
    own = overall.own
    excess = overall.excess[own]
    usual = np.maximum(overall.profile.occurrences.duration[own] - excess, 0)
    least_excess = thresholds.EVERYWHERE_SLOWDOWN_SHARE * (overall.slowdown - 1) * usual
    return bool(usual[excess >= least_excess].sum() >= thresholds.EVERYWHERE_WORK_SHARE * usual.sum())
