"""Turn NCCL's kernels into calls and transfers.

A kernel shows when a rank communicated, but not with whom. NCCL's API calls say that: each is an NVTX range with a
JSON payload, which names the communicator, the peer and the size.
"""

import json
from dataclasses import dataclass

import numpy as np

from mpiprof.columnar.arrays import for_each_value, group_count, group_max, latest_before, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.nsys.columns import Columns, rows_where
from mpiprof.trace import operations
from mpiprof.trace.events import Calls, GpuKind, GpuOps, Membership, Names, Role, Transfers
from mpiprof.trace.kernel_names import nccl_operation

_MESSAGE_ROLES = {"ncclSend": Role.SEND, "ncclRecv": Role.RECEIVE}
_GROUP_DEPTH_CHANGES = {"ncclGroupStart": 1, "ncclGroupEnd": -1}
# Operations that name no communicator are put on one of all ranks.
_UNNAMED_COMM = 0
_UNNAMED_COMM_ID = "all ranks"


@dataclass(frozen=True)
class Nccl:
    """One process's NCCL events, and warnings about them."""

    calls: Calls  # one for each kernel
    transfers: Transfers  # their `comm` is an index into `comms`
    comms: list[Membership]
    widest: Membership | None  # the largest communicator, which is the best guess at the world where MPI does not say
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Payload:
    """What the payload of an API call says."""

    comm_id: int | None  # it can exceed 2^63, so it stays a Python integer
    peer: int  # or the root, or -1
    size: int  # bytes, or -1
    created: Membership | None  # the communicator that the call creates


def nccl_of_process(api_calls: Columns, gpu_ops: GpuOps, names: Names) -> Nccl:
    """Make one process's NCCL events from its ranges in NCCL's domain and its operations on the GPU."""
    if len(api_calls["start"]) == len(gpu_ops) == 0:
        return Nccl(Calls.of(), Transfers.of(), [], None, ())
    api_calls = rows_where(api_calls, np.argsort(api_calls["start"], kind="stable"))
    payloads = _payloads(api_calls)
    comms = _communicators(list(payloads.values()))
    created = [payload.created for payload in payloads.values() if payload.created]

    kernel_rows = np.flatnonzero(gpu_ops.kind == GpuKind.NCCL)
    kernels = gpu_ops[kernel_rows]
    described = _described_transfers(api_calls, kernels, payloads, list(comms), names)
    name = _call_names(kernels, described, names)
    # A kernel that no API call describes counts as a collective of all ranks.
    bare = np.setdiff1d(np.arange(len(kernels)), described.posted)
    assumed = Transfers.of(posted=bare, done=bare, role=Role.COLLECTIVE, operation=name[bare], comm=_UNNAMED_COMM)
    transfers = Transfers.concat([described, assumed])

    notes = []
    if (transfers.comm == _UNNAMED_COMM).any():
        notes.append("NCCL kernels that name no communicator are matched by their order on all ranks.")
    return Nccl(
        calls=Calls.of(thread=kernels.thread, start=kernels.start, end=kernels.end, name=name, gpu_op=kernel_rows),
        transfers=transfers,
        comms=list(comms.values()),
        widest=max(created, key=lambda comm: comm.size or 0, default=None),
        notes=tuple(notes),
    )


def _payloads(api_calls: Columns) -> dict[int, _Payload]:
    """Parse each distinct payload once, and return them by their values in the column `jsonText_code`."""
    codes = api_calls["jsonText_code"]
    row_with_code = group_max(codes, np.arange(len(codes)), group_count(codes))
    return {int(code): _parse_payload(str(api_calls["jsonText"][row_with_code[code]])) for code in np.unique(codes)}


def _parse_payload(text: str) -> _Payload:
    numbers = _integers_in_json(text)
    comm_id = numbers.get("NCCL communicator ID")
    created = None
    if "Rank" in numbers and "No. of ranks" in numbers:
        created = Membership(_comm_key(comm_id), numbers["Rank"], numbers["No. of ranks"])
    return _Payload(
        comm_id=comm_id,
        peer=numbers.get("Peer rank", numbers.get("Root", -1)),
        size=numbers.get("Message size [bytes]", -1),
        created=created,
    )


