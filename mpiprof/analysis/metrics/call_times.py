"""Sum the time of the calls in the window by operation, by rank and by wait state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import State, Waits
from mpiprof.columnar.arrays import covered, group_count, group_ids, group_max, group_sum, pick, take, union
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.events import Calls, GpuKind, Role, Transfers
from mpiprof.trace.merged import RankChunk, Trace


class OperationTimes(NamedTuple):
    """The time in each operation. Each array has an entry for each of the trace's names."""

    calls: Array
    wait_ns: Array
    transfer_ns: Array
    unmatched_ns: Array
    overlapped_ns: Array  # a kernel of the same rank ran meanwhile


class OperationSizes(NamedTuple):
    """The data that each operation moves. Each array has an entry for each of the trace's names."""

    bytes: Array
    sent_bytes: Array  # without the bytes that are received
    transfers: Array  # how many transfers have a known size
    inexact_transfers: Array  # how many of those may be larger than the trace says
    # The bus bandwidth is the ratio of these two. They cover the calls that have both a size and a transfer time.
    bus_bytes: Array
    bus_ns: Array


class StateTimes(NamedTuple):
    """The waiting of each kind. Each array has an entry for each `State`."""

    calls: Array
    wait_ns: Array


class LibraryTimes(NamedTuple):
    """The time in MPI, or in NCCL. Each array has an entry for each rank."""

    calls: Array
    total_ns: Array
    wait_ns: Array
    transfer_ns: Array


class TimeInBoth(NamedTuple):
    """The time that is spent in MPI and in NCCL at once. Each array has an entry for each rank."""

    total_ns: Array  # a NCCL kernel ran while the host was in MPI
    wait_ns: Array  # a NCCL kernel waited while the host waited too


_Sums = TypeVar("_Sums", OperationTimes, OperationSizes, StateTimes, LibraryTimes, TimeInBoth)


@dataclass(frozen=True)
class CallTimes:
    """The sums over the calls in the window."""

    by_operation: OperationTimes
    sizes: OperationSizes
    by_state: StateTimes
    mpi_by_rank: LibraryTimes
    nccl_by_rank: LibraryTimes
    both_by_rank: TimeInBoth

    @classmethod
    def of(cls, trace: Trace, waits: Waits, window: Window, selected: Array) -> "CallTimes":
        """Sum the calls for which `selected` is true, one chunk of ranks at a time."""
        chunk_sums = iter(trace.each_chunk(_ChunkAdder(trace, waits, window, selected).sums_of))
        first = next(chunk_sums)
        by_operation = first.by_operation
        sizes = first.sizes
        by_state = first.by_state
        mpi = [first.mpi_by_rank]
        nccl = [first.nccl_by_rank]
        both = [first.both_by_rank]
        # The sums by name are added as they come, since a trace can have very many names.
        for sums in chunk_sums:
            by_operation = _added(by_operation, sums.by_operation)
            sizes = _added(sizes, sums.sizes)
            by_state = _added(by_state, sums.by_state)
            mpi.append(sums.mpi_by_rank)
            nccl.append(sums.nccl_by_rank)
            both.append(sums.both_by_rank)
        return cls(by_operation, sizes, by_state, _end_to_end(mpi), _end_to_end(nccl), _end_to_end(both))


def _added(one: _Sums, other: _Sums) -> _Sums:
    return type(one)(*map(np.add, one, other))


def _end_to_end(parts: Sequence[_Sums]) -> _Sums:
    """Join the arrays of consecutive chunks of ranks."""
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


class _CallSplit(NamedTuple):
    """The time of each call in a chunk. A call outside the window has none."""

    total_ns: Array
    wait_ns: Array
    transfer_ns: Array  # 0 for an unmatched call


