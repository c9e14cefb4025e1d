"""Join the events of all ranks into one trace."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpiprof.columnar.arrays import is_sorted, pick, shifted, take
from mpiprof.columnar.parallel import in_threads
from mpiprof.columnar.scratch import GrowingTable
from mpiprof.columnar.table import Array
from mpiprof.errors import MpiprofError
from mpiprof.trace import operations
from mpiprof.trace.call_paths import CallPaths, PathCopier
from mpiprof.trace.communicators import RunCommunicators
from mpiprof.trace.events import Events, Names, RankTrace
from mpiprof.trace.merged import FIRST_TIME_NS, Rank, Trace
from mpiprof.trace.sampling import ModuleSymbols, worse
from mpiprof.wording import ranks_phrase

MOST_EVENTS = 1_000_000_000  # rows are numbered in 32 bits


def check_size(events: int) -> None:
    """Refuse a run that has more events than mpiprof can merge."""
    if events > MOST_EVENTS:
        raise MpiprofError(
            f"The reports hold over {MOST_EVENTS:,} events, which is more than mpiprof merges. Trace fewer "
            "iterations, or name only some ranks' files."
        )


def merge_rank_traces(rank_traces: Iterable[RankTrace], expected: int) -> Trace:
    """Join traces whose ranks are known and distinct. `expected` is the number of ranks that the run had.

    Each trace is let go once it is copied. If the caller holds none, the ranks and the whole share their room.
    """
    rank_traces = sorted(rank_traces, key=lambda rank_trace: rank_trace.rank or 0)
    check_size(sum(rank_trace.events.count() for rank_trace in rank_traces))
    numbering = _CommonNumbering(rank_traces, expected)
    rank_traces = [replace(rank_trace, events=Events()) for rank_trace in rank_traces]

    paths = CallPaths()
    copiers: dict[CallPaths, PathCopier] = {}

    growing = {name: GrowingTable(type(table)) for name, table in Events().tables().items()}
    inits = []
    finalizes = []
    for part in in_threads(numbering.part_of_rank, range(len(rank_traces))):
        # Not in the threads, so that the paths are numbered in the order of the ranks.
        source = part.events.call_paths
        events = part.events.with_paths_in(copiers.setdefault(source, PathCopier(source, paths)))
        for name, table in events.tables().items():
            growing[name].append(table)
        inits.append(part.inits)
        finalizes.append(part.finalizes)
    tables: dict[str, Any] = {name: table.finish() for name, table in growing.items()}
    return Trace(
        ranks=tuple(map(_rank_facts, rank_traces)),
        expected=expected,
        events=Events(numbering.names, call_paths=paths, **tables),
        first_rows=numbering.first_rows,
        inits=np.concatenate(inits),
        finalizes=np.concatenate(finalizes),
        comm_sizes=numbering.comms.sizes,
        member_keys=numbering.comms.member_keys,
        warnings=_notes_as_warnings(rank_traces),
        modules=_module_symbols(rank_traces),
    )


class _RankPart(NamedTuple):
    """One rank's rows of the joined tables, and the rows of its calls of MPI_Init and MPI_Finalize."""

    events: Events
    inits: Array
    finalizes: Array


