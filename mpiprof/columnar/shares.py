"""Divide work that goes through a whole table, such as a sort or a loop in the order of time, among the workers.

Each worker has one *share* of the rows. Outside a shared merge there is one share, which has all of them.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt

from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.division import Division
from mpiprof.columnar.keeping import Kept, kept
from mpiprof.columnar.scratch import SomeTable
from mpiprof.columnar.table import Array

Item = TypeVar("Item")
Part = TypeVar("Part")
Value = TypeVar("Value")

_SAMPLES_FOR_EACH_SHARE = 200  # to find the values that make the shares about equal


def count() -> int:
    """Return the number of shares."""
    remote = parallel.current().remote
    return remote.count if remote else 1


def equal_shares(rows: int) -> list[slice]:
    """Divide some rows into shares of neighbours. There is at least one share, and no other is empty."""
    edges = np.linspace(0, rows, max(min(count(), rows), 1) + 1).astype(np.int64)
    return list(itertools.starmap(slice, itertools.pairwise(edges.tolist())))


def filled(rows: int, value: Any, dtype: npt.DTypeLike) -> Array:
    """Return a column like `scratch.filled`, into which any process can write."""
    if parallel.current().remote is None:
        return scratch.filled(rows, value, dtype)

    def filled_share(share: slice) -> Array:
        return kept(scratch.filled(share.stop - share.start, value, dtype), is_stored=True)

    return scratch.joined(parallel.on_workers(filled_share, equal_shares(rows)), dtype)


def copied(values: Array) -> Array:
    """Return a copy of a column in ordinary memory, into which any process can write."""
    if parallel.current().remote is None:
        return values.copy()
    parts = parallel.on_workers(lambda share: kept(np.array(values[share]), is_stored=True), equal_shares(len(values)))
    return scratch.joined(parts, values.dtype)


def each_share(
    function: Callable[[Array | slice], Value], rows: int, share_of: Callable[[slice], Array]
) -> Iterator[Value]:
    """Yield what a function returns for the sorted rows of each share. `share_of` gives the shares of some rows."""
    if parallel.current().remote is None:
        return iter([function(slice(0, rows))])
    return _on_shares(function, rows, share_of)


def _on_shares(function: Callable[[Array], Value], rows: int, share_of: Callable[[slice], Array]) -> Iterator[Value]:
    division = Division(lambda some: (np.arange(some.start, some.stop), share_of(some)), parallel.stretches(rows))
    return parallel.on_workers(lambda share: function(division.rows_of(share)), division.parts())


def sorted_rows(values: Array, descending: bool = False) -> Array:
    """Return the rows of a column in the order of their values. Equal values keep their order."""
    if len(values) == 0:
        return np.zeros(0, np.int32)

    def keys_of(rows: Array | slice) -> Array:
        return -values[rows] if descending else values[rows]

    if parallel.current().remote is None:
        return np.argsort(keys_of(slice(None)), kind="stable").astype(np.int32)

    def sort_share(rows: Array) -> Array:
        order = np.argsort(keys_of(rows), kind="stable")
        return kept(rows.take(order).astype(np.int32))

    # Each share gets a range of values, so the sorted shares need only be laid end to end.
    sampled_rows = np.random.default_rng(0).integers(len(values), size=_SAMPLES_FOR_EACH_SHARE * count())
    limits = np.sort(keys_of(sampled_rows))[_SAMPLES_FOR_EACH_SHARE::_SAMPLES_FOR_EACH_SHARE]
    sorted_shares = _on_shares(sort_share, len(values), lambda rows: np.searchsorted(limits, keys_of(rows)))
    return scratch.joined(sorted_shares, np.int32)


def in_order(table: SomeTable, order: Array) -> SomeTable:
    """Return the rows of a long table that `order` names."""
    return scratch.stacked(type(table), parallel.each_stretch(order, lambda rows: kept(table[order[rows]])))


class Stations(Generic[Part]):
    """One object for each share. Each stays on the worker that has made it, and is worked on there."""

    def __init__(self, make: Callable[[Item], Part], items: Iterable[Item]) -> None:
        self._parts = list(parallel.on_workers(lambda item: Kept(make(item)), items))

    def __len__(self) -> int:
        return len(self._parts)

    def each(self, function: Callable[[Part], Value]) -> list[Value]:
        """Return function(part) for all shares' objects. The workers do this at the same time."""
        # With as many items as before, each goes to the same worker as before.
        return list(parallel.on_workers(lambda part: function(part.value), self._parts))

    def derived(self, make: Callable[[Part], Value]) -> "Stations[Value]":
        """Make a new object from each share's, on the same worker."""
        return Stations(lambda part: make(part.value), self._parts)

    def call(self, share: int, function: Callable[..., Value], *arguments: Any) -> Value:
        """Return function(part, *arguments) for one share's object."""
        part = self._parts[share]
        task = functools.partial(_call_with, function, part, arguments)
        remote = parallel.current().remote
        return remote.call(part.holder, task) if remote else task()


def _call_with(function: Callable[..., Value], part: Kept, arguments: tuple[Any, ...]) -> Value:
    return function(part.value, *arguments)
