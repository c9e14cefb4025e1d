"""Give a compiled loop the rows that it needs of columns which other processes hold.

An *excerpt* is an ordinary array as long as its column, in which only some rows are filled in. The rest takes no room.
So a loop works on an excerpt exactly as on the whole column, with the same row numbers.
"""

import mmap
from collections.abc import Callable, Iterator

import numpy as np
import numpy.typing as npt

from mpiprof.columnar import parallel, scratch, scratch_files
from mpiprof.columnar.arrays import containing, count_up_to, union
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.table import Array

BLOCK_ROWS = 64  # single rows are fetched with their neighbours, so that the runs stay few
_BATCH_ROWS = 1 << 20  # that travel at once


class Rows:
    """All rows of tables that this process holds whole. A column is then its own excerpt, so nothing is to be done.

    `Runs` says what the methods do.
    """

    def __or__(self, other: "Rows") -> "Rows":
        return self

    def and_next_row(self) -> "Rows":
        return self

    def pointed_to_by(self, excerpt: Array, offset: int = 0) -> "Rows":
        return self

    def spanned_by(self, first_rows: Array, counts: Array | None = None) -> "Rows":
        return self

    def excerpt_of(self, column: Array) -> Array:
        return column

    def zeros(self, length: int, dtype: npt.DTypeLike) -> Array:
        return np.zeros(length, dtype)

    def stored_zeros(self, length: int, dtype: npt.DTypeLike) -> Array:
        return scratch.filled(length, 0, dtype)

    def holds(self, rows: Array) -> Array:
        return np.ones(len(rows), bool)

    def rows_not_zero(self, excerpt: Array) -> Iterator[Array]:
        return parallel.each_stretch(excerpt, lambda rows: np.flatnonzero(excerpt[rows] != 0) + rows.start)

    def write_back(self, excerpt: Array, column: Array) -> None:
        pass


