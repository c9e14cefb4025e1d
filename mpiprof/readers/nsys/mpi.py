"""nsys's MPI rows as calls and transfers."""

import re
from dataclasses import dataclass

import numpy as np

from mpiprof.readers.cut_runs import open_call_notes
from mpiprof.readers.nsys.communicators import Communicators
from mpiprof.readers.nsys.export import Columns, concat_rows, rows_where
from mpiprof.readers.nsys.session import Session
from mpiprof.trace import operations
from mpiprof.trace.arrays import group_count, group_ids, group_max, latest_before, ordinals, pick
from mpiprof.trace.events import Calls, Names, Role, Transfers
from mpiprof.trace.table import Array

_P2P, _COLLECTIVE, _REQUEST, _OTHER, _NVTX = range(5)
_TABLES = ("MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS", "MPI_OTHER_EVENTS")
_NUMBERS = "commHandle tag remoteRank rootRank size recvSize requestHandle"
_KEPT = ("start", "end", "process", "thread", "name", "open", *_NUMBERS.split())


@dataclass(frozen=True)
class Mpi:
    calls: Calls
    transfers: Transfers
    notes: tuple[str, ...]


def read_mpi_rows(session: Session, nvtx_rows: Columns) -> Columns:
    """All MPI rows of a report, with the column `table` added."""
    parts = [session.read_events(table, "textId", _NUMBERS) for table in _TABLES] + [nvtx_rows]
    return concat_rows(
        *(
            {"table": np.full(len(part["start"]), table, np.int8)}
            | {name: part.get(name, np.full(len(part["start"]), -1)) for name in _KEPT}
            for table, part in enumerate(parts)
        )
    )


def mpi_of_process(rows: Columns, names: Names, comms: Communicators) -> Mpi:
    # Sendrecv, Waitall and Startall write several rows with one start, which are one call.
    rows["call"] = call = group_ids(rows["start"], rows["thread"])
    count = group_count(call)
    last = group_max(call, np.arange(len(call)), count)
    end = group_max(call, rows["end"], count, rows["end"].min(initial=0))
    calls = Calls.of(thread=rows["thread"][last], start=rows["start"][last], end=end, name=rows["name"][last])
    still_open = rows["open"][last]

    parts = concat_rows(_messages(rows, names), _collectives(rows, names, comms))
    guessed = parts["commHandle"] == -1
    parts["comm"] = np.where(guessed, 0, comms.number(parts["commHandle"], parts["start"]))
    parts = _started(parts, rows, names)
    done = _completing_call(parts, rows, names)
    transfers = Transfers.of(
        posted=parts["call"],
        done=np.where(pick(still_open, done, False), -1, done),
        role=parts["role"],
        operation=parts["name"],
        comm=parts["comm"],
        peer=np.maximum(parts["remoteRank"], -1),
        tag=np.maximum(parts["tag"], -1),
        size=parts["size"],
        maybe_larger=parts["maybe_larger"],
    )
    return Mpi(calls, transfers, (*open_call_notes(names, calls, still_open), *_notes(rows, names)))


def _messages(rows: Columns, names: Names) -> Columns:
    rows = rows_where(rows, rows["table"] == _P2P)
    exchange = names.map(lambda name: "sendrecv" in name.lower())[rows["name"]]
    receives = names.map(lambda name: "recv" in name.lower())[rows["name"]]
    # Sendrecv has no direction column. The send row is first, and may have no length.
    order = np.lexsort((rows["end"], rows["call"]))
    rows, exchange, receives = rows_where(rows, order), exchange[order], receives[order]
    first = ordinals(rows["call"]) == 0
    rows["role"] = np.where(np.where(exchange, first, ~receives), Role.SEND, Role.RECEIVE)
    rows["maybe_larger"] = np.zeros(len(first), bool)
    # With one peer, tag and size in both directions there is a single row.
    alone = rows_where(rows, exchange & (np.bincount(rows["call"])[rows["call"]] == 1))
    alone["role"] = np.full(len(alone["call"]), Role.RECEIVE)
    rows = concat_rows(rows, alone)
    # An exchange's null peer is NULL. Only receives that are posted keep a wildcard.
    posts = names.map(operations.is_local)[rows["name"]] & (rows["role"] == Role.RECEIVE)
    return rows_where(rows, (rows["remoteRank"] >= 0) | posts | rows["open"])


