"""Find OTF2's records for the messages and collectives inside calls, and define their communicators.

Only matched transfers get records, because half a message would derail the matching in a tool that reads the archive.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from mpiprof.columnar.arrays import find, ordinals
from mpiprof.columnar.table import Array
from mpiprof.reports.export.otf2_definitions import UNDEFINED, Definitions
from mpiprof.reports.export.otf2_events import Attributes
from mpiprof.reports.export.tracks import Tracks
from mpiprof.trace import operations
from mpiprof.trace.events import Role, Transfers
from mpiprof.trace.merged import Trace

_NO_ROOT = 2**32 - 1
_NO_MESSAGE = 2**64 - 1  # as the message of a probe that leaves it for a later receive
# OTF2's names for operations, where they are not just the operation's stem in capitals.
_OTF2_OPERATIONS = {
    "broadcast": "BCAST",
    "reducescatter": "REDUCE_SCATTER",
    "reducescatterblock": "REDUCE_SCATTER_BLOCK",
}


class Record(NamedTuple):
    """One of OTF2's records, without its time."""

    kind: str
    fields: tuple[Any, ...]
    attributes: Attributes | None = None


class _Transfer(NamedTuple):
    """One row of the transfers, in plain Python values."""

    posted: int
    done: int
    role: int
    operation: int
    comm: int
    peer: int
    tag: int
    size: int
    maybe_larger: bool


class MessageRecords:
    """The records of all matched transfers, which can be looked up by call."""

    def __init__(self, definitions: Definitions, tracks: Tracks) -> None:
        self._otf2 = definitions.otf2
        self._call_names = tracks.trace.events.calls.name
        self._names = tracks.trace.events.names
        self._communicators = _define_communicators(definitions, tracks)
        self._transfers = _matched_transfers(tracks)
        self._rows_by_done = np.argsort(self._transfers.done, kind="stable")
        self._sorted_done = self._transfers.done[self._rows_by_done]

    def inside(self, calls: Array) -> dict[tuple[int, int], list[Record]]:
        """Return the records of these sorted calls. The key is a call, with 0 for its start or 1 for its end."""
        records: dict[tuple[int, int], list[Record]] = defaultdict(list)
        if len(calls) == 0:
            return records
        rows = self._rows_touching(calls)
        transfers = self._transfers[rows]
        columns = [getattr(transfers, name).tolist() for name in _Transfer._fields]
        for request, transfer in zip(rows.tolist(), map(_Transfer, *columns), strict=True):
            if transfer.role == Role.COLLECTIVE:
                opening, closing = self._collective_records(transfer, request)
            else:
                opening, closing = self._message_records(transfer, request)
            if opening:
                records[transfer.posted, 0].append(opening)
            if closing and transfer.done >= 0:
                records[transfer.done, 1].append(closing)
        return records

    def _rows_touching(self, calls: Array) -> Array:
        """Return the transfers that these sorted calls post or complete."""
        bounds = [calls[0], calls[-1] + 1]
        posted_between = np.arange(*np.searchsorted(self._transfers.posted, bounds))
        done_between = self._rows_by_done[slice(*np.searchsorted(self._sorted_done, bounds))]
        rows = np.union1d(posted_between, done_between)
        return rows[np.isin(self._transfers.posted[rows], calls) | np.isin(self._transfers.done[rows], calls)]

    def _message_records(self, transfer: _Transfer, request: int) -> tuple[Record | None, Record | None]:
        """Return the records for the posting of a send or receive, and for its completion."""
        message = (transfer.peer, self._communicators[transfer.comm], transfer.tag, max(transfer.size, 0))
        extras = self._attributes(transfer)
        is_blocking = transfer.posted == transfer.done
        if transfer.role == Role.PROBE:
            return None, Record("MpiProbe", (*message[:3], _NO_MESSAGE), extras)
        if transfer.role == Role.SEND:
            if is_blocking:
                return Record("MpiSend", message, extras), None
            return Record("MpiIsend", (*message, request), extras), Record("MpiIsendComplete", (request,))
        if is_blocking:
            return None, Record("MpiRecv", message, extras)
        return Record("MpiIrecvRequest", (request,)), Record("MpiIrecv", (*message, request), extras)

    def _collective_records(self, transfer: _Transfer, request: int) -> tuple[Record | None, Record | None]:
        """Return the records for the posting of a collective, and for its completion."""
        root = transfer.peer if transfer.peer >= 0 else _NO_ROOT
        communicator = self._communicators[transfer.comm]
        size = max(transfer.size, 0)
        collective = (self._operation(transfer.operation), communicator, root, size, size)
        extras = self._attributes(transfer)
        if transfer.posted == transfer.done:
            return Record("MpiCollectiveBegin", ()), Record("MpiCollectiveEnd", collective, extras)
        return (
            Record("NonBlockingCollectiveRequest", (request,)),
            Record("NonBlockingCollectiveComplete", (*collective, request), extras),
        )

    def _attributes(self, transfer: _Transfer) -> Attributes:
        """Return what OTF2's record cannot say of a transfer."""
        attributes: dict[str, int | str] = {}
        if transfer.operation != self._call_names[transfer.posted]:
            attributes["operation"] = self._names[transfer.operation]
        if transfer.size < 0:
            attributes["size"] = transfer.size
        if transfer.maybe_larger:
            attributes["maybe_larger"] = 1
        return attributes

    def _operation(self, name: int) -> Any:
        """Return OTF2's kind of collective. For one that it lacks, such as MPI_File_open, CREATE_HANDLE is nearest."""
        stem = operations.stem(self._names[name])
        kind = f"COLLECTIVE_OP_{_OTF2_OPERATIONS.get(stem, stem.upper())}"
        return getattr(self._otf2, kind, self._otf2.COLLECTIVE_OP_CREATE_HANDLE)


