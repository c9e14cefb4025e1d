"""Which send belongs to which receive, and which calls are one collective."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis import late_start
from mpiprof.analysis.compiled import for_rows
from mpiprof.trace.arrays import group_count, group_ids, ordinals, pick
from mpiprof.trace.events import Role
from mpiprof.trace.merged import ABSENT, ANY, Trace
from mpiprof.trace.table import Array

_CLOCK_ERROR_NS = 500_000  # that may remain after aligning


@dataclass(frozen=True)
class Matches:
    """Both arrays have a row for each transfer, and -1 where it does not apply or nothing was found."""

    partner: Array  # the other end of a message
    instance: Array  # a number that the parts of one collective share


def match_collectives(trace: Trace) -> Array:
    """The n-th call of an operation on a communicator meets the other ranks' n-th."""
    transfers = trace.events.transfers
    rows = np.flatnonzero((transfers.role == Role.COLLECTIVE) & (transfers.comm >= 0))
    parts = transfers[rows]
    series = group_ids(parts.comm, parts.operation)
    ordinal = ordinals(group_ids(series, trace.events.calls.rank[parts.posted]))
    instance = np.full(len(transfers), -1)
    instance[rows] = group_ids(series, ordinal + late_start.collective_shifts(trace, parts, series))
    return instance


def match_messages(trace: Trace, clocks_aligned: bool) -> Array:
    """First in, first out for each communicator, source, destination and tag.

    Wildcards and captures that began mid-run are matched by time, so those wait for aligned clocks.
    """
    transfers = trace.events.transfers
    rows = np.flatnonzero((transfers.role != Role.COLLECTIVE) & (transfers.comm >= 0) & (transfers.peer != ABSENT))
    parts = transfers[rows]
    rank, sends = trace.events.calls.rank[parts.posted], parts.role == Role.SEND
    source, destination = np.where(sends, rank, parts.peer), np.where(sends, parts.peer, rank)
    inbox = group_ids(parts.comm, destination)
    by_time = np.isin(inbox, inbox[~sends & ((parts.peer == ANY) | (parts.tag < 0))])

    channel = group_ids(inbox, source, parts.tag)
    # A probe sees the message that the next receive takes, so it does not count.
    ordinal = ordinals(channel * 2 + sends, parts.role != Role.PROBE)
    shift, certain = late_start.message_shifts(trace, parts, channel, ordinal, clocks_aligned)
    message = group_ids(channel, ordinal + shift)
    usable = certain & ~by_time
    send_of = np.full(group_count(message), -1)
    send_of[message[sends & usable]] = np.flatnonzero(sends & usable)
    found = np.where(~sends & usable, send_of[message], -1)
    if clocks_aligned and by_time.any():
        some = np.flatnonzero(by_time)
        found[some] = pick(some, _match_wildcards(trace, rows[some], inbox[some], source[some]))

    partner = np.full(len(transfers), -1)
    partner[rows] = pick(rows, found)
    receives = rows[(found >= 0) & (parts.role == Role.RECEIVE)]
    partner[partner[receives]] = receives
    return partner


def _match_wildcards(trace: Trace, rows: Array, inbox: Array, source: Array) -> Array:
    """Replay MPI's rule: a receive takes the earliest message that fits and that no earlier receive took."""
    parts, calls = trace.events.transfers[rows], trace.events.calls
    posted = calls.start[parts.posted]
    order = np.lexsort((posted, inbox))
    sends, receives = order[parts.role[order] == Role.SEND], order[parts.role[order] != Role.SEND]
    deadline = pick(calls.end + _CLOCK_ERROR_NS, parts.done, np.iinfo(np.int64).max)
    return for_rows(_take_in_order, len(rows))(
        sends, receives, inbox, source, parts.tag, posted, deadline, parts.role == Role.RECEIVE
    )


def _take_in_order(
    sends: Array,
    receives: Array,
    inbox: Array,
    source: Array,
    tag: Array,
    posted: Array,
    deadline: Array,
    takes: Array,
) -> Array:
    found = np.full(len(inbox), -1)
    following = np.arange(1, len(sends) + 2)  # a linked list of the sends not yet taken; place 0 is its head
    for receive in receives:
        while following[0] <= len(sends) and inbox[sends[following[0] - 1]] < inbox[receive]:
            following[0] = following[following[0]]
        before = 0
        while following[before] <= len(sends):
            send = sends[following[before] - 1]
            if inbox[send] != inbox[receive] or posted[send] > deadline[receive]:
                break
            if (source[receive] < 0 or source[receive] == source[send]) and (
                tag[receive] < 0 or tag[receive] == tag[send]
            ):
                found[receive] = send
                if takes[receive]:
                    following[before] = following[following[before]]
                break
            before = following[before]
    return found
