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
from mpiprof.columnar.table import Array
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
_PEERS_IN_ANNOTATION = re.compile(r"nccl:(?:send \d+->|recv \d+<-)(\d+)")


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
    annotations = trace.tables[Category.ANNOTATION]
    annotations = annotations[trace.named(annotations, lambda name: name.startswith("nccl:"))]
    annotation = _around_launch(annotations, kernels)

    parts = []
    call_names = []
    for kernel, own_description in enumerate(rows.described[kernel_rows].tolist()):
        described = records_of_kernel.get(kernel) or [own_description]
        records = [trace.descriptions[number] for number in described if number >= 0]
        served = [_described_part(kernel, record, groups, trace) for record in records if _operation(record.collective)]
        if not served:
            fallback = nccl_operation(names[kernels.name[kernel]])
            served = [_undescribed_part(kernel, annotations, int(annotation[kernel]), fallback, groups, trace)]
        parts += served
        call_names.append(names.add(_MESSAGES if served[0].operation in _ROLES else served[0].operation))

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
    return calls, transfers


def _operation(pytorch_name: str) -> str | None:
    """Return NCCL's name for an operation, or None for a record that communicates nothing, such as `wait`."""
    bare = pytorch_name.replace("_", "").lower()
    return next((operation for word, operation in _OPERATIONS.items() if word in bare), None)


def _around_launch(events: Rows, kernels: GpuOps) -> Array:
    """Return for each kernel the event in which it was launched, or -1."""
    event = latest_before(events.thread, events.start, kernels.thread, kernels.launch)
    return np.where(pick(events.end, event) >= kernels.launch, event, -1)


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


def _described_part(kernel: int, record: CommunicationArguments, groups: Groups, trace: TraceRows) -> _Part:
    operation = _operation(record.collective) or _MESSAGES
    comm = groups.of_record(record)
    size = message_bytes(_elements_as_nccl_counts(operation, record), record.dtype)
    if operation not in _ROLES:
        return _Part(kernel, operation, comm, size=size)
    peer = record.destination if operation == "ncclSend" else record.source
    return _Part(kernel, operation, comm if peer >= 0 else -1, peer, size)


def _elements_as_nccl_counts(operation: str, record: CommunicationArguments) -> int:
    """Return the count that NCCL's own call would be given. Where each rank has a block, that is one block."""
    if operation in ("ncclReduceScatter", "ncclScatter", "ncclRecv"):
        return record.elements_out
    if operation == "ncclAlltoAll":
        return record.elements_in // record.group_size if record.group_size else -1
    return record.elements_in


def _undescribed_part(
    kernel: int, annotations: Rows, annotation: int, fallback: str, groups: Groups, trace: TraceRows
) -> _Part:
    operation = fallback
    size = -1
    if annotation >= 0:
        operation = _operation(trace.texts[annotations.name[annotation]].removeprefix("nccl:")) or fallback
        if operation not in ("ncclReduceScatter", "ncclAlltoAll"):  # their blocks depend on the group's size
            size = first_input_bytes(trace.descriptions[annotations.described[annotation]])
    if operation in _ROLES:
        operation = _MESSAGES
    return _Part(kernel, operation, groups.unnamed(), size=size)
