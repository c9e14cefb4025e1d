"""The events that a reader finds for a rank, as tables of columns.

Times are integer nanoseconds since 1970, on the clock of the rank's host. A `name`, `operation` or `device` column is
an index into `Events.names`. In every column, -1 means unknown or none.

Packs store the field names of `Events`, of its tables and of `RankTrace`, and the numbers of the enums. So these must
not change, and a new field needs a default that is right for older packs.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from mpiprof.columnar.arrays import once_for_each
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.shelf import Shelf
from mpiprof.columnar.table import Array, Table, column
from mpiprof.run import processes
from mpiprof.trace.call_paths import NO_PATH, CallPaths, PathCopier
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.sampling import ModuleSymbols, Sampling

WORLD = "world"  # the key of MPI_COMM_WORLD
_TIME_COLUMNS = ("start", "end", "launch")
_SPREAD_TABLES = ("calls", "transfers", "ranges", "gpu_ops")


class Role(IntEnum):
    """The part that a rank plays in a transfer."""

    SEND = 0
    RECEIVE = 1
    PROBE = 2  # waits for the message that the next receive takes
    COLLECTIVE = 3


class GpuKind(IntEnum):
    """The kind of an operation on the GPU."""

    KERNEL = 0
    COPY = 1
    NCCL = 2  # a kernel of NCCL's


class Route(IntEnum):
    """The way by which a copy moves its data."""

    ON_DEVICE = 0  # also a memset, and any kernel
    PINNED = 1  # to or from the host's pinned memory
    PAGEABLE = 2  # to or from the host's ordinary memory
    MIGRATION = 3  # of managed memory
    PEER = 4  # to another GPU


class Reading(IntEnum):
    """What a row of `Readings` measures."""

    MEMORY_CHANGE = 0  # bytes, negative where they are freed
    CPU_FAULTS = 1
    GPU_FAULTS = 2
    # The rest are shares of the peak, for one of the node's GPUs.
    SM_ACTIVE = 3
    SM_ISSUE = 4
    TENSOR_ACTIVE = 5
    WARPS_IN_FLIGHT = 6
    DRAM_READ = 7
    DRAM_WRITE = 8
    PCIE_RX = 9
    PCIE_TX = 10


@dataclass(frozen=True)
class Spans(Table):
    """Named stretches of time on a thread. Readers leave `rank` alone: it is set when the ranks are joined."""

    rank: Array = column(np.int32, 0)
    thread: Array = column(np.int32, 0)
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    name: Array = column(np.int32)

    @property
    def duration(self) -> Array:
        return self.end - self.start


@dataclass(frozen=True)
class Calls(Spans):
    """MPI calls and NCCL kernels, one row each. A call that never returned has no length."""

    gpu_op: Array = column(np.int32)  # a NCCL kernel's row in gpu_ops
    # Only the PMPI library records the rest.
    site: Array = column(np.int32, NO_PATH)  # in `Events.call_paths`: the program's line that makes the call
    bytes_read: Array = column(np.int64, 0)  # by MPI-IO. A non-blocking access counts in the call that starts it
    bytes_written: Array = column(np.int64, 0)


@dataclass(frozen=True)
class Transfers(Table):
    """Each row is one rank's part in one message or one collective."""

    posted: Array = column(np.int32)  # the row of the call that starts the transfer
    done: Array = column(np.int32)  # the row of the call that completes it, which is the same call if that blocks
    role: Array = column(np.int8)
    operation: Array = column(np.int32)  # a name, such as MPI_Isend
    comm: Array = column(np.int32)  # an index into `RankTrace.comms`
    peer: Array = column(np.int32)  # or a collective's root, numbered within the communicator; -1: any source
    tag: Array = column(np.int32)  # -1: any tag
    size: Array = column(np.int64)  # bytes
    maybe_larger: Array = column(np.bool_, 0)  # the report is ambiguous, and `size` is a lower bound


@dataclass(frozen=True)
class GpuOps(Spans):
    """Kernels and copies. The thread is the host's thread that launched the operation."""

    kind: Array = column(np.int8)  # a GpuKind
    device: Array = column(np.int32)  # a name: the GPU's UUID
    stream: Array = column(np.int32, 0)
    launch: Array = column(np.int64)  # the time at which the host asked for the operation
    size: Array = column(np.int64)  # a copy's bytes, or a kernel's thread blocks
    route: Array = column(np.int8, 0)
    to_host: Array = column(np.bool_, 0)
    sms: Array = column(np.int16)  # how many multiprocessors the GPU has


