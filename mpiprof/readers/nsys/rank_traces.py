"""Turn one export into the traces of its ranks.

A report usually holds one rank. It holds all ranks of a node if nsys ran around mpirun.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mpiprof.columnar.arrays import distinct
from mpiprof.columnar.table import Array, is_constant
from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys import communicators, diagnostics
from mpiprof.readers.nsys.columns import Columns, rows_where
from mpiprof.readers.nsys.communicators import Communicators
from mpiprof.readers.nsys.cuda import Cuda
from mpiprof.readers.nsys.export import open_export
from mpiprof.readers.nsys.gpu_readings import GpuReadings
from mpiprof.readers.nsys.host import Host
from mpiprof.readers.nsys.imports import coverage_of
from mpiprof.readers.nsys.mpi import MpiTables, mpi_of_process, read_mpi_tables
from mpiprof.readers.nsys.nccl import Nccl, nccl_of_process
from mpiprof.readers.nsys.nvtx import read_nvtx
from mpiprof.readers.nsys.probes import add_probes
from mpiprof.readers.nsys.session import Session, pid_of, process_of, spans
from mpiprof.trace import operations
from mpiprof.trace.events import Calls, Events, GpuKind, RankTrace, Transfers


def read_export(path: Path, shown_as: str) -> list[RankTrace]:
    """Return a trace for each rank in a SQLite or Parquet export. `shown_as` is the file's name in messages."""
    with open_export(path) as export:
        report = _Report(Session(export), shown_as)
        if not report.rank_processes:
            raise UnreadableReport(
                "it holds no MPI, NVTX or CUDA events. nsys needs -t mpi, and by itself misses mpi4py and "
                "Fortran's mpi_f08, which `mpiprof submit` can trace"
            )
        return [report.rank_trace(process) for process in report.rank_processes]


