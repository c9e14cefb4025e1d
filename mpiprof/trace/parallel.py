"""Work on blocks of rows in threads. NumPy, Arrow and the compiled loops let go of the GIL."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from mpiprof.trace import scratch

Item = TypeVar("Item")
Value = TypeVar("Value")

BLOCK_ROWS = 250_000  # so that a block's temporary arrays stay in the processor's cache


@dataclass(frozen=True)
class Workers:
    threads: int = 1
    # Other processes, such as MPI ranks, and how many.
    remote: Executor | None = None
    remote_count: int = 0


workers: ContextVar[Workers | None] = ContextVar("workers", default=None)


def in_threads(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Like map. Few results are ahead of the one that is asked for, which bounds the memory."""
    threads, items = (workers.get() or Workers()).threads, iter(items)
    first = list(itertools.islice(items, 2))
    if threads == 1 or len(first) < 2:
        for item in itertools.chain(first, items):
            yield function(item)
            scratch.release()
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(pool, threads + 1, function, itertools.chain(first, items))


def on_any_worker(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """In other processes, if there are any. So all that the function needs is in its item, and can be pickled."""
    current = workers.get()
    if current is None or current.remote is None:
        return in_threads(function, items)
    return _in_order(current.remote, 2 * current.remote_count, function, items)


def _in_order(pool: Executor, ahead: int, function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    pending: deque[Future[Value]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
                scratch.release()
        while pending:
            yield pending.popleft().result()
            scratch.release()
    finally:
        for future in pending:
            future.cancel()


def stretches(rows: int) -> list[slice]:
    return [slice(start, min(start + BLOCK_ROWS, rows)) for start in range(0, rows, BLOCK_ROWS)]
