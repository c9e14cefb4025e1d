"""A column whose pieces are held by several processes.

Slices, `take`, `searchsorted` and assignments move only the rows that they name, and none if this process holds them.
Any other use fetches the whole column once. That is always right, but it is slow for a long column. The leader also
fetches a column that it keeps reading in small bits, so all writing must be over by then.
"""

import bisect
import functools
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from numpy.lib.mixins import NDArrayOperatorsMixin

from mpiprof.columnar import scratch_files
from mpiprof.columnar.shared import holdings
from mpiprof.columnar.table import Array, is_constant

log = logging.getLogger(__name__)

_NOBODY = -1  # the holder of a piece that has one value in all rows
_SAMPLED_ROWS = 31  # enough to tell which piece holds most of some rows
_ROWS_FETCHED_AT_ONCE = 1 << 20
_FEW_MESSAGES = 50
_ROWS_AS_DEAR_AS_A_MESSAGE = 50_000


class _Piece(NamedTuple):
    """Some neighbouring rows, and where they are."""

    holder: int
    lot: int
    number: int  # in its lot, or else in the list of constants
    offset: int  # of its first row, in the array that has this number
    rows: int
    first: int  # the first value, by which a sorted column of integers is searched
    # The values from `shift_from` up are read with `shift` added.
    shift: int
    shift_from: int


_PIECE = np.dtype([(name, np.int64) for name in _Piece._fields])  # an array of these is quick to send


