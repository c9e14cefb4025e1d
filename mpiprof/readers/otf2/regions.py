"""Say what each of an archive's regions is to mpiprof: an MPI call, a function, a range, or part of a runtime."""

import os
import re
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any

import numpy as np

from mpiprof.columnar.arrays import find, pick
from mpiprof.columnar.table import Array
from mpiprof.readers import UnreadableReport
from mpiprof.readers.otf2.definitions import EZTRACE_FINALIZE, MPI_PARADIGM, UNDEFINED, Definitions, Writer
from mpiprof.readers.samples.native_frames import native_frame
from mpiprof.trace.call_paths import Frame, Owner
from mpiprof.trace.mpi_symbols import mpi_call_of

MEASUREMENT_OFF = "(measurement off)"
BUFFER_FLUSH = "the tracer's buffer flush"

# OTF2's numbers for paradigms.
_USER = 1
_COMPILER = 2
_OPENMP = 3
_CUDA = 5
_MEASUREMENT_SYSTEM = 6
_PTHREAD = 7
_SAMPLING = 21
# OTF2's numbers for the roles of regions.
_FUNCTION = 1
_PARALLEL = 5
_ARTIFICIAL = 31
_WAITS_FOR_THREADS = (12, 15, 16, 18, 22)  # critical, barrier, implicit barrier, ordered and taskwait
_CALLS_THE_SYSTEM = (27, 35, 36, 37, 38)  # file I/O, allocating, freeing, reallocating and files' metadata

_MPI_NAME = re.compile(r"(MPI_[A-Z][a-z0-9_]+|mpi_[a-z0-9_]+_)(\(\))?")
# MPI answers these at once and from its own tables. As calls they would only cut the program's work into pieces.
_QUERY = re.compile(
    r"""MPI_(
        (Type|Group|Op|Info|Errhandler|Error|Attr|Keyval|Status|Query|Is|Topo|Add)_.* | Get_(?!accumulate).*
        | .*_(rank|size|compare|count|c2f|f2c|keyval|attr|name|errhandler)(?<!File_set_size)
        | Comm_(group|remote_group|test_inter) | Cart_(coords|get|map|shift) | Cartdim_get | Dims_create
        | (Dist_graph|Graph)_neighbors | Initialized | Finalized | Wtime | Wtick | Address | Pcontrol | Test_cancelled
    )""",
    re.VERBOSE,
)
_EZTRACE_WAITS = re.compile(r"OpenMP .*(barrier|wait|Set.* Lock)")


class Kind(IntEnum):
    """What a region is to mpiprof."""

    FUNCTION = auto()  # a frame of the call paths, and no more
    RANGE = auto()  # the user marked it, so it counts like an NVTX range too
    CALL = auto()  # time in which the rank does no work of its own: an MPI call, or a pause of the measurement
    PARALLEL = auto()  # an OpenMP parallel region
    CONSTRUCT = auto()  # another OpenMP construct that holds the program's code
    THREAD_WAIT = auto()  # an OpenMP construct in which a thread waits for others
    CUDA = auto()  # on a thread, a call into CUDA
    HIDDEN = auto()  # the tool's own, such as the marks of an idle GPU


@dataclass(frozen=True)
class Region:
    name: str
    kind: Kind
    frame: Frame


class Regions:
    """An archive's regions and calling contexts. A region is known by its index, and a context by its own number."""

    def __init__(self, definitions: Definitions) -> None:
        rows = definitions.rows("Region")
        self._regions = [_region(row, definitions) for row in rows]
        self._numbers = np.array([row.number for row in rows], np.int64)
        # OTF2 has special records for these two, which mpiprof turns into visits.
        self.measurement_off = self._add(MEASUREMENT_OFF, Kind.CALL)
        self.buffer_flush = self._add(BUFFER_FLUSH, Kind.RANGE)
        self.init = self._add("MPI_Init", Kind.CALL)  # for a tool that starts inside that call, and leaves it out
        self.kinds = np.array([region.kind for region in self._regions], np.int8)
        self.call_names = {region.name for region in self._regions if region.kind is Kind.CALL}

        contexts = definitions.rows("CallingContext")
        self._context_numbers = np.array([row.number for row in contexts], np.int64)
        self._context_regions = self.indices(np.array([row.region for row in contexts], np.int64))
        self.contexts = _contexts(definitions, contexts, [self[index].frame for index in self._context_regions])

    def _add(self, name: str, kind: Kind) -> int:
        self._regions.append(Region(name, kind, Frame(name, None, owner=Owner.SYSTEM)))
        return len(self._regions) - 1

    def __getitem__(self, index: int) -> Region:
        return self._regions[index]

    def indices(self, numbers: Array) -> Array:
        """Return the index of the region with each number."""
        return _defined(find(self._numbers, numbers))

    def of_contexts(self, numbers: Array) -> Array:
        """Return the index of the innermost region of the calling context with each number."""
        return pick(self._context_regions, _defined(find(self._context_numbers, numbers)))


