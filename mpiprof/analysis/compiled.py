"""Sequential loops over arrays: interpreted while they are short, compiled by numba when they are long."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Loop = TypeVar("Loop", bound=Callable[..., Any])

# About where interpreting costs as much as importing numba and loading its cached code.
COMPILE_FROM_ROWS = 60_000


def for_rows(loop: Loop, rows: int) -> Loop:
    return loop if rows < COMPILE_FROM_ROWS else _compiled(loop)


@functools.cache
def _compiled(loop: Any) -> Any:
    import numba

    try:
        return numba.njit(cache=True, nogil=True)(loop)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(nogil=True)(loop)
