"""Make scratch files: nameless temporary files that are mapped into memory.

The system caches the files while it has memory to spare. A file goes away with its array, or when the process ends in
any way.
"""

import contextlib
import errno
import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.errors import MpiprofError

SPILL_FROM_BYTES = 4 << 20  # a shorter column stays in ordinary memory
# Linux can cache an aligned write of this size as one huge page, which is far quicker to map and to read at random.
BLOCK_BYTES = 2 << 20
_MOST_PIECES_IN_A_WRITE = 1024  # IOV_MAX
_MOST_RESIDENT_BYTES = 192 << 20  # of mapped pages, among which the libraries take about 120 MB
# A loop in the order of time reads some pages of every rank. Below this share, it would keep mapping them anew.
_MOST_RESIDENT_SHARE = 0.15
_LEAST_PAUSE_BETWEEN_LOOKS_S = 0.02  # at how many pages are mapped. Few are added in this time

_maps: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()  # with the bytes that each uses
_maps_lock = threading.Lock()
_next_look_s = 0.0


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


def map_file(file: IO[bytes], size: int, used_bytes: int | None = None) -> mmap.mmap:
    """Map a scratch file into memory, and note the map for `release`."""
    memory = mmap.mmap(file.fileno(), size)
    with _maps_lock:
        _maps[memory] = size if used_bytes is None else used_bytes
    return memory


def sparse_file(size: int, used_bytes: int | None = None) -> tuple[IO[bytes], Array]:
    """Return a scratch file of zeros, and its mapped bytes. Only the parts that are written take any room."""
    file = new_file()
    file.truncate(size)
    return file, np.frombuffer(map_file(file, size, used_bytes), np.uint8)


def write_at(file: IO[bytes], values: Array, offset: int) -> None:
    """Write an array into a scratch file. This avoids the map, through which a full disk would be a SIGBUS."""
    data = np.ascontiguousarray(values).view(np.uint8).data
    while len(data):
        written = os.pwrite(file.fileno(), data, offset)
        data = data[written:]
        offset += written


def write_pieces(file: IO[bytes], pieces: list[Array], offset: int) -> None:
    """Write contiguous arrays end to end into a scratch file, in one system call if that takes them all."""
    written = os.pwritev(file.fileno(), [piece.data for piece in pieces[:_MOST_PIECES_IN_A_WRITE]], offset)
    written_up_to = offset + written
    for piece in pieces:
        done_bytes = max(written_up_to - offset, 0)
        write_at(file, piece.view(np.uint8)[done_bytes:], offset + done_bytes)
        offset += piece.nbytes


def release() -> None:
    """Hand the mapped pages back to the system's cache once they are many. They return when next used."""
    global _next_look_s
    if time.monotonic() < _next_look_s:
        return
    _next_look_s = time.monotonic() + _LEAST_PAUSE_BETWEEN_LOOKS_S
    with _maps_lock:
        maps = dict(_maps.items())
    most_bytes = max(_MOST_RESIDENT_BYTES, _MOST_RESIDENT_SHARE * sum(maps.values()))
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as file:
        resident_file_pages = int(file.read().split()[2])
        if resident_file_pages * mmap.PAGESIZE < most_bytes:
            return
    for memory in maps:
        memory.madvise(mmap.MADV_DONTNEED)