@dataclass(frozen=True)
class Readings(Spans):
    """Measurements of a GPU that a profiler records only on request. The rows have no names."""

    kind: Array = column(np.int8)  # a Reading
    gpu: Array = column(np.int16)
    value: Array = column(np.float64, 0)


@dataclass(frozen=True)
class Samples(Spans):
    """Where a thread was. `start` is the moment of a sample, and `end - start` the wall time that it stands for.

    A rank's samples are sorted by start. `name` is the innermost function outside the system's, and -1 if blocked.
    """

    path: Array = column(np.int32, NO_PATH)  # in `Events.call_paths`
    blocked: Array = column(np.bool_, 0)  # in a call into the operating system, such as a sleep or a write

    def named(self) -> Self:
        """Return the samples that have a name."""
        return self[self.name >= 0]


class Names:
    """The distinct strings of a trace, numbered from 0 in the order in which they were added."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._texts: list[str] = []

    def add(self, text: str) -> int:
        """Return the string's number, after adding the string if it is new."""
        if text not in self._numbers:
            self._numbers[text] = len(self._texts)
            self._texts.append(text)
        return self._numbers[text]

    def __getitem__(self, number: int) -> str:
        return self._texts[number]

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)

    def map(self, function: Callable[[str], Any], dtype: type = bool) -> Array:
        """Return function(name) for every name, as an array that a name column can index.

        The array has one more entry, for the empty name. The index -1 selects that entry.
        """
        return np.array([function(text) for text in [*self._texts, ""]], dtype)


@dataclass(frozen=True)
class Events:
    """The tables of one rank, or of all ranks once they are joined. Any table may be empty."""

    names: Names = field(default_factory=Names)
    calls: Calls = field(default_factory=Calls.of)
    transfers: Transfers = field(default_factory=Transfers.of)
    ranges: Spans = field(default_factory=Spans.of)  # the program's own NVTX ranges
    gpu_ops: GpuOps = field(default_factory=GpuOps.of)
    cuda_waits: Spans = field(default_factory=Spans.of)  # CUDA calls that can block until the GPU is done
    cuda_allocations: Spans = field(default_factory=Spans.of)  # CUDA calls that allocate or free memory
    readings: Readings = field(default_factory=Readings.of)
    os_calls: Spans = field(default_factory=Spans.of)  # long calls into the operating system, such as write
    # A leading thread is the main one, or one that calls MPI or has ranges. Its `samples` and its `off_core` add up to
    # its wall time, for Python too. Of the other threads, `samples` has only the running time, and `off_core` nothing.
    samples: Samples = field(default_factory=Samples.of)
    # When a thread was scheduled out, outside any traced OS call: it was preempted, or blocked in an untraced way.
    # `path` is that of the thread's nearest sample, and NO_PATH if it has none.
    off_core: Samples = field(default_factory=Samples.of)
    call_paths: CallPaths = field(default_factory=CallPaths)  # several ranks may share one

    def tables(self) -> dict[str, Table]:
        """Return all tables by the names of their fields."""
        return {name: table for name, table in vars(self).items() if isinstance(table, Table)}

    def span_tables(self) -> dict[str, Spans]:
        """Return the tables that have times, which are all but `transfers`."""
        return {name: table for name, table in vars(self).items() if isinstance(table, Spans)}

    def count(self) -> int:
        """Return the number of events, as the limits on size count them."""
        span_rows = sum(len(table) for table in self.span_tables().values())
        return max(span_rows, len(self.transfers))

    def with_times(self, convert: Callable[[Spans, Array], Array]) -> Self:
        """Return these events with every column of times replaced by convert(table, times)."""
        converted: dict[str, Any] = {}
        for name, table in self.span_tables().items():
            if len(table):
                times = {key: values for key, values in vars(table).items() if key in _TIME_COLUMNS}
                converted[name] = table.but(**{key: convert(table, values) for key, values in times.items()})
        return replace(self, **converted)

    def with_columns(self, convert: Callable[[Array], Array]) -> Self:
        """Return these events with every column replaced by convert(column), which must keep its type and length."""
        converted: dict[str, Any] = {
            name: type(table)(*map(convert, vars(table).values()))
            for name, table in self.tables().items()
            if len(table)
        }
        return replace(self, **converted)

    def kept(self) -> Self:
        """Return these events with the longest tables left on this process, if it is a worker of a shared merge.

        The leader gets the rest, since it names the functions of the samples.
        """
        spread: dict[str, Any] = {name: kept(getattr(self, name)) for name in _SPREAD_TABLES}
        return replace(self, **spread)

    def fetched(self) -> Self:
        """Do the reverse of `kept`, on any process."""
        return self.with_columns(lambda column: column[:])

    def without_paths(self) -> Self:
        """Return these events for another process. The call paths would be long to send."""
        return replace(self, call_paths=CallPaths())

    def with_paths_in(self, copier: PathCopier) -> Self:
        """Return these events with the call paths that they use copied to the copier's target."""
        samples = self.samples.but(path=copier.copy_column(self.samples.path))
        off_core = self.off_core.but(path=copier.copy_column(self.off_core.path))
        calls = self.calls.but(site=once_for_each(self.calls.site[:], copier.copy_column))
        return replace(self, calls=calls, samples=samples, off_core=off_core, call_paths=copier.target)

    def earliest(self) -> int | None:
        """Return the earliest time in any table, or None if there are no events."""
        starts = [*(table.start for table in self.span_tables().values()), self.gpu_ops.launch]
        return min((int(times[:].min()) for times in starts if len(times)), default=None)

    def extent(self) -> tuple[int, int] | None:
        """Return the first start and the last end of the calls, ranges and GPU operations, if there are any."""
        tables = [table for table in (self.calls, self.ranges, self.gpu_ops) if len(table)]
        if not tables:
            return None
        first_start = min(int(table.start.min()) for table in tables)
        last_end = max(int(table.end.max()) for table in tables)
        return first_start, last_end


