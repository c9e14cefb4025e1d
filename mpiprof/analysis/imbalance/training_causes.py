"""Say of a cause in a training job which part of the step it lies in, and what its author can do."""

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.findings import Finding
from mpiprof.analysis.imbalance.round_trips import is_in_round_trips
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.training import advice
from mpiprof.analysis.training.host_parts import NO_PART, PARTS, HostParts
from mpiprof.columnar.arrays import group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import DelayPattern, Spread
from mpiprof.results.training import StepPart

PARTS_BESIDE_THE_MODEL = (StepPart.INPUT, StepPart.CHECKPOINT, StepPart.GARBAGE_COLLECTION)


def step_part_of(run: BlamedRun, finding: Finding) -> StepPart | None:
    """Return the part of a training step that holds most of a finding's excess on the host, if one does."""
    parts = run.step_parts
    if parts is None or finding.spread or finding.main.candidate.on_gpu:
        return None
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


def advice_for(run: BlamedRun, finding: Finding, part: StepPart | None, blocks_ratio: float | None) -> str | None:
    """Return what to do about a finding in a training loop, or None where only the author can know."""
    parts = run.step_parts
    if parts is None or finding.is_outside_loop:
        return None
    if blocks_ratio is not None and blocks_ratio >= thresholds.MORE_DATA_BLOCKS_FACTOR:
        return advice.FOR_MORE_DATA
    if blocks_ratio is not None and finding.spread is Spread.EVERYWHERE:
        return advice.FOR_SLOW_GPU
    if part is not None and part in PARTS_BESIDE_THE_MODEL:
        return advice.for_part(part, parts.loader_has_workers)
    if is_in_round_trips(run.timeline, finding.main.candidate):
        return advice.FOR_READ_BACKS
    if finding.main.candidate.pattern is DelayPattern.MOVING and not finding.main.candidate.on_gpu:
        return advice.FOR_MOVING_DELAYS
    return None
