"""Keep the values that stay on this process, for as long as the leader refers to them.

Values are kept and dropped in *lots*. One lot holds all that one step of the analysis leaves on all processes.
"""

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mpiprof.columnar.shared.peers import Peers

LEADER = 0


class Address(NamedTuple):
    """Where a value is kept."""

    holder: int  # a process
    lot: int
    number: int


class Lot:
    """The leader's claim on a lot. Once nothing refers to this object, all processes drop the lot's values."""

    def __init__(self, number: int) -> None:
        self.number = number


class Holdings:
    """The values that this process keeps."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self._values: dict[int, dict[int, Any]] = defaultdict(dict)  # by lot and number
        self._numbers = itertools.count()
        self._claims: weakref.WeakValueDictionary[int, Lot] = weakref.WeakValueDictionary()

    @property
    def is_leader(self) -> bool:
        return self.peers.own_number == LEADER

    def new_lot(self) -> Lot:
        """Begin a lot. Only the leader does so."""
        lot = Lot(next(self._numbers))
        self._claims[lot.number] = lot
        weakref.finalize(lot, self._drop_everywhere, lot.number)
        return lot

    def claims_on(self, lots: Iterable[int]) -> list[Lot]:
        """Return what the leader must hold on to, so that these lots stay. A worker needs nothing."""
        return [self._claims[lot] for lot in set(lots)] if self.is_leader else []

    def keep(self, lot: int, value: Any) -> Address:
        number = next(self._numbers)
        self._values[lot][number] = value
        return Address(self.peers.own_number, lot, number)

    def at(self, lot: int, number: int) -> Any:
        return self._values[lot][number]

    def drop(self, lot: int) -> None:
        self._values.pop(lot, None)

    def _drop_everywhere(self, lot: int) -> None:
        self.drop(lot)
        for worker in range(1, self.peers.count):
            self.peers.tell(worker, _drop, lot)


_current: list[Holdings] = []  # not a ContextVar, since every thread needs it


@contextlib.contextmanager
def connected(peers: Peers) -> Iterator[None]:
    """Take part in a shared analysis for the body of a `with` statement."""
    _current.append(Holdings(peers))
    peers.open()
    try:
        yield
    finally:
        peers.close()
        _current.clear()


def current() -> Holdings:
    return _current[0]


def _drop(lot: int) -> None:
    current().drop(lot)
