"""Set aside the ranks whose reports lack the GPU's side, in a job whose other ranks have it.

Such a rank waits for kernels, or inside NCCL's, that its report does not have. All that waiting would look like work.
"""

from collections.abc import Sequence

from mpiprof.results.run import UnreadableFile
from mpiprof.trace import operations
from mpiprof.trace.communicators import is_nccl
from mpiprof.trace.events import GpuKind, RankTrace


def without_blind_ranks(rank_traces: list[RankTrace], expected: int) -> tuple[list[RankTrace], list[UnreadableFile]]:
    """Return the traces that can be used, and why the others cannot."""
    if not any(map(_has_kernels, rank_traces)):
        return rank_traces, []
    usable = []
    unusable = []
    for rank_trace in rank_traces:
        if _has_kernels(rank_trace) or not _should_have_kernels(rank_trace, rank_traces, expected):
            usable.append(rank_trace)
            continue
        finding = f"rank {rank_trace.rank} has no GPU kernels in it, so its waiting for the GPU would look like work."
        reason = f"{finding} {rank_trace.coverage.lost_data}".rstrip(". ")
        unusable.append(UnreadableFile(rank_trace.file, reason))
    return usable, unusable


def _has_kernels(rank_trace: RankTrace) -> bool:
    return bool((rank_trace.events.gpu_ops.kind != GpuKind.COPY).any())


def _should_have_kernels(rank_trace: RankTrace, all_traces: Sequence[RankTrace], expected: int) -> bool:
    """Tell a rank whose kernels were lost from one that needs no GPU, such as a server for I/O."""
    events = rank_trace.events
    if rank_trace.coverage.lost_data or rank_trace.coverage.missed_cuda:
        return True
    if not any((other.events.gpu_ops.kind == GpuKind.NCCL).any() for other in all_traces):
        return False
    communicates = events.names.map(operations.involves_other_ranks)[events.calls.name].any()
    calls_nccl = any(is_nccl(comm.key) for comm in rank_trace.comms)
    return calls_nccl or not communicates or _has_nccl_world(all_traces, expected)


def _has_nccl_world(rank_traces: Sequence[RankTrace], expected: int) -> bool:
    return any(is_nccl(comm.key) and comm.size == expected for rank_trace in rank_traces for comm in rank_trace.comms)
