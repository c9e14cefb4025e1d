"""Choose the causes that go with a verdict, and describe them and what was set aside."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.causes import Ranking, as_set_aside
from mpiprof.analysis.imbalance.describe import activity_label, describe
from mpiprof.analysis.imbalance.findings import Finding
from mpiprof.analysis.imbalance.gains import Gains
from mpiprof.analysis.imbalance.verdict import Judgement
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.results.rejections import RejectedFor, Rejection
from mpiprof.results.timeline import Cause
from mpiprof.results.verdicts import ReasonCode, Verdict

_MOST_REJECTIONS = 50


class ReportedCauses(NamedTuple):
    """The causes that a result shows, the most important first."""

    headline: list[Cause]
    minor: list[Cause]


def ranking_for_verdict(ranking: Ranking, run: BlamedRun, judgement: Judgement) -> Ranking:
    """Keep the findings that the verdict allows. Only an imbalanced run has causes in its headline."""
    verdict = judgement.verdict
    if verdict is Verdict.IMBALANCED:
        return ranking
    findings = [*ranking.headline, *ranking.minor]
    if verdict is Verdict.UNKNOWN:
        kept = []
        if run.step_parts and judgement.reason and judgement.reason.code is ReasonCode.TIME_SLICING:
            # Sharing a GPU spoils the verdict on the whole, but cannot explain a delay in the hosts' code.
            kept = [finding for finding in findings if _is_surely_in_code(finding)]
        unjudged = [as_set_aside(finding, RejectedFor.NO_VERDICT) for finding in findings if finding not in kept]
        return replace(ranking, headline=[], minor=kept, set_aside=[*ranking.set_aside, *unjudged])
    return replace(ranking, headline=[], minor=findings)


def _is_surely_in_code(finding: Finding) -> bool:
    holder = finding.main.holder
    return holder is not None and holder.code.certain and not finding.is_outside_loop


def describe_causes(run: BlamedRun, ranking: Ranking, gains: Gains) -> ReportedCauses:
    """Describe the ranked findings, with their gains."""
    headline = [describe(run, finding, gains) for finding in ranking.headline]
    minor = [describe(run, finding, gains) for finding in ranking.minor]
    # Time inside a call is often a lost core. Such a cause comes first only if it also has the largest gain.
    if headline and ranking.headline[0].main.candidate.profile.kind is Kind.TRANSFER:
        headline.sort(key=lambda cause: -(cause.predicted_gain_s or 0))
    return ReportedCauses(headline, minor)


def describe_rejections(run: BlamedRun, ranking: Ranking) -> list[Rejection]:
    """Return what was set aside, the costliest first."""
    costliest = sorted(ranking.set_aside, key=lambda rejected: -rejected.cost)[:_MOST_REJECTIONS]
    return [
        Rejection(
            ranks=run.trace.numbers(np.flatnonzero(rejected.group)),
            region=rejected.function or activity_label(run.trace, run.timeline, rejected.activity),
            wait_caused_s=rejected.cost / 1e9,
            reason=rejected.reason,
        )
        for rejected in costliest
    ]
