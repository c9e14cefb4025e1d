"""The events of all ranks in one set of tables, and the chunks of ranks in which those tables are processed."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Events, Spans
from mpiprof.trace.sampling import ModuleSymbols, Sampling

Value = TypeVar("Value")

# The values of `Transfers.peer` that are no rank.
ANY = -1  # any source, or no root
ABSENT = -2  # a rank whose report is missing

FIRST_TIME_NS = 2  # the time of the earliest event. This leaves 0 and 1 free to stand for "before everything"


@dataclass(frozen=True)
class Rank:
    """The facts about one rank that the analysis needs. `RankTrace` describes them."""

    number: int  # in MPI_COMM_WORLD
    host: str
    cores: float | None
    cut_short: bool
    coverage: Coverage
    sampling: Sampling = Sampling.NOT_ASKED
    has_scheduling: bool = False
    preempted_ns: int | None = None
    bound_cpus: int | None = None
    program: str | None = None
    main_thread: int | None = None  # Linux gives it the number of its process


@dataclass(frozen=True)
class RankChunk:
    """Neighbouring ranks that are processed together, and their rows in each table."""

    ranks: slice
    calls: slice
    transfers: slice
    ranges: slice
    gpu_ops: slice
    cuda_waits: slice


@dataclass(frozen=True)
class Trace:
    """The events of all ranks that have a report.

    The `rank` and `peer` columns hold indices into `ranks`, which differ from the ranks' numbers if reports are
    missing. Times are nanoseconds, and begin at FIRST_TIME_NS. All tables are sorted by rank. Within a rank, the calls
    are sorted by start, and the transfers by the call that posts them.
    """

    ranks: tuple[Rank, ...]
    expected: int  # how many ranks the run had, with a report or without
    events: Events
    first_rows: dict[str, Array]  # for each table: the first row of each rank, and then the number of rows
    inits: Array  # the rows of the calls of MPI_Init
    finalizes: Array  # the rows of the calls of MPI_Finalize
    comm_sizes: Array  # for each communicator, the number of its members
    member_keys: Array  # sorted: comm * len(ranks) + rank, for each member that has a report
    warnings: tuple[str, ...]
    # For each sampled module of the program, by `Frame.module`: what it could tell, on the rank where that was least.
    modules: Mapping[str, ModuleSymbols] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of ranks that have a report."""
        return len(self.ranks)

    def numbers(self, indices: Any) -> list[int]:
        """Return the sorted MPI ranks for some indices into `ranks`."""
        return sorted(self.ranks[index].number for index in indices)

    def rows_of_rank(self, table: str, rank: int) -> slice:
        """Return a rank's rows in one of the tables."""
        return slice(int(self.first_rows[table][rank]), int(self.first_rows[table][rank + 1]))

    def is_member(self, comm: Array, rank: Array) -> Array:
        """Return, for each pair of a communicator and a rank, whether the rank is a member."""
        keys = comm.astype(np.int64) * self.size + rank
        return np.searchsorted(self.member_keys, keys, "right") > np.searchsorted(self.member_keys, keys)

    def hosts(self) -> tuple[list[str], Array]:
        """Return the hosts in the order of their lowest ranks, and for each rank the index of its host."""
        index_of_host: dict[str, int] = {}
        host_of_rank = [index_of_host.setdefault(rank.host, len(index_of_host)) for rank in self.ranks]
        return list(index_of_host), np.array(host_of_rank)

    @cached_property
    def ranks_of_programs(self) -> list[Array]:
        """For each program of the job, whether each rank runs it. Ranks count as one program unless all have names."""
        names = np.array([rank.program or "" for rank in self.ranks])
        if not all(names):
            return [np.ones(self.size, bool)]
        return [names == name for name in dict.fromkeys(names)]

    @property
    def is_mpmd(self) -> bool:
        return len(self.ranks_of_programs) > 1

    def ranks_with(self, calls: Array) -> Array:
        """Return, for each rank, whether it made any of these calls."""
        return np.bincount(self.events.calls.rank[calls], minlength=self.size) > 0

    def reduced(self, table: str, column: str, function: np.ufunc, empty: int) -> Array:
        """Reduce each rank's part of a column with np.minimum or np.maximum. A rank without rows gets `empty`."""
        first_rows = self.first_rows[table]
        values = getattr(getattr(self.events, table), column)
        if len(values) == 0:
            return np.full(self.size, empty)

        def reduce_in(ranks: slice) -> Array:
            edges = first_rows[ranks.start : ranks.stop + 1]
            ranks_with_rows = np.flatnonzero(np.diff(edges))
            result = np.full(len(edges) - 1, empty)
            result[ranks_with_rows] = function.reduceat(values[edges[0] : edges[-1]], edges[ranks_with_rows] - edges[0])
            return result

        return np.concatenate(list(parallel.where_held(values, reduce_in, [chunk.ranks for chunk in self.chunks])))

    @cached_property
    def extents(self) -> tuple[Array, Array]:
        """The times of each rank's first and last events. For a rank without events they are 1 and 0."""
        never = np.iinfo(np.int64).max
        start_columns = {"calls": "start", "ranges": "start", "gpu_ops": "launch"}
        starts = [self.reduced(table, column, np.minimum, never) for table, column in start_columns.items()]
        ends = [self.reduced(table, "end", np.maximum, 0) for table in start_columns]
        first = np.min(starts, axis=0)
        return np.where(first == never, 1, first), np.max(ends, axis=0)

    @cached_property
    def chunks(self) -> list[RankChunk]:
        """The ranks in chunks of about CHUNK_ROWS events. A rank is never divided."""
        return [self._chunk(ranks.start, ranks.stop) for ranks in ranks_of_chunks(self.first_rows)]

    def _chunk(self, first_rank: int, stop_rank: int) -> RankChunk:
        def rows(table: str) -> slice:
            return slice(int(self.first_rows[table][first_rank]), int(self.first_rows[table][stop_rank]))

        return RankChunk(
            ranks=slice(first_rank, stop_rank),
            calls=rows("calls"),
            transfers=rows("transfers"),
            ranges=rows("ranges"),
            gpu_ops=rows("gpu_ops"),
            cuda_waits=rows("cuda_waits"),
        )

    def each_chunk(self, function: Callable[[RankChunk], Value]) -> Iterator[Value]:
        """Call the function for every chunk, as `parallel.on_workers` does. The results come in the ranks' order."""
        return parallel.on_workers(function, self.chunks)

    def retimed(self, convert: Callable[[Array, Array], Array]) -> Self:
        """Return this trace with every time replaced by convert(rank, time)."""

        def convert_column(table: Spans, times: Array) -> Array:
            rank = table.rank

            def convert_rows(rows: slice) -> Array:
                return kept(convert(rank[rows], times[rows]))

            return scratch.joined(parallel.each_stretch(times, convert_rows), np.int64)

        return replace(self, events=self.events.with_times(convert_column))

    def state_for_workers(self) -> dict[str, Any]:
        """Return what a worker gets of this trace. Work on chunks needs no call paths, and they are long to send."""
        return vars(self) | {"events": self.events.without_paths()}


def ranks_of_chunks(first_rows: Mapping[str, Array]) -> list[slice]:
    """Divide the ranks into chunks, given `Trace.first_rows`."""
    events_before_rank = first_rows["calls"] + first_rows["ranges"] + first_rows["gpu_ops"]
    chunk_of_rank = events_before_rank[:-1] // parallel.CHUNK_ROWS
    later_first_ranks = np.flatnonzero(np.diff(chunk_of_rank)) + 1
    edges = [0, *later_first_ranks.tolist(), len(chunk_of_rank)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))
