"""Join the events of all ranks into one trace."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpiprof.columnar import parallel
from mpiprof.columnar.arrays import is_sorted, pick, shifted, take
from mpiprof.columnar.scratch import GrowingTable, stacked
from mpiprof.columnar.table import Array, constant_if_uniform
from mpiprof.errors import MpiprofError
from mpiprof.trace import operations
from mpiprof.trace.call_paths import CallPaths, PathCopier
from mpiprof.trace.communicators import RunCommunicators
from mpiprof.trace.events import Events, Names, RankTrace
from mpiprof.trace.merged import FIRST_TIME_NS, Rank, Trace, ranks_of_chunks
from mpiprof.trace.sampling import ModuleSymbols, worse
from mpiprof.wording import ranks_phrase

MOST_EVENTS = 1_000_000_000  # rows are numbered in 32 bits
_OFTEN_UNIFORM = ("comm", "tag", "size", "maybe_larger")  # columns of the transfers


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
    events_of_ranks = deque(rank_trace.events for rank_trace in rank_traces)
    rank_traces = [replace(rank_trace, events=Events()) for rank_trace in rank_traces]

    paths = CallPaths()
    copiers: dict[CallPaths, PathCopier] = {}

    def next_events() -> Events:
        # Not on the workers, so that the paths are numbered in the order of the ranks.
        events = events_of_ranks.popleft()
        copier = copiers.setdefault(events.call_paths, PathCopier(events.call_paths, paths))
        return events.with_paths_in(copier).without_paths()

    # A worker keeps each chunk in one piece. Threads take single ranks, which saves a copy.
    groups = [slice(rank, rank + 1) for rank in range(len(rank_traces))]
    if parallel.current().remote:
        groups = ranks_of_chunks(numbering.first_rows)
    tasks = ({rank: next_events() for rank in range(group.start, group.stop)} for group in groups)

    growing = {name: GrowingTable(type(table)) for name, table in Events().tables().items()}
    inits = []
    finalizes = []
    for part in parallel.on_workers(numbering.part_of_ranks, tasks):
        for name, table in part.events.tables().items():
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
    """Some ranks' rows of the joined tables, and the rows of their calls of MPI_Init and MPI_Finalize."""

    events: Events
    inits: Array
    finalizes: Array


class _CommonNumbering:
    """The numbers that the joined trace gives to names, communicators, rows and times.

    Each rank's own trace numbers all of these in its own way. A "rank" here is an index into `rank_traces`.
    """

    def __init__(self, rank_traces: Sequence[RankTrace], expected: int) -> None:
        all_events = [rank_trace.events for rank_trace in rank_traces]
        self.comms = RunCommunicators(rank_traces, expected)

        self.names = Names()
        # For each rank, the common number of each of its names. The last entry keeps -1 as -1.
        self._common_names = [np.array([*map(self.names.add, events.names), -1], np.int32) for events in all_events]
        self._is_init = self.names.map(operations.is_init)
        self._is_finalize = self.names.map(operations.is_finalize)

        self.first_rows: dict[str, Array] = {}
        for table in Events().tables():
            lengths = [len(getattr(events, table)) for events in all_events]
            self.first_rows[table] = np.cumsum([0, *lengths])

        earliest_times = parallel.on_workers(Events.earliest, map(Events.without_paths, all_events))
        self._origin = min((time for time in earliest_times if time is not None), default=0) - FIRST_TIME_NS

    def part_of_ranks(self, events_of_rank: dict[int, Events]) -> _RankPart:
        """Convert the events of neighbouring ranks to the common numbers, and lay them end to end."""
        parts = [self._part_of_rank(rank, events) for rank, events in events_of_rank.items()]
        if len(parts) == 1:
            return parts[0]._replace(events=parts[0].events.kept())
        tables: dict[str, Any] = {
            name: stacked(type(table), [getattr(part.events, name) for part in parts])
            for name, table in Events().tables().items()
        }
        return _RankPart(
            events=Events(**tables).kept(),
            inits=np.concatenate([part.inits for part in parts]),
            finalizes=np.concatenate([part.finalizes for part in parts]),
        )

    def _part_of_rank(self, rank: int, events: Events) -> _RankPart:
        events = _sorted_by_start(self._with_common_names_and_times(rank, events.fetched()))
        first_call = int(self.first_rows["calls"][rank])
        first_gpu_op = int(self.first_rows["gpu_ops"][rank])
        calls = events.calls.but(gpu_op=shifted(events.calls.gpu_op, first_gpu_op))
        transfers = events.transfers.but(
            posted=events.transfers.posted + first_call,
            done=shifted(events.transfers.done, first_call),
        )
        transfers = self.comms.renumber(transfers, rank)
        transfers = transfers.but(**{name: constant_if_uniform(getattr(transfers, name)) for name in _OFTEN_UNIFORM})
        return _RankPart(
            events=replace(events, calls=calls, transfers=transfers),
            inits=first_call + np.flatnonzero(self._is_init.take(calls.name)),
            finalizes=first_call + np.flatnonzero(self._is_finalize.take(calls.name)),
        )

    def _with_common_names_and_times(self, rank: int, events: Events) -> Events:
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