class Runs(Rows):
    """Some rows of a table, as sorted runs from each first to before each stop."""

    def __init__(self, firsts: Array, stops: Array) -> None:
        """The given runs may overlap, or be empty."""
        has_rows = stops > firsts
        self.firsts, self.stops = union(firsts[has_rows].astype(np.int64), stops[has_rows].astype(np.int64))

    @classmethod
    def of(cls, first: int, stop: int) -> "Runs":
        return cls(np.array([first]), np.array([stop]))

    @classmethod
    def around(cls, rows: Array) -> "Runs":
        """Return runs that hold these rows, and some more."""
        blocks = rows // BLOCK_ROWS
        lowest = blocks.min() if len(blocks) else 0
        firsts = (lowest + np.flatnonzero(np.bincount(blocks - lowest))) * BLOCK_ROWS
        return cls(firsts, firsts + BLOCK_ROWS)

    def __or__(self, other: Rows) -> Rows:
        if not isinstance(other, Runs):
            return other
        return Runs(np.append(self.firsts, other.firsts), np.append(self.stops, other.stops))

    def and_next_row(self) -> Rows:
        """Return each run with one more row, for a column in which a row's end is the next row's start."""
        return Runs(self.firsts, self.stops + 1)

    def pointed_to_by(self, excerpt: Array, offset: int = 0) -> Rows:
        """Return the rows of another table that a column names in these rows. Negative numbers stand for no row."""
        runs: Rows = Runs.of(0, 0)
        for firsts, stops in self._batches(len(excerpt)):
            rows = end_to_end(excerpt, firsts, stops)
            runs |= Runs.around(rows[rows >= 0].astype(np.int64) + offset)
        return runs

    def spanned_by(self, first_rows: Array, counts: Array | None = None) -> Rows:
        """Return the rows of another table that belong to these rows. Without counts, each has those up to the next."""
        if counts is None:
            last = len(first_rows) - 1
            return Runs(first_rows.take(self.firsts.clip(max=last)), first_rows.take(self.stops.clip(max=last)))
        runs: Rows = Runs.of(0, 0)
        for firsts, stops in self._batches(len(first_rows)):
            first = end_to_end(first_rows, firsts, stops)
            runs |= Runs(first, first + end_to_end(counts, firsts, stops))
        return runs

    def excerpt_of(self, column: Array) -> Array:
        """Return a writable excerpt. A column that this process holds whole is its own excerpt."""
        if not isinstance(column, SpreadArray):
            return column
        return self._stored(len(column), column.dtype, column.runs)

    def stored_zeros(self, length: int, dtype: npt.DTypeLike) -> Array:
        """Return an excerpt of a new column, in a scratch file."""
        return self._stored(length, np.dtype(dtype), lambda firsts, stops: np.zeros(sum(stops) - sum(firsts), dtype))

    def _stored(self, length: int, dtype: np.dtype, values_of: Callable[[list[int], list[int]], Array]) -> Array:
        """Write these rows into a scratch file. `values_of` gives the values of some runs, end to end."""
        row_bytes = dtype.itemsize
        with scratch_files.writing():
            used_bytes = int((self.stops - self.firsts).sum()) * row_bytes
            file, mapped = scratch_files.sparse_file(length * row_bytes, used_bytes)
            with file:
                for firsts, stops in self._batches(length):
                    values = values_of(firsts, stops)
                    for first, stop in zip(firsts, stops, strict=True):
                        scratch_files.write_at(file, values[: stop - first], first * row_bytes)
                        values = values[stop - first :]
        return mapped.view(dtype)

    def zeros(self, length: int, dtype: npt.DTypeLike) -> Array:
        """Return an excerpt of a new column, in ordinary memory. Only the pages that are written to take any room."""
        # np.zeros would ask for huge pages, and the runs may touch every one of those.
        return np.frombuffer(mmap.mmap(-1, length * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE), dtype)

    def holds(self, rows: Array) -> Array:
        """Return for each of some rows whether it is in a run."""
        return containing(self.firsts, self.stops, rows) >= 0

    def rows_not_zero(self, excerpt: Array) -> Iterator[Array]:
        """Yield the rows in which an excerpt is not zero, in order, and some at a time."""
        for firsts, stops in self._batches(len(excerpt)):
            places = np.flatnonzero(end_to_end(excerpt, firsts, stops) != 0)
            stop_places = np.cumsum(np.subtract(stops, firsts))
            yield places + (stops - stop_places).take(count_up_to(stop_places, places))

    def write_back(self, excerpt: Array, column: Array) -> None:
        """Copy these rows of an excerpt into its column."""
        if isinstance(column, SpreadArray):
            for firsts, stops in self._batches(len(column)):
                column.write_runs(firsts, stops, end_to_end(excerpt, firsts, stops))

    def _batches(self, length: int) -> Iterator[tuple[list[int], list[int]]]:
        """Yield the firsts and stops of a few runs at a time, for a column of this length."""
        firsts: list[int] = []
        stops: list[int] = []
        rows = 0
        for run_first, run_stop in zip(self.firsts.tolist(), self.stops.clip(max=length).tolist(), strict=True):
            for first in range(run_first, run_stop, _BATCH_ROWS):
                firsts.append(first)
                stops.append(min(first + _BATCH_ROWS, run_stop))
                rows += stops[-1] - first
                if rows >= _BATCH_ROWS:
                    yield firsts, stops
                    scratch_files.release()
                    firsts = []
                    stops = []
                    rows = 0
        if firsts:
            yield firsts, stops


def end_to_end(column: Array, firsts: list[int], stops: list[int]) -> Array:
    """Return the rows of a column from each first to before each stop."""
    if isinstance(column, SpreadArray):
        return column.runs(firsts, stops)
    return np.concatenate([column[:0], *(column[first:stop] for first, stop in zip(firsts, stops, strict=True))])
