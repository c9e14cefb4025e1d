"""Write one rank's recording. docs/run-folder.md describes the format.

The file is mapped into memory, so every row that was stored is kept when the rank is killed.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import json
import mmap
import os
import resource
import struct
import sys
import threading
import time
from collections import defaultdict
from typing import Any, Iterator, NamedTuple, Tuple

from .scratch_files import in_scratch

MAGIC = b"mpiprof recording 2\n"

# The kinds of rows. They are plain numbers, because an enum's members are slower to look up.
CALL = 1  # a call that transfers nothing
SEND = 2
RECV = 3
COLLECTIVE = 4
PROBE = 5
DONE = 6  # a request has completed
RANGE = 7  # an NVTX range
TEXT = 8  # a piece of JSON
EXCHANGE = 9  # a Sendrecv
SAMPLE = 10  # a thread's Python stack

# start, end, bytes, request, name, thread, communicator, peer, tag, operation, kind
_ROW = struct.Struct("<qqqqiiiiiqi")
_pack_row = _ROW.pack_into
_TEXT_BYTES = 56
_TEXT_ROW = struct.Struct(f"<{_TEXT_BYTES}sii")  # a piece of JSON, the text's number, kind
_CHUNK_BYTES = _ROW.size * 4096  # the file grows by this much at a time
_FIRST_SHARED_TEXT = 1 << 30  # the PMPI library numbers its texts from 0
_CHUNKS_IN_MEMORY = 4  # older chunks stay mapped, since a range may still be open there, but their pages are given back
_PAUSED = ord("1")
_RESERVED_ROWS = 256  # the sampler takes this many rows at a time

# A row's handle is its chunk, as 64-bit words, and the index of the row's end time among them.
# So `words[end] = clock()` ends the row without a Python call.
RowHandle = Tuple[Any, int]
_END_TO_PEER_BYTES = struct.calcsize("<qqqiii")
_END_TO_NEXT_KIND_WORDS = 2 * _ROW.size // 8 - 2  # the end is a row's second word, and the kind is in its last
clock = time.monotonic_ns
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)  # macOS counts only whole processes


class KnownThread(NamedTuple):
    """The main thread, or one that has called MPI or opened a range."""

    number: int
    cpu_clock: int | None  # for time.clock_gettime_ns; macOS has none


class _ThreadState(threading.local):
    """What the recorder remembers for each thread."""

    def __init__(self, known_threads: dict[int, KnownThread]) -> None:
        self.number = threading.get_native_id() % 2**31  # as in the PMPI library
        identity = threading.get_ident()
        cpu_clock = time.pthread_getcpuclockid(identity) if hasattr(time, "pthread_getcpuclockid") else None
        known_threads[identity] = KnownThread(self.number, cpu_clock)
        self.open_ranges: defaultdict[Any, list[RowHandle]] = defaultdict(list)  # a stack for each NVTX domain
        # The latest run of failed polls: its row, its start, its end, the nanoseconds that it spent spinning, and the
        # thread's CPU clock at its end. A plain tuple is faster to make than a named one.
        self.failed_polls: tuple[RowHandle, int, int, int, int] | None = None
        self._sleeps = 0
        self._preemptions = 0

    def was_only_preempted(self) -> bool:
        """Tell whether, since the last call, this thread has lost its core without ever having given it up."""
        usage = resource.getrusage(_THIS_THREAD)
        answer = usage.ru_nivcsw > self._preemptions and usage.ru_nvcsw == self._sleeps
        self._sleeps = usage.ru_nvcsw
        self._preemptions = usage.ru_nivcsw
        return answer


class Recording:
    """One rank's file of rows. Rows are dropped until `open` succeeds, and after the disk has filled."""

    def __init__(self) -> None:
        self.known_threads: dict[int, KnownThread] = {}  # by threading.get_ident()
        self.thread = _ThreadState(self.known_threads)
        self.name_numbers: dict[str, int] = {}
        self._file: int | None = None
        self._library: ctypes.CDLL | None = None  # the PMPI library, if the file is that library's
        self._chunks: list[Any] = []
        self._offsets = _row_offsets()
        self._text_numbers = itertools.count()
        self._lock = threading.RLock()
        self._chunk_for_dropped_rows = memoryview(bytearray(_CHUNK_BYTES)).cast("q")
        self._pause_flag: bytes | mmap.mmap = b"0"  # the supervisor sets it to 1 outside the window

    def open(self, path: str, has_mpi: bool = True) -> bool:
        """Create the file, or join the PMPI library in its file. Tell whether that worked."""
        self._library = _recording_library() if has_mpi else None
        try:
            # Exclusive: a child process that also uses MPI must not overwrite the rank's file.
            creation = 0 if self.is_shared else os.O_CREAT | os.O_EXCL
            self._file = os.open(path, os.O_RDWR | creation, 0o666)
        except OSError as error:
            print(f"mpiprof: process {os.getpid()} is not recorded: {error}", file=sys.stderr)
            return False
        # The rows so far were dropped, and the definitions of names with them.
        self._offsets = _row_offsets()
        self.name_numbers.clear()
        if self.is_shared:
            self._text_numbers = itertools.count(_FIRST_SHARED_TEXT)
        else:
            self._chunk(0).obj[: len(MAGIC)] = MAGIC
        with contextlib.suppress(KeyError, OSError), open(in_scratch("paused"), "rb") as flag:
            self._pause_flag = mmap.mmap(flag.fileno(), 1, access=mmap.ACCESS_READ)
        os.register_at_fork(after_in_child=self._detach)
        return True

    @property
    def is_open(self) -> bool:
        return self._file is not None

    @property
    def is_shared(self) -> bool:
        """Whether the PMPI library records too. It takes the start and the end, files, windows and compiled code."""
        return self._library is not None

    @property
    def is_paused(self) -> bool:
        return self._pause_flag[0] == _PAUSED

    def _detach(self) -> None:
        """In a forked child, let go of the rank's file. Another thread may have held the lock at the fork."""
        self._file = None
        self._chunks = []
        self._lock = threading.RLock()

    def _chunk(self, index: int) -> Any:
        """Give a chunk as 64-bit words. The file grows if need be."""
        with self._lock:
            while self._file is not None and index >= len(self._chunks):
                try:
                    self._add_chunk(self._file)
                except OSError as error:
                    print(f"mpiprof: the recording stops here: {error}", file=sys.stderr)
                    self._file = None
            return self._chunks[index] if index < len(self._chunks) else self._chunk_for_dropped_rows

    def _add_chunk(self, file: int) -> None:
        if self._library is not None:
            offset = self._library.mpiprof_add_chunk(ctypes.c_int64(_CHUNK_BYTES))
            has_room = offset >= 0
        else:
            # Real zeros are written, because storing into a hole on a full disk would kill the rank with SIGBUS.
            offset = len(self._chunks) * _CHUNK_BYTES
            has_room = os.pwrite(file, bytes(_CHUNK_BYTES), offset) == _CHUNK_BYTES
        if not has_room:
            raise OSError("the disk is full")
        self._chunks.append(memoryview(mmap.mmap(file, _CHUNK_BYTES, offset=offset)).cast("q"))
        if len(self._chunks) > _CHUNKS_IN_MEMORY:
            with contextlib.suppress(OSError):  # the program has locked its memory
                self._chunks[-1 - _CHUNKS_IN_MEMORY].obj.madvise(mmap.MADV_DONTNEED)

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
    ) -> RowHandle:
        """Store a row that has not ended yet. Rows of one thread with one start are one call.

        The fields are separate arguments, because an object to group them would slow every MPI call.
        """
        if self._pause_flag[0] == _PAUSED:
            return self._chunk_for_dropped_rows, 1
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

    def end(self, row: RowHandle, now: int = 0) -> None:
        """Store a row's end time, which is the present moment unless it is given."""
        words, end = row
        words[end] = now or clock()

    def is_last(self, row: RowHandle) -> bool:
        """Tell whether no row follows this one. For the last row of a chunk, the answer is always no."""
        words, end = row
        next_kind = end + _END_TO_NEXT_KIND_WORDS
        return next_kind < len(words) and not words[next_kind]

    def resolve_wildcards(self, row: RowHandle, source: int, tag: int) -> None:
        """Fill in the source and the tag of the message that a wildcard receive has got."""
        words, end = row
        struct.pack_into("<ii", words, 8 * end + _END_TO_PEER_BYTES, source, tag)

    def define(self, **facts: Any) -> int:
        """Store some facts as JSON, and give the number by which rows can refer to them."""
        return self.define_at(self._offsets, facts)

    def define_at(self, offsets: Iterator[int], facts: dict[str, Any]) -> int:
        """Store some facts as `define` does, in the rows at these offsets."""
        number = next(self._text_numbers)
        text = json.dumps(facts).encode()
        for start in range(0, len(text), _TEXT_BYTES):
            index, offset = divmod(next(offsets), _CHUNK_BYTES)
            _TEXT_ROW.pack_into(self._chunk(index), offset, text[start : start + _TEXT_BYTES], number, TEXT)
        return number

    def reserved_offsets(self) -> Iterator[int]:
        """Give offsets of rows, taken many at a time. A row after each poll would split a polling loop: see is_last."""
        while True:
            yield from list(itertools.islice(self._offsets, _RESERVED_ROWS))

    def add_sample(self, offset: int, now: int, thread: int, stack: int, cpu_ns: int, preempted_ns: int) -> None:
        """Store a thread's stack, with its time so far on a core and waiting for one. Either time may be -1."""
        index, offset = divmod(offset, _CHUNK_BYTES)
        _pack_row(self._chunk(index), offset, now, now, cpu_ns, preempted_ns, stack, thread, -1, -1, -1, -1, SAMPLE)

    def name_number(self, name: str) -> int:
        """Give the number of a call's or a range's name. A new name is defined first."""
        number = self.name_numbers.get(name)
        if number is None:
            number = self.name_numbers[name] = self.define(name=name)
        return number


def _row_offsets() -> itertools.count[int]:
    """Count the rows' offsets in the file, after the row of MAGIC. next() is atomic, so threads need no lock."""
    return itertools.count(_ROW.size, _ROW.size)


def _recording_library() -> ctypes.CDLL | None:
    """Give the PMPI library, if it is preloaded and records this process."""
    process = ctypes.PyDLL(None)
    if not hasattr(process, "mpiprof_share_recording"):
        return None
    process.mpiprof_share_recording.restype = ctypes.c_bool
    process.mpiprof_add_chunk.restype = ctypes.c_int64
    return process if process.mpiprof_share_recording() else None
