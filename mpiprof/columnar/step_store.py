"""Store the columns that a worker's tasks return, so that each column's pieces lie end to end.

Every use of a `SpreadArray` has work to do for each piece that it touches. Pieces that lie end to end count as one.
"""

import threading
from collections.abc import Hashable
from typing import IO

import numpy as np

from mpiprof.columnar import scratch_files
from mpiprof.columnar.shared import holdings
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.table import Array

_SPARE_ROOM = 1.5  # times the expected length. Room that is not written to costs nothing but addresses
_MOST_RESERVED_BYTES = 256 << 20
_ZEROS = np.zeros(scratch_files.BLOCK_BYTES, np.uint8)


class StepStore:
    """The columns of one step on this worker. They lie end to end if the tasks keep them in their own order."""

    def __init__(self, lot: int) -> None:
        self.lot = lot
        self._blocks: dict[tuple[Hashable, np.dtype], _Block] = {}
        self._lock = threading.Lock()

    def keep(self, values: Array, column: Hashable, tasks_left: int) -> SpreadArray:
        """Copy a piece behind the last piece of the same column. `tasks_left` includes this task."""
        key = (column, values.dtype)
        with self._lock, scratch_files.writing():
            block = self._blocks.get(key)
            if block is None or block.used_rows + len(values) > block.rows:
                expected_rows = tasks_left * len(values)
                # Doubling keeps the files few, however wrong that estimate is.
                wanted_rows = max(int(_SPARE_ROOM * expected_rows), 2 * block.rows if block else 0)
                rows = max(len(values), min(wanted_rows, _MOST_RESERVED_BYTES // values.itemsize))
                if block:
                    block.close()
                block = self._blocks[key] = _Block(rows, values.dtype, self.lot)
            return block.append(values, is_last=tasks_left == 1)

    def close(self) -> None:
        """Close the files. The columns in them stay valid until their lot is dropped."""
        for block in self._blocks.values():
            block.close()
        self._blocks.clear()


class _Block:
    """Room for some pieces of one column, in a scratch file if it is long."""

    def __init__(self, rows: int, dtype: np.dtype, lot: int) -> None:
        self.rows = rows
        self.used_rows = 0
        self._written_bytes = 0
        self._file: IO[bytes] | None = None
        size = rows * dtype.itemsize
        if size < scratch_files.SPILL_FROM_BYTES:
            self._values = np.empty(rows, dtype)
        else:
            self._file, mapped = scratch_files.sparse_file(size, used_bytes=int(size / _SPARE_ROOM))
            self._values = mapped.view(dtype)
        self._address = holdings.current().keep(lot, self._values)

    def append(self, values: Array, is_last: bool) -> SpreadArray:
        offset = self.used_rows
        self.used_rows += len(values)
        if self._file:
            self._write(self._file, values, offset * values.itemsize, is_last)
        else:
            self._values[offset : self.used_rows] = values
        return SpreadArray.held_at(self._address, offset, values)

    def _write(self, file: IO[bytes], values: Array, offset: int, is_last: bool) -> None:
        """Write a piece. If it begins a new page of `BLOCK_BYTES`, zeros fill that up, so that it is one huge page."""
        end = offset + values.nbytes
        padding = -end % scratch_files.BLOCK_BYTES
        if is_last or end <= self._written_bytes or end + padding > self._values.nbytes:
            padding = 0
        scratch_files.write_pieces(file, [np.ascontiguousarray(values), _ZEROS[:padding]], offset)
        self._written_bytes = max(self._written_bytes, end + padding)

    def close(self) -> None:
        if self._file:
            self._file.close()