class _Report:
    """The rows of all processes in one export."""

    def __init__(self, session: Session, shown_as: str) -> None:
        self._session = session
        self._shown_as = shown_as
        self._nvtx = read_nvtx(session)
        self._mpi = read_mpi_tables(session, self._nvtx.mpi)
        self._cuda = Cuda(session)
        self._readings = GpuReadings(session)
        self._host = Host(session, self._nvtx.payload_marks)
        self._errors = diagnostics.error_notes(session)
        self._comms = session.export.read("MPI_COMMUNICATORS", communicators.COLUMNS)
        listed = session.export.read("MPI_RANKS", "globalTid rank")
        listed_ranks = dict(zip(process_of(listed["globalTid"]).tolist(), listed["rank"].tolist(), strict=True))
        named_ranks = {} if listed_ranks else self._ranks_in_thread_names()
        self._rank_of_process = listed_ranks or _believable(named_ranks)
        self.rank_processes = sorted(listed_ranks or named_ranks) or self._guess_rank_processes()

    def _ranks_in_thread_names(self) -> dict[int, int]:
        """Leave out the processes without events. A report can list the threads of all processes on its host."""
        tables = [*self._mpi, self._nvtx.program, self._cuda.ops]
        traced = {process for rows in tables for process in np.unique(rows["process"]).tolist()}
        named = self._nvtx.rank_of_process
        return {process: rank for process, rank in named.items() if process in traced or not traced}

    def _guess_rank_processes(self) -> list[int]:
        """Tell the ranks from shells, launchers and data loaders, where the report names no rank."""
        gpu_ops = self._cuda.ops
        using_mpi = np.concatenate([rows["process"] for rows in self._mpi])
        using_nccl = gpu_ops["process"][gpu_ops["kind"] == GpuKind.NCCL]
        for processes in (using_mpi, using_nccl, self._nvtx.of_ranks["process"], gpu_ops["process"]):
            if len(processes):
                return np.unique(processes).tolist()
        # With only NVTX ranges to go by, take the processes that have at least half as many as the busiest.
        processes, range_counts = np.unique(self._nvtx.program["process"], return_counts=True)
        return processes[range_counts >= range_counts.max(initial=0) / 2].tolist()

    def rank_trace(self, process: int) -> RankTrace:
        """Return the trace of one of `rank_processes`."""
        session = self._session
        rank = self._rank_of_process.get(process)
        comms = Communicators(rows_where(self._comms, self._comms["rank"] == rank), rank)
        mpi_tables = MpiTables(*(_rows_of(process, table) for table in self._mpi))
        mpi = mpi_of_process(mpi_tables, session.names, comms)
        mpi = add_probes(_rows_of(process, self._nvtx.probes), mpi, session.names, comms)
        cuda = self._cuda.of_process(process, mpi.calls)
        origins = self._cuda.origins(process, cuda.ops)
        nccl = nccl_of_process(_rows_of(process, self._nvtx.nccl), cuda.ops, origins, session.names)

        ranges = _rows_of(process, self._nvtx.program)
        last_time = max(int(ends.max(initial=0)) for ends in (ranges["end"], mpi.calls.end, cuda.ops.end))
        marked_threads = _rows_of(process, self._nvtx.of_ranks)["thread"]
        leading_threads = _threads_in(mpi.calls.thread, nccl.calls.thread, ranges["thread"], marked_threads)
        host = self._host.of_process(process, leading_threads, spans(_rows_of(process, self._nvtx.collections)))
        events = Events(
            names=session.names,
            calls=Calls.concat([mpi.calls, nccl.calls]),
            transfers=Transfers.concat([mpi.transfers, _after_mpi(nccl, mpi.calls, comms)]),
            ranges=spans(ranges).but(end=np.where(ranges["open"], last_time, ranges["end"])),
            gpu_ops=cuda.ops,
            cuda_waits=cuda.waits,
            cuda_allocations=cuda.allocations,
            readings=self._readings.of_process(process, with_metrics=process == self.rank_processes[0]),
            os_calls=host.os_calls,
            samples=host.samples,
            off_core=host.off_core,
            call_paths=host.call_paths,
        )

        # The report has one environment, which says nothing about any one of several ranks.
        is_alone = len(self.rank_processes) == 1
        launcher_rank = session.launcher_rank if is_alone else None
        launcher_size = session.launcher_size if is_alone else None
        world_size = comms.world_size
        if rank is None and nccl.widest and (nccl.widest.size or 0) >= (launcher_size or 0):
            rank = nccl.widest.local_rank
            world_size = nccl.widest.size
        has_init = session.names.map(operations.is_init).take(mpi.calls.name).any()
        has_finalize = session.names.map(operations.is_finalize).take(mpi.calls.name).any()
        # What nsys said explains a loss that the trace shows, and is only a warning otherwise.
        errors = self._errors
        lost_data = nccl.lost_data or cuda.lost_data
        if errors and (cuda.lost_data or len(events.calls) == 0):
            lost_data = " ".join([cuda.lost_data, *errors]).strip()
            errors = ()
        coverage = replace(
            coverage_of(session, mpi.calls),
            missed_cuda=self._cuda.was_missed(process),
            why_no_groups=nccl.why_no_groups,
            lost_data=lost_data,
        )
        return RankTrace(
            file=self._shown_as,
            host=session.host,
            events=events.with_times(lambda _, times: times + session.epoch_ns),
            comms=(*comms.memberships, *nccl.comms),
            rank=rank,
            world_size=world_size,
            launcher_rank=launcher_rank,
            launcher_size=launcher_size,
            session=(session.epoch_ns, session.epoch_ns + max(session.duration_ns, last_time)),
            cores=session.cores,
            notes=(*mpi.notes, *self._host.notes, *errors),
            mpi_notes=mpi.notes,
            cut_short=bool(has_init and not has_finalize),
            coverage=coverage,
            pid=pid_of(process),
            sampling=host.sampling,
            has_scheduling=host.has_scheduling,
            program=session.program_name() if is_alone else None,
        )


def _believable(named_ranks: dict[int, int]) -> dict[int, int]:
    """Return the ranks from threads' names, unless the report shows no other rank than 0 or one rank twice.

    Some versions of nsys call every process rank 0. The launcher's variable or the file's name must then tell.
    """
    ranks = list(named_ranks.values())
    return named_ranks if any(ranks) and len(set(ranks)) == len(ranks) else {}


def _rows_of(process: int, rows: Columns) -> Columns:
    has_no_other = is_constant(rows["process"]) and rows["process"][0] == process
    return dict(rows) if has_no_other else rows_where(rows, rows["process"] == process)


def _threads_in(*columns: Array) -> set[int]:
    """Return the distinct threads. Most columns have one thread, which then costs nothing to find."""
    return {thread for column in columns for thread in distinct(column[:1] if is_constant(column) else column).tolist()}


def _after_mpi(nccl: Nccl, mpi_calls: Calls, mpi_comms: Communicators) -> Transfers:
    """Renumber NCCL's transfers for a trace in which NCCL's calls and communicators come after MPI's."""
    call = nccl.transfers.posted + len(mpi_calls)
    return nccl.transfers.but(posted=call, done=call, comm=nccl.transfers.comm + len(mpi_comms.memberships))
