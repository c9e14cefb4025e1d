"""Run the leader's functions on the workers of a shared merge.

Items go to the workers in blocks of neighbours. All long tables are in the order of the ranks, so in each step a worker
gets the same ranks, and finds their rows among its own holdings.
"""

import io
import pickle
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from mpiprof.columnar import keeping, parallel
from mpiprof.columnar.shared import holdings
from mpiprof.columnar.shared.peers import Peers
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.step_store import StepStore
from mpiprof.columnar.table import constant, is_constant

Value = TypeVar("Value")

LEND_FROM_ROWS = 100_000  # a shorter array that a function refers to is copied to every worker
_BUNDLE_ITEMS = 16  # that travel in one message, as do their results


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles closures too. Given a lot, it lends long arrays: the workers then fetch only the rows that they use.

    An object whose class has the method `state_for_workers` arrives with the attributes that this returns.
    """

    def __init__(self, file: io.BytesIO, lot: int | None) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._lot = lot

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "biuf":
            if is_constant(value):
                return constant, (value[0], len(value), value.dtype)
            if self._lot is not None and len(value) >= LEND_FROM_ROWS:
                return SpreadArray.holding(value, self._lot).__reduce__()
        if hasattr(type(value), "state_for_workers"):
            return object.__new__, (type(value),), value.state_for_workers()
        return super().reducer_override(value)


def _pickled(value: Any, lot: int | None = None) -> bytes:
    file = io.BytesIO()
    _Pickler(file, lot).dump(value)
    return file.getvalue()


class RemoteWorkers:
    """The leader's side. It is a `parallel.Remote`."""

    def __init__(self, peers: Peers) -> None:
        self.count = peers.count - 1
        self._peers = peers

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        items = list(items)
        items_of_process = defaultdict(list)
        for place, item in enumerate(items):
            items_of_process[1 + place * self.count // len(items)].append(item)
        return self._run(function, items_of_process) if items else iter(())

    def call(self, process: int, function: Callable[[], Value]) -> Value:
        (value,) = self._run(lambda _: function(), {process: [None]})
        return value

    def _run(self, function: Callable[[Any], Any], items_of_process: dict[int, list[Any]]) -> Iterator[Any]:
        lent = holdings.current().new_lot()
        results = holdings.current().new_lot()
        pickled_function = _pickled(function, lent.number)
        pending: deque[Future[bytes]] = deque()
        try:
            for process, own_items in items_of_process.items():
                self._peers.tell(process, _begin_step, results.number, pickled_function, len(own_items))
                for first in range(0, len(own_items), _BUNDLE_ITEMS):
                    bundle = _pickled(own_items[first : first + _BUNDLE_ITEMS])
                    pending.append(self._peers.ask(process, _begin_bundle, results.number, bundle))
            while pending:
                yield from pickle.loads(pending.popleft().result())
                parallel.between_chunks()
        finally:
            # After an error some tasks still run, and whatever they read must stay until they have ended.
            in_use = (function, items_of_process, lent, results)
            for process in items_of_process:
                self._peers.ask(process, _end_step, results.number).add_done_callback(lambda _: in_use)

    def close(self) -> None:
        """Let the workers go. They read from each other, so none leaves until all have stopped working."""
        wait([self._peers.ask(process, _end_all_steps) for process in range(1, self._peers.count)])
        self._peers.dismiss_others()


@dataclass
class _Step:
    """A function that a worker calls for some items. It is known by the lot of its results."""

    store: StepStore
    function: Future[Callable[[Any], Any]]
    item_count: int
    interrupted: threading.Event
    tasks: list[Future[Any]] = field(default_factory=list)
    has_ended: bool = False

    def run(self, place: int, item: Any) -> Any:
        if self.has_ended:
            return None
        # The pool begins tasks in their order, so the one before this is running or done.
        previous = [self.tasks[place - 1]] if place else []
        task = keeping.Task(self.store, self.item_count - place, lambda: wait(previous))
        try:
            with keeping.running(task), parallel.giving_up_at(self.interrupted):
                parallel.between_chunks()
                return self.function.result()(item)
        finally:
            if self.interrupted.is_set():
                raise KeyboardInterrupt  # in the leader, which then ends the merge

    def finish(self) -> None:
        wait(self.tasks)
        self.store.close()


@dataclass
class _Service:
    """A worker's side. The thread that carries the messages hands all work to a pool."""

    pool: ThreadPoolExecutor
    interrupted: threading.Event
    steps: dict[int, _Step] = field(default_factory=dict)
    endings: list[Future[None]] = field(default_factory=list)


_services: list[_Service] = []


def serve(peers: Peers, threads: int, interrupted: threading.Event) -> None:
    """Work for the leader until it lets this process go.

    Once `interrupted` is set, all tasks fail. The process still stays, since the others may be waiting for its rows.
    """
    # One more thread keeps the core busy while a task waits for another process's rows.
    with ThreadPoolExecutor(threads + 1) as pool:
        _services.append(_Service(pool, interrupted))
        with holdings.connected(peers):
            peers.wait_until_dismissed()
        _services.clear()


def _begin_step(lot: int, pickled_function: bytes, item_count: int) -> None:
    (service,) = _services
    function = service.pool.submit(pickle.loads, pickled_function)
    service.steps[lot] = _Step(StepStore(lot), function, item_count, service.interrupted)


def _begin_bundle(lot: int, pickled_items: bytes) -> Future[bytes]:
    (service,) = _services
    step = service.steps[lot]
    first_place = len(step.tasks)
    for place, item in enumerate(pickle.loads(pickled_items), first_place):
        step.tasks.append(service.pool.submit(step.run, place, item))
    tasks = step.tasks[first_place:]
    return service.pool.submit(lambda: _pickled([task.result() for task in tasks]))


def _end_step(lot: int) -> Future[None] | None:
    """Skip a step's remaining tasks. The future is done once the running ones are."""
    (service,) = _services
    step = service.steps.pop(lot, None)
    if step is None:
        return None
    step.has_ended = True
    service.endings.append(service.pool.submit(step.finish))
    return service.endings[-1]


def _end_all_steps() -> Future[None]:
    (service,) = _services
    for lot in list(service.steps):
        _end_step(lot)

    def wait_for_all() -> None:
        wait(service.endings)

    return service.pool.submit(wait_for_all)
