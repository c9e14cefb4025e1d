"""Leave the long results of a function on the process that has made them."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from mpiprof.columnar.shared import holdings
from mpiprof.columnar.shared.holdings import Address
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.step_store import StepStore
from mpiprof.columnar.table import is_constant

Value = TypeVar("Value")


class Task(NamedTuple):
    """One call that a worker makes for the leader, and where it keeps its results."""

    store: StepStore
    tasks_left: int  # of its step on this worker, itself included
    wait_for_turn: Callable[[], object]  # returns once the task before it has ended


_task: ContextVar[Task | None] = ContextVar("task", default=None)


@contextlib.contextmanager
def running(task: Task) -> Iterator[None]:
    """Run a task for the leader in the body of a `with` statement."""
    token = _task.set(task)
    try:
        yield
    finally:
        _task.reset(token)


def kept(value: Value, is_stored: bool = False) -> Value:
    """Return a value with a `SpreadArray` for each of its columns, which stay here. Tables and tuples are searched.

    The columns are copied to scratch files, unless `is_stored` says that they are there. Outside a shared merge this
    returns the value itself.
    """
    task = _task.get()
    if task is None:
        return value
    if not is_stored:
        task.wait_for_turn()
    return cast(Value, _with_spread_columns(value, task, is_stored))


def _with_spread_columns(value: Any, task: Task, is_stored: bool, path: Hashable = None) -> Any:
    """`path` says where the value is in the task's result, by which the tasks' pieces of one column find each other."""

    def convert(key: Hashable, part: Any) -> Any:
        return _with_spread_columns(part, task, is_stored, (path, type(value).__name__, key))

    if isinstance(value, np.ndarray) and value.ndim == 1 and len(value) and not is_constant(value):
        if is_stored:
            return SpreadArray.holding(value, task.store.lot)
        return task.store.keep(value, path, task.tasks_left)
    if dataclasses.is_dataclass(value):
        return type(cast(Any, value))(**{name: convert(name, part) for name, part in vars(value).items()})
    if isinstance(value, dict):
        return {key: convert(key, part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), itertools.starmap(convert, enumerate(value)))
    if isinstance(value, list):
        return list(itertools.starmap(convert, enumerate(value)))
    return value


class Kept:
    """Any object that stays on the process that has made it. Only that process can get at its `value`."""

    def __init__(self, value: Any) -> None:
        task = _task.get()
        self._value = None if task else value
        self._address = holdings.current().keep(task.store.lot, value) if task else None

    @property
    def holder(self) -> int:
        """The rank of the process that has the object."""
        return self._address.holder if self._address else holdings.LEADER

    @property
    def value(self) -> Any:
        return holdings.current().at(self._address.lot, self._address.number) if self._address else self._value

    def __getstate__(self) -> Address | None:
        return self._address

    def __setstate__(self, address: Address) -> None:
        self._address = address
        self._claims = holdings.current().claims_on([address.lot])
