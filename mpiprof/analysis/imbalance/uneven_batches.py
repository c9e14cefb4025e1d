"""Find batches whose size changes from step to step and from rank to rank, as with sequences of any length.

Another rank is then late in each step, by any amount. Times alone make that look like noise, but the kernels' grids
show that the late rank had more to do.
"""

import numpy as np

from mpiprof.analysis.imbalance.activity_profile import ActivityProfile
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate
from mpiprof.analysis.imbalance.findings import Finding, Part
from mpiprof.analysis.imbalance.occurrences import ALL_WORK, collect_occurrences
from mpiprof.analysis.imbalance.phases import steps_of
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.thresholds.imbalance import ONE_PLACE_SHARE
from mpiprof.columnar.arrays import group_sum
from mpiprof.results.timeline import DelayPattern, Phase, Spread


def with_uneven_batches(run: BlamedRun, findings: list[Finding]) -> list[Finding]:
    """Return the findings, with one for such batches in place of those about single kernels."""
    candidate = _candidate(run)
    if candidate is None:
        return findings
    in_kernels = [finding for finding in findings if finding.main.candidate.on_gpu and not finding.is_outside_loop]
    costly = [finding for finding in in_kernels if finding.cost >= ONE_PLACE_SHARE * candidate.cost]
    if any(_is_late_for_good(run, finding) for finding in costly):
        return findings
    whole = Finding([Part(candidate, Phase.MAIN_LOOP, candidate.group)], Spread.EVERYWHERE)
    return [*(finding for finding in findings if finding not in in_kernels), whole]


def _is_late_for_good(run: BlamedRun, finding: Finding) -> bool:
    """Whether some ranks have a slow GPU or far more data. A little more data is what chance gives one of the ranks."""
    if finding.main.candidate.pattern is not DelayPattern.STEADY:
        return False
    ratio = run.blocks_ratio(finding.group, takes_turns=False) or 1
    return not thresholds.MORE_DATA_BLOCKS_FACTOR <= ratio < thresholds.FAR_MORE_BLOCKS_FACTOR


def _candidate(run: BlamedRun) -> CauseCandidate | None:
    """Return the ranks that take turns at having the larger batch, if at least two make the others wait by that."""
    loop = run.loop
    blocks = run.thread_blocks
    if loop is None or run.step_parts is None or run.trace.is_mpmd or not blocks.all():
        return None
    # Each rank is measured against its own usual step, since the stages of a pipeline differ for good.
    relative_blocks = blocks / np.median(blocks, axis=1, keepdims=True)
    has_more = relative_blocks >= thresholds.MORE_DATA_BLOCKS_FACTOR * np.median(relative_blocks, axis=0)
    if not has_more.any():
        return None

    all_ranks = np.ones(run.trace.size, bool)
    collected = collect_occurrences(run, ALL_WORK, all_ranks, in_loop=True)
    profile = ActivityProfile(run.timeline, ALL_WORK, all_ranks, collected)
    occurrences = profile.occurrences
    # A cell is one rank's step, as in `blocks`. Its surplus over the median rank is shared among its kernels.
    cell = occurrences.rank.astype(np.int64) * loop.steps + steps_of(loop, occurrences).clip(0, loop.steps - 1)
    kernel_ns = occurrences.duration * (occurrences.gpu_name >= 0)
    in_cell_ns = group_sum(cell, kernel_ns, blocks.size).reshape(blocks.shape)
    surplus_ns = np.maximum(in_cell_ns - np.median(in_cell_ns, axis=0), 0) * has_more
    excess = kernel_ns * (surplus_ns / np.maximum(in_cell_ns, 1)).ravel()[cell]
    cost_by_rank = profile.by_rank(occurrences.cost * (excess > 0))
    takes_turns = cost_by_rank > 0
    if takes_turns.sum() < 2:
        return None
    counted = np.ones(len(occurrences), bool)
    return CauseCandidate(profile, takes_turns, counted, DelayPattern.MOVING, float(cost_by_rank.sum()), excess)