def _defined(rows: Array) -> Array:
    if (rows < 0).any():
        raise UnreadableReport("it is damaged (its records use regions that it does not define)")
    return rows


def _region(row: Any, definitions: Definitions) -> Region:
    name = definitions.text(row.name)
    if name == EZTRACE_FINALIZE:
        name = "MPI_Finalize"
    source = definitions.text(row.file) if row.line else ""  # without a line it is a word such as "MPI", or a binary
    named = Frame(name, None, os.path.basename(source) or None, row.line or None)
    # Score-P's Python bindings and other tools also define each function that they trace as the user's.
    is_traced_function = row.role == _FUNCTION and (definitions.writer is not Writer.SCORE_P or source.endswith(".py"))
    is_marked_by_user = row.paradigm == _USER and not is_traced_function

    # Score-P gives its MPI regions their paradigm. Other tools give only the name.
    if row.paradigm == MPI_PARADIGM or (
        _MPI_NAME.fullmatch(name) and row.paradigm != _SAMPLING and not is_marked_by_user
    ):
        call = name if definitions.writer is Writer.MPIPROF else mpi_call_of(name.removesuffix("()")) or name
        kind = Kind.FUNCTION if _QUERY.fullmatch(call) and definitions.writer is not Writer.MPIPROF else Kind.CALL
        return Region(call, kind, Frame(call, None, owner=Owner.COMMUNICATION))
    if row.paradigm == _MEASUREMENT_SYSTEM or row.role == _ARTIFICIAL:
        return Region(name, Kind.HIDDEN, replace(named, owner=Owner.SYSTEM))
    if row.paradigm in (_COMPILER, _SAMPLING):
        # The frame's module is the program. That is not defined here, and may differ between the ranks.
        frame = native_frame(name or definitions.text(row.symbol), "", source, row.line)
        return Region(name, Kind.FUNCTION, replace(frame, module=None))
    if row.paradigm == _OPENMP:
        return Region(name, _openmp_kind(row.role), named)
    if row.paradigm == _CUDA:
        return Region(name, Kind.CUDA, Frame(name, None, owner=Owner.LIBRARY))
    if row.paradigm == _PTHREAD or row.role in _CALLS_THE_SYSTEM:
        return Region(name, Kind.FUNCTION, Frame(name, None, owner=Owner.SYSTEM))
    if definitions.writer is Writer.EZTRACE:
        return Region(name, _eztrace_kind(name), named)
    return Region(name, Kind.RANGE if is_marked_by_user else Kind.FUNCTION, named)


def _openmp_kind(role: int) -> Kind:
    if role in _WAITS_FOR_THREADS:
        return Kind.THREAD_WAIT
    return Kind.PARALLEL if role == _PARALLEL else Kind.CONSTRUCT


def _eztrace_kind(name: str) -> Kind:
    """EZTrace defines every region as a function of the user's, so only the name tells what it is."""
    if name == "Working":  # it spans a thread's whole life
        return Kind.HIDDEN
    if name == "OpenMP Parallel":
        return Kind.PARALLEL
    return Kind.THREAD_WAIT if _EZTRACE_WAITS.fullmatch(name) else Kind.FUNCTION


def _contexts(definitions: Definitions, rows: list[Any], frames: list[Frame]) -> dict[int, tuple[int, Frame]]:
    """Return each calling context's caller and frame. `frames` are those of the contexts' regions."""
    sources = {row.number: row for row in definitions.rows("SourceCodeLocation")}
    exported_frames = definitions.facts("CallingContextProperty")
    contexts = {}
    for row, frame in zip(rows, frames, strict=True):
        source = sources.get(row.source)
        if row.number in exported_frames:
            function, module, file, line, owner = exported_frames[row.number]
            frame = Frame(function, module, file, line, Owner(owner))
        elif source and source.line:
            frame = replace(frame, file=os.path.basename(definitions.text(source.file)) or None, line=source.line)
        # A caller is defined before its callees. Holding to that rules out a circle.
        contexts[row.number] = (row.parent if row.parent in contexts else UNDEFINED, frame)
    return contexts
