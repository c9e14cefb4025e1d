"""Leave the long results of a function on the process that has made them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from mpiprof.columnar.shared import holdings
from mpiprof.columnar.shared.holdings import Address
from mpiprof.columnar.shared.spread_array import SpreadArray
from mpiprof.columnar.shelf import Shelf
from mpiprof.columnar.table import is_constant

Value = TypeVar("Value")


class _Place(NamedTuple):
    """Where the task that a thread is running keeps its results."""

    lot: int
    shelf: Shelf


_place: ContextVar[_Place | None] = ContextVar("place", default=None)


@contextlib.contextmanager
def keeping_in(lot: int, shelf: Shelf) -> Iterator[None]:
    """Run a task for the leader in the body of a `with` statement."""
    token = _place.set(_Place(lot, shelf))
    try:
        yield
    finally:
        _place.reset(token)


def kept(value: Value, is_stored: bool = False) -> Value:
    """Return a value with a `SpreadArray` for each of its columns, which stay here. Tables and tuples are searched.

    The columns are copied to scratch files, unless `is_stored` says that they are there. Outside a shared merge this
    returns the value itself.
    """
    place = _place.get()
    return cast(Value, _with_spread_columns(value, place, is_stored)) if place else value


def _with_spread_columns(value: Any, place: _Place, is_stored: bool) -> Any:
    def convert(part: Any) -> Any:
        return _with_spread_columns(part, place, is_stored)

    if isinstance(value, np.ndarray) and value.ndim == 1 and len(value) and not is_constant(value):
        return SpreadArray.holding(value if is_stored else place.shelf.keep(value), place.lot)
    if dataclasses.is_dataclass(value):
        return type(cast(Any, value))(**convert(vars(value)))
    if isinstance(value, dict):
        return {key: convert(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(convert, value))
    if isinstance(value, list):
        return list(map(convert, value))
    return value


class Kept:
    """Any object that stays on the process that has made it. Only that process can get at its `value`."""

    def __init__(self, value: Any) -> None:
        place = _place.get()
        self._value = None if place else value
        self._address = holdings.current().keep(place.lot, value) if place else None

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
