"""Measure what the verdict rests on."""

import math

import numpy as np

from mpiprof.analysis.clocks.alignment import Clocks
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.verdict import LostCores, TimeShares, TracedCommunication
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.metrics.call_times import CallTimes
from mpiprof.analysis.metrics.file_io import is_file_call
from mpiprof.analysis.thresholds import verdict as thresholds
from mpiprof.analysis.thresholds.imbalance import NOTABLE_OFF_CORE_SHARE
from mpiprof.analysis.timeline.activities import GPU, Kind, Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.untraced import untraced_ranks
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel
from mpiprof.columnar.arrays import covered, group_sum, ordinals, union
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.wording import ranks_phrase


def measure_time_shares(run: BlamedRun) -> TimeShares:
    """Return the shares of the window that the mean rank spends waiting, transferring, or out of sight."""
    wait_ns = run.delay_costs.total - run.timeline.shares.in_two_waits
    return _shares(run, run.window, float(wait_ns), run.timeline.shares.by_activity)


def measure_loop_shares(run: BlamedRun, loop: Loop) -> TimeShares:
    """Return the same shares of the main loop."""
    intervals = run.delay_costs.intervals

    def cost_in_loop(rows: slice) -> float:
        start = intervals.start[rows]
        end = intervals.end[rows]
        inside = np.maximum(np.minimum(end, loop.end) - np.maximum(start, loop.start), 0)
        return float((intervals.cost[rows] * inside / np.maximum(end - start, 1)).sum())

    wait_ns = sum(parallel.each_stretch(intervals.cost, cost_in_loop), 0.0)
    wait_ns *= 1 - run.timeline.shares.in_two_waits / max(run.delay_costs.total, 1)
    by_activity = run.timeline.shares.by_activity - _time_outside(run.timeline, run.trace.size, loop.start, loop.end)
    return _shares(run, run.judged, wait_ns, np.maximum(by_activity, 0))


def unmatched_share_within_capture(run: BlamedRun) -> float:
    """Return the share of the time in unmatched calls while all ranks were being traced.

    A capture begins and ends at a different moment on each rank, so the calls at its ends lack their partners.
    """
    timeline = run.timeline
    is_unmatched = timeline.activities.kind == Kind.UNMATCHED
    unmatched_ns = timeline.shares.by_activity[is_unmatched].sum()
    first, last = (times[run.trace.extents[1] >= run.trace.extents[0]] for times in run.trace.extents)
    length = run.window.length()
    if unmatched_ns and last.min() - first.max() >= thresholds.MIN_COMMON_CAPTURE_SHARE * length:
        start, end = _without_straddling_calls(run.trace, timeline, int(first.max()), int(last.min()))
        if start < end:
            unmatched_ns -= _time_outside(timeline, run.trace.size, start, end)[is_unmatched].sum()
    return float(unmatched_ns / max(length * run.trace.size, 1))


def _without_straddling_calls(trace: Trace, timeline: Timeline, start: int, end: int) -> tuple[int, int]:
    """Narrow a stretch of time, so that each call that straddles one of its ends is cut off as a whole."""

    def narrowed_by(chunk: RankChunk) -> tuple[int, int]:
        calls = trace.events.calls[timeline.host_calls_of(chunk)]
        return calls.end[calls.start <= start].max(initial=start), calls.start[calls.end >= end].min(initial=end)

    starts, ends = zip(*trace.each_chunk(narrowed_by), strict=True)
    return max(starts), min(ends)


