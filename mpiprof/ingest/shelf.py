"""Keep the events of many reports in a few scratch files."""

import math
from dataclasses import replace
from typing import IO, Any

import numpy as np

from mpiprof.columnar import scratch
from mpiprof.columnar.table import Array, is_constant
from mpiprof.trace.events import RankTrace

# A file goes away once all its traces are joined. Small files so give their room back sooner, but must not be many.
_LEAST_FILE_BYTES = 16 << 20
_FILE_SHARE_OF_TOTAL = 0.1
_ALIGNMENT_BYTES = 8


class Shelf:
    """Moves the columns of traces out of memory, into scratch files that many traces share.

    A file for each column would not do: every mapped file stays open, and a process may open only so many.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._mapped = np.zeros(0, np.uint8)  # the bytes of the current file
        self._used_bytes = 0  # of the current file
        self._total_bytes = 0  # of all traces so far

    def keep(self, rank_trace: RankTrace) -> RankTrace:
        """Return the same trace with its columns in a scratch file. The traces of a small run stay in memory."""
        tables = {name: table for name, table in rank_trace.events.tables().items() if len(table)}
        needed_bytes = sum(_room_for(values) for table in tables.values() for values in vars(table).values())
        self._total_bytes += needed_bytes
        if self._total_bytes < scratch.SPILL_FROM_BYTES:
            return rank_trace
        shelved: dict[str, Any] = {}
        with scratch.writing():
            file = self._file_with_room(needed_bytes)
            for name, table in tables.items():
                shelved[name] = type(table)(**{key: self._store(file, values) for key, values in vars(table).items()})
        return replace(rank_trace, events=replace(rank_trace.events, **shelved))

    def _file_with_room(self, needed_bytes: int) -> IO[bytes]:
        if self._file is None or self._used_bytes + needed_bytes > len(self._mapped):
            self.close()
            size = max(_LEAST_FILE_BYTES, int(_FILE_SHARE_OF_TOTAL * self._total_bytes), needed_bytes)
            self._file = scratch.new_file()
            self._file.truncate(size)
            self._mapped = np.frombuffer(scratch.map_file(self._file, size), np.uint8)
            self._used_bytes = 0
        return self._file

    def _store(self, file: IO[bytes], values: Array) -> Array:
        """Write a column to the file, and return a view of it there."""
        if is_constant(values):
            return values
        offset = self._used_bytes
        scratch.write_at(file, values, offset)
        self._used_bytes += _room_for(values)
        return self._mapped[offset : offset + values.nbytes].view(values.dtype)

    def close(self) -> None:
        """Close the current file. The columns in it stay valid, since its map lives as long as they do."""
        if self._file:
            self._file.close()


def _room_for(values: Array) -> int:
    if is_constant(values):
        return 0
    return math.ceil(values.nbytes / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
