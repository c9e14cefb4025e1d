"""Say where a finding's excess lies: in which range, kernel, OS call or function, or between which calls."""

from typing import NamedTuple

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate
from mpiprof.analysis.imbalance.findings import Finding
from mpiprof.analysis.imbalance.gains import Gains
from mpiprof.analysis.imbalance.occurrences import ALL_WORK
from mpiprof.analysis.imbalance.phases import count_late_steps, excess_by_step
from mpiprof.analysis.imbalance.training_causes import in_training_terms
from mpiprof.analysis.thresholds import verdict as thresholds
from mpiprof.analysis.thresholds.code import HOLDS_EXCESS_SHARE
from mpiprof.analysis.thresholds.imbalance import EXTRA_TASK_SHARE, STEADY_STEPS_SHARE
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.columnar.arrays import covered, group_count, group_ids, group_sum, pick
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import Cause, DelayPattern, Remedy
from mpiprof.trace.events import GpuKind, Spans
from mpiprof.trace.merged import Trace

_ALL_WORK_LABEL = "all work"
# The activities of these kinds have no name in the trace.
_FIXED_LABELS = {
    Kind.WAIT: "waiting",
    Kind.UNMATCHED: "unmatched communication",
    Kind.GPU_QUEUE: "queued for the GPU",
    Kind.UNTRACED: "before or after the trace",
    Kind.GAP: "code outside any NVTX range",
}


class _Place(NamedTuple):
    """Where in its activity a candidate's excess lies. What is unknown is None."""

    kernel: str | None = None
    is_copy: bool = False
    os_call: str | None = None
    calls_around: list[str] | None = None


def activity_label(trace: Trace, timeline: Timeline, activity: int) -> str:
    """Return the name under which the result shows an activity."""
    if activity == ALL_WORK:
        return _ALL_WORK_LABEL
    kind = timeline.activities.kind[activity]
    return _FIXED_LABELS.get(kind) or trace.events.names[timeline.activities.name[activity]]


def describe(run: BlamedRun, finding: Finding, gains: Gains) -> Cause:
    """Turn a finding into the cause that the result shows."""
    trace = run.trace
    main = finding.main
    profile = main.candidate.profile
    is_late = finding.group
    place = _place_of_excess(run, finding)
    code = main.holder.code if main.holder else None
    label = activity_label(trace, run.timeline, profile.activity)

    excess_ns = sum(part.excess.sum() for part in finding.parts) / is_late.sum()
    is_whole_program = run.spans_programs(profile.peers)
    others_ns = float(np.median(_totals(main.candidate)[~is_late])) if is_whole_program else _usual_time(finding)
    late_steps = _late_steps(run, finding)
    pattern = main.candidate.pattern
    if pattern is DelayPattern.MOVING and is_late.sum() == 1:
        pattern = DelayPattern.INTERMITTENT  # the others take their turns in other code
    if run.loop and pattern is DelayPattern.INTERMITTENT and (late_steps or 0) >= STEADY_STEPS_SHARE * run.loop.steps:
        pattern = DelayPattern.STEADY
    next_slowest = None if is_whole_program else _next_slowest(main.candidate, is_late)
    rebalanced_gain_s = gains.with_even_work(finding)
    can_rebalance = _is_uneven_data(finding, place, pattern)
    blocks_ratio = run.blocks_ratio(is_late, pattern is DelayPattern.MOVING) if main.candidate.on_gpu else None

    cause = Cause(
        ranks=trace.numbers(np.flatnonzero(is_late)),
        region=_name_of_gap(finding, place) if profile.kind is Kind.GAP else label,
        wait_caused_s=finding.cost / 1e9,
        predicted_gain_s=gains.without_excess(finding),
        pattern=pattern,
        time_s=float(others_ns + excess_ns) / 1e9,
        others_s=others_ns / 1e9,
        nvtx_range=label if profile.kind is Kind.REGION else None,
        kernel=place.kernel,
        is_copy=place.is_copy,
        os_call=place.os_call,
        function=code.function if code else None,
        calls_around=place.calls_around,
        hosts=_wholly_late_hosts(trace, is_late),
        next_slowest_rank=None if next_slowest is None else trace.ranks[next_slowest].number,
        code=code,
        phase=main.phase,
        late_steps=late_steps,
        spread=finding.spread,
        rebalanced_gain_s=rebalanced_gain_s,
        remedy=Remedy.REBALANCE if can_rebalance and rebalanced_gain_s is not None else Remedy.REMOVE,
        program=_program_of(trace, is_late),
        whole_program=is_whole_program,
        on_gpu=main.candidate.on_gpu,
        thread_blocks_ratio=blocks_ratio,
    )
    return in_training_terms(cause, run, finding, gains)


