"""Build the result's section on a training job: the parts of a step, its communication, and its read-backs."""

import numpy as np

from mpiprof.analysis.code.busiest_line import busiest_line
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.metrics.step_split import split_steps
from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.thresholds.timeline import SCALAR_BYTES
from mpiprof.analysis.timeline.gpu_view import is_read_back
from mpiprof.analysis.training.host_parts import HostParts, RankParts, number_of
from mpiprof.columnar.arrays import containing, group_sum, pick, union
from mpiprof.columnar.table import Array
from mpiprof.results.code import Code
from mpiprof.results.training import Parallelism, ReadBacks, StepPart, Training
from mpiprof.trace import operations
from mpiprof.trace.events import Events, Role, Transfers


def summarise_training(run: BlamedRun) -> Training | None:
    """Return the section, or None if the run is no training job with a main loop."""
    loop = run.loop
    parts = run.step_parts
    if loop is None or parts is None:
        return None
    splits = [split_steps(run, loop, parts.of_rank(rank), rank) for rank in range(run.trace.size)]
    exposed_wait = np.concatenate([split.exposed_wait for split in splits])
    exposed_transfer = np.concatenate([split.exposed_transfer for split in splits])
    wait_by_name = group_sum(run.trace.events.calls.name, exposed_wait, 1)
    return Training(
        step_s=loop.length / loop.steps / 1e9,
        median_step_s=float(np.median(np.diff(loop.edges))) / 1e9,
        per_rank=[split.step for split in splits],
        waits_in=run.trace.events.names[int(wait_by_name.argmax())] if wait_by_name.any() else None,
        parallelism=_parallelism(run, loop, parts, exposed_transfer),
        read_backs=_read_backs(run, loop),
    )


def _parallelism(run: BlamedRun, loop: Loop, parts: HostParts, exposed_transfer: Array) -> Parallelism | None:
    """Tell the kind of parallelism from the communicator of the most exposed transfers, on the rank with most."""
    events = run.trace.events
    rank = int(group_sum(events.calls.rank, exposed_transfer, 1).argmax())
    transfers = events.transfers[run.trace.rows_of_rank("transfers", rank)]
    # MPI's calls are the program's own, such as a halo exchange, and PyTorch's remedies do not apply to them.
    transfers = transfers[~events.names.map(operations.is_mpi)[transfers.operation]]
    exposed = pick(exposed_transfer, transfers.done, 0)
    if not exposed.any():
        return None
    is_message = transfers.role != Role.COLLECTIVE
    if exposed[is_message].sum() > exposed[~is_message].sum():
        is_chain = len(np.unique(transfers.peer[is_message & (exposed > 0)])) <= thresholds.NEIGHBOURS_OF_A_STAGE
        return Parallelism.PIPELINE if is_chain else None

    main_comm = group_sum(transfers.comm + 1, exposed, 1).argmax() - 1  # -1 stands for an unknown communicator
    collectives = transfers[(transfers.comm == main_comm) & ~is_message & (transfers.size > SCALAR_BYTES)]
    return _kind_of_collectives(events, collectives, parts.of_rank(rank), loop.steps)


def _kind_of_collectives(events: Events, collectives: Transfers, parts: RankParts, steps: int) -> Parallelism | None:
    """Tell the kind of parallelism from one rank's collectives on one communicator."""
    stems = np.array([operations.stem(events.names[name]) for name in collectives.operation], str)
    calls = events.calls[collectives.posted]
    on_gpu = calls.gpu_op >= 0
    part = parts.at(calls.start)
    part[on_gpu] = parts.of_launches(events.gpu_ops[calls.gpu_op[on_gpu]])

    def is_in_most_steps(wanted: Array) -> bool:
        return bool(2 * wanted.sum() > steps)

    # Gradients are reduced only in the backward pass, so what the forward pass reduces are activations.
    if is_in_most_steps(np.isin(stems, ("allreduce", "reducescatter")) & (part == number_of(StepPart.FORWARD))):
        return Parallelism.TENSOR
    if is_in_most_steps(stems == "reducescatter"):
        return Parallelism.SHARDED
    return Parallelism.DATA if is_in_most_steps(stems == "allreduce") else None


def _read_backs(run: BlamedRun, loop: Loop) -> ReadBacks | None:
    """Count the small copies from the GPU that the hosts wait for."""
    timeline = run.timeline
    ops = run.trace.events.gpu_ops
    awaited = ops[timeline.gpu_ops[timeline.blocking_calls.op]]
    in_loop = is_read_back(awaited) & (awaited.end >= loop.start) & (awaited.end <= loop.end)
    # One copy can be awaited twice: by its own call, and by the synchronisation after that.
    copies = ops[timeline.gpu_ops[np.unique(timeline.blocking_calls.op[in_loop])]]
    step = loop.step_on_host_at(copies.rank, copies.launch).clip(0, loop.steps - 1)
    counts = np.bincount(copies.rank.astype(np.int64) * loop.steps + step, minlength=run.trace.size * loop.steps)
    per_step = np.median(counts.reshape(-1, loop.steps), axis=1)  # logging in every tenth step is harmless
    if per_step.max() < 1:
        return None
    is_named = per_step >= thresholds.SIMILAR_READ_BACKS_SHARE * per_step.max()
    calls = timeline.blocking_calls[in_loop & is_named[awaited.rank]]
    code = _line_during(run, *union(calls.start, calls.end))
    return ReadBacks(run.trace.numbers(np.flatnonzero(is_named)), float(per_step[is_named].mean()), code)


def _line_during(run: BlamedRun, starts: Array, ends: Array) -> Code | None:
    """Return the line at which the working threads are during these intervals of the flat axis."""
    samples = run.trace.events.samples
    samples = samples[samples.thread == run.timeline.working_thread[samples.rank]]
    samples = samples[containing(starts, ends, run.timeline.axis.at(samples.rank, samples.start)) >= 0]
    line = busiest_line(run.code.tree, samples.path, samples.duration)
    return line.code if line else None
