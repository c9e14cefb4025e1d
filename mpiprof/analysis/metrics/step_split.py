"""Split a training job's mean step into its parts, on each rank.

The split is the GPU's view. A kernel counts for the part that launched it, and an idle GPU for the part that its host
is in. Communication counts only while no kernel runs beside it.
"""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.timeline.activities import GPU, HOST_WORK, NO_OP, Kind
from mpiprof.analysis.training.host_parts import PARTS, RankParts, number_of
from mpiprof.columnar.arrays import count_up_to, distinct, group_sum, pick, rows_in
from mpiprof.columnar.table import Array
from mpiprof.results.training import RankStep, StepPart
from mpiprof.trace.events import GpuKind, GpuOps

# The numbers of the parts go on with these two.
_WAIT = len(PARTS)
_TRANSFER = _WAIT + 1


@dataclass(frozen=True)
class RankSplit:
    """One rank's main loop. Times are nanoseconds."""

    step: RankStep
    # For each of the rank's calls, in the order of the trace:
    exposed_wait: Array
    exposed_transfer: Array


def split_steps(run: BlamedRun, loop: Loop, parts: RankParts, rank: int) -> RankSplit:
    """Return where one rank's time in the loop goes."""
    timeline = run.timeline
    lane = rank * timeline.axis.span
    bounds = timeline.bounds[rows_in(timeline.bounds, slice(lane + loop.start, lane + loop.end))] - lane
    # Between two cuts, neither the GPU's activity nor the host's part changes.
    cuts = distinct(np.concatenate([bounds, parts.changes(), [loop.start, loop.end]]).clip(loop.start, loop.end))
    start = cuts[:-1]
    duration = np.diff(cuts)
    view = timeline.views[GPU][count_up_to(timeline.bounds, lane + start) - 1]

    op_rows = run.trace.rows_of_rank("gpu_ops", rank)
    ops = run.trace.events.gpu_ops[op_rows]
    op = pick(timeline.gpu_ops, view.op) - op_rows.start
    # The moment between a launch and the operation's start counts for that operation.
    is_queued = view.op == NO_OP
    op[is_queued] = _next_to_start(ops, start[is_queued])
    part_of_op = np.where(ops.kind == GpuKind.NCCL, _TRANSFER, parts.of_launches(ops))

    kind = timeline.activities.kind[view.activity]
    part = np.where(view.op == HOST_WORK, parts.at(start), pick(part_of_op, op))
    part[np.isin(kind, (Kind.TRANSFER, Kind.UNMATCHED))] = _TRANSFER
    part[kind == Kind.WAIT] = _WAIT

    def exposed_in_calls(wanted: int) -> Array:
        calls = run.trace.events.calls[run.trace.rows_of_rank("calls", rank)]
        reached = np.append(0, np.cumsum(duration * (part == wanted)))
        return np.interp(calls.end, cuts, reached) - np.interp(calls.start, cuts, reached)

    seconds = group_sum(part, duration, _TRANSFER + 1) / loop.steps / 1e9
    return RankSplit(_row(run.trace.ranks[rank].number, seconds), exposed_in_calls(_WAIT), exposed_in_calls(_TRANSFER))


def _next_to_start(ops: GpuOps, times: Array) -> Array:
    """Return for each time the first operation that starts after it, or else the last of all."""
    by_start = np.argsort(ops.start, kind="stable")
    started = count_up_to(ops.start[by_start], times)
    return by_start[np.minimum(started, len(ops) - 1)]


def _row(rank_number: int, seconds: Array) -> RankStep:
    def time_in(*parts: StepPart) -> float:
        return float(sum(seconds[number_of(part)] for part in parts))

    return RankStep(
        rank=rank_number,
        input_s=time_in(StepPart.INPUT),
        forward_s=time_in(StepPart.FORWARD),
        backward_s=time_in(StepPart.BACKWARD),
        optimizer_s=time_in(StepPart.OPTIMIZER),
        other_s=time_in(StepPart.CHECKPOINT, StepPart.GARBAGE_COLLECTION, StepPart.OTHER),
        wait_s=float(seconds[_WAIT]),
        transfer_s=float(seconds[_TRANSFER]),
    )