def _program_of(trace: Trace, is_late: Array) -> str | None:
    """Name the late ranks' program, if the job has several and these ranks all run one."""
    names = {trace.ranks[index].program for index in np.flatnonzero(is_late)}
    return names.pop() if trace.is_mpmd and len(names) == 1 else None


def _usual_time(finding: Finding) -> float:
    """Return how long a late rank would spend in the finding's function, or else in its region, without the excess."""
    usual_by_activity = {}
    for part in reversed(finding.parts):  # so that the costliest part of each activity counts
        candidate = part.candidate
        usual_ns = max(_totals(candidate)[candidate.group].mean() - candidate.excess.sum() / candidate.group.sum(), 0)
        if part.holder and candidate.profile.kind is not Kind.REGION:
            usual_ns *= part.holder.usual_share
        usual_by_activity[candidate.profile.activity] = usual_ns
    return float(sum(usual_by_activity.values()))


def _totals(candidate: CauseCandidate) -> Array:
    return candidate.profile.by_rank(candidate.profile.occurrences.duration * candidate.counted)


def _late_steps(run: BlamedRun, finding: Finding) -> int | None:
    """Count the steps in which the ranks are late. The timing of a gap tells nothing of a small function in it."""
    if run.loop is None or finding.is_outside_loop or finding.main.share < HOLDS_EXCESS_SHARE:
        return None
    excess = np.zeros(run.loop.steps)
    for part in finding.parts:
        excess += excess_by_step(run.loop, part.candidate.profile.occurrences, part.excess)
    return count_late_steps(excess)


def _is_uneven_data(finding: Finding, place: _Place, pattern: DelayPattern) -> bool:
    """Whether the late ranks compute what the others do, only more of it. Such work is moved, and not removed."""
    holder = finding.main.holder
    if holder is None or place.os_call or pattern not in (DelayPattern.STEADY, DelayPattern.MOVING):
        return False
    candidate = finding.main.candidate
    if candidate.share_of_peers > 1 / 2:
        return True  # what most ranks do is no extra task, and the others are short of data
    late_ns = _totals(candidate)[candidate.group].mean()
    usual_ns = holder.usual_share * (late_ns - candidate.excess.sum() / candidate.group.sum())
    return bool(usual_ns >= EXTRA_TASK_SHARE * holder.share * late_ns)


def _next_slowest(candidate: CauseCandidate, is_late: Array) -> int | None:
    """Return the index of the slowest rank outside the cause, if it is notably slower than the others."""
    if not candidate.profile.others(is_late).any() or candidate.pattern is DelayPattern.MOVING:
        return None
    totals_ns = _totals(candidate)
    excess_ns = candidate.excess.sum() / candidate.group.sum()
    others_ns = max(totals_ns[candidate.group].mean() - excess_ns, 0.0)
    slowest = int(np.argmax(np.where(is_late, -1, totals_ns)))
    return slowest if totals_ns[slowest] - others_ns > thresholds.NEXT_SLOWEST_SHARE_OF_EXCESS * excess_ns else None


def _wholly_late_hosts(trace: Trace, is_late: Array) -> list[str]:
    """Return the late ranks' hosts, if several ranks are late and no other rank runs on those hosts."""
    hosts, host_of_rank = trace.hosts()
    if is_late.sum() <= 1 or is_late.all():
        return []
    if np.isin(host_of_rank[~is_late], host_of_rank[is_late]).any():
        return []
    return [hosts[index] for index in np.unique(host_of_rank[is_late])]


