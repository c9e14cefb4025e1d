"""The warnings that go with a timeline: what the trace lacks, and what limits the verdict."""

import numpy as np

from mpiprof.analysis.imbalance.verdict import Evidence, Judgement
from mpiprof.analysis.metrics.call_times import CallTimes
from mpiprof.analysis.thresholds import verdict as thresholds
from mpiprof.analysis.thresholds.imbalance import NOTABLE_OFF_CORE_SHARE
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.results.verdicts import ReasonCode, Verdict
from mpiprof.trace import operations
from mpiprof.trace.events import Role
from mpiprof.trace.merged import ANY, RankChunk, Trace
from mpiprof.wording import duration, ranks_phrase


def timeline_warnings(
    trace: Trace, waits: Waits, times: CallTimes, evidence: Evidence, judgement: Judgement
) -> list[str]:
    """Return all warnings of a timeline. The verdict's reason comes first."""
    warnings = [judgement.reason.text] if judgement.reason else []
    warnings += trace.warnings
    warnings += _about_lost_data(trace, evidence, judgement)
    warnings += _about_the_capture(trace, times)
    warnings += _about_time_slicing(evidence, judgement)
    warnings += _about_lost_cores(evidence, judgement)
    warnings += _about_unseen_waiting(evidence, judgement)
    warnings += _about_the_clocks(waits)
    return warnings


def ranks_begun_mid_run(trace: Trace, times: CallTimes) -> list[int]:
    """Return the ranks whose trace has MPI calls but no MPI_Init."""
    if not trace.events.names.map(operations.is_mpi).any():  # gloo's calls are the host's too
        return []
    has_calls = times.mpi_by_rank.calls > 0
    return trace.numbers(np.flatnonzero(has_calls & ~trace.ranks_with(trace.inits)))


def _about_lost_data(trace: Trace, evidence: Evidence, judgement: Judgement) -> list[str]:
    warnings = []
    is_already_said = judgement.reason is not None and judgement.reason.code is ReasonCode.LOST_DATA
    if evidence.traced.lost_data and not is_already_said:
        warnings.append(evidence.traced.lost_data)
    has_gpu_ops = np.diff(trace.first_rows["gpu_ops"]) > 0
    if has_gpu_ops.any() and not has_gpu_ops.all():
        who = ranks_phrase(trace.numbers(np.flatnonzero(~has_gpu_ops))).capitalize()
        warnings.append(
            f"{who}: no GPU data, unlike the other ranks. If a GPU was used there, the profiler missed it, and time "
            "spent waiting for it is shown as the host's."
        )
    return warnings


def _about_the_capture(trace: Trace, times: CallTimes) -> list[str]:
    warnings = []
    if cut_short := [rank.number for rank in trace.ranks if rank.cut_short]:
        who = ranks_phrase(cut_short).capitalize()
        has_mpi = trace.events.names.map(operations.is_mpi).any()
        missing = "no MPI_Finalize" if has_mpi else "no end of the program"
        warnings.append(f"{who}: {missing}. The job failed, or the capture stopped early.")
    if begun_mid_run := ranks_begun_mid_run(trace, times):
        who = ranks_phrase(begun_mid_run).capitalize()
        warnings.append(f"{who}: the capture began mid-run, so calls are paired by time.")
    if _has_unknown_senders(trace):
        warnings.append("Some receives from any source do not say who sent. They are paired in order of sending.")
    return warnings


def _has_unknown_senders(trace: Trace) -> bool:
    """Whether a receive from MPI_ANY_SOURCE completed without the trace recording its sender."""

    def has_any(chunk: RankChunk) -> bool:
        transfers = trace.events.transfers[chunk.transfers]
        return bool(((transfers.role == Role.RECEIVE) & (transfers.peer == ANY) & (transfers.done >= 0)).any())

    return any(trace.each_chunk(has_any))


def _about_time_slicing(evidence: Evidence, judgement: Judgement) -> list[str]:
    is_already_said = judgement.reason is not None and judgement.reason.code is ReasonCode.TIME_SLICING
    if not evidence.time_slicing or is_already_said:
        return []
    warning = f"Time slicing stretches these times: {' and '.join(evidence.time_slicing)}."
    if judgement.verdict is Verdict.IMBALANCED:
        warning += " The causes named exceed what it explains."
    return [warning]


def _about_lost_cores(evidence: Evidence, judgement: Judgement) -> list[str]:
    is_already_said = judgement.reason is not None and judgement.reason.code is ReasonCode.OFF_CORE
    if is_already_said or evidence.time_slicing or evidence.lost_cores.most_share < NOTABLE_OFF_CORE_SHARE:
        return []
    return [f"{evidence.lost_cores.text} That is not the code's fault, and it is no part of any cause."]


def _about_unseen_waiting(evidence: Evidence, judgement: Judgement) -> list[str]:
    """Warn that there may be more waiting than the causes explain. Without a cause, the verdict's reason says so."""
    if judgement.verdict is not Verdict.IMBALANCED or not evidence.has_cause:
        return []
    shares = evidence.shares
    warnings = []
    # The caveat has the part that samples and sleeps show.
    if shares.hidden >= thresholds.IMBALANCED_WAIT_SHARE > evidence.blind_spots.share:
        warnings.append(f"Up to {shares.hidden:.0%} more of the time may be waiting in untraced probes or polls.")
    if shares.unmatched >= thresholds.IMBALANCED_WAIT_SHARE:
        warnings.append(f"{shares.unmatched:.0%} of the time is in calls whose partners are unknown.")
    return warnings


def _about_the_clocks(waits: Waits) -> list[str]:
    if waits.worst_violation <= thresholds.NOTABLE_VIOLATION_NS:
        return []
    return [
        f"{waits.violations} messages or collectives end before their partners begin, "
        f"by up to {duration(waits.worst_violation / 1e9)}. Waits may be wrong by that much."
    ]