class _ChunkAdder:
    """Makes the `CallTimes` of one chunk of ranks."""

    def __init__(self, trace: Trace, waits: Waits, window: Window, selected: Array) -> None:
        self._trace = trace
        self._waits = waits
        self._axis = window.axis
        self._selected = selected
        self._name_count = len(trace.events.names)
        self._is_blocking_receive = trace.events.names.map(lambda name: name == "MPI_Recv")

    def sums_of(self, chunk: RankChunk) -> CallTimes:
        calls = self._trace.events.calls[chunk.calls]
        selected = self._selected[chunk.calls]
        name = calls.name.astype(np.intp)

        total_ns = calls.duration * selected
        wait_ns = self._waits.wait[chunk.calls] * selected
        transfer_ns = total_ns - wait_ns
        unmatched_rows = np.flatnonzero(self._waits.unmatched[chunk.calls])
        unmatched_ns = transfer_ns.take(unmatched_rows)
        transfer_ns[unmatched_rows] = 0

        waiting_rows = np.flatnonzero(wait_ns > 0)
        waited_ns = wait_ns.take(waiting_rows)
        by_operation = OperationTimes(
            calls=np.bincount(name[selected], minlength=self._name_count),
            wait_ns=self._by_name(name.take(waiting_rows), waited_ns),
            transfer_ns=self._by_name(name, transfer_ns),
            unmatched_ns=self._by_name(name.take(unmatched_rows), unmatched_ns),
            overlapped_ns=self._overlapped_by_kernels(chunk, calls, name),
        )
        state = self._waits.state[chunk.calls].take(waiting_rows)
        by_state = StateTimes(np.bincount(state, minlength=len(State)), group_sum(state, waited_ns, len(State)))
        sizes = self._sizes(chunk, name, transfer_ns)
        mpi, nccl, both = self._by_rank(chunk, calls, _CallSplit(total_ns, wait_ns, transfer_ns))
        return CallTimes(by_operation, sizes, by_state, mpi, nccl, both)

    def _by_name(self, name: Array, values: Array) -> Array:
        return group_sum(name, values, self._name_count)

    def _overlapped_by_kernels(self, chunk: RankChunk, calls: Calls, name: Array) -> Array:
        """For each name, return the time of its calls during which a kernel of the same rank ran."""
        ops = self._trace.events.gpu_ops[chunk.gpu_ops]
        if len(ops) == 0:
            return np.zeros(self._name_count)
        kernels = union(*self._axis.intervals(ops[ops.kind == GpuKind.KERNEL]))
        return self._by_name(name, covered(*kernels, *self._axis.intervals(calls)) * self._selected[chunk.calls])

    def _by_rank(
        self, chunk: RankChunk, calls: Calls, split: _CallSplit
    ) -> tuple[LibraryTimes, LibraryTimes, TimeInBoth]:
        """Return each rank's time in MPI, in NCCL, and in both at once."""
        first_rows = self._trace.first_rows["calls"][chunk.ranks.start : chunk.ranks.stop + 1] - chunk.calls.start
        call_counts = np.diff(first_rows)
        ranks_with_calls = np.flatnonzero(call_counts)

        def by_rank(values: Array) -> Array:
            sums = np.zeros(len(call_counts), np.int64)
            sums[ranks_with_calls] = np.add.reduceat(values, first_rows[ranks_with_calls], dtype=np.int64)
            return sums

        all_calls = LibraryTimes(call_counts, *map(by_rank, split))
        is_nccl = calls.gpu_op >= 0
        if not is_nccl.any():
            zeros = np.zeros(len(call_counts), np.int64)
            return all_calls, LibraryTimes(zeros, zeros, zeros, zeros), TimeInBoth(zeros, zeros)
        nccl = LibraryTimes(by_rank(is_nccl), *(by_rank(times * is_nccl) for times in split))
        mpi = LibraryTimes(*map(np.subtract, all_calls, nccl))

        starts, ends = self._axis.intervals(calls)
        counts_as_mpi = self._selected[chunk.calls] & ~is_nccl
        counts_as_nccl = self._selected[chunk.calls] & is_nccl

        def time_in_both(until: Array) -> Array:
            """Take each call from its start until this time, and sum how much of NCCL's calls MPI's calls cover."""
            in_mpi = union(starts[counts_as_mpi], until[counts_as_mpi])
            return by_rank(covered(*in_mpi, starts, until) * counts_as_nccl)

        return mpi, nccl, TimeInBoth(time_in_both(ends), time_in_both(starts + split.wait_ns))

    def _sizes(self, chunk: RankChunk, name: Array, transfer_ns: Array) -> OperationSizes:
        """Sum what the ranks send or contribute, under the name of the call that posted each transfer."""
        transfers = self._trace.events.transfers[chunk.transfers]
        first_call = chunk.calls.start
        has_size = (transfers.role != Role.PROBE) & (transfers.size >= 0) & self._selected.take(transfers.posted)
        # The size of a receive that was posted ahead is only the size of its buffer.
        has_size &= (transfers.role != Role.RECEIVE) | take(self._is_blocking_receive, transfers.operation)
        sized = transfers[has_size]
        posted_in = name.take(sized.posted - first_call)

        # For the bandwidth, bytes count in the call that completed them. Those that no call completed go to a first
        # cell, which is then left out.
        completed_in = np.maximum(sized.done - first_call, -1) + 1
        bus_bytes_by_call = group_sum(completed_in, self._bus_bytes(sized), len(name) + 1)[1:]
        timed_rows = np.flatnonzero(bus_bytes_by_call > 0)
        timed_rows = timed_rows[transfer_ns.take(timed_rows) > 0]
        return OperationSizes(
            bytes=self._by_name(posted_in, sized.size),
            sent_bytes=self._by_name(posted_in, sized.size * (sized.role != Role.RECEIVE)),
            transfers=np.bincount(posted_in, minlength=self._name_count),
            inexact_transfers=np.bincount(posted_in[sized.maybe_larger], minlength=self._name_count),
            bus_bytes=self._by_name(name.take(timed_rows), bus_bytes_by_call.take(timed_rows)),
            bus_ns=self._by_name(name.take(timed_rows), transfer_ns.take(timed_rows)),
        )

    def _bus_bytes(self, transfers: Transfers) -> Array:
        """Return the bytes of each transfer as the bus bandwidth counts them."""
        comm_size = pick(self._trace.comm_sizes, transfers.comm, 1)
        # Transfers of one operation on equally large communicators share a factor.
        kind = group_ids(transfers.operation, comm_size)
        examples = group_max(kind, np.arange(len(kind)), group_count(kind))
        names = self._trace.events.names
        factors = [_bus_factor(names[transfers.operation[row]], comm_size[row]) for row in examples]
        return transfers.size * pick(np.array(factors, float), kind)


def _bus_factor(name: str, comm_size: int) -> float:
    """Return what to multiply the size in the trace by, to get the bytes on the bus."""
    factor = operations.bus_factor(name, comm_size)
    if operations.has_size_of_one_block(name):  # the formula wants the whole buffer
        return factor * comm_size
    return factor
