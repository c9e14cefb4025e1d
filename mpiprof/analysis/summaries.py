"""The result's tables: operations, wait states, ranks, regions, kernels and the critical path."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.describe import activity_label
from mpiprof.analysis.result import Rows
from mpiprof.analysis.timeline import Kind, Timeline
from mpiprof.analysis.waits import State, Waits
from mpiprof.analysis.window import Window
from mpiprof.trace import operations
from mpiprof.trace.arrays import covered, group_count, group_ids, group_max, group_sum, pick, union
from mpiprof.trace.events import GpuKind, Role
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array

_MOST_ROWS = 200
_STATE_NAMES = {
    State.LATE_SENDER: "late sender",
    State.LATE_RECEIVER: "late receiver",
    State.WAIT_AT_N_TO_N: "wait at N-to-N",
    State.WAIT_AT_BARRIER: "wait at barrier",
    State.LATE_BROADCAST: "late broadcast",
    State.EARLY_REDUCE: "early reduce",
    State.WAIT_AT_FINALIZE: "wait at finalize",
}


@dataclass(frozen=True)
class CallTimes:
    """Nanoseconds for each call; zero outside the window."""

    selected: Array
    wait: Array
    transfer: Array
    unmatched: Array
    overlapped: Array  # while a kernel of the same rank ran
    beside_mpi: Array  # of a NCCL kernel: while the rank's host was in MPI
    wait_beside_mpi: Array  # of its wait: while the host waited too

    @classmethod
    def of(cls, trace: Trace, waits: Waits, window: Window, selected: Array) -> "CallTimes":
        calls, ops = trace.events.calls, trace.events.gpu_ops
        rest = (calls.duration - waits.wait) * selected
        kernels = union(*window.tape.intervals(ops[ops.kind == GpuKind.KERNEL]))
        overlapped = covered(*kernels, *window.tape.intervals(calls)) * selected
        nccl, mpi = selected & (calls.gpu_op >= 0), selected & (calls.gpu_op < 0)
        beside = np.zeros((2, len(calls)), np.int64)
        if nccl.any():
            start, end = window.tape.intervals(calls)
            for row, until in zip(beside, (end, start + waits.wait), strict=True):
                row[nccl] = covered(*union(start[mpi], until[mpi]), start[nccl], until[nccl])
        return cls(
            selected, waits.wait * selected, rest * ~waits.unmatched, rest * waits.unmatched, overlapped, *beside
        )

    @property
    def total(self) -> Array:
        return self.wait + self.transfer + self.unmatched


def operation_rows(trace: Trace, times: CallTimes) -> Rows:
    calls, transfers, names = trace.events.calls, trace.events.transfers, trace.events.names
    count = len(names)
    wait, transfer, unmatched, overlapped = (
        group_sum(calls.name, values, count) / 1e9
        for values in (times.wait, times.transfer, times.unmatched, times.overlapped)
    )
    number = np.bincount(calls.name[times.selected], minlength=count)

    # What a rank sends or contributes. A posted receive's size is only its buffer's.
    sized = transfers[(transfers.role != Role.PROBE) & (transfers.size >= 0) & times.selected[transfers.posted]]
    sized = sized[(sized.role != Role.RECEIVE) | names.map(lambda name: name == "MPI_Recv")[sized.operation]]
    posted_in = calls.name[sized.posted]
    moved, parts = group_sum(posted_in, sized.size, count), np.bincount(posted_in, minlength=count)
    inexact = np.bincount(posted_in[sized.maybe_larger], minlength=count) > 0
    on_bus = group_sum(sized.done + 1, _bus_bytes(trace, sized.operation, sized.comm, sized.size), len(calls) + 1)[1:]
    timed = (on_bus > 0) & (times.transfer > 0)
    bus_bytes, bus_ns = (group_sum(calls.name[timed], values[timed], count) for values in (on_bus, times.transfer))
    has_gpu = len(trace.events.gpu_ops) > 0
    total = wait + transfer + unmatched
    return [
        {
            "name": names[name],
            "calls": int(number[name]),
            "total_s": float(total[name]),
            "wait_s": float(wait[name]),
            "transfer_s": float(transfer[name]),
            "unmatched_s": float(unmatched[name]),
            "stretch": float(total[name] / transfer[name]) if transfer[name] > 10 * unmatched[name] else None,
            "overlapped_s": float(overlapped[name]) if has_gpu else None,
            "bytes": int(moved[name]) if parts[name] else None,
            "mean_bytes": float(moved[name] / parts[name]) if parts[name] else None,
            "size_is_lower_bound": bool(inexact[name]),
            "bus_gb_per_s": float(bus_bytes[name] / bus_ns[name]) if bus_ns[name] else None,
        }
        for name in np.argsort(-total, kind="stable").tolist()
        if number[name]
    ]


def _bus_bytes(trace: Trace, operation: Array, comm: Array, size: Array) -> Array:
    ranks = pick(trace.comm_sizes, comm, 1)
    kind = group_ids(operation, ranks)
    factors = []
    for row in group_max(kind, np.arange(len(kind)), group_count(kind)):
        name = trace.events.names[operation[row]]
        # These give the size of one rank's block, but the formula wants the whole buffer.
        per_rank = operations.stem(name).startswith("allgather") or name in (
            "ncclReduceScatter",
            "ncclAlltoAll",
        )
        factors.append(operations.bus_factor(name, ranks[row]) * (ranks[row] if per_rank else 1))
    return size * pick(np.array(factors, float), kind)


def wait_state_rows(waits: Waits, times: CallTimes) -> Rows:
    waited = times.wait > 0
    seconds = group_sum(waits.state[waited], times.wait[waited], len(State)) / 1e9
    calls = np.bincount(waits.state[waited], minlength=len(State))
    ordered = sorted(State, key=lambda state: -seconds[state])
    return [{"name": _STATE_NAMES[s], "calls": int(calls[s]), "wait_s": float(seconds[s])} for s in ordered if calls[s]]


def per_rank_rows(trace: Trace, times: CallTimes, useful: Array, gpu_times: dict[str, Array]) -> Rows:
    calls = trace.events.calls
    nccl = calls.gpu_op >= 0
    columns: dict[str, Array] = {}
    for label, rows in (("mpi", ~nccl), ("nccl", nccl)):
        traced = np.bincount(calls.rank[rows], minlength=trace.size) > 0
        for key, values in (("_s", times.total), ("_wait_s", times.wait), ("_unmatched_s", times.unmatched)):
            columns[label + key] = np.where(traced, group_sum(calls.rank, values * rows, trace.size), np.nan)
    # MPI and NCCL together, with what they spend at the same time counted once.
    communicates = np.bincount(calls.rank, minlength=trace.size) > 0
    together = {"communication_s": times.total - times.beside_mpi, "wait_s": times.wait - times.wait_beside_mpi}
    for key, values in together.items():
        columns[key] = np.where(communicates, group_sum(calls.rank, values, trace.size), np.nan)
    columns |= {"kernel_s": gpu_times["kernel"], "useful_s": useful}
    return [
        {"rank": rank.number, "host": rank.host}
        | {key: None if np.isnan(values[index]) else float(values[index]) / 1e9 for key, values in columns.items()}
        for index, rank in enumerate(trace.ranks)
    ]


def region_rows(trace: Trace, timeline: Timeline, window: Window) -> Rows:
    ranges = trace.events.ranges
    inside = covered(window.starts, window.ends, *window.tape.intervals(ranges))
    return _over_ranks(trace, timeline.range_names, ranges.rank, inside, np.ones(trace.size, bool))


def kernel_rows(trace: Trace, window: Window) -> Rows:
    ops = trace.events.gpu_ops
    counted = (ops.kind == GpuKind.KERNEL) & window.holds(ops.rank, ops.launch)
    return _over_ranks(
        trace, ops.name, ops.rank, ops.duration * counted, np.bincount(ops.rank, minlength=trace.size) > 0
    )


def _over_ranks(trace: Trace, name: Array, rank: Array, duration: Array, has_data: Array) -> Rows:
    """For each name, the least, mean and most time that a rank spends in it."""
    name, rank, duration = name[duration > 0], rank[duration > 0], duration[duration > 0]
    totals, numbers = group_sum(name, duration, 0), np.bincount(name)
    top = np.argsort(-totals, kind="stable")[: min(_MOST_ROWS, np.count_nonzero(totals))]
    place = np.full(len(totals), len(top))
    place[top] = np.arange(len(top))
    table = (
        group_sum(place[name] * trace.size + rank, duration, (len(top) + 1) * trace.size).reshape(-1, trace.size) / 1e9
    )
    return [
        {
            "name": trace.events.names[number],
            "calls": int(numbers[number]),
            "min_s": float(row[has_data].min()),
            "mean_s": float(row[has_data].mean()),
            "max_s": float(row.max()),
            "max_rank": trace.ranks[int(row.argmax())].number,
        }
        for number, row in zip(top.tolist(), table, strict=False)
    ]


def critical_path_rows(trace: Trace, timeline: Timeline, on_path: Array, shown: Array) -> Rows:
    segments, kinds = timeline.segments, timeline.activities.kind
    rows = np.flatnonzero((on_path > 0) & segments.selected)
    # Gaps between different calls have one label, so they are one row.
    activity = np.where(kinds[shown[rows]] == Kind.GAP, np.argmax(kinds == Kind.GAP), shown[rows])
    cell = group_ids(segments.rank[rows], activity)
    seconds = group_sum(cell, on_path[rows], 0) / 1e9
    example = group_max(cell, np.arange(len(cell)), len(seconds))
    return [
        {
            "rank": trace.ranks[segments.rank[rows[example[index]]]].number,
            "region": activity_label(trace, timeline, activity[example[index]]),
            "time_s": float(seconds[index]),
        }
        for index in np.argsort(-seconds, kind="stable")[:_MOST_ROWS]
    ]
