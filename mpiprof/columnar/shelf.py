"""Keep many short columns in a few scratch files."""

import math
import threading
from typing import IO

import numpy as np

from mpiprof.columnar import scratch_files
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array, is_constant

# A file goes away with the last of its columns. Small files so give their room back sooner, but must not be many.
_LEAST_FILE_BYTES = 16 << 20
_FILE_SHARE_OF_TOTAL = 0.1
_ALIGNMENT_BYTES = 8


class Shelf:
    """Moves columns out of memory, into scratch files that many columns share.

    A file for each column would not do: every mapped file stays open, and a process may open only so many.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._mapped = np.zeros(0, np.uint8)  # the bytes of the current file
        self._used_bytes = 0  # of the current file
        self._total_bytes = 0  # of all columns so far
        self._lock = threading.Lock()

    def keep(self, values: Array) -> Array:
        """Return a copy of a column that is in a scratch file. The columns of a small run stay in memory."""
        if is_spread(values) or is_constant(values) or len(values) == 0:
            return values
        needed_bytes = math.ceil(values.nbytes / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        with self._lock, scratch_files.writing():
            self._total_bytes += needed_bytes
            if self._total_bytes < scratch_files.SPILL_FROM_BYTES:
                return values.copy()
            file = self._file_with_room(needed_bytes)
            offset = self._used_bytes
            scratch_files.write_at(file, values, offset)
            self._used_bytes += needed_bytes
            return self._mapped[offset : offset + values.nbytes].view(values.dtype)

    def _file_with_room(self, needed_bytes: int) -> IO[bytes]:
        if self._file is None or self._used_bytes + needed_bytes > len(self._mapped):
            self.close()
            size = max(_LEAST_FILE_BYTES, int(_FILE_SHARE_OF_TOTAL * self._total_bytes), needed_bytes)
            self._file, self._mapped = scratch_files.sparse_file(size)
            self._used_bytes = 0
        return self._file

    def close(self) -> None:
        """Close the current file. The columns in it stay valid, since its map lives as long as they do."""
        if self._file:
            self._file.close()
