"""Sequential loops over arrays: interpreted while they are short, compiled by numba when they are long."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Loop = TypeVar("Loop", bound=Callable[..., Any])

# About where interpreting costs as much as importing numba and loading its cached code.
COMPILE_FROM_ROWS = 60_000
_lock = threading.Lock()


def is_long(rows: int) -> bool:
    return rows >= COMPILE_FROM_ROWS


def for_rows(loop: Loop, rows: int) -> Loop:
    if not is_long(rows):
        return loop
    with _lock:
        return _compiled(loop)


@functools.cache
def _compiled(loop: Any) -> Any:
    import numba

    try:
        return numba.njit(cache=True, nogil=True)(loop)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(nogil=True)(loop)
