"""Turn NCCL's kernels into calls and transfers.

What a kernel does is taken from the best source that the trace has:

1. The event `record_param_comms` around its launch, or the copy of its arguments on the kernel, which name the group.
2. The annotation around its launch, such as `nccl:all_to_all`, which is all that older traces have.
3. The kernel's own name, as for the kernels of a CUDA graph.
"""

import re
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import latest_before, pick
from mpiprof.readers.early_kernels import with_early_kernels_placed
from mpiprof.readers.kineto.groups import Groups
from mpiprof.readers.kineto.rows import Category, Rows, TraceRows
from mpiprof.readers.kineto.schema import CommunicationArguments
from mpiprof.readers.kineto.tensors import first_input_bytes, message_bytes
from mpiprof.trace.events import Calls, GpuKind, GpuOps, Names, Role, Transfers
from mpiprof.trace.kernel_names import nccl_operation

# PyTorch has many names for each operation, such as _allgather_base and all_gather_into_tensor_coalesced. The first of
# these words that such a name contains, without its underscores, gives the operation.
_OPERATIONS = {
    "allreduce": "ncclAllReduce",
    "barrier": "ncclAllReduce",
    "allgather": "ncclAllGather",
    "reducescatter": "ncclReduceScatter",
    "alltoall": "ncclAlltoAll",
    "broadcast": "ncclBroadcast",
    "reduce": "ncclReduce",
    "gather": "ncclGather",
    "scatter": "ncclScatter",
    "send": "ncclSend",
    "recv": "ncclRecv",
}
_ROLES = {"ncclSend": Role.SEND, "ncclRecv": Role.RECEIVE}
_MESSAGES = "ncclSendRecv"
_PEERS_IN_ANNOTATION = re.compile(r"(?:send|recv) (?P<own>\d+)(?:->|<-)(?P<peer>\d+)")  # numbered in their group


class _Annotation(NamedTuple):
    """What the annotation around a launch says. The default stands for none."""

    text: str = ""  # without "nccl:"
    input_bytes: int = -1


class _Part(NamedTuple):
    """One row of the transfers."""

    kernel: int
    operation: str
    comm: int
    peer: int = -1
    size: int = -1


def read_nccl(trace: TraceRows, rows: Rows, ops: GpuOps, groups: Groups, names: Names) -> tuple[Calls, Transfers]:
    """Return a call for each NCCL kernel, and the transfers that it serves. `rows` and `ops` are the same events."""
    kernel_rows = np.flatnonzero(ops.kind == GpuKind.NCCL)
    kernels = ops[kernel_rows]
    records_of_kernel = _records_by_kernel(trace, kernels)
    annotations = _annotations_around(trace, kernels)

    parts = []
    call_names = []
    for kernel, own_record in enumerate(rows.described[kernel_rows].tolist()):
        records = [trace.descriptions[number] for number in records_of_kernel.get(kernel, [own_record]) if number >= 0]
        served = [part for record in records if (part := _recorded_part(kernel, record, groups))]
        if not served:
            own_operation = nccl_operation(names[kernels.name[kernel]])
            served = [_annotated_part(kernel, annotations[kernel], own_operation, groups)]
        call_names.append(names.add(_MESSAGES if served[0].operation in _ROLES else served[0].operation))
        parts += [part for part in served if part.peer >= 0 or part.operation not in _ROLES]

    calls = Calls.of(thread=kernels.thread, start=kernels.start, end=kernels.end, name=call_names, gpu_op=kernel_rows)
    transfers = Transfers.of(
        posted=[part.kernel for part in parts],
        done=[part.kernel for part in parts],
        role=[_ROLES.get(part.operation, Role.COLLECTIVE) for part in parts],
        operation=[names.add(part.operation) for part in parts],
        comm=[part.comm for part in parts],
        peer=[part.peer for part in parts],
        tag=0,
        size=[part.size for part in parts],
    )
    return calls, with_early_kernels_placed(transfers, kernels, groups.is_named(transfers.comm))


def _operation(pytorch_name: str) -> str | None:
    """Return NCCL's name for an operation, or None for a record that communicates nothing, such as `wait`."""
    bare = pytorch_name.replace("_", "").lower()
    return next((operation for word, operation in _OPERATIONS.items() if word in bare), None)


def _annotations_around(trace: TraceRows, kernels: GpuOps) -> list[_Annotation]:
    """Return for each kernel the annotation in which it was launched."""
    rows = trace.tables[Category.ANNOTATION]
    rows = rows[trace.named(rows, lambda name: name.startswith("nccl:"))]
    annotations = [
        _Annotation(trace.texts[name].removeprefix("nccl:"), first_input_bytes(trace.descriptions[described]))
        for name, described in zip(rows.name.tolist(), rows.described.tolist(), strict=True)
    ]
    latest = latest_before(rows.thread, rows.start, kernels.thread, kernels.launch)
    around = np.where(pick(rows.end, latest) >= kernels.launch, latest, -1)
    return [annotations[row] if row >= 0 else _Annotation() for row in around.tolist()]


def _records_by_kernel(trace: TraceRows, kernels: GpuOps) -> dict[int, list[int]]:
    """Return the descriptions of the operations that each kernel serves."""
    operators = trace.tables[Category.OPERATOR]
    records = operators[trace.named(operators, lambda name: name == "record_param_comms")]
    # Going back in time, the latest launch before a record is the first one after it.
    next_kernel = latest_before(kernels.thread, -kernels.launch, records.thread, -records.start)
    launched_inside = pick(kernels.launch, next_kernel) <= records.end

    by_kernel: dict[int, list[int]] = {}
    for kernel, is_inside, number in zip(next_kernel.tolist(), launched_inside, records.described, strict=True):
        operation = _operation(trace.descriptions[number].collective)
        # The sends and receives of a batch share one kernel, which is launched after them all.
        if kernel >= 0 and operation and (is_inside or operation in _ROLES):
            by_kernel.setdefault(kernel, []).append(number)
    return by_kernel


def _recorded_part(kernel: int, record: CommunicationArguments, groups: Groups) -> _Part | None:
    """Return the transfer that a record describes, unless the record lacks the operation or a message's peer."""
    operation = _operation(record.collective)
    peer = record.destination if operation == "ncclSend" else record.source
    if operation is None or (operation in _ROLES and peer < 0):
        return None
    size = message_bytes(_elements_as_nccl_counts(operation, record), record.dtype)
    if record.collective == "barrier":  # it has no tensor, but is no empty collective
        size = -1
    return _Part(kernel, operation, groups.of_record(record), peer, size)


def _elements_as_nccl_counts(operation: str, record: CommunicationArguments) -> int:
    """Return the count that NCCL's own call would be given. Where each rank has a block, that is one block."""
    if operation in ("ncclReduceScatter", "ncclScatter", "ncclRecv"):
        return record.elements_out
    if operation == "ncclAlltoAll":
        return record.elements_in // record.group_size if record.group_size else -1
    return record.elements_in


def _annotated_part(kernel: int, annotation: _Annotation, own_operation: str, groups: Groups) -> _Part:
    operation = _operation(annotation.text) or own_operation
    # The blocks of these two depend on the group's size.
    size = -1 if operation in ("ncclReduceScatter", "ncclAlltoAll") else annotation.input_bytes
    ends = _PEERS_IN_ANNOTATION.match(annotation.text)
    is_numbered_like_world = ends is not None and int(ends["own"]) == groups.info.rank
    peer = int(ends["peer"]) if ends and is_numbered_like_world else -1
    return _Part(kernel, operation, groups.unnamed(), peer, size)
