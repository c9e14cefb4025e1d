"""Sort a process's calls into CUDA by what they can do. All tools get these calls from CUPTI, under the same names."""

import re
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import containing, run_starts, union
from mpiprof.columnar.table import Array
from mpiprof.trace.events import GpuKind, GpuOps, Names, Spans

_BLOCKING_CALL = re.compile(r"Synchronize|Memcpy|Free|Query")
_ALLOCATING_CALL = re.compile(
    r"cu(da)?(Malloc|Free|Mem(Alloc|Free|Create|Release|Map|Unmap)|(Mem)?Host(Alloc|Register|Unreg))"
)
_STREAM_BITS = 20  # a stream's number has its context's id above these
_FULL_QUEUE_NS = 200_000  # a launch this slow was waiting for room in the queue
_POLL_GAP_NS = 20_000  # queries that follow each other this closely are one polling loop

# Kernels that were still queued when a capture ended are missing too. A loss is larger than both of these.
_FEWEST_LOST_KERNELS = 10
_LEAST_LOST_SHARE = 0.2  # of the time from the first launch to the last


class CudaEvents(NamedTuple):
    """One process's tables `gpu_ops`, `cuda_waits` and `cuda_allocations`."""

    ops: GpuOps
    waits: Spans
    allocations: Spans
    lost_data: str = ""  # a sentence on kernels that were launched and that the trace lacks


def cuda_events(ops: GpuOps, api_calls: Spans, mpi_calls: Spans, names: Names) -> CudaEvents:
    """Return the operations, with those of the API calls that can wait for them and those that allocate."""
    allocates = names.map(lambda name: bool(_ALLOCATING_CALL.match(name)))[api_calls.name]
    return CudaEvents(
        ops, _waits(api_calls, mpi_calls, names), api_calls[allocates], _lost_kernels(ops, api_calls, names)
    )


def stream_number(context_id: Array, stream_id: Array) -> Array:
    """Return the values of `GpuOps.stream`."""
    return context_id << _STREAM_BITS | stream_id


def _waits(calls: Spans, mpi_calls: Spans, names: Names) -> Spans:
    """Select the CUDA calls in which the program can wait for the GPU."""
    is_launch = names.map(lambda name: "Launch" in name)[calls.name]
    can_block = names.map(lambda name: bool(_BLOCKING_CALL.search(name)))[calls.name]
    calls = calls[can_block | (is_launch & (calls.duration > _FULL_QUEUE_NS))]
    # CUDA-aware MPI polls inside its own calls. That is MPI's time.
    calls = calls[containing(*union(mpi_calls.start, mpi_calls.end), calls.start) < 0]
    calls = calls[np.lexsort((calls.start, calls.thread))]

    # A loop of queries is one wait.
    is_query = names.map(lambda name: "Query" in name)[calls.name]
    begins_wait = run_starts(calls.thread, is_query) | ~is_query
    begins_wait[1:] |= calls.start[1:] - calls.end[:-1] > _POLL_GAP_NS
    ends_wait = np.roll(begins_wait, -1)
    return calls[begins_wait].but(end=calls.end[ends_wait])


def _lost_kernels(ops: GpuOps, api_calls: Spans, names: Names) -> str:
    """Say so if the program goes on launching kernels long after the last that the trace has."""
    is_launch = names.map(lambda name: "LaunchKernel" in name or "GraphLaunch" in name)[api_calls.name]
    launches = api_calls.start[is_launch]
    kernel_ends = ops.end[ops.kind != GpuKind.COPY]
    if len(launches) and len(kernel_ends) == 0:
        return "It has calls that launch kernels, but no kernels."
    later = launches[launches > kernel_ends.max()] if len(kernel_ends) else launches
    if len(later) < _FEWEST_LOST_KERNELS or np.ptp(later) < _LEAST_LOST_SHARE * np.ptp(launches):
        return ""
    return f"Its kernels stop early: the last {len(later):,} launches have none."
