"""Turn NCCL's kernels into calls and transfers.

A kernel shows when a rank communicated, but not with whom. NCCL's API calls say that: each is an NVTX range with a
JSON payload, which names the communicator, the peer and the size.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from mpiprof.columnar.arrays import for_each_value, group_count, group_ids, group_max, latest_before, ordinals, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.early_kernels import with_early_kernels_placed
from mpiprof.readers.nsys.columns import Columns, rows_where
from mpiprof.readers.nsys.cuda import WHOLE_GRAPH
from mpiprof.readers.nsys.graph_nodes import Origins
from mpiprof.readers.nsys.nccl_payloads import Payload, communicators_of, parse_payloads
from mpiprof.trace import operations
from mpiprof.trace.events import Calls, GpuKind, GpuOps, Membership, Names, Role, Transfers
from mpiprof.trace.kernel_names import nccl_operation

_MESSAGE_ROLES = {"ncclSend": Role.SEND, "ncclRecv": Role.RECEIVE}
_GROUP_DEPTH_CHANGES = {"ncclGroupStart": 1, "ncclGroupEnd": -1}
_UNNAMED_COMM = 0  # the first of the communicators

_OLD_NCCL = "NCCL before 2.25 does not say which communicator a call uses; a newer NCCL does."
_NO_PAYLOADS = (
    "The export lacks the details of NCCL's calls: export the .nsys-rep again with nsys 2025.1 or later, and "
    "--include-json=true. NCCL before 2.25 names no communicators even then."
)
_NO_API_CALLS = (
    "NCCL's own calls are not in the trace. They need nvtx among nsys's --trace, and for a CUDA graph a trace that "
    "includes the graph's capture."
)
_HIDDEN_IN_GRAPHS = (
    "NCCL runs inside CUDA graphs that were traced as a whole, so its waiting looks like work. Record again with "
    "--cuda-graph-trace=node, which `mpiprof submit` gives by default."
)


@dataclass(frozen=True)
class Nccl:
    """One process's NCCL events, and what they lack."""

    calls: Calls  # one for each kernel
    transfers: Transfers  # their `comm` is an index into `comms`
    comms: list[Membership]
    widest: Membership | None  # the largest communicator, which is the best guess at the world where MPI does not say
    why_no_groups: str = ""  # these two are for `Coverage`
    lost_data: str = ""


def nccl_of_process(api_calls: Columns, gpu_ops: GpuOps, origins: Origins, names: Names) -> Nccl:
    """Make one process's NCCL events from its ranges in NCCL's domain and its operations on the GPU."""
    if len(api_calls["start"]) == len(gpu_ops) == 0:
        return Nccl(Calls.of(), Transfers.of(), [], None)
    api_calls = rows_where(api_calls, np.argsort(api_calls["start"], kind="stable"))
    payloads = parse_payloads(api_calls)
    comms = communicators_of(list(payloads.values()))
    sized = [comm for payload in payloads.values() for comm in payload.stated if comm.size]

    kernel_rows = np.flatnonzero(gpu_ops.kind == GpuKind.NCCL)
    kernels = gpu_ops[kernel_rows]
    # All runs of one node of a graph have one origin, and one API call describes them all.
    origin = group_ids(origins.thread[kernel_rows] + 1, origins.time[kernel_rows])
    example = kernel_rows[group_max(origin, np.arange(len(origin)), group_count(origin))]
    distinct_origins = Origins(origins.thread[example], origins.time[example])
    by_origin = _described_transfers(api_calls, distinct_origins, payloads, list(comms), names)
    described = _for_each_kernel(by_origin, origin)
    name = _call_names(kernels, described, names)
    # A kernel that no API call describes counts as a collective, whose ranks the analysis has to find.
    bare = np.setdiff1d(np.arange(len(kernels)), described.posted)
    assumed = Transfers.of(posted=bare, done=bare, role=Role.COLLECTIVE, operation=name[bare], comm=_UNNAMED_COMM)
    transfers = Transfers.concat([described, assumed])
    transfers = with_early_kernels_placed(transfers, kernels, is_named=transfers.comm != _UNNAMED_COMM)

    return Nccl(
        calls=Calls.of(thread=kernels.thread, start=kernels.start, end=kernels.end, name=name, gpu_op=kernel_rows),
        transfers=transfers,
        comms=list(comms.values()),
        widest=max(sized, key=lambda comm: comm.size or 0, default=None),
        why_no_groups=_why_no_groups(payloads, described) if (transfers.comm == _UNNAMED_COMM).any() else "",
        lost_data=_HIDDEN_IN_GRAPHS if _is_hidden_in_graphs(api_calls, by_origin, gpu_ops, names) else "",
    )


def _why_no_groups(payloads: dict[int, Payload], described: Transfers) -> str:
    """Say why some operations name no communicator."""
    if (described.comm == _UNNAMED_COMM).any():
        return _OLD_NCCL if any(payload.size >= 0 for payload in payloads.values()) else _NO_PAYLOADS
    return _NO_API_CALLS


def _is_hidden_in_graphs(api_calls: Columns, described: Transfers, gpu_ops: GpuOps, names: Names) -> bool:
    """Whether graphs were traced as a whole, and some of NCCL's calls launched no kernel, as in a graph's capture."""
    if not names.map(lambda name: name == WHOLE_GRAPH)[gpu_ops.name].any():
        return False
    communicates = names.map(lambda name: operations.is_collective(name) or name in _MESSAGE_ROLES)[api_calls["name"]]
    return bool(communicates.sum() > len(described))


def _described_transfers(
    api_calls: Columns, kernels: Origins, payloads: dict[int, Payload], comm_keys: list[Hashable], names: Names
) -> Transfers:
    """Return a transfer for each send, receive and collective whose kernel is found. The kernel is its call."""
    name = api_calls["name"]
    codes = api_calls["jsonText_code"]
    comm_of_key = {key: number for number, key in enumerate(comm_keys)}
    kernel = _serving_kernels(api_calls, kernels, names)
    transfers = Transfers.of(
        posted=kernel,
        done=kernel,
        role=names.map(lambda text: _MESSAGE_ROLES.get(text, Role.COLLECTIVE), np.int8)[name],
        operation=name,
        comm=for_each_value(codes, lambda code: comm_of_key[payloads[code].comm]),
        peer=for_each_value(codes, lambda code: payloads[code].peer),
        tag=0,
        size=for_each_value(codes, lambda code: payloads[code].size, np.int64),
    )
    is_message = transfers.role != Role.COLLECTIVE
    communicates = np.where(is_message, transfers.peer >= 0, names.map(operations.is_collective)[name])
    return transfers[(kernel >= 0) & communicates]


def _for_each_kernel(by_origin: Transfers, origin: Array) -> Transfers:
    """Repeat the transfers of each origin for all kernels that have it."""
    by_origin = by_origin[np.argsort(by_origin.posted, kind="stable")]
    first = np.searchsorted(by_origin.posted, origin)
    counts = np.searchsorted(by_origin.posted, origin, "right") - first
    kernel = np.repeat(np.arange(len(origin)), counts)
    return by_origin[first[kernel] + ordinals(kernel)].but(posted=kernel, done=kernel)


def _serving_kernels(api_calls: Columns, kernels: Origins, names: Names) -> Array:
    """Return the kernel that serves each API call, or -1. That is the last one launched during its launching call."""
    launcher = _launching_calls(api_calls, names)
    kernel = latest_before(kernels.thread, kernels.time, api_calls["thread"], pick(api_calls["end"], launcher))
    launched_inside = (launcher >= 0) & (pick(kernels.time, kernel) >= pick(api_calls["start"], launcher))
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