def _place_of_excess(run: BlamedRun, finding: Finding) -> _Place:
    trace = run.trace
    candidate = finding.main.candidate
    if candidate.profile.kind is Kind.TRANSFER or finding.spread:
        return _Place()
    if candidate.on_gpu:
        # Work on the host has the name -1. It is summed in the first cell, which is then left out.
        excess_by_kernel = group_sum(candidate.profile.occurrences.gpu_name + 1, candidate.excess, 1)[1:]
        name = int(excess_by_kernel.argmax())
        ops = trace.events.gpu_ops
        is_copy = bool(ops.kind[np.argmax(ops.name == name)] == GpuKind.COPY)
        return _Place(kernel=trace.events.names[name], is_copy=is_copy)
    os_call = _name_that_holds_excess(trace, run.timeline, candidate, trace.events.os_calls)
    holder = finding.main.holder
    if holder and not holder.is_blocked:
        os_call = None  # it is in another function of the same gap
    return _Place(os_call=os_call, calls_around=_calls_around(trace, run.timeline, candidate))


def _name_of_gap(finding: Finding, place: _Place) -> str:
    """Name work that lies outside any NVTX range: by its function, or as in "code between MPI_Recv and MPI_Send"."""
    if finding.spread or (finding.main.holder is None and finding.main.candidate.profile.activity == ALL_WORK):
        return _ALL_WORK_LABEL
    function = finding.main.holder.function if finding.main.holder else None
    if function and function.name:
        return function.name
    what = f"code of {function.module}" if function and function.module else place.os_call or "code"
    if not place.calls_around:
        return f"{what} outside any NVTX range"
    before, after = place.calls_around
    return f"{what} between {before} and {after}"


def _calls_around(trace: Trace, timeline: Timeline, candidate: CauseCandidate) -> list[str] | None:
    """Return the two MPI calls between which most of the excess lies."""
    if len(timeline.host_calls) == 0:
        return None
    occurrences = candidate.profile.occurrences
    calls = trace.events.calls
    late_rows = np.flatnonzero(candidate.own)

    def call_names(steps: Array) -> Array:
        """Return the name of the host call at each step, or -1 where that is no call of the occurrence's rank."""
        call = pick(timeline.host_calls, np.where(steps < len(timeline.host_calls), steps, -1))
        return np.where(pick(calls.rank, call) == occurrences.rank[late_rows], calls.name[call], -1)

    before = call_names(occurrences.step[late_rows])
    after = call_names(occurrences.step[late_rows] + 1)
    pair = group_ids(before, after)
    costliest_pair = group_sum(pair, candidate.excess[late_rows], 0).argmax()
    example = np.argmax(pair == costliest_pair)

    names = trace.events.names
    return [
        names[before[example]] if before[example] >= 0 else "the start",
        names[after[example]] if after[example] >= 0 else "the end",
    ]


def _name_that_holds_excess(trace: Trace, timeline: Timeline, candidate: CauseCandidate, spans: Spans) -> str | None:
    """Return the name among these spans that holds much of the late ranks' excess, if there is one."""
    profile = candidate.profile
    spans = spans[spans.thread == timeline.working_thread[spans.rank]]
    if len(spans) == 0:
        return None
    # The host's segments are the first pieces of a timeline. The GPU's operations follow them.
    is_on_host = profile.pieces < len(timeline.bounds) - 1

    def time_by_name(chosen_occurrences: Array) -> Array:
        segments = profile.pieces[is_on_host & chosen_occurrences[profile.of_piece]]
        inside = covered(timeline.bounds[segments], timeline.bounds[segments + 1], *timeline.axis.intervals(spans))
        return group_sum(spans.name, inside, group_count(spans.name))

    late = candidate.own
    if candidate.pattern == DelayPattern.MOVING:  # each rank is late only in its turn
        late = late & (candidate.excess > 0)
    on_time = candidate.counted & ~late

    # Compare like with like: scale the other occurrences to the time that the late ones should have taken.
    duration = profile.occurrences.duration
    should_take_ns = (duration - candidate.excess)[late].sum()
    expected = time_by_name(on_time) * should_take_ns / max(duration[on_time].sum(), 1)
    surplus = time_by_name(late) - expected
    name = int(surplus.argmax())
    if surplus[name] >= thresholds.MIN_SHARE_OF_EXCESS_TO_NAME * candidate.excess.sum():
        return trace.events.names[name]
    return None
