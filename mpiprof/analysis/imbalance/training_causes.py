"""Say of a cause in a training job which part of the step it lies in, and what its author can do."""

from dataclasses import replace

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.findings import Finding
from mpiprof.analysis.imbalance.gains import Gains
from mpiprof.analysis.imbalance.round_trips import is_in_round_trips
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.training import advice
from mpiprof.analysis.training.host_parts import NO_PART, PARTS, HostParts
from mpiprof.columnar.arrays import group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import Cause, DelayPattern, Remedy, Spread
from mpiprof.results.training import StepPart
from mpiprof.trace import operations
from mpiprof.trace.events import Role

# A delay in one of these is mended on its rank, and not shared out.
_BESIDE_THE_MODEL = (StepPart.INPUT, StepPart.CHECKPOINT, StepPart.GARBAGE_COLLECTION)


def in_training_terms(cause: Cause, run: BlamedRun, finding: Finding, gains: Gains) -> Cause:
    """Return a cause with its part of the step, its advice and the fitting gain. Other jobs' causes are unchanged."""
    parts = run.step_parts
    if parts is None or finding.is_outside_loop:
        return cause
    if _contradicts_its_waiting(cause, run.trace.size):
        cause = replace(cause, predicted_gain_s=None, rebalanced_gain_s=None)
    if cause.on_gpu:
        return _in_kernels(cause, run, finding)

    part = None if finding.spread else _part_with_most_excess(run, parts, finding)
    cause = replace(cause, step_part=part)
    if part is StepPart.GARBAGE_COLLECTION and finding.main.holder:
        cause = replace(cause, predicted_gain_s=gains.without_collections(parts))
    if part is not None and part in _BESIDE_THE_MODEL:
        return replace(cause, remedy=Remedy.REMOVE, advice=advice.for_part(part, parts.loader_has_workers))
    if is_in_round_trips(run.timeline, finding.main.candidate):
        return replace(cause, advice=advice.FOR_READ_BACKS)
    if cause.pattern is DelayPattern.MOVING:
        return replace(cause, advice=advice.FOR_MOVING_DELAYS)
    return cause


def _contradicts_its_waiting(cause: Cause, rank_count: int) -> bool:
    """Whether the replay gains next to nothing although the others wait long, and no other rank is as slow.

    Their hosts then wait in a way that the trace does not show, as by polling, and the replay takes that for work.
    """
    if cause.predicted_gain_s is None or cause.pattern is DelayPattern.MOVING or cause.next_slowest_rank is not None:
        return False
    return cause.predicted_gain_s < thresholds.MIN_GAIN_SHARE_OF_WAIT * cause.wait_caused_s / rank_count


def _in_kernels(cause: Cause, run: BlamedRun, finding: Finding) -> Cause:
    """Tell more data from a slow GPU, and count only the kernels' time. The host's passes beside it."""
    candidate = finding.main.candidate
    occurrences = candidate.profile.occurrences
    kernel_s = float(occurrences.duration.sum(where=candidate.own & (occurrences.gpu_name >= 0))) / 1e9
    time_s = kernel_s / int(candidate.group.sum())
    cause = replace(cause, time_s=time_s, others_s=max(time_s - (cause.time_s - cause.others_s), 0))
    if cause.thread_blocks_ratio is None:
        return cause
    if cause.thread_blocks_ratio >= thresholds.MORE_DATA_BLOCKS_FACTOR:
        remedy = Remedy.REMOVE if cause.rebalanced_gain_s is None else Remedy.REBALANCE
        what_to_do = advice.FOR_MORE_DATA
        if cause.pattern is DelayPattern.STEADY and _may_be_pipeline(run):
            what_to_do += f" {advice.FOR_LARGER_STAGE}"
        return replace(cause, remedy=remedy, advice=what_to_do)
    return replace(cause, advice=advice.FOR_SLOW_GPU) if cause.spread is Spread.EVERYWHERE else cause


def _may_be_pipeline(run: BlamedRun) -> bool:
    """Whether the ranks send each other tensors. More thread blocks may then mean more layers, and not more data."""
    events = run.trace.events
    sends = events.transfers.operation[events.transfers.role == Role.SEND]
    return not events.names.map(operations.is_mpi)[sends].all()


def _part_with_most_excess(run: BlamedRun, parts: HostParts, finding: Finding) -> StepPart | None:
    """Return the part of the step that holds most of a finding's excess on the host, if one does."""
    excess = _excess_by_samples(parts, finding)
    if excess[1:].max() < thresholds.PART_HOLDS_EXCESS_SHARE * excess.sum() or not excess.any():
        excess = _excess_by_ranges(run, parts, finding)
    part = int(excess.argmax()) - 1
    holds_most = excess.max() > thresholds.PART_HOLDS_EXCESS_SHARE * excess.sum()
    return PARTS[part] if holds_most and part != NO_PART else None


def _excess_by_samples(parts: HostParts, finding: Finding) -> Array:
    """Return the excess outside all parts, and then that in each part."""
    holder = finding.main.holder
    if holder is None:
        return np.zeros(len(PARTS) + 1)
    return group_sum(parts.of_path[:-1] + 1, holder.excess_of_path, len(PARTS) + 1)


def _excess_by_ranges(run: BlamedRun, parts: HostParts, finding: Finding) -> Array:
    """Return the same as `_excess_by_samples`, from the ranges around the delayed pieces."""
    numbers, removed = finding.main.candidate.profile.spread_over_pieces(finding.main.excess)
    pieces = run.timeline.pieces(numbers)
    part = np.full(len(pieces), NO_PART)
    for rank in np.unique(pieces.rank).tolist():
        part[pieces.rank == rank] = parts.of_rank(rank).by_ranges(pieces.start[pieces.rank == rank])
    return group_sum(part + 1, removed, len(PARTS) + 1)
