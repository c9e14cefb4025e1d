"""Combine a rank's nsys report with the recording that the PMPI library made beside it.

The recording has every MPI call that nsys has, and those that nsys misses. So its calls take the place of nsys's, and
nothing counts twice. All else stays nsys's: the GPU, NCCL, NVTX, the samples and the clock.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpiprof.columnar.arrays import distinct, for_each_value, nearest, pick, union
from mpiprof.columnar.table import Array
from mpiprof.readers.samples.timing import Intervals
from mpiprof.trace import operations
from mpiprof.trace.call_paths import CallPaths, PathCopier
from mpiprof.trace.events import Calls, Events, RankTrace, Transfers

_MESSAGE = re.compile(r"MPI_I?[BSR]?(send|recv)(recv)?", re.IGNORECASE)
_MOST_OUTSIDE_SHARE = 0.5  # some inner calls seem to lie outside, because the clocks differ a little
_CALLS_PER_CLOCK_READING = 200  # the median over so many calls gives the difference between the clocks at one time
_MOST_CLOCK_READINGS = 1000
_LONG_CALL_NS = 200_000  # a call this long can be recognised by its time, although the clocks differ a little
_MOST_WRAPPER_NS = 20_000  # one call's length differs by at most this between the two tools


def functions_missed(report: RankTrace, recording: RankTrace) -> list[str]:
    """Return the MPI functions that nsys saw and the recording lacks, which shows that calls went past the library."""
    names = report.events.names
    recorded_names = set(recording.events.names)

    def is_lacking(name: str) -> bool:
        is_wrapped = operations.is_mpi(name) and (operations.is_collective(name) or bool(_MESSAGE.fullmatch(name)))
        return is_wrapped and name not in recorded_names

    lacking = report.events.calls[names.map(is_lacking)[report.events.calls.name]]
    if len(lacking) == 0:
        return []
    # nsys also traces the calls that MPI or a callback makes inside another call, which the library leaves out.
    recorded = Intervals(*union(recording.events.calls.start, recording.events.calls.end))
    is_outside = recorded.holding(lacking.start + lacking.duration // 2) < 0
    if is_outside.mean() <= _MOST_OUTSIDE_SHARE:
        return []
    return sorted(names[name] for name in distinct(lacking.name[is_outside]).tolist())


def with_recorded_calls(report: RankTrace, recording: RankTrace) -> RankTrace:
    """Return the report with the recording's MPI calls in place of its own."""
    events = report.events
    is_nccl = ~events.names.map(operations.is_mpi)[events.calls.name]
    paths = CallPaths()
    events = events.with_paths_in(PathCopier(events.call_paths, paths))
    recorded = _with_names_of(events, recording.events.with_paths_in(PathCopier(recording.events.call_paths, paths)))
    recorded = _on_clock_of(events.calls[~is_nccl], recorded)

    is_captured = Capture.of([report]).holds(recorded.calls)
    mpi_calls, mpi_transfers = _only_calls(recorded, is_captured, first_row=0)
    nccl_calls, nccl_transfers = _only_calls(events, is_nccl, first_row=len(mpi_calls))
    nccl_comms = distinct(nccl_transfers.comm[nccl_transfers.comm >= 0])
    new_comm = np.full(len(report.comms), -1)
    new_comm[nccl_comms] = len(recording.comms) + np.arange(len(nccl_comms))
    nccl_transfers = nccl_transfers.but(comm=pick(new_comm, nccl_transfers.comm))
    return replace(
        report,
        events=replace(
            events,
            calls=Calls.concat([mpi_calls, nccl_calls]),
            transfers=Transfers.concat([mpi_transfers, nccl_transfers]),
        ),
        comms=(*recording.comms, *(report.comms[comm] for comm in nccl_comms)),
        rank=recording.rank,
        world_size=recording.world_size,
        notes=(*recording.notes, *(note for note in report.notes if note not in report.mpi_notes)),
        mpi_notes=(),
        coverage=recording.coverage,
        mappings=recording.mappings,
        bound_cpus=recording.bound_cpus,
        program=recording.program,
    )


