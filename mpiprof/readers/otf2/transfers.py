"""Turn the records of messages and collectives into transfers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpiprof.columnar.arrays import for_each_value, group_ids, latest_before, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.otf2.definitions import UNDEFINED, Writer
from mpiprof.readers.otf2.records import Records
from mpiprof.trace import operations
from mpiprof.trace.events import Calls, Names, Role, Transfers

# By OTF2's number of the operation. Its further numbers are for calls that make or free a handle.
_COLLECTIVES = (
    *("Barrier", "Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall"),
    *("Alltoallv", "Alltoallw", "Allreduce", "Reduce", "Reduce_scatter", "Scan", "Exscan", "Reduce_scatter_block"),
)
_REQUEST_CALLS = ("MPI_Start", "MPI_Wait", "MPI_Test")
_NO_ROOT_FROM = UNDEFINED - 2  # the numbers from here on stand for no root, or for a group of an intercommunicator
_NO_MESSAGE = -1  # as the message of a probe that leaves it for a later receive


class RecordedTransfers(NamedTuple):
    """A rank's transfers as the archive has them. `comm` is the number of a definition."""

    transfers: Transfers  # the size of a collective is the bytes sent
    received: Array  # for each transfer: the bytes that a collective received
    lacks_completions: bool  # the archive never says what the non-blocking receives got