def _matched_transfers(tracks: Tracks) -> Transfers:
    """Return the matched transfers in the trace's order, with the peers, sizes and tags that OTF2 expects."""
    events = tracks.trace.events
    # A receive gets what was sent, whatever its wildcards and its buffer were.
    receive_rows = np.concatenate([tracks.receives, tracks.probes])
    sent = events.transfers[np.concatenate([tracks.sends, tracks.probed_sends])]
    receives = events.transfers[receive_rows].but(peer=events.calls.rank[sent.posted], tag=sent.tag, size=sent.size)
    transfers = Transfers.concat([events.transfers[tracks.sends], receives, events.transfers[tracks.whole_collectives]])
    transfers = transfers.but(
        peer=_peers_within_communicators(tracks.trace, transfers), tag=np.maximum(transfers.tag, 0)
    )
    return transfers[np.argsort(np.concatenate([tracks.sends, receive_rows, tracks.whole_collectives]))]


def _peers_within_communicators(trace: Trace, transfers: Transfers) -> Array:
    """Return each transfer's peer as a rank of its communicator, or -1.

    The reports do not keep a communicator's own numbering, so its members are numbered in the world's order.
    """
    keys = trace.member_keys  # communicator * trace.size + rank, in order
    if len(keys) == 0:
        return np.full(len(transfers), -1)
    member = find(keys, transfers.comm.astype(np.int64) * trace.size + transfers.peer)
    rank_in_communicator = ordinals(keys // trace.size)
    return np.where((transfers.peer >= 0) & (member >= 0), rank_in_communicator[member], -1)


def _define_communicators(definitions: Definitions, tracks: Tracks) -> dict[int, int]:
    """Define the world and each communicator of the trace, and return OTF2's number for each of the latter."""
    otf2 = definitions.otf2
    size = tracks.trace.size
    main_tracks = np.searchsorted([track.rank for track in tracks.tracks], np.arange(size))
    definitions.mpi_group(otf2.GROUP_TYPE_COMM_LOCATIONS, main_tracks.tolist())

    def define(name: str, members: list[int], parent: int) -> int:
        group = definitions.mpi_group(otf2.GROUP_TYPE_COMM_GROUP, members)
        return definitions.add("Comm", definitions.string(name), group, parent, otf2.COMM_FLAG_NONE)

    world = define("MPI_COMM_WORLD", list(range(size)), UNDEFINED)
    communicator_of_member, rank_of_member = np.divmod(tracks.trace.member_keys, size)
    numbers, first_members = np.unique(communicator_of_member, return_index=True)
    return {
        number: define(f"communicator {number}", members.tolist(), world)
        for number, members in zip(numbers.tolist(), np.split(rank_of_member, first_members[1:]), strict=False)
    }
