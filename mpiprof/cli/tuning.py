"""Settings of the interpreter that suit a merge. A command may make them; the Python API must not."""

import atexit
import gc
import os

_ALLOCATIONS_BETWEEN_COLLECTIONS = 1_000_000
# Options of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_LARGEST_REUSED_ARRAY_BYTES = 32 << 20  # glibc allows no more
_MOST_FREE_BYTES_KEPT = 64 << 20


def tune_for_merging() -> None:
    """Make a merge start and end faster.

    Call this before NumPy is imported, but after any job has been started, because the job would inherit the
    environment variable.
    """
    # NumPy's BLAS would start a thread for each core of a login node, and nothing here uses BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrays make no reference cycles, and searching the libraries' objects for cycles takes a tenth of a short merge.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    _reuse_freed_memory()
    from mpiprof.columnar.processes import allow_processes

    allow_processes()


def _reuse_freed_memory() -> None:
    """Have malloc keep the memory of temporary arrays for the next ones, whichever thread makes them.

    By default it hands that memory back, and the system then has to clear and map each page again.
    """
    import ctypes
    import platform

    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_ARRAY_BYTES)
    mallopt(_M_TRIM_THRESHOLD, _MOST_FREE_BYTES_KEPT)
    mallopt(_M_ARENA_MAX, 1)