class TransferFinder:
    """Finds the transfers of one rank. `call_at` gives the call that holds the record at each place, or -1."""

    def __init__(self, records: Records, calls: Calls, names: Names, call_at: Callable[[Array], Array]) -> None:
        self._records = records
        self._calls = calls
        self._names = names
        self._call_at = call_at

    def find(self) -> RecordedTransfers:
        records = self._records
        lacks_completions = len(records.of("MpiIrecvRequest").place) > 0 and len(records.of("MpiIrecv").place) == 0
        # Without those receives, the others would be paired with the wrong sends.
        messages = [] if lacks_completions and records.definitions.writer is Writer.EZTRACE else self._messages()
        blocking = records.of("MpiCollectiveEnd")
        immediate = records.of("NonBlockingCollectiveComplete")
        collectives = [
            self._collectives(blocking, blocking.place),
            self._collectives(immediate, self._post_of("NonBlockingCollectiveRequest", immediate)),
        ]
        transfers = Transfers.concat([*collectives, *messages, self._on_windows(), *self._on_files()])
        received = np.concatenate([blocking.received, immediate.received])
        received = np.append(received, np.full(len(transfers) - len(received), -1))
        kept = transfers.posted >= 0
        return RecordedTransfers(transfers[kept], received[kept], lacks_completions)

    def _transfers(self, described: Array, posted: Array, done: Array, **columns: Any) -> Transfers:
        """Make transfers from the places of their records. `described` is that of the record which has the details."""
        posting_call = self._call_at(posted)
        call_name = pick(self._calls.name, posting_call)
        transfers = Transfers.of(posted=posting_call, done=self._call_at(done), **{"operation": call_name} | columns)
        if self._records.definitions.writer is not Writer.MPIPROF:
            return transfers
        attribute = self._records.attribute
        text = attribute("operation", described, -1)
        operation = np.array(call_name)
        operation[text >= 0] = for_each_value(text[text >= 0], self._name_of_string)
        size = attribute("size", described, transfers.size)
        return transfers.but(operation=operation, size=size, maybe_larger=attribute("maybe_larger", described, 0))

    def _name_of_string(self, number: int) -> int:
        return self._names.add(self._records.definitions.text(number & UNDEFINED))

    def _messages(self) -> list[Transfers]:
        records = self._records

        def ends(role: Any, rows: Any, posted: Array, done: Array) -> Transfers:
            size = getattr(rows, "size", -1)
            tag = np.where(rows.tag == UNDEFINED, -1, rows.tag)
            return self._transfers(
                rows.place, posted, done, role=role, comm=rows.comm, peer=rows.peer, tag=tag, size=size
            )

        sends = records.of("MpiSend")
        receives = records.of("MpiRecv")
        probes = records.of("MpiProbe")
        isends = records.of("MpiIsend")
        irecvs = records.of("MpiIrecv")
        # A matching probe takes its message out of the queue, so for the order of messages it is the receive.
        probe_role = np.where(probes.message == _NO_MESSAGE, Role.PROBE, Role.RECEIVE)
        not_cancelled = self._end_of(isends, "MpiRequestCancelled") < 0
        tables = [
            ends(Role.SEND, sends, sends.place, sends.place),
            ends(Role.RECEIVE, receives, receives.place, receives.place),
            ends(probe_role, probes, probes.place, probes.place),
            ends(Role.SEND, isends, isends.place, self._end_of(isends, "MpiIsendComplete"))[not_cancelled],
        ]
        # A call such as MPI_Startall posts several receives, whose order counts.
        posts = self._post_of("MpiIrecvRequest", irecvs)
        tables.append(ends(Role.RECEIVE, irecvs, posts, irecvs.place)[np.argsort(posts, kind="stable")])
        return [table[table.peer >= 0] for table in tables]  # some tools also record messages to MPI_PROC_NULL

    def _post_of(self, kind: str, completions: Any) -> Array:
        """Return the place of the record that posted each completion's request, or else the completion's own."""
        posts = self._records.of(kind)
        row = _latest_with_request(posts, completions)
        return np.where(row >= 0, pick(posts.place, row), completions.place)

    def _end_of(self, posts: Any, kind: str) -> Array:
        """Return the place of the record of this kind that ends each post's request, or -1."""
        endings = self._records.of(kind)
        row = _latest_with_request(posts, endings)
        place = np.full(len(posts.place), -1)
        # The first ending counts. A later one is of a receive that had the same request number afterwards.
        place[row[row >= 0][::-1]] = endings.place[row >= 0][::-1]
        return place

    def _collectives(self, rows: Any, posted: Array) -> Transfers:
        root = np.where(rows.peer >= _NO_ROOT_FROM, -1, rows.peer)
        parts = self._transfers(
            rows.place, posted, rows.place, role=Role.COLLECTIVE, comm=rows.comm, peer=root, size=rows.sent
        )
        if self._records.definitions.writer is Writer.MPIPROF:
            return parts
        # The call names the operation, unless it is one such as MPI_Start.
        is_for_requests = self._names.map(lambda name: name.startswith(_REQUEST_CALLS))
        is_named = ~is_for_requests[parts.operation] | (rows.operation >= len(_COLLECTIVES))
        operation = np.array(parts.operation)
        operation[~is_named] = for_each_value(
            rows.operation[~is_named], lambda number: self._names.add(f"MPI_{_COLLECTIVES[number]}")
        )
        # Score-P also writes a collective into calls such as MPI_Finalize, for which the analysis has its own rules.
        is_special = self._names.map(lambda name: operations.is_local(name) and not operations.is_collective(name))
        return parts.but(operation=operation, posted=np.where(is_special[operation], -1, parts.posted))

    def _on_windows(self) -> Transfers:
        """Return the collectives on windows, such as MPI_Win_fence."""
        rows = self._records.of("RmaCollectiveEnd")
        return self._on_handles(rows.place, rows.window, self._records.definitions.comm_of_window)

    def _on_files(self) -> list[Transfers]:
        """Return the collective calls of MPI-IO."""
        is_wanted = self._names.map(operations.is_file_collective)
        tables = []
        for kind in ("IoCreateHandle", "IoDestroyHandle", "IoOperationBegin"):
            rows = self._records.of(kind)
            parts = self._on_handles(rows.place, rows.handle, self._records.definitions.comm_of_file)
            tables.append(parts[is_wanted[parts.operation]])
        return tables

    def _on_handles(self, places: Array, handles: Array, comm_of_handle: dict[int, int]) -> Transfers:
        comm = for_each_value(handles, lambda handle: comm_of_handle.get(handle, UNDEFINED), np.int64)
        places = places[comm != UNDEFINED]  # such as a POSIX file that MPI-IO opens for itself
        return self._transfers(places, places, places, role=Role.COLLECTIVE, comm=comm[comm != UNDEFINED])


def _latest_with_request(posts: Any, endings: Any) -> Array:
    """Return for each ending the latest earlier post with its request's number, or -1. Tools use a number again."""
    request = group_ids(np.concatenate([posts.request, endings.request]))
    # The time orders the records of different threads, and the place those of one thread that have the same time.
    moment = group_ids(np.concatenate([posts.time, endings.time]), np.concatenate([posts.place, endings.place]))
    count = len(posts.place)
    return latest_before(request[:count], moment[:count], request[count:], moment[count:])