@dataclass(frozen=True)
class Membership:
    """A communicator as one rank knows it."""

    key: Hashable  # the same on all members. Packs store it, so it is made of strings, numbers and tuples
    local_rank: int | None  # this rank's number in the communicator
    size: int | None
    # For a communicator that was split off: its members are numbered in the order of these values.
    split_order: tuple[int, int] | None = None


@dataclass(frozen=True)
class RankTrace:
    """What a reader found for one rank. A fact that the report does not give is None."""

    file: str  # the report's name, for messages
    host: str
    events: Events
    comms: tuple[Membership, ...] = ()  # what `Transfers.comm` indexes
    rank: int | None = None  # according to MPI or NCCL
    world_size: int | None = None
    launcher_rank: int | None = None  # according to the launcher's environment variables
    launcher_size: int | None = None
    session: tuple[int, int] = (0, 0)  # when the tracing began and ended. This tells apart the runs in one folder
    cores: float | None = None  # how many the ranks on this host share
    notes: tuple[str, ...] = ()  # warnings, each worded to follow "Ranks 0-3: "
    cut_short: bool = False  # the trace stops before the program's end
    coverage: Coverage = field(default_factory=Coverage)
    pid: int | None = None
    sampling: Sampling = Sampling.NOT_ASKED
    has_scheduling: bool = False  # whether `Events.off_core` was recorded
    preempted_ns: int | None = None  # how long in all the main thread was ready to run, but had no core
    modules: Mapping[str, ModuleSymbols] = field(default_factory=dict)  # the program's, by `Frame.module`
    bound_cpus: int | None = None  # on how many CPUs the rank's threads together may run
    program: str | None = None  # the name of its executable, or of a Python program's script
    mpi_notes: tuple[str, ...] = ()  # those of `notes` that are about the tool's view of MPI calls
    # Where the process had loaded its code, if the report says so. Only the resolver needs this, and no pack has it.
    mappings: tuple[processes.Mapping, ...] = ()

    def shelved(self, shelf: Shelf) -> Self:
        """Return this trace with its columns moved out of memory."""
        return replace(self, events=self.events.with_columns(shelf.keep))
