"""Build columns and tables piece by piece, and keep the long ones in scratch files."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import IO, Any, Generic, TypeVar, cast

import numpy as np
import numpy.typing as npt

from mpiprof.columnar import parallel, scratch_files
from mpiprof.columnar.scratch_files import map_file, new_file, write_pieces, writing
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.table import Array, Table, constant, is_constant

SomeTable = TypeVar("SomeTable", bound=Table)

_LEAST_PIECE_ROWS = 1024


class Column:
    """An array that is written piece by piece. It moves to a scratch file once it is long, unless it is constant.

    Pieces that other processes hold stay there.
    """

    def __init__(self, dtype: npt.DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._pieces: deque[Array] = deque()  # those that are not in the file
        self._file: IO[bytes] | None = None
        self._rows = 0
        self._rows_in_file = 0
        self._is_constant = True
        self._is_spread = False
        self._wait_for_write: Callable[[], object] = lambda: None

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
        self._is_spread |= isinstance(values, SpreadArray)
        if self._is_spread:
            return
        if self._is_long():
            block_rows = scratch_files.BLOCK_BYTES // self._dtype.itemsize
            self._spill(stop=self._rows - self._rows % block_rows)

    def _is_long(self) -> bool:
        return self._rows * self._dtype.itemsize >= scratch_files.SPILL_FROM_BYTES

    def _spill(self, stop: int) -> None:
        """Move the rows before `stop` to the file."""
        if stop <= self._rows_in_file:
            return
        offset = self._rows_in_file * self._dtype.itemsize
        leaving = []
        while self._rows_in_file < stop:
            piece = self._pieces.popleft()
            wanted_rows = stop - self._rows_in_file
            if len(piece) > wanted_rows:
                self._pieces.appendleft(piece[wanted_rows:].copy())  # a view would hold on to the whole piece
                piece = piece[:wanted_rows]
            leaving.append(np.ascontiguousarray(piece, self._dtype))
            self._rows_in_file += len(piece)
        with writing():
            self._file = self._file or new_file()
            self._wait_for_write()  # so that few pieces are in memory
            # Filling new pages is slow. One thread that wrote all columns would hold up those that make the pieces.
            self._wait_for_write = parallel.in_background(self._write, leaving, offset)

    def _write(self, pieces: list[Array], offset: int) -> None:
        """This is a method so that the column, and with it the open file, lives until the write is done."""
        write_pieces(cast(IO[bytes], self._file), pieces, offset)

    def finish(self) -> Array:
        """Return all pieces as one array. Nothing can be appended afterwards."""
        if self._is_long() and not self._is_constant and not self._is_spread:
            self._spill(stop=self._rows)
        if self._file:
            with writing(), self._file:
                self._wait_for_write()
                in_file = np.frombuffer(map_file(self._file, self._rows_in_file * self._dtype.itemsize), self._dtype)
            if not self._is_spread:
                return in_file
            self._pieces.appendleft(in_file)
        if self._is_spread:
            return cast(Array, SpreadArray.joined(list(self._pieces), self._dtype))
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
    piece_rows = max(scratch_files.SPILL_FROM_BYTES // np.dtype(dtype).itemsize, _LEAST_PIECE_ROWS)
    piece = np.full(min(rows, piece_rows), value, dtype)
    return joined((piece[: rows - start] for start in range(0, rows, piece_rows)), dtype)
