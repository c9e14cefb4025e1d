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
from collections import defaultdict
from typing import Any, Tuple

MAGIC = b"mpiprof recording 1\n"
CALL, SEND, RECV, COLLECTIVE, PROBE, DONE, RANGE, TEXT, EXCHANGE = range(1, 10)

# start, end, bytes, request, name, thread, communicator, peer, tag, operation, kind
_ROW = struct.Struct("<qqqqiiiiiqi")
_TEXT_ROW = struct.Struct("<56sii")  # a piece of JSON, its number, kind
_pack_row = _ROW.pack_into
_CHUNK_BYTES = _ROW.size * 4096

# A row as its chunk's 64-bit words and the index of its end there. So `words[end] = clock()` ends it.
Place = Tuple[Any, int]
_END_TO_PEER_BYTES = struct.calcsize("<qqqiii")
_END_TO_NEXT_KIND_WORDS = 2 * _ROW.size // 8 - 2  # the end is a row's second word, and the kind is in its last
clock = time.monotonic_ns


class _Thread(threading.local):
    def __init__(self, numbers: itertools.count[int]) -> None:
        self.number = next(numbers)
        self.ranges: defaultdict[Any, list[Place]] = defaultdict(list)  # the open ones of each domain
        # The latest failed polls: their row, start, end, time spent spinning, and the thread's CPU clock.
        self.poll: tuple[Place, int, int, int, int] | None = None


class Recording:
    """Rows are dropped until `open` succeeds, and after the disk has filled."""

    def __init__(self) -> None:
        self.thread = _Thread(itertools.count())
        self.names: dict[str, int] = {}
        self._file: int | None = None
        self._chunks: list[Any] = []
        self._offsets = itertools.count(_ROW.size, _ROW.size)  # next() is atomic, so threads need no lock
        self._texts = itertools.count()
        self._lock = threading.RLock()
        self._nowhere = memoryview(bytearray(_CHUNK_BYTES)).cast("q")

    def open(self, path: str) -> bool:
        try:
            # Exclusive: a child process that also uses MPI must not overwrite the rank's file.
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            print(f"mpiprof: process {os.getpid()} is not recorded: {error}", file=sys.stderr)
            return False
        self._offsets = itertools.count(_ROW.size, _ROW.size)
        self.names.clear()
        self._chunk(0).obj[: len(MAGIC)] = MAGIC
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
                    self._chunks.append(memoryview(mmap.mmap(self._file, _CHUNK_BYTES, offset=offset)).cast("q"))
                except OSError as error:
                    print(f"mpiprof: the recording stops here: {error}", file=sys.stderr)
                    self._file = None
            return self._chunks[index] if index < len(self._chunks) else self._nowhere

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
        offset = next(self._offsets)
        try:
            words = self._chunks[offset // _CHUNK_BYTES]
        except IndexError:
            words = self._chunk(offset // _CHUNK_BYTES)
        offset %= _CHUNK_BYTES
        try:
            _pack_row(
                words, offset, start, 0, size, request, name, self.thread.number, comm, peer, tag, operation, kind
            )
        except struct.error:  # a wrong argument, which mpi4py is about to report
            _pack_row(words, offset, start, 0, -1, 0, name, self.thread.number, -1, -1, -1, -1, CALL)
        return words, offset // 8 + 1

    def end(self, place: Place, now: int = 0) -> None:
        place[0][place[1]] = now or clock()

    def is_last(self, place: Place) -> bool:
        """Whether no row follows this one. The last of a chunk cannot tell."""
        words, next_kind = place[0], place[1] + _END_TO_NEXT_KIND_WORDS
        return next_kind < len(words) and not words[next_kind]

    def resolve(self, place: Place, source: int, tag: int) -> None:
        """Fill in whom a wildcard receive heard from."""
        struct.pack_into("<ii", place[0], 8 * place[1] + _END_TO_PEER_BYTES, source, tag)

    def define(self, **facts: Any) -> int:
        number, text = next(self._texts), json.dumps(facts).encode()
        for at in range(0, len(text), 56):
            index, offset = divmod(next(self._offsets), _CHUNK_BYTES)
            _TEXT_ROW.pack_into(self._chunk(index), offset, text[at : at + 56], number, TEXT)
        return number

    def name(self, text: str) -> int:
        number = self.names.get(text)
        if number is None:
            number = self.names[text] = self.define(name=text)
        return number
