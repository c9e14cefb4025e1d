"""Make one rank's trace from its records."""

import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import containing, for_each_value, group_sum, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.cuda_calls import CudaEvents, cuda_events
from mpiprof.readers.cut_runs import open_call_notes
from mpiprof.readers.otf2.code import Code
from mpiprof.readers.otf2.communicators import place_in_communicators
from mpiprof.readers.otf2.definitions import UNDEFINED, Writer
from mpiprof.readers.otf2.exported import with_exported_facts
from mpiprof.readers.otf2.gpu import read_gpu_ops
from mpiprof.readers.otf2.measured_part import cut_to, find_measured_part
from mpiprof.readers.otf2.polls import Polled, join_polls
from mpiprof.readers.otf2.records import Records
from mpiprof.readers.otf2.regions import MEASUREMENT_OFF, Kind, Regions
from mpiprof.readers.otf2.transfers import TransferFinder
from mpiprof.readers.otf2.visits import find_visits
from mpiprof.readers.samples.sample_names import with_names
from mpiprof.trace import operations, otf2_extras
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Calls, Events, GpuKind, Membership, Names, RankTrace, Samples, Spans, Transfers
from mpiprof.trace.sampling import Sampling
from mpiprof.wording import shortened

_READ, _WRITE = 0, 1  # OTF2's modes of a file operation
_MOST_REGIONS_NAMED = 3
_ADVICE_IF_NO_CALLS = (
    "If the program does communicate, build it with Score-P's MPI support (scorep --mpp=mpi), and leave the groups "
    "p2p and coll in SCOREP_MPI_ENABLE_GROUPS."
)
_NO_COMPLETIONS = "the archive does not say which messages the non-blocking receives got, so messages stay unmatched."
_LOST = "the archive holds fewer records than it lists, so it may have been cut short or edited."
_FLUSHED = "the tracer paused the rank to write out its buffer, which delays the others. Raise SCOREP_TOTAL_MEMORY."
_PAUSED = f"the measurement was switched off for a while. That time counts as the unmatched call {MEASUREMENT_OFF}."
_TRIMMED = "the measurement was off at the start or the end of the run, and the figures leave those parts out."


def read_rank(records: Records, regions: Regions, shown_as: str) -> RankTrace:
    """Return the trace of one rank. `shown_as` is the archive's name in messages."""
    return _Rank(records, regions).trace(shown_as)


class _Communication(NamedTuple):
    calls: Calls
    transfers: Transfers
    comms: tuple[Membership, ...]
    notes: tuple[str, ...]
    has_loose_polls: bool


def _with_a_length(events: Events) -> Events:
    """Give a program that has only functions one range. A run's length is that of its calls, ranges and kernels."""
    samples = events.samples
    if events.extent() is not None or len(samples) == 0:
        return events
    name = events.names.add("the whole program")
    return replace(events, ranges=Spans.of(start=samples.start[:1], end=samples.end.max(), name=name))