@dataclass(frozen=True)
class Capture:
    """The part of a run that nsys was told to trace. A time is None where nsys saw the run's own start or end."""

    start: int | None
    end: int | None

    @classmethod
    def of(cls, reports: Sequence[RankTrace]) -> "Capture":
        """Return the part of the run that these reports cover."""
        traced = {report.events.names[name] for report in reports for name in distinct(report.events.calls.name)}
        start = None
        if not any(map(operations.is_init, traced)):
            start = min(report.events.earliest() or report.session[0] for report in reports)
        end = None
        if not any(map(operations.is_finalize, traced)):
            end = max(report.session[1] for report in reports)
        return cls(start, end)

    def holds(self, calls: Calls) -> Array:
        """Return for each call whether nsys could have seen it."""
        is_captured = np.ones(len(calls), bool)
        if self.start is not None:
            is_captured &= calls.start >= self.start
        if self.end is not None:
            is_captured &= calls.start <= self.end
        return is_captured


def calls_in_capture(recorded: Events, capture: Capture) -> Events:
    """Return the recorded calls that fall into the capture."""
    calls, transfers = _only_calls(recorded, capture.holds(recorded.calls), first_row=0)
    return replace(recorded, calls=calls, transfers=transfers)


def _with_names_of(events: Events, recorded: Events) -> Events:
    """Number the recorded calls' names as the report does."""

    def renumbered(names: Array) -> Array:
        return for_each_value(names, lambda name: events.names.add(recorded.names[name]))

    return Events(
        names=events.names,
        calls=recorded.calls.but(name=renumbered(recorded.calls.name)),
        transfers=recorded.transfers.but(operation=renumbered(recorded.transfers.operation)),
    )


def _only_calls(events: Events, is_kept: Array, first_row: int) -> tuple[Calls, Transfers]:
    """Return some calls, and the transfers that they post, for a table in which these calls begin at `first_row`."""
    if first_row == 0 and is_kept.all():
        return events.calls, events.transfers
    new_row = np.where(is_kept, first_row + np.cumsum(is_kept) - 1, -1)
    transfers = events.transfers[is_kept[events.transfers.posted]]
    return events.calls[is_kept], transfers.but(posted=new_row[transfers.posted], done=pick(new_row, transfers.done))


def _on_clock_of(traced: Calls, recorded: Events) -> Events:
    """Move the recording to nsys's clock, by the calls that both have. The two clocks differ a little, and drift."""
    in_nsys, in_recording = _common_calls(traced, recorded.calls)
    if len(in_nsys) == 0:
        return recorded
    # One tool's wrapper encloses the other's, so the middles agree better than the starts or the ends.
    offset = (in_nsys.start - in_recording.start + in_nsys.end - in_recording.end) // 2
    order = np.argsort(in_recording.start, kind="stable")
    batches = np.array_split(order, np.clip(len(order) // _CALLS_PER_CLOCK_READING, 1, _MOST_CLOCK_READINGS))
    origin = int(in_recording.start.min())  # a float cannot hold nanoseconds since 1970
    read_at = [np.median(in_recording.start[batch] - origin) for batch in batches]
    offsets = [np.median(offset[batch]) for batch in batches]
    return recorded.with_times(lambda _, times: times + np.interp(times - origin, read_at, offsets).astype(np.int64))


def _common_calls(traced: Calls, recorded: Calls) -> tuple[Calls, Calls]:
    """Return the same calls as nsys has them and as the recording has them."""
    traced_rows = [np.zeros(0, np.intp)]
    recorded_rows = [np.zeros(0, np.intp)]
    for name in distinct(traced.name).tolist():
        in_nsys = np.flatnonzero(traced.name == name)
        in_recording = np.flatnonzero(recorded.name == name)  # both are sorted by start
        if len(in_recording) == 0:
            continue
        if len(in_nsys) != len(in_recording):
            in_nsys = in_nsys[traced.end[in_nsys] - traced.start[in_nsys] >= _LONG_CALL_NS]
            in_recording = in_recording[nearest(recorded.start[in_recording], traced.start[in_nsys])]
        traced_rows.append(in_nsys)
        recorded_rows.append(in_recording)
    traced = traced[np.concatenate(traced_rows)]
    recorded = recorded[np.concatenate(recorded_rows)]
    is_same = abs(traced.duration - recorded.duration) <= _MOST_WRAPPER_NS
    return traced[is_same], recorded[is_same]
