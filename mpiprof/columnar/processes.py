"""Work on many small items in processes. Threads cannot share such work, since most of it is Python's own."""

import contextlib
import gc
import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import TypeVar

from mpiprof.columnar import parallel

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Value = TypeVar("Value")

_MOST_PROCESSES = 8  # the process that takes their results cannot keep up with more
_BATCH_ITEMS = 16
_BATCHES_AHEAD = 2  # for each process

_allowed = threading.Event()


def allow_processes() -> None:
    """Let `in_processes` start processes.

    A command may call this, but the Python API must not: each new process would run the user's script again.
    """
    _allowed.set()


def in_processes(function: Callable[[Item], Value], items: Sequence[Item]) -> Iterator[Value]:
    """Map like `parallel.on_workers`, but with processes in place of threads. The function and items must pickle."""
    workers = parallel.current()
    done = 0
    if _allowed.is_set() and workers.threads > 1 and not workers.remote:
        try:
            for value in _in_pool(function, items, min(workers.threads, _MOST_PROCESSES)):
                yield value
                done += 1
        except (OSError, NotImplementedError, BrokenExecutor) as error:  # as under a limit on processes or memory
            log.debug("Going on in threads, since the processes failed: %r", error)
    if done < len(items):
        yield from parallel.on_workers(function, items[done:])


def _in_pool(function: Callable[[Item], Value], items: Sequence[Item], process_count: int) -> Iterator[Value]:
    # Forking is not safe in a process that has threads.
    spawning = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(process_count, spawning, _set_up_process, initargs=(gc.get_threshold()[0],))
    pending: deque[Future[list[Value]]] = deque()
    try:
        for first in range(0, len(items), _BATCH_ITEMS):
            with _ctrl_c_held_back():
                pending.append(pool.submit(_map_batch, function, items[first : first + _BATCH_ITEMS]))
            if len(pending) > _BATCHES_AHEAD * process_count:
                yield from pending.popleft().result()
                parallel.between_chunks()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Block SIGINT for a moment. A process that starts meanwhile never sees Ctrl-C, and so prints no traceback."""
    earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier_mask)


def _map_batch(function: Callable[[Item], Value], batch: Sequence[Item]) -> list[Value]:
    return [function(item) for item in batch]


def _set_up_process(gc_threshold: int) -> None:
    gc.set_threshold(gc_threshold)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """End this process once its parent has been killed. It would otherwise wait for more work for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
