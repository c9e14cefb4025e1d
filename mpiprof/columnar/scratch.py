"""Keep long columns in nameless temporary files that are mapped into memory.

The system caches the files while it has memory to spare. A file goes away with its array, or when the process ends in
any way.
"""

import contextlib
import errno
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import IO, Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt

from mpiprof.columnar.table import Array, Table, constant, is_constant
from mpiprof.errors import MpiprofError

SomeTable = TypeVar("SomeTable", bound=Table)

SPILL_FROM_BYTES = 4 << 20  # a shorter column stays in ordinary memory
_MOST_RESIDENT_BYTES = 192 << 20  # of mapped pages, among which the libraries take about 120 MB
# A loop in the order of time reads some pages of every rank. Below this share, it would keep mapping them anew.
_MOST_RESIDENT_SHARE = 0.15
_LEAST_PIECE_ROWS = 1024

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_maps_lock = threading.Lock()


def no_room(reason: str) -> MpiprofError:
    """Return the error for a temporary file that cannot be written."""
    return MpiprofError(
        f"Cannot write temporary files in {tempfile.gettempdir()}: {reason}. Set TMPDIR to a folder with more room."
    )


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Turn a failure to write temporary files into an error that tells the user what to do."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOMEM:  # maps count against `ulimit -v`
            raise MemoryError from None
        raise no_room(error.strerror or str(error)) from None


def new_file() -> IO[bytes]:
    """Open an empty scratch file."""
    return tempfile.TemporaryFile(buffering=0, prefix="mpiprof-")


def map_file(file: IO[bytes], size: int) -> mmap.mmap:
    """Map a scratch file into memory, and note the map for `release`."""
    memory = mmap.mmap(file.fileno(), size)
    with _maps_lock:
        _maps.add(memory)
    return memory


def write_at(file: IO[bytes], values: Array, offset: int) -> None:
    """Write an array into a scratch file. This avoids the map, through which a full disk would be a SIGBUS."""
    data = np.ascontiguousarray(values).view(np.uint8).data
    while len(data):
        written = os.pwrite(file.fileno(), data, offset)
        data = data[written:]
        offset += written


def release() -> None:
    """Hand the mapped pages back to the system's cache once they are many. They return when next used."""
    with _maps_lock:
        maps = list(_maps)
    most_bytes = max(_MOST_RESIDENT_BYTES, _MOST_RESIDENT_SHARE * sum(map(len, maps)))
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as file:
        resident_file_pages = int(file.read().split()[2])
        if resident_file_pages * mmap.PAGESIZE < most_bytes:
            return
    for memory in maps:
        memory.madvise(mmap.MADV_DONTNEED)


class Column:
    """An array that is written piece by piece. It moves to a scratch file once it is long, unless it is constant."""

    def __init__(self, dtype: npt.DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._pieces: list[Array] = []  # those that are not in the file
        self._file: IO[bytes] | None = None
        self._rows = 0
        self._rows_in_file = 0
        self._is_constant = True

    def __len__(self) -> int:
        return self._rows

    def append(self, values: Array) -> None:
        if len(values) == 0:
            return
        self._pieces.append(values)
        self._rows += len(values)
        if self._is_constant and is_constant(values) and values[0] == self._pieces[0][0]:
            return
        self._is_constant = False
        if self._file or self._rows * self._dtype.itemsize >= SPILL_FROM_BYTES:
            self._spill()

    def _spill(self) -> None:
        with writing():
            self._file = self._file or new_file()
            for piece in self._pieces:
                write_at(self._file, piece.astype(self._dtype, copy=False), self._rows_in_file * self._dtype.itemsize)
                self._rows_in_file += len(piece)
        self._pieces = []

    def finish(self) -> Array:
        """Return all pieces as one array. Nothing can be appended afterwards."""
        if self._file:
            with writing(), self._file:
                return np.frombuffer(map_file(self._file, self._rows * self._dtype.itemsize), self._dtype)
        if self._pieces and self._is_constant:
            return constant(self._pieces[0][0], self._rows, self._dtype)
        return np.concatenate([np.zeros(0, self._dtype), *self._pieces], dtype=self._dtype, casting="unsafe")

    def __del__(self) -> None:
        if self._file:
            self._file.close()


class GrowingTable(Generic[SomeTable]):
    """A table that is written piece by piece, with a `Column` for each of its columns."""

    def __init__(self, kind: type[SomeTable]) -> None:
        self._kind = kind
        self._columns = {item.name: Column(item.metadata["dtype"]) for item in fields(kind)}

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def append(self, table: SomeTable) -> None:
        if len(table):
            for name, column in self._columns.items():
                column.append(getattr(table, name))

    def finish(self) -> SomeTable:
        """Return all pieces as one table. Nothing can be appended afterwards."""
        return self._kind(**{name: column.finish() for name, column in self._columns.items()})


def stacked(kind: type[SomeTable], tables: Iterable[SomeTable]) -> SomeTable:
    """Concatenate tables as they come, so that only one of them need be in memory."""
    growing = GrowingTable(kind)
    for table in tables:
        growing.append(table)
    return growing.finish()


def joined(pieces: Iterable[Array], dtype: npt.DTypeLike) -> Array:
    """Concatenate arrays as they come, so that only one of them need be in memory."""
    column = Column(dtype)
    for piece in pieces:
        column.append(piece)
    return column.finish()


def joined_pairs(pairs: Iterable[tuple[Array, Array]], dtype: npt.DTypeLike) -> tuple[Array, Array]:
    """Concatenate the first arrays of all pairs, and likewise the second arrays."""
    firsts = Column(dtype)
    seconds = Column(dtype)
    for first, second in pairs:
        firsts.append(first)
        seconds.append(second)
    return firsts.finish(), seconds.finish()


def filled(rows: int, value: Any, dtype: npt.DTypeLike) -> Array:
    """Return a writable array like np.full, but in a scratch file if it is long."""
    piece_rows = max(SPILL_FROM_BYTES // np.dtype(dtype).itemsize, _LEAST_PIECE_ROWS)
    piece = np.full(min(rows, piece_rows), value, dtype)
    return joined((piece[: rows - start] for start in range(0, rows, piece_rows)), dtype)
