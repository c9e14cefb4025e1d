"""Find which calls are one collective.

All members call a communicator's collectives in the same order. So in a *series*, which is one operation on one
communicator, each rank's n-th call belongs to the same *instance* of the collective. That n is the *ordinal*.

A *part* is one member's transfer in one instance, and a *sequence* is all of one member's parts in one series.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from mpiprof.analysis.matching import late_start
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.arrays import group_count, group_ids, group_max, group_min, ordinals, rows_in, shifted, take
from mpiprof.columnar.division import Division
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.events import Role
from mpiprof.trace.merged import RankChunk, Trace

Value = TypeVar("Value")


class Batch(NamedTuple):
    """All parts of some neighbouring instances."""

    places: Array  # sorted: in `Collectives.rows`
    rows: Array  # the same parts, as rows of the transfers
    instance: Array  # of each part, counted from the batch's first
    first_instance: int
    instance_count: int


@dataclass(frozen=True)
class Collectives:
    """The instances of a run's collectives, numbered from 0."""

    instance: Array  # for each transfer, or -1
    rows: Array  # sorted: the transfers that are parts
    count: int
    batches: Division  # of the places in `rows`

    def each_batch(self, function: Callable[[Batch], Value]) -> Iterator[Value]:
        """Map over batches of about a chunk's size, as `parallel.on_workers` does."""
        return parallel.on_workers(lambda number: function(self._batch(number)), self.batches.parts())

    def _batch(self, number: int) -> Batch:
        places = self.batches.rows_of(number)
        rows = self.rows.take(places).astype(np.intp)
        instance = self.instance.take(rows).astype(np.intp)
        first_instance = int(instance.min())
        instance -= first_instance
        return Batch(places, rows, instance, first_instance, group_count(instance))


@dataclass(frozen=True)
class _Parts(Table):
    """The parts of collectives, in the order of the transfers."""

    row: Array = column(np.int32)
    sequence: Array = column(np.int32)
    ordinal: Array = column(np.int32)


@dataclass(frozen=True)
class _Sequences(Table):
    """A row for each member of each series."""

    series: Array = column(np.int64)
    length: Array = column(np.int64)


def match_collectives(trace: Trace) -> Collectives:
    """Return the instances: the n-th call of an operation on a communicator meets the other ranks' n-th."""
    parts, sequences = _list_parts(trace)
    series = group_ids(sequences.series)
    shift = np.zeros(len(sequences), np.int64)
    if not trace.ranks_with(trace.inits).all():
        sequence = parts.sequence[:]
        shift[sequence] = late_start.collective_shifts(trace, parts.row[:], series.take(sequence))
    first_instance, sizes = _number_instances(series, shift, sequences.length)
    batch_of_instance = (np.cumsum(sizes) - sizes) // parallel.CHUNK_ROWS

    def instances_of(places: slice) -> Array:
        return first_instance.take(parts.sequence[places]) + parts.ordinal[places]

    def for_all_transfers(chunk: RankChunk) -> Array:
        places = rows_in(parts.row, chunk.transfers)
        of_transfer = np.full(chunk.transfers.stop - chunk.transfers.start, -1, np.int32)
        of_transfer[parts.row[places] - chunk.transfers.start] = instances_of(places)
        return kept(of_transfer)

    def sort_out(places: slice) -> tuple[Array, Array]:
        return np.arange(places.start, places.stop), batch_of_instance.take(instances_of(places))

    return Collectives(
        instance=scratch.joined(trace.each_chunk(for_all_transfers), np.int32),
        rows=parts.row,
        count=len(sizes),
        batches=Division(sort_out, parallel.stretches(len(parts))),
    )


def _list_parts(trace: Trace) -> tuple[_Parts, _Sequences]:
    def list_in(chunk: RankChunk) -> tuple[_Parts, _Sequences]:
        transfers = trace.events.transfers[chunk.transfers]
        rows = np.flatnonzero((transfers.role == Role.COLLECTIVE) & (transfers.comm >= 0))
        comm = take(transfers.comm, rows).astype(np.int64)
        series = comm * len(trace.events.names) + take(transfers.operation, rows)
        sequence = group_ids(series, take(trace.events.calls.rank, transfers.posted.take(rows)))
        lengths = np.bincount(sequence)
        return (
            kept(_Parts.of(row=rows + chunk.transfers.start, sequence=sequence, ordinal=ordinals(sequence))),
            _Sequences.of(series=group_max(sequence, series, len(lengths)), length=lengths),
        )

    all_parts = scratch.GrowingTable(_Parts)
    all_sequences = scratch.GrowingTable(_Sequences)
    for parts, sequences in trace.each_chunk(list_in):
        all_parts.append(parts.but(sequence=shifted(parts.sequence, len(all_sequences))))
        all_sequences.append(sequences)
    return all_parts.finish(), all_sequences.finish()


def _number_instances(series: Array, shift: Array, length: Array) -> tuple[Array, Array]:
    """Return the instance of each sequence's first part, and how many parts each instance has."""
    # Lay the series end to end, with a place for each ordinal. A shift can make ordinals negative.
    series_count = group_count(series)
    lowest = group_min(series, shift, series_count, 0)
    place_counts = group_max(series, shift + length, series_count, 0) - lowest
    first_place = (np.cumsum(place_counts) - place_counts - lowest).take(series) + shift

    # Each sequence has a part at every place from its first on. A shift can leave places that none has.
    edge_count = int(place_counts.sum()) + 1
    beginning = np.bincount(first_place, minlength=edge_count)
    ending = np.bincount(first_place + length, minlength=edge_count)
    sizes = np.cumsum(beginning - ending)
    instance_at_place = np.cumsum(sizes > 0) - 1
    return instance_at_place.take(first_place), sizes[sizes > 0]