def _shares(run: BlamedRun, window: Window, wait_ns: float, by_activity: Array) -> TimeShares:
    timeline = run.timeline
    all_ranks_ns = max(window.length() * run.trace.size, 1)
    kinds = timeline.activities.kind
    is_unmatched = kinds == Kind.UNMATCHED
    is_in_call = kinds == Kind.TRANSFER
    call_names = np.where(is_in_call, timeline.activities.name, -1)
    is_transfer = is_in_call & run.trace.events.names.map(operations.uses_network)[call_names]

    unseen = run.unseen.spans
    hidden = union(np.append(timeline.hidden.start, unseen.start), np.append(timeline.hidden.end, unseen.end))
    hidden_ns = covered(window.starts, window.ends, *hidden).sum()
    hidden_ns = max(hidden_ns, run.unseen.time_by_rank(window, run.trace.size).sum())
    # Only the calls that begin in a window count for its waiting, whereas the timeline shows all.
    from_outside_ns = 0 if run.window.whole_run else max(by_activity[kinds == Kind.WAIT].sum() - wait_ns, 0)
    return TimeShares(
        wait=wait_ns / all_ranks_ns,
        transfer=float(by_activity[is_transfer].sum() / all_ranks_ns),
        unmatched=float(by_activity[is_unmatched].sum() / all_ranks_ns),
        hidden=float(hidden_ns / all_ranks_ns),
        blamed_on_unmatched=float(run.delay_costs.by_activity[is_unmatched].sum() / all_ranks_ns),
        wait_from_outside=float(from_outside_ns / all_ranks_ns),
    )


def _time_outside(timeline: Timeline, ranks: int, start: int, end: int) -> Array:
    """Return the window's time in each activity before `start` and after `end`. Few segments lie there."""
    lanes = timeline.axis.at(np.arange(ranks), 0)
    lows = np.concatenate([lanes, lanes + end])
    highs = np.concatenate([lanes + start, lanes + timeline.axis.span])
    firsts = np.searchsorted(timeline.bounds, lows, "right") - 1
    counts = np.maximum(np.searchsorted(timeline.bounds, highs) - firsts, 0)
    stretch = np.repeat(np.arange(len(counts)), counts)
    rows = firsts[stretch] + ordinals(stretch)
    time = np.minimum(timeline.bounds[rows + 1], highs[stretch]) - np.maximum(timeline.bounds[rows], lows[stretch])
    time *= timeline.segments.selected[rows]
    return group_sum(timeline.views[GPU].activity[rows], time, len(timeline.activities))


def measure_lost_cores(run: BlamedRun) -> LostCores:
    """Return how much of the judged time the ranks were kept off their cores."""
    shares = run.lost_share
    lost_ns = shares * run.judged.length()
    notable = np.flatnonzero(shares >= min(NOTABLE_OFF_CORE_SHARE, shares.max()))
    return LostCores(run.trace.numbers(notable), float(lost_ns.max()) / 1e9, float(shares.max()), float(shares.sum()))


def measure_communication(trace: Trace, waits: Waits, times: CallTimes, clocks: Clocks) -> TracedCommunication:
    """Return how much communication the trace holds, and the signs that it cannot be trusted."""
    uses_network = trace.events.names.map(operations.uses_network)
    # Ranks meet in file calls too.
    is_not_communication = ~(uses_network | trace.events.names.map(is_file_call))
    network_ns = times.by_operation.transfer_ns[uses_network[:-1]].sum()
    calls = int(times.by_operation.calls[~is_not_communication[:-1]].sum())
    uncertainties = zip(clocks.hosts, clocks.uncertain, strict=True)
    return TracedCommunication(
        ranks_found=trace.size,
        ranks_expected=trace.expected,
        calls=calls,
        only_outside_window=calls == 0 and not is_not_communication[trace.events.calls.name].all(),
        mismatched_share=waits.mismatches / max(len(trace.events.transfers), 1),
        # A byte in a nanosecond is a gigabyte in a second.
        gb_per_s=float(times.sizes.sent_bytes.sum() / max(network_ns, 1)),
        unaligned_hosts=[host for host, uncertainty in uncertainties if math.isinf(uncertainty)],
        advice_if_no_calls=trace.ranks[0].coverage.advice_if_no_calls,
        why_no_groups=next((rank.coverage.why_no_groups for rank in trace.ranks if rank.coverage.why_no_groups), ""),
        lost_data=_about_lost_data(trace),
        find_untraced_ranks=lambda: trace.numbers(untraced_ranks(trace)),
    )


def _about_lost_data(trace: Trace) -> str:
    """Say which ranks' traces lack data that they should have, with what the first of them lacks."""
    ranks = [rank for rank in trace.ranks if rank.coverage.lost_data]
    if not ranks:
        return ""
    return f"The trace of {ranks_phrase(rank.number for rank in ranks)} is incomplete. {ranks[0].coverage.lost_data}"