class _CommonNumbering:
    """The numbers that the joined trace gives to names, communicators, rows and times.

    Each rank's own trace numbers all of these in its own way. A "rank" here is an index into `rank_traces`.
    """

    def __init__(self, rank_traces: Sequence[RankTrace], expected: int) -> None:
        self._events = [rank_trace.events for rank_trace in rank_traces]
        self.comms = RunCommunicators(rank_traces, expected)

        self.names = Names()
        # For each rank, the common number of each of its names. The last entry keeps -1 as -1.
        self._common_names = [np.array([*map(self.names.add, events.names), -1], np.int32) for events in self._events]
        self._is_init = self.names.map(operations.is_init)
        self._is_finalize = self.names.map(operations.is_finalize)

        self.first_rows: dict[str, Array] = {}
        for table in Events().tables():
            lengths = [len(getattr(events, table)) for events in self._events]
            self.first_rows[table] = np.cumsum([0, *lengths])

        earliest_times = in_threads(Events.earliest, self._events)
        self._origin = min((time for time in earliest_times if time is not None), default=0) - FIRST_TIME_NS

    def part_of_rank(self, rank: int) -> _RankPart:
        """Convert one rank's events to the common numbers, and forget the original ones."""
        events = _sorted_by_start(self._with_common_names_and_times(rank))
        self._events[rank] = Events()
        first_call = int(self.first_rows["calls"][rank])
        first_gpu_op = int(self.first_rows["gpu_ops"][rank])
        calls = events.calls.but(gpu_op=shifted(events.calls.gpu_op, first_gpu_op))
        transfers = events.transfers.but(
            posted=events.transfers.posted + first_call,
            done=shifted(events.transfers.done, first_call),
        )
        return _RankPart(
            events=replace(events, calls=calls, transfers=self.comms.renumber(transfers, rank)),
            inits=first_call + np.flatnonzero(self._is_init.take(calls.name)),
            finalizes=first_call + np.flatnonzero(self._is_finalize.take(calls.name)),
        )

    def _with_common_names_and_times(self, rank: int) -> Events:
        events = self._events[rank]
        common_names = self._common_names[rank]
        tables: dict[str, Any] = {
            name: table.but(rank=rank, name=take(common_names, table.name))
            for name, table in events.span_tables().items()
            if len(table)
        }
        if "gpu_ops" in tables:
            tables["gpu_ops"] = tables["gpu_ops"].but(device=take(common_names, events.gpu_ops.device))
        tables["transfers"] = events.transfers.but(operation=take(common_names, events.transfers.operation))
        return replace(events, **tables).with_times(lambda _, times: times - self._origin)


def _sorted_by_start(events: Events) -> Events:
    """Sort one rank's calls by start, and its transfers by the call that posts them."""
    calls = events.calls
    transfers = events.transfers
    if not is_sorted(calls.start):
        order = np.argsort(calls.start, kind="stable")
        new_row = np.empty(len(order), np.int32)
        new_row[order] = np.arange(len(order))
        calls = calls[order]
        transfers = transfers.but(posted=new_row[transfers.posted], done=pick(new_row, transfers.done))
    if not is_sorted(transfers.posted):
        transfers = transfers[np.argsort(transfers.posted, kind="stable")]
    return replace(events, calls=calls, transfers=transfers)


def _rank_facts(rank_trace: RankTrace) -> Rank:
    return Rank(
        number=rank_trace.rank or 0,
        host=rank_trace.host,
        cores=rank_trace.cores,
        cut_short=rank_trace.cut_short,
        coverage=rank_trace.coverage,
        sampling=rank_trace.sampling,
        has_scheduling=rank_trace.has_scheduling,
        preempted_ns=rank_trace.preempted_ns,
        bound_cpus=rank_trace.bound_cpus,
        program=rank_trace.program,
        main_thread=rank_trace.pid,
    )


def _module_symbols(rank_traces: Sequence[RankTrace]) -> dict[str, ModuleSymbols]:
    modules: dict[str, ModuleSymbols] = {}
    for rank_trace in rank_traces:
        for module, symbols in rank_trace.modules.items():
            modules[module] = worse(symbols, modules.get(module, symbols))
    return modules


def _notes_as_warnings(rank_traces: Sequence[RankTrace]) -> tuple[str, ...]:
    """Give each of the readers' notes once, with the ranks to which it applies."""
    ranks_of_note: dict[str, list[int]] = defaultdict(list)
    for rank_trace in rank_traces:
        for note in rank_trace.notes:
            ranks_of_note[note].append(rank_trace.rank or 0)
    return tuple(f"{ranks_phrase(ranks).capitalize()}: {note}" for note, ranks in ranks_of_note.items())
