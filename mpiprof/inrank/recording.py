"""Write one rank's recording. docs/run-folder.md describes the format.

The file is mapped into memory, so every row that was stored is kept when the rank is killed.
"""

from __future__ import annotations

import itertools
import json
import mmap
import os
import struct
import sys
import threading
import time
from typing import Any, Tuple

MAGIC = b"mpiprof recording 1\n"
CALL, SEND, RECV, COLLECTIVE, PROBE, DONE, RANGE, TEXT, EXCHANGE = range(1, 10)

# start, end, bytes, request, name, thread, communicator, peer, tag, operation, kind
_ROW = struct.Struct("<qqqqiiiiiqi")
_TEXT_ROW = struct.Struct("<56sii")  # a piece of JSON, its number, kind
_pack_row, pack_end, _ROW_BYTES = _ROW.pack_into, struct.Struct("<q").pack_into, _ROW.size
_CHUNK_BITS = 12
_CHUNK_BYTES = _ROW_BYTES << _CHUNK_BITS
_IN_CHUNK = (1 << _CHUNK_BITS) - 1

Place = Tuple[Any, int]  # a chunk, and a row's offset in it
clock = time.monotonic_ns


class _Thread(threading.local):
    def __init__(self, numbers: itertools.count[int]) -> None:
        self.number = next(numbers)
        self.ranges: dict[Any, list[Place]] = {}
        # The latest failed polls: their row, start, end, time spent spinning, and the thread's CPU clock.
        self.poll: tuple[Place, int, int, int, int] | None = None


class Recording:
    """Rows are dropped until `open` succeeds, and after the disk has filled."""

    def __init__(self) -> None:
        self.thread = _Thread(itertools.count())
        self._file: int | None = None
        self._chunks: list[Any] = []
        self._rows = itertools.count(1)  # next() is atomic, so threads need no lock
        self._texts = itertools.count()
        self._names: dict[str, int] = {}
        self._lock = threading.RLock()
        self._nowhere = bytearray(_CHUNK_BYTES)

    def open(self, path: str) -> bool:
        try:
            # Exclusive: a child process that also uses MPI must not overwrite the rank's file.
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            print(f"mpiprof: process {os.getpid()} is not recorded: {error}", file=sys.stderr)
            return False
        self._rows, self._names = itertools.count(1), {}
        self._chunk(0)[: len(MAGIC)] = MAGIC
        os.register_at_fork(after_in_child=self._detach)
        return True

    def _detach(self) -> None:
        self._file, self._chunks, self._lock = None, [], threading.RLock()

    def _chunk(self, index: int) -> Any:
        with self._lock:
            while self._file is not None and index >= len(self._chunks):
                offset = len(self._chunks) * _CHUNK_BYTES
                try:
                    # Real zeros: storing into a hole on a full disk would kill the rank with SIGBUS.
                    if os.pwrite(self._file, bytes(_CHUNK_BYTES), offset) < _CHUNK_BYTES:
                        raise OSError("the disk is full")
                    self._chunks.append(mmap.mmap(self._file, _CHUNK_BYTES, offset=offset))
                except OSError as error:
                    print(f"mpiprof: the recording stops here: {error}", file=sys.stderr)
                    self._file = None
            return self._chunks[index] if index < len(self._chunks) else self._nowhere

    def _place(self) -> Place:
        row = next(self._rows)
        try:
            chunk = self._chunks[row >> _CHUNK_BITS]
        except IndexError:
            chunk = self._chunk(row >> _CHUNK_BITS)
        return chunk, (row & _IN_CHUNK) * _ROW_BYTES

    def add(
        self,
        kind: int,
        name: int,
        start: int,
        comm: int = -1,
        peer: Any = -1,
        tag: Any = -1,
        size: int = -1,
        request: int = 0,
        operation: int = -1,
    ) -> Place:
        """Store a row that has not ended yet. Rows of one thread with one start are one call."""
        row = next(self._rows)  # this repeats _place, to save a call in every traced one
        try:
            chunk = self._chunks[row >> _CHUNK_BITS]
        except IndexError:
            chunk = self._chunk(row >> _CHUNK_BITS)
        offset, thread = (row & _IN_CHUNK) * _ROW_BYTES, self.thread.number
        try:
            _pack_row(chunk, offset, start, 0, size, request, name, thread, comm, peer, tag, operation, kind)
        except struct.error:  # a wrong argument, which mpi4py is about to report
            _pack_row(chunk, offset, start, 0, -1, 0, name, thread, -1, -1, -1, -1, CALL)
        return chunk, offset

    def end(self, place: Place, now: int = 0) -> None:
        pack_end(place[0], place[1] + 8, now or clock())

    def is_last(self, place: Place) -> bool:
        """Whether no row follows this one. The last of a chunk cannot tell."""
        next_kind = place[1] + 2 * _ROW_BYTES - 4
        return next_kind < _CHUNK_BYTES and not place[0][next_kind]

    def resolve(self, place: Place, source: int, tag: int) -> None:
        """Fill in whom a wildcard receive heard from."""
        struct.pack_into("<ii", place[0], place[1] + 44, source, tag)

    def define(self, **facts: Any) -> int:
        number, text = next(self._texts), json.dumps(facts).encode()
        for at in range(0, len(text), 56):
            _TEXT_ROW.pack_into(*self._place(), text[at : at + 56], number, TEXT)
        return number

    def name(self, text: str) -> int:
        number = self._names.get(text)
        if number is None:
            number = self._names[text] = self.define(name=text)
        return number
