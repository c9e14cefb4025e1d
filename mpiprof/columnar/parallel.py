"""Work on chunks of rows in threads. That pays, since NumPy, Arrow and the compiled loops release the GIL."""

import contextlib
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

from mpiprof.columnar import scratch_files
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array
from mpiprof.errors import MpiprofError
from mpiprof.run.cpus import fair_cores

Item = TypeVar("Item")
Value = TypeVar("Value")

CHUNK_ROWS = 250_000  # so that a chunk's temporary arrays stay in the processor's cache


class Remote(Protocol):
    """The other processes of a shared merge."""

    count: int

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield function(item) for each item, in order. Each process gets a block of neighbouring items."""

    def call(self, process: int, function: Callable[[], Value]) -> Value:
        """Call a function on the process that has this rank."""


@dataclass(frozen=True)
class Workers:
    """The threads and processes that a merge may use."""

    threads: int
    remote: Remote | None = None


_chosen: ContextVar[Workers | None] = ContextVar("workers", default=None)
# This is set for a `Helper` or a worker, once its results are no longer wanted.
_given_up: ContextVar[threading.Event | None] = ContextVar("given_up", default=None)


def current() -> Workers:
    """Return the workers that were chosen, or by default a thread for each core that we may use."""
    return _chosen.get() or Workers(fair_cores())


@contextlib.contextmanager
def using(workers: Workers) -> Iterator[None]:
    """Choose the workers for the body of a `with` statement."""
    token = _chosen.set(workers)
    try:
        yield
    finally:
        _chosen.reset(token)


def on_cores(jobs: int | None) -> contextlib.AbstractContextManager[None]:
    """Choose the number of threads for the body of a `with` statement. None leaves the number as it is."""
    if jobs is None:
        return using(current())
    if jobs < 1:
        raise MpiprofError(f"jobs is {jobs}, but must be 1 or more.")
    return using(replace(current(), threads=jobs))


def in_threads(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Yield function(item) for each item, in order, like `map`.

    The threads run only a few items ahead of the result that is asked for, which bounds the memory.
    """
    items = iter(items)
    first_two = list(itertools.islice(items, 2))
    threads = current().threads if len(first_two) == 2 else 1
    if threads == 1:
        for item in itertools.chain(first_two, items):
            yield function(item)
            between_chunks()
        return
    pending: deque[Future[Value]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in itertools.chain(first_two, items):
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
                between_chunks()
        while pending:
            yield pending.popleft().result()
            between_chunks()
    finally:
        pool.shutdown(cancel_futures=True)


class Helper:
    """A thread that works ahead, on the cores that a sequential loop leaves idle. Use it in a `with` statement.

    Work whose result has not been fetched by the end of that statement is dropped, at the latest after its chunk.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1) if current().threads > 1 else None
        self._given_up = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._given_up.set()
        if self._thread:
            self._thread.shutdown(cancel_futures=True)

    def begin(self, function: Callable[..., Value], *arguments: object) -> Callable[[], Value]:
        """Queue a call, and return a function that fetches its result once.

        The call must change nothing that other work reads. If it has not begun when it is fetched, it is made then.
        """
        call = functools.partial(function, *arguments)
        if self._thread is None:
            return call
        context = copy_context()
        context.run(_given_up.set, self._given_up)
        future = self._thread.submit(context.run, call)
        return lambda: call() if future.cancel() else future.result()


def sparing_a_core(function: Callable[[], Value]) -> Value:
    """Call a function with one thread fewer, so that it does not hold up a sequential loop that runs meanwhile."""
    with on_cores(max(current().threads - 1, 1)):
        return function()


def in_background(function: Callable[..., object], *arguments: object) -> Callable[[], object]:
    """Start a short call that needs no further threads, and return a function that waits for it.

    Unlike the calls of a `Helper`, as many of these run at once as there are cores.
    """
    threads = (_chosen.get() or Workers(1)).threads
    if threads == 1:
        function(*arguments)
        return lambda: None
    return _background_threads(threads, os.getpid()).submit(function, *arguments).result


@functools.cache
def _background_threads(count: int, _process: int) -> ThreadPoolExecutor:
    """Return a pool for this process. A forked process would inherit its parent's pool, but not the threads."""
    return ThreadPoolExecutor(count)


@contextlib.contextmanager
def giving_up_at(event: threading.Event) -> Iterator[None]:
    """Have the work in the body of a `with` statement end with CancelledError, soon after the event is set."""
    token = _given_up.set(event)
    try:
        yield
    finally:
        _given_up.reset(token)


def between_chunks() -> None:
    """Release memory, and end work whose result is no longer wanted. Every long loop calls this now and then."""
    scratch_files.release()
    given_up = _given_up.get()
    if given_up and given_up.is_set():
        raise CancelledError


def on_workers(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Map like `in_threads`, but on the other processes if the merge is shared.

    The function then gets a copy of whatever it refers to. So it may write only into columns from `shares.filled` or
    `keeping.kept`. Its result travels back, except for what it passes through `kept`.
    """
    workers = _chosen.get()
    return workers.remote.map(function, items) if workers and workers.remote else in_threads(function, items)


def where_held(column: Array, function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Map on the workers if they hold this column, and else in this process's threads."""
    return on_workers(function, items) if is_spread(column) else in_threads(function, items)


def each_stretch(column: Array, function: Callable[[slice], Value]) -> Iterator[Value]:
    """Map over the `stretches` of a column, as `where_held` does."""
    return where_held(column, function, stretches(len(column)))


def for_each(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Do as `on_workers` does, for a function that writes its results into columns."""
    for _ in on_workers(function, items):
        pass


def stretches(stop: int, first: int = 0, chunks_each: int = 1) -> list[slice]:
    """Divide a table's rows from `first` to before `stop` into slices of at most `chunks_each` times CHUNK_ROWS."""
    rows = chunks_each * CHUNK_ROWS
    return [slice(start, min(start + rows, stop)) for start in range(first, stop, rows)]