class _Request(NamedTuple):
    """Something to do with one piece. The holder calls function(piece, *arguments)."""

    piece: int
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class SpreadArray(NDArrayOperatorsMixin):
    """Stands in for an array of one dimension. It is small, and can be sent to any process."""

    ndim = 1

    def __init__(self, dtype: npt.DTypeLike, pieces: Array, constants: Sequence[Any] = ()) -> None:
        self.dtype = np.dtype(dtype)
        self.strides = (self.dtype.itemsize,)
        self._pieces = pieces
        self._constants = constants
        self._length = int(pieces["rows"].sum())
        self._whole: Array | None = None
        self._messages = 0  # how often this process has waited for other holders
        if holdings.current().is_leader:
            self._claims = holdings.current().claims_on(pieces["lot"][pieces["holder"] != _NOBODY].tolist())

    @classmethod
    def holding(cls, values: Array, lot: int) -> "SpreadArray":
        """Keep some values on this process, and return a column of them."""
        return cls.held_at(holdings.current().keep(lot, values), 0, values)

    @classmethod
    def held_at(cls, address: holdings.Address, offset: int, values: Array) -> "SpreadArray":
        """Return a column of values that lie in a kept array, from its row `offset` on."""
        first = values[0] if values.dtype.kind == "i" else 0
        return cls(values.dtype, np.array([(*address, offset, len(values), first, 0, 0)], _PIECE))

    @classmethod
    def joined(cls, parts: "Sequence[Array | SpreadArray]", dtype: npt.DTypeLike) -> "SpreadArray":
        """Lay columns end to end without moving them. Ordinary arrays among them stay with the leader."""
        lot = holdings.current().new_lot()
        pieces = []
        constants: list[Any] = []
        for part in parts:
            if isinstance(part, SpreadArray):
                own_pieces = part._pieces.copy()
                own_pieces["number"][own_pieces["holder"] == _NOBODY] += len(constants)
                constants += part._constants
                pieces.append(own_pieces)
            elif is_constant(part):
                first = part[0] if part.dtype.kind == "i" else 0
                pieces.append(np.array([(_NOBODY, 0, len(constants), 0, len(part), first, 0, 0)], _PIECE))
                constants.append(part[0])
            else:
                pieces.append(cls.holding(part, lot.number)._pieces)
        return cls(dtype, _without_seams(np.concatenate(pieces)), constants)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.dtype.str, self._pieces.tobytes(), self._constants)

    def __len__(self) -> int:
        return self._length

    @property
    def shape(self) -> tuple[int]:
        return (self._length,)

    @functools.cached_property
    def _edges(self) -> Array:
        """The first row of each piece, and then the number of rows."""
        return np.append(0, np.cumsum(self._pieces["rows"]))

    @functools.cached_property
    def _piece_list(self) -> list[_Piece]:
        """The pieces as tuples, which are much quicker to read one by one."""
        return list(map(_Piece._make, self._pieces.tolist()))

    # Without moving any rows

    def astype(self, dtype: npt.DTypeLike, copy: bool = True) -> Any:
        return np.asarray(self).astype(dtype) if copy else SpreadArray(dtype, self._pieces, self._constants)

    def shifted(self, by: int, least: int) -> Any:
        """Return this column with `by` added to the values from `least` up."""
        if self._pieces["shift"].any():
            return np.where(self < least, self, self + by)
        pieces = self._pieces.copy()
        pieces["shift"] = by
        pieces["shift_from"] = least
        return SpreadArray(self.dtype, pieces, self._constants)

    # Some rows

    def __getitem__(self, rows: Any) -> Any:
        if self._is_worth_fetching():
            return np.asarray(self)[rows]
        if isinstance(rows, slice) and rows.step is None:
            first, stop, _ = rows.indices(self._length)
            return self.runs([first], [stop])
        if isinstance(rows, slice | tuple):
            return np.asarray(self)[rows]
        rows = np.asarray(rows)
        return self.take(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def runs(self, firsts: Sequence[int], stops: Sequence[int]) -> Array:
        """Return the rows from each first to before each stop, end to end. The runs must be sorted."""
        slices = self._slices(firsts, stops)
        parts = list(self._read([_Request(piece, _join_slices, (rows,)) for piece, rows in slices.items()]))
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, self.dtype), *parts])

    def write_runs(self, firsts: Sequence[int], stops: Sequence[int], values: Array) -> None:
        """Do the reverse of `runs`."""
        requests = []
        written = 0
        for piece, slices in self._slices(firsts, stops).items():
            count = sum(stop - first for first, stop in slices)
            requests.append(_Request(piece, _assign_slices, (slices, values[written : written + count])))
            written += count
        self._write(requests)

    def take(self, rows: Any) -> Any:
        if self._is_worth_fetching():
            return np.asarray(self).take(rows)
        rows = np.asarray(rows)
        if rows.size == 0:
            return np.zeros(rows.shape, self.dtype)
        routes = self._routes(rows.ravel())
        parts = self._read([_Request(piece, _take, (within,)) for piece, _, within in routes])
        taken = next(parts)  # this has a row for all, if it is not the only part
        if len(taken) < rows.size:
            first_part = taken
            taken = np.empty(rows.size, self.dtype)
            taken[routes[0][1]] = first_part
        for (_, places, _), part in zip(routes[1:], parts, strict=True):
            taken[places] = part
        return taken.reshape(rows.shape)[()]

    def __setitem__(self, rows: Any, values: Any) -> None:
        """Write into the holders' pieces. Only a column that is not shifted or searched may be written to."""
        rows = np.asarray(rows)
        if len(rows):
            values = np.broadcast_to(values, rows.shape)
            routes = self._routes_by_piece(rows)
            self._write([_Request(piece, _assign, (within, values[places])) for piece, places, within in routes])

    def searchsorted(self, wanted: Any, side: Any = "left", sorter: None = None) -> Any:
        if self._is_worth_fetching() or self.dtype.kind != "i" or self._pieces["shift"].any():
            return np.asarray(self).searchsorted(wanted, side)
        wanted = np.asarray(wanted)
        values = wanted.ravel()
        piece_of_value = np.maximum(np.searchsorted(self._pieces["first"], values, side) - 1, 0)
        groups = list(_grouped(piece_of_value))
        answers = self._ask([_Request(piece, np.searchsorted, (values[places], side)) for piece, places in groups])
        found = np.empty(len(values), np.intp)
        for (piece, places), within in zip(groups, answers, strict=True):
            found[places] = self._edges[piece] + within
        return found.reshape(wanted.shape)[()]

    # All rows

    def _is_worth_fetching(self) -> bool:
        """Return whether the leader's reads of a few rows at a time have cost as much as all rows would."""
        is_read_in_bits = self._messages > _FEW_MESSAGES + self._length // _ROWS_AS_DEAR_AS_A_MESSAGE
        return self._whole is not None or (is_read_in_bits and holdings.current().is_leader)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._whole is None:
            log.debug("Fetching all %d rows of a column", self._length, stack_info=True)
            self._whole = self._fetch_whole()
        return self._whole.astype(dtype or self.dtype, copy=bool(copy))

    def _fetch_whole(self) -> Array:
        size = self._length * self.dtype.itemsize
        if size < scratch_files.SPILL_FROM_BYTES:
            return self.runs([0], [self._length])
        with scratch_files.writing():
            file, mapped = scratch_files.sparse_file(size)
            with file:
                for first in range(0, self._length, _ROWS_FETCHED_AT_ONCE):
                    stop = min(first + _ROWS_FETCHED_AT_ONCE, self._length)
                    scratch_files.write_at(file, self.runs([first], [stop]), first * self.dtype.itemsize)
        return mapped.view(self.dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(is_spread, options.get("out", ()))):  # that would change only this process's copy
            return NotImplemented
        arrays = [np.asarray(value) if is_spread(value) else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    # Finding the pieces

    def _slices(self, firsts: Sequence[int], stops: Sequence[int]) -> dict[int, list[tuple[int, int]]]:
        """Divide sorted runs of rows among the pieces. Each part is a first and a stop within its piece."""
        edges = self._edges.tolist()
        slices = defaultdict(list)
        for first, stop in zip(firsts, stops, strict=True):
            piece = bisect.bisect_right(edges, first) - 1
            while first < stop:
                until = min(stop, edges[piece + 1])
                slices[piece].append((first - edges[piece], until - edges[piece]))
                first = until
                piece += 1
        return slices

    def _checked(self, rows: Array) -> Array:
        """Return the rows with the negative ones counted from the end, as NumPy does."""
        lowest = rows.min()
        if lowest < -self._length or rows.max() >= self._length:
            raise IndexError(f"a row is out of bounds for a column of {self._length}")
        return np.where(rows < 0, rows + self._length, rows) if lowest < 0 else rows

    def _routes(self, rows: Array) -> list[tuple[int, Any, Array]]:
        """Return the pieces that hold these rows, each with the places among the rows, and the rows within it.

        Mostly one piece here has nearly all. It then comes first and is asked for all, which saves a sort.
        """
        sample = np.sort(rows[:: len(rows) // _SAMPLED_ROWS + 1])
        usual_row = min(max(int(sample[len(sample) // 2]), 0), self._length - 1)
        piece = int(np.searchsorted(self._edges, usual_row, "right")) - 1
        is_here = self._piece_list[piece].holder in (_NOBODY, holdings.current().peers.own_number)
        sampled_inside = np.ptp(np.searchsorted(sample, self._edges[piece : piece + 2]))
        if not is_here or 2 * sampled_inside < len(sample):
            return self._routes_by_piece(rows)
        within = np.subtract(rows, self._edges[piece], dtype=np.int64)
        # As unsigned numbers, the rows before the piece are too large as well.
        elsewhere = np.flatnonzero(within.view(np.uint64) >= int(self._pieces["rows"][piece]))
        within[elsewhere] = 0
        routes: list[tuple[int, Any, Array]] = [(piece, slice(None), within)]
        if len(elsewhere):
            routes += [(other, elsewhere[places], at) for other, places, at in self._routes_by_piece(rows[elsewhere])]
        return routes

    def _routes_by_piece(self, rows: Array) -> list[tuple[int, Any, Array]]:
        rows = self._checked(rows)
        return [
            (piece, places, np.subtract(rows[places], self._edges[piece], dtype=np.int32, casting="unsafe"))
            for piece, places in self._places_by_piece(rows)
        ]

    def _places_by_piece(self, rows: Array) -> Iterator[tuple[int, Array | slice]]:
        if (rows[1:] >= rows[:-1]).all():
            return _in_runs(np.searchsorted(rows, self._edges[1:].astype(rows.dtype)))
        return _grouped(np.searchsorted(self._edges, rows, "right") - 1)

    # Reaching the pieces

    def _read(self, requests: list[_Request]) -> Iterator[Array]:
        """Yield the values that each request reads."""
        for request, values in zip(requests, self._ask(requests), strict=True):
            values = values.astype(self.dtype, copy=False)
            piece = self._piece_list[request.piece]
            if piece.shift and values.min() >= piece.shift_from:
                values = values + piece.shift
            elif piece.shift:
                values = np.where(values < piece.shift_from, values, values + piece.shift)
            yield values

    def _write(self, requests: list[_Request]) -> None:
        self._whole = None
        self._ask(requests)

    def _ask(self, requests: list[_Request]) -> list[Any]:
        """Return the answer to each request, after one message to each other holder."""
        peers = holdings.current().peers
        answers: list[Any] = [None] * len(requests)
        places_of_holder: dict[int, list[int]] = defaultdict(list)
        orders_of_holder: dict[int, list[Any]] = defaultdict(list)
        for place, (piece, function, arguments) in enumerate(requests):
            holder, lot, number, offset, rows, *_ = self._piece_list[piece]
            if holder == _NOBODY:
                answers[place] = function(np.broadcast_to(self._constants[number], rows), *arguments)
            else:
                places_of_holder[holder].append(place)
                orders_of_holder[holder].append((lot, number, offset, offset + rows, function, arguments))

        own_orders = orders_of_holder.pop(peers.own_number, [])
        self._messages += bool(orders_of_holder)
        futures = {holder: peers.ask(holder, _carry_out, orders) for holder, orders in orders_of_holder.items()}
        for holder, places in places_of_holder.items():
            holders_answers = futures[holder].result() if holder in futures else _carry_out(own_orders)
            for place, answer in zip(places, holders_answers, strict=True):
                answers[place] = answer
        return answers


def is_spread(column: object) -> bool:
    """Return whether other processes may hold rows of a column."""
    return isinstance(column, SpreadArray)


def _unpickled(dtype: str, pieces: bytes, constants: Sequence[Any]) -> SpreadArray:
    return SpreadArray(dtype, np.frombuffer(pieces, _PIECE), constants)


def _without_seams(pieces: Array) -> Array:
    """Join the neighbouring pieces that lie end to end in one array, and are read alike."""
    earlier = pieces[:-1]
    later = pieces[1:]
    continues = earlier["offset"] + earlier["rows"] == later["offset"]
    for name in ("holder", "lot", "number", "shift", "shift_from"):
        continues &= earlier[name] == later[name]
    firsts = np.flatnonzero(np.append(True, ~continues))
    joined = pieces[firsts]
    joined["rows"] = np.add.reduceat(pieces["rows"], firsts)
    return joined


def _grouped(piece_of_place: Array) -> Iterator[tuple[int, Array | slice]]:
    """Yield each piece that occurs, with the places at which it does."""
    stops = np.cumsum(np.bincount(piece_of_place))
    order = np.argsort(piece_of_place.astype(np.min_scalar_type(len(stops))), kind="stable")
    for piece, places in _in_runs(stops):
        yield piece, order[places]


def _in_runs(stops: Array) -> Iterator[tuple[int, slice]]:
    """Do as `_grouped` does, for places that are sorted by piece. `stops` says where each piece's places end."""
    for piece, (first, stop) in enumerate(itertools.pairwise([0, *stops.tolist()])):
        if first < stop:
            yield piece, slice(first, stop)


def _carry_out(orders: list[Any]) -> list[Any]:
    held = holdings.current()
    answers = []
    for lot, number, first, stop, function, arguments in orders:
        answers.append(function(held.at(lot, number)[first:stop], *arguments))
    return answers


def _join_slices(piece: Array, slices: list[tuple[int, int]]) -> Array:
    parts = [piece[first:stop] for first, stop in slices]
    return parts[0] if len(parts) == 1 and not is_constant(piece) else np.concatenate(parts)


def _assign_slices(piece: Array, slices: list[tuple[int, int]], values: Array) -> None:
    for first, stop in slices:
        piece[first:stop] = values[: stop - first]
        values = values[stop - first :]


def _take(piece: Array, rows: Array) -> Array:
    return np.full(len(rows), piece[0]) if is_constant(piece) else piece.take(rows)


def _assign(piece: Array, rows: Array | slice, values: Array) -> None:
    piece[rows] = values