def _integers_in_json(text: str) -> dict[str, int]:
    """Return the integer fields of a JSON object, and none for any other text."""
    try:
        content = json.loads(text)
    except ValueError:
        return {}
    if not isinstance(content, dict):
        return {}
    return {key: value for key, value in content.items() if isinstance(value, int)}


def _comm_key(comm_id: int | None) -> tuple[str, int | str]:
    return "nccl", _UNNAMED_COMM_ID if comm_id is None else comm_id


def _communicators(payloads: list[_Payload]) -> dict[int | None, Membership]:
    """Return the communicators by their ids, the unnamed one first. Only its creation gives one a rank and a size."""
    comm_ids = [None, *(payload.comm_id for payload in payloads)]
    comms = {comm_id: Membership(_comm_key(comm_id), None, None) for comm_id in comm_ids}
    for payload in payloads:
        if payload.created and payload.comm_id is not None:
            comms[payload.comm_id] = payload.created
    return comms


def _described_transfers(
    api_calls: Columns, kernels: GpuOps, payloads: dict[int, _Payload], comm_ids: list[int | None], names: Names
) -> Transfers:
    """Return a transfer for each send, receive and collective whose kernel is found. The kernel is its call."""
    name = api_calls["name"]
    codes = api_calls["jsonText_code"]
    comm_of_id = {comm_id: number for number, comm_id in enumerate(comm_ids)}
    kernel = _serving_kernels(api_calls, kernels, names)
    transfers = Transfers.of(
        posted=kernel,
        done=kernel,
        role=names.map(lambda text: _MESSAGE_ROLES.get(text, Role.COLLECTIVE), np.int8)[name],
        operation=name,
        comm=for_each_value(codes, lambda code: comm_of_id[payloads[code].comm_id]),
        peer=for_each_value(codes, lambda code: payloads[code].peer),
        tag=0,
        size=for_each_value(codes, lambda code: payloads[code].size, np.int64),
    )
    is_message = transfers.role != Role.COLLECTIVE
    communicates = np.where(is_message, transfers.peer >= 0, names.map(operations.is_collective)[name])
    return transfers[(kernel >= 0) & communicates]


def _serving_kernels(api_calls: Columns, kernels: GpuOps, names: Names) -> Array:
    """Return the kernel that serves each API call, or -1. That is the last one launched during its launching call."""
    launcher = _launching_calls(api_calls, names)
    kernel = latest_before(kernels.thread, kernels.launch, api_calls["thread"], pick(api_calls["end"], launcher))
    launched_inside = (launcher >= 0) & (pick(kernels.launch, kernel) >= pick(api_calls["start"], launcher))
    return np.where(launched_inside, kernel, -1)


def _launching_calls(api_calls: Columns, names: Names) -> Array:
    """Return the API call that launches each API call's kernel.

    That is the call itself, or in a group the outermost ncclGroupEnd, or -1 if the group never ends.
    """
    depth_change = names.map(lambda name: _GROUP_DEPTH_CHANGES.get(name, 0), np.int64)[api_calls["name"]]
    launcher = np.arange(len(depth_change))
    for thread in np.unique(api_calls["thread"][depth_change != 0]):
        rows = np.flatnonzero(api_calls["thread"] == thread)
        depth = np.cumsum(depth_change[rows])
        depth -= np.minimum(np.minimum.accumulate(depth), 0)  # a capture can begin inside a group
        outermost_ends = rows[(depth_change[rows] < 0) & (depth == 0)]
        grouped = rows[depth > 0]
        launcher[grouped] = np.append(outermost_ends, -1)[np.searchsorted(outermost_ends, grouped)]
    return launcher


def _call_names(kernels: GpuOps, described: Transfers, names: Names) -> Array:
    """Name each kernel after its operation, such as ncclAllReduce."""
    name = for_each_value(kernels.name, lambda kernel_name: names.add(nccl_operation(names[kernel_name])))
    # One kernel can serve many operations, so the API call that launched it knows better than the kernel's name.
    collectives = described[described.role == Role.COLLECTIVE]
    name[described.posted] = names.add("ncclSendRecv")
    name[collectives.posted] = collectives.operation
    return name