def _collectives(rows: Columns, names: Names, comms: Communicators) -> Columns:
    # Calls from other threads, and all calls in older exports, are bare NVTX ranges.
    blocking = names.map(lambda name: operations.is_collective(name) and not operations.is_local(name))
    known = (rows["table"] == _COLLECTIVE) & (rows["commHandle"] != -1)
    rows = rows_where(rows, known | ((rows["table"] == _NVTX) & blocking[rows["name"]]))
    rows["role"], rows["remoteRank"] = np.full(len(rows["call"]), Role.COLLECTIVE), rows["rootRank"]
    rows["size"], rows["maybe_larger"] = _buffer_bytes(rows, names, comms)
    return rows


def _buffer_bytes(rows: Columns, names: Names, comms: Communicators) -> tuple[Array, Array]:
    """The size of one rank's buffer, and whether it could be larger.

    nsys multiplies it by the number of ranks, or by one less if the call is in place, and does not say which.
    """
    sizes = np.array([*(member.size or 1 for member in comms.memberships), 1])
    comm = comms.number(rows["commHandle"], rows["start"])
    ranks = sizes[comm]
    sent, received = rows["size"], rows["recvSize"]
    fits_in_place = (sent % np.maximum(4 * ranks - 4, 1) == 0) & (sent > 0)  # elements have 4 bytes or more, mostly
    in_place = (sent % ranks != 0) | (fits_in_place & (sent % (4 * ranks) != 0))
    symmetric = names.map(operations.pattern, np.int8)[rows["name"]] == operations.Pattern.ALL
    whole = names.map(lambda name: operations.stem(name) in ("alltoall", "reducescatter", "reducescatterblock"))
    block = sent // np.maximum(ranks - in_place, 1) * np.where(whole[rows["name"]], ranks, 1)
    # At a root one of the two is scaled, and only that one is there if the call is in place.
    at_root = rows["rootRank"] == np.array([*(member.local_rank or 0 for member in comms.memberships), -2])[comm]
    rooted = np.where(at_root, np.minimum(sent, received), np.maximum(sent, received))
    return np.where(symmetric, np.where(sent >= 0, block, -1), rooted), symmetric & fits_in_place & ~in_place


def _started(parts: Columns, rows: Columns, names: Names) -> Columns:
    """A persistent request has one `_init` row. Each MPI_Start on its handle posts that again."""
    template = names.map(lambda name: name.endswith("_init"))[parts["name"]]
    if not template.any():
        return parts
    starts = rows_where(rows, names.map(lambda name: name.startswith("MPI_Start"))[rows["name"]])
    latest = latest_before(parts["requestHandle"], parts["start"], starts["requestHandle"], starts["start"])
    known = pick(template, latest, False)
    posted = rows_where(parts, latest[known]) | {name: starts[name][known] for name in ("call", "start")}
    return concat_rows(rows_where(parts, ~template), posted)


def _completing_call(parts: Columns, rows: Columns, names: Names) -> Array:
    """A request completes at the next wait or test on its handle. Failed tests write no row."""
    later = names.map(lambda name: operations.is_local(name) and name != "MPI_Mrecv")[parts["name"]]
    done = np.where(later, -1, parts["call"])
    completes = names.map(lambda name: name.startswith(("MPI_Wait", "MPI_Test")))[rows["name"]]
    waits = rows_where(rows, completes & (rows["table"] == _REQUEST))
    posts = np.flatnonzero(later & (parts["requestHandle"] != -1))
    handle, start = parts["requestHandle"][posts], parts["start"][posts]
    wait = latest_before(waits["requestHandle"], -waits["start"], handle, -start)
    # Finished sends all share one handle. Any other handle posted again before a wait had been freed.
    newest = latest_before(handle, start, handle, pick(waits["start"], wait))
    freed = (pick(start, newest) != start) & (parts["role"][posts] != Role.SEND)
    done[posts] = np.where(freed, -1, pick(waits["call"], wait))
    return done


def _notes(rows: Columns, names: Names) -> list[str]:
    notes = []
    bare = {names[name] for name in np.unique(rows["name"][rows["table"] == _NVTX])}
    if any(map(operations.is_collective, bare)):
        notes.append("some collectives name no communicator. They are matched by name and order on the world.")
    if any(re.search("send|recv", name, re.IGNORECASE) for name in bare):
        advice = " Export the reports again with nsys 2024 or newer." if (rows["table"] == _NVTX).all() else ""
        notes.append(f"some sends and receives name no peer, and stay unmatched.{advice}")
    return notes