class _Rank:
    """One rank's visits, from which its tables are made. A "row" here is an index into the visits."""

    def __init__(self, records: Records, regions: Regions) -> None:
        self._records = records
        self._regions = regions
        self._is_export = records.definitions.writer is Writer.MPIPROF
        self._names = Names()
        self._part = find_measured_part(records)
        (self._visits, self._stretches), self._is_measured = cut_to(self._part, find_visits(records, regions))
        self._kind = regions.kinds[self._visits.region]
        self._on_gpu = records.is_on_gpu(self._visits.place)
        begin = records.of("ProgramBegin")
        self._program = os.path.basename(records.definitions.text(int(begin.name[0]))) if len(begin.name) else None
        self._code = Code(regions, self._visits, self._program or None)

    def trace(self, shown_as: str) -> RankTrace:
        records = self._records
        names = self._names
        host_rows = self._outermost(self._rows_of(Kind.CALL))
        gpu_rows = np.flatnonzero(self._on_gpu & self._is_measured & (self._kind != Kind.HIDDEN))
        cuda, visit_of_op = self._cuda(gpu_rows, self._spans(host_rows))
        nccl_ops = np.flatnonzero(cuda.ops.kind == GpuKind.NCCL)
        call_rows = np.concatenate([host_rows, visit_of_op[nccl_ops]])
        mpi = self._communication(call_rows, self._calls(call_rows, cuda, nccl_ops))
        samples, sampling = self._samples()
        events = Events(
            names=names,
            calls=mpi.calls,
            transfers=mpi.transfers,
            ranges=self._spans(self._rows_of(Kind.RANGE)),
            gpu_ops=cuda.ops,
            cuda_waits=cuda.waits,
            cuda_allocations=cuda.allocations,
            os_calls=self._spans(self._rows_of(None, "os_calls")),
            samples=samples,
            call_paths=self._code.paths,
        )
        has_init = names.map(operations.is_init)[mpi.calls.name].any()
        has_finalize = names.map(operations.is_finalize)[mpi.calls.name].any()
        rank_trace = RankTrace(
            file=shown_as,
            host=records.process.host,
            events=_with_a_length(events),
            comms=mpi.comms,
            rank=records.process.rank,
            world_size=len(records.definitions.processes),
            session=records.definitions.session,
            notes=(*mpi.notes, *self._notes()),
            cut_short=bool(has_init and not has_finalize and self._part.end is None),
            coverage=self._coverage(mpi.has_loose_polls),
            sampling=sampling,
            program=self._program or None,
        )
        return with_exported_facts(rank_trace, records, self._code) if self._is_export else rank_trace

    def _communication(self, call_rows: Array, calls: Calls) -> _Communication:
        """Find the transfers of the calls, which are the visits in `call_rows`, and join the polling loops."""
        records = self._records
        names = self._names
        recorded = TransferFinder(records, calls, names, lambda places: self._call_at(call_rows, places)).find()
        transfers, comms = place_in_communicators(recorded, records.process, records.definitions, names)

        is_pause = self._visits.region[call_rows] == self._regions.measurement_off
        still_open = ~self._visits.is_left[call_rows] & ~is_pause
        transfers = transfers.but(done=np.where(pick(still_open, transfers.done, False), -1, transfers.done))
        notes = open_call_notes(names, calls, still_open)
        if recorded.lacks_completions:
            notes += (_NO_COMPLETIONS,)

        polled = Polled(calls, transfers, False) if self._is_export else join_polls(calls, transfers, names)
        return _Communication(polled.calls, polled.transfers, comms, notes, polled.has_loose_polls)

    def _rows_of(self, kind: Kind | None, table: str | None = None) -> Array:
        """Return the threads' visits of one kind, or else those that mpiprof's export keeps for a table."""
        is_wanted = self._is_measured & ~self._on_gpu & self._records.is_in_table(self._visits.place, table)
        return np.flatnonzero(is_wanted if kind is None else is_wanted & (self._kind == kind))

    def _outermost(self, rows: Array) -> Array:
        """Leave out the calls inside other calls, such as those that MPI-IO or a Fortran binding makes."""
        visits = self._visits[rows]
        is_outermost = np.ones(len(rows), bool)
        hides_until = np.where(visits.is_left, visits.last_place, visits.place)  # a lost Leave must not hide the rest
        is_outermost[1:] = visits.place[1:] >= np.maximum.accumulate(hides_until)[:-1]
        return rows[is_outermost]

    def _spans(self, rows: Array) -> Spans:
        visits = self._visits[rows]
        name = for_each_value(visits.region, lambda region: self._names.add(self._regions[region].name))
        return Spans.of(thread=self._records.thread_at(visits.place), start=visits.start, end=visits.end, name=name)

    def _cuda(self, gpu_rows: Array, mpi_calls: Spans) -> tuple[CudaEvents, Array]:
        """Return the CUDA events, and for each operation on the GPU its visit, if it has one."""
        api_calls = self._spans(self._outermost(self._rows_of(Kind.CUDA)))
        ops = read_gpu_ops(self._records, self._regions, self._visits[gpu_rows], api_calls, self._names)
        order = np.argsort(ops.start, kind="stable")
        visit_of_op = pick(gpu_rows, np.where(order < len(gpu_rows), order, -1))
        if self._is_export:  # it has only the calls that can wait
            return CudaEvents(ops[order], api_calls, self._spans(self._rows_of(None, "cuda_allocations"))), visit_of_op
        return cuda_events(ops[order], api_calls, mpi_calls, self._names), visit_of_op

    def _calls(self, rows: Array, cuda: CudaEvents, nccl_ops: Array) -> Calls:
        """Return the MPI calls and then NCCL's kernels, which are the last of the rows."""
        spans = self._spans(rows)
        host_count = len(rows) - len(nccl_ops)
        calls = Calls.of(
            thread=np.append(spans.thread[:host_count], cuda.ops.thread[nccl_ops]),
            start=spans.start,
            end=np.where(self._visits.is_left[rows], spans.end, spans.start),
            name=np.append(spans.name[:host_count], cuda.ops.name[nccl_ops]),
            gpu_op=np.append(np.full(host_count, -1), nccl_ops),
        )
        if self._is_export:
            places = self._visits.place[rows]
            site = self._code.of_contexts(self._records.attribute("site", places, UNDEFINED) & UNDEFINED)
            columns = {name: self._records.attribute(name, places, 0) for name in otf2_extras.CALL_COLUMNS}
            return calls.but(site=site, **columns)
        site = self._code.sites(rows)
        return calls.but(
            site=site, bytes_read=self._file_bytes(rows, _READ), bytes_written=self._file_bytes(rows, _WRITE)
        )

    def _call_at(self, call_rows: Array, places: Array) -> Array:
        """Return the call that holds the record at each place, or -1."""
        if len(places) == 0:
            return places
        order = np.argsort(call_rows, kind="stable")
        visits = self._visits[call_rows[order]]
        return pick(order, containing(visits.place, visits.last_place, places))

    def _file_bytes(self, call_rows: Array, mode: int) -> Array:
        """Return the bytes that each call reads or writes through MPI-IO, whose files have communicators."""
        accesses = self._records.of("IoOperationBegin")
        comm_of_file = self._records.definitions.comm_of_file
        is_mpi = for_each_value(accesses.handle, lambda file: comm_of_file.get(file, UNDEFINED) != UNDEFINED, bool)
        call = self._call_at(call_rows, accesses.place)
        counts = is_mpi & (call >= 0) & (accesses.mode == mode) & (accesses.size > 0)
        return group_sum(call[counts], accesses.size[counts], len(call_rows))

    def _samples(self) -> tuple[Samples, Sampling]:
        if self._is_export:
            return Samples.of(), Sampling.NOT_ASKED
        samples = self._code.recorded_samples(self._records)
        sampling = Sampling.SAMPLED
        if len(samples) == 0:
            samples = self._code.exact_samples(self._stretches, self._records)
            sampling = Sampling.INSTRUMENTED if len(samples) else Sampling.NOT_ASKED
        samples = samples[np.argsort(samples.start, kind="stable")]
        return with_names(samples, self._code.paths, self._names), sampling

    def _coverage(self, has_loose_polls: bool) -> Coverage:
        """A tool defines a region for each MPI function that it records, or at least for each that it has seen."""
        recorded = self._regions.call_names
        sees_probes = "MPI_Probe" in recorded
        sees_polls = {"MPI_Test", "MPI_Iprobe"} <= recorded and not has_loose_polls
        return Coverage(
            sees_probes=sees_probes,
            sees_failed_polls=sees_polls,
            sees_all_waits=sees_probes and sees_polls,
            advice_if_no_calls=_ADVICE_IF_NO_CALLS,
        )

    def _notes(self) -> list[str]:
        notes = [_LOST] if self._records.has_lost_some else []
        region = self._visits.region[self._visits.end > self._visits.start]
        if self._part.start is not None or self._part.end is not None:
            notes.append(_TRIMMED)
        if (region == self._regions.measurement_off).any():
            notes.append(_PAUSED)
        if (region == self._regions.buffer_flush).any():
            notes.append(_FLUSHED)
        # Where the trace was cut, the visits that end with it have lost nothing.
        rows = np.append(self._rows_of(Kind.RANGE), self._rows_of(Kind.FUNCTION))
        rows = rows[self._visits.end[rows] < self._visits.end.max(initial=0)]
        unleft = np.unique(self._visits.region[rows[~self._visits.is_left[rows]]])[:_MOST_REGIONS_NAMED]
        for index in unleft.tolist():
            name = shortened(self._regions[index].name)
            notes.append(
                f"'{name}' is entered but not left. It is taken to last until its next entry, or its caller's end."
            )
        return notes
