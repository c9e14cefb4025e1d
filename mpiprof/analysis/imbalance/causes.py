"""Choose the few causes worth telling.

What grows with the run comes first: a cause in the main loop is weighed against the loop, and leads however long the
start-up is. Whatever is set aside is recorded with the reason, so that a user can learn why a rank was not blamed.
"""

from dataclasses import dataclass

from mpiprof.analysis.imbalance.activity_profile import ActivityProfile
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.findings import Finding, join_by_code
from mpiprof.analysis.imbalance.many_places import may_be_late_in_many_places, with_overall_delay
from mpiprof.analysis.imbalance.occurrences import ALL_WORK
from mpiprof.analysis.imbalance.search import Search, SetAside
from mpiprof.analysis.imbalance.time_slicing import TimeSlicing
from mpiprof.analysis.imbalance.uneven_batches import with_uneven_batches
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.analysis.thresholds.verdict import IMBALANCED_WAIT_SHARE
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.results.rejections import RejectedFor


@dataclass(frozen=True)
class Ranking:
    """The findings that became causes, the most important first, and what was set aside."""

    headline: list[Finding]
    minor: list[Finding]
    set_aside: list[SetAside]
    examined_work: list[ActivityProfile]


def rank_causes(run: BlamedRun, slicing: TimeSlicing) -> Ranking:
    """Search the most blamed activities, and sort what is found into headline causes, minor causes and the rest."""
    whole_ns = run.window.length() * run.trace.size
    judged_ns = run.judged.length() * run.trace.size
    search = Search(run, slicing, thresholds.MIN_ACTIVITY_SHARE * judged_ns)
    findings = join_by_code(search.parts_of_activities())
    if may_be_late_in_many_places(run, findings, thresholds.MIN_HEADLINE_SHARE * judged_ns):
        for overall in search.candidates_in_all_work():
            if overall.is_slight and overall.cost < IMBALANCED_WAIT_SHARE * judged_ns:
                search.reject(SetAside(ALL_WORK, overall.group, overall.cost, RejectedFor.SLIGHTLY_SLOWER))
            else:
                findings = with_overall_delay(run, findings, overall)
    findings = with_uneven_batches(run, findings)
    findings += search.late_programs(findings)
    findings.sort(key=lambda finding: -finding.cost)
    steady_ns = judged_ns if run.loop else _time_after_start_up(findings, whole_ns, run.trace.size)

    causes: list[Finding] = []
    for finding in findings:
        total_ns = whole_ns if finding.is_outside_loop else steady_ns
        if finding.cost < thresholds.MIN_CAUSE_SHARE * total_ns:
            search.reject(as_set_aside(finding, RejectedFor.TOO_SMALL))
        elif len(causes) == thresholds.MAX_CAUSES:
            search.reject(as_set_aside(finding, RejectedFor.TOO_MANY))
        else:
            causes.append(finding)

    headline = _leading(causes, steady_ns)
    if run.loop is None and sum(cause.cost for cause in headline) < IMBALANCED_WAIT_SHARE * steady_ns:
        # The verdict is about the whole run, so a start-up cost may lead if the rest is balanced.
        headline = [cause for cause in causes if cause.cost >= thresholds.MIN_HEADLINE_SHARE * whole_ns]
    headline = [cause for cause in headline if cause.cost >= headline[0].cost * thresholds.MIN_SHARE_OF_TOP_CAUSE]

    minor = []
    for cause in causes:
        if cause in headline or (run.step_parts and _is_first_step_of(cause, headline)):
            continue
        if cause.main.candidate.profile.kind is Kind.TRANSFER:
            # Ranks with different roles always differ a little in their time inside calls.
            search.reject(as_set_aside(cause, RejectedFor.INSIDE_A_CALL))
        else:
            minor.append(cause)
    return Ranking(headline, minor, search.set_aside, search.work_profiles)


def as_set_aside(finding: Finding, reason: RejectedFor) -> SetAside:
    """Return the record of a finding that is not named as a cause."""
    holder = finding.main.holder
    function = holder.function.name if holder else None
    return SetAside(finding.main.candidate.profile.activity, finding.group, finding.cost, reason, function)


def _is_first_step_of(cause: Finding, headline: list[Finding]) -> bool:
    """Whether a cost outside a training loop is a headline cause again. The loop leaves out the first step."""
    holder = cause.main.holder
    if holder is None or not cause.is_outside_loop:
        return False
    return any(
        other.main.holder is not None
        and other.main.holder.code.path == holder.code.path
        and other.group[cause.group].all()
        for other in headline
    )


def _leading(causes: list[Finding], steady_ns: float) -> list[Finding]:
    """Return the costly causes that grow with the run. A slight one must make the run imbalanced by itself."""
    leading = []
    for cause in causes:
        least_share = IMBALANCED_WAIT_SHARE if cause.main.candidate.is_slight else thresholds.MIN_HEADLINE_SHARE
        if not cause.is_outside_loop and cause.cost >= least_share * steady_ns:
            leading.append(cause)
    return leading


def _time_after_start_up(findings: list[Finding], whole_ns: float, ranks: int) -> float:
    """Return the ranks' time without the start-up, which must not dwarf a fault that lasts as long as the job."""
    start_up_wait = sum(finding.cost for finding in findings if finding.is_outside_loop)
    # The late rank's own time is lost as well as that of the ranks that wait for it.
    start_up_ns = start_up_wait * ranks / max(ranks - 1, 1)
    return max(whole_ns - start_up_ns, whole_ns * thresholds.MIN_STEADY_SHARE)
