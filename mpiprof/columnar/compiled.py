"""Run sequential loops over arrays: in the interpreter if they are short, and compiled by numba if they are long."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from mpiprof.columnar.table import Array

Loop = TypeVar("Loop", bound=Callable[..., Any])

# About where interpreting costs as much as importing numba and loading its cached code.
COMPILE_FROM_ROWS = 60_000
_COMPILE_FROM_ROWS_ONCE_LOADED = 500  # where numba is loaded anyway
_SWITCH_INTERVAL_WHILE_LOADING_S = 0.0001

_compiling = threading.Lock()
_long_loops_expected = threading.Event()
_preparation: ContextVar[Callable[[], object]] = ContextVar("preparation", default=lambda: None)


def is_long(rows: int) -> bool:
    """Return whether a loop over this many rows is worth compiling."""
    return rows >= (_COMPILE_FROM_ROWS_ONCE_LOADED if _long_loops_expected.is_set() else COMPILE_FROM_ROWS)


def expect_long_loops() -> None:
    """Announce a run that is large in all, however short each of its reports is.

    numba then loads in the background while the first reports are read, and short loops are compiled too.
    """
    if not _long_loops_expected.is_set():
        _long_loops_expected.set()
        threading.Thread(target=_get_ready, args=[_preparation.get()]).start()


@contextlib.contextmanager
def preparing_with(function: Callable[[], object]) -> Iterator[None]:
    """Have a function called in the background too, if a large run is announced in the body of a `with` statement."""
    token = _preparation.set(function)
    try:
        yield
    finally:
        _preparation.reset(token)


def _get_ready(prepare: Callable[[], object]) -> None:
    # Importing holds the GIL. The threads that read would otherwise wait 5 ms for it after each operation on an array.
    usual_interval_s = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_WHILE_LOADING_S)
    try:
        for_rows(_empty_loop, COMPILE_FROM_ROWS)()
        prepare()
    finally:
        sys.setswitchinterval(usual_interval_s)


def _empty_loop() -> None:
    """Do nothing. Calling the compiled form of this function makes numba load."""


def for_rows(loop: Loop, rows: int) -> Loop:
    """Return the form of the loop that is quickest for this many rows: the function itself, or its compiled form."""
    if not is_long(rows):
        return loop
    with _compiling:
        return _compiled(loop)


def for_elements(loop: Loop, rows: int) -> Loop:
    """Do as `for_rows` does, for a loop that only reads and writes single elements of its arguments.

    The interpreter then gets memoryviews, whose plain numbers it handles several times as fast as NumPy's.
    """
    if is_long(rows):
        return for_rows(loop, rows)
    return cast(Loop, lambda *arguments: loop(*_with_memoryviews(arguments)))


def unsigned(rows: Array) -> Array:
    """Return a view of 32-bit row numbers, none of them negative, by which a compiled loop indexes more quickly.

    With a signed index, numba checks at each use whether it counts from the end.
    """
    return rows.view(np.uint32)


def _with_memoryviews(value: Any) -> Any:
    """Replace the arrays in a value, which may be a tuple or a named tuple of others."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_with_memoryviews, value))
    return value.data if isinstance(value, np.ndarray) else value


@functools.cache
def _compiled(loop: Any) -> Any:
    # Otherwise numba starts colorama, which writes a colour code at exit. Under Open MPI that lands inside the JSON.
    os.environ.setdefault("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", "1")
    import numba

    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(loop)
    except RuntimeError:  # numba has nowhere to write its cache
        return numba.njit(nogil=True, error_model="numpy")(loop)
