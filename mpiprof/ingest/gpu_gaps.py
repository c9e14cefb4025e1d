"""Set aside the ranks whose reports lack the GPU's side of a job that communicates through NCCL.

Such a rank waits inside kernels that its report does not have, so all its waiting would look like work.
"""

from collections.abc import Sequence

from mpiprof.results.run import UnreadableFile
from mpiprof.trace import operations
from mpiprof.trace.communicators import is_nccl
from mpiprof.trace.events import GpuKind, RankTrace


def without_blind_ranks(rank_traces: list[RankTrace], expected: int) -> tuple[list[RankTrace], list[UnreadableFile]]:
    """Return the traces that can be used, and why the others cannot."""
    if not any((rank_trace.events.gpu_ops.kind == GpuKind.NCCL).any() for rank_trace in rank_traces):
        return rank_traces, []
    all_use_nccl = _has_nccl_world(rank_traces, expected)
    usable = []
    unusable = []
    for rank_trace in rank_traces:
        has_kernels = (rank_trace.events.gpu_ops.kind != GpuKind.COPY).any()
        if has_kernels or (not all_use_nccl and _works_without_nccl(rank_trace)):
            usable.append(rank_trace)
        else:
            reason = f"rank {rank_trace.rank} has no GPU kernels in it, so its waiting in NCCL would look like work"
            reason += f". {rank_trace.coverage.lost_data.removesuffix('.')}" if rank_trace.coverage.lost_data else ""
            unusable.append(UnreadableFile(rank_trace.file, reason))
    return usable, unusable


def _has_nccl_world(rank_traces: Sequence[RankTrace], expected: int) -> bool:
    return any(is_nccl(comm.key) and comm.size == expected for rank_trace in rank_traces for comm in rank_trace.comms)


def _works_without_nccl(rank_trace: RankTrace) -> bool:
    """Whether the rank can be one that needs no GPU, such as a server for I/O: it communicates, but not by NCCL."""
    events = rank_trace.events
    communicates = events.names.map(operations.involves_other_ranks)[events.calls.name].any()
    return bool(communicates) and not any(is_nccl(comm.key) for comm in rank_trace.comms)
