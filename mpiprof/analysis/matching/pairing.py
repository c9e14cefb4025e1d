"""Find which send belongs to which receive.

A trace does not name a call's partners, but MPI's rules of order determine them. Messages do not overtake each other in
a *channel*: one communicator, source, destination and tag. So the n-th receive in a channel takes the n-th send.

That n is the *ordinal*. Counting needs no clocks, so the clocks can later be aligned by the matches. Only wildcard
receives and captures that began mid-run need times.
"""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.matching import late_start
from mpiprof.analysis.matching.collectives import Collectives
from mpiprof.analysis.matching.late_start import Captures
from mpiprof.analysis.matching.message_ends import MessageEnds
from mpiprof.analysis.matching.wildcards import is_wildcard, match_wildcards
from mpiprof.columnar import parallel, shares
from mpiprof.columnar.arrays import group_count, group_ids, ordinals, pick, take
from mpiprof.columnar.division import Division
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Role
from mpiprof.trace.merged import ABSENT, RankChunk, Trace


@dataclass(frozen=True)
class Matches:
    """Each transfer's partners."""

    partner: Array  # for each transfer: the one at the other end of its message, or -1
    collectives: Collectives


@dataclass(frozen=True)
class _Doubts:
    """What pairing one chunk's messages has left open."""

    needs_times: bool
    rows: Array  # of the transfers whose partners stand only if every message of the run is both sent and received
    all_received: bool  # each channel has as many receives as sends. It is checked only if a capture began mid-run


def match_messages(trace: Trace, clocks_aligned: bool) -> tuple[Array, bool]:
    """Return `Matches.partner`, and whether any match depends on times.

    Wildcards and captures that began mid-run are matched by time. Without `clocks_aligned`, such messages mostly stay
    unmatched, and the caller should match again once the clocks are aligned.
    """
    captures = Captures.of(trace)
    by_destination = _ends_by_destination(trace)
    partner = shares.filled(len(trace.events.transfers), -1, np.int32)

    def pair_messages_to(chunk_number: int) -> _Doubts:
        rows = by_destination.rows_of(chunk_number)
        partner_of_end, doubts = _pair(trace, rows, captures, clocks_aligned)
        partner[rows] = partner_of_end  # no two chunks share a row, so they can write at the same time
        return doubts

    all_doubts = list(parallel.on_workers(pair_messages_to, by_destination.parts()))
    if not all(doubts.all_received for doubts in all_doubts):
        for doubts in all_doubts:
            partner[doubts.rows] = -1
    return partner, any(doubts.needs_times for doubts in all_doubts)


def _ends_by_destination(trace: Trace) -> Division:
    """Sort the ends of all messages by the chunk that receives them, so that each chunk can be paired on its own."""
    chunk_sizes = [chunk.ranks.stop - chunk.ranks.start for chunk in trace.chunks]
    chunk_of_rank = np.repeat(np.arange(len(trace.chunks)), chunk_sizes)

    def sort_out(chunk: RankChunk) -> tuple[Array, Array]:
        transfers = trace.events.transfers[chunk.transfers]
        rows = np.flatnonzero((transfers.role != Role.COLLECTIVE) & (transfers.comm >= 0) & (transfers.peer != ABSENT))
        is_send = take(transfers.role, rows) == Role.SEND
        peer = take(transfers.peer, rows)
        destination = np.where(is_send & (peer >= 0), chunk_of_rank.take(peer), chunk_of_rank[chunk.ranks.start])
        return rows + chunk.transfers.start, destination

    return Division(sort_out, trace.chunks)


def _pair(trace: Trace, rows: Array, captures: Captures, clocks_aligned: bool) -> tuple[Array, _Doubts]:
    """Return the partners of these transfers, which are the ends of all messages to some ranks."""
    ends = MessageEnds.from_transfers(trace, rows)
    is_send = ends.role == Role.SEND
    wildcard = is_wildcard(is_send, ends.peer, ends.tag)
    needs_times = bool(wildcard.any() or not captures.has_init.all())
    if needs_times:
        ends = ends.with_times(trace)

    source = np.where(is_send, ends.rank, ends.peer)
    destination = np.where(is_send, ends.peer, ends.rank)
    channel = group_ids(ends.comm, destination, source, ends.tag)
    # Count each channel's two sides apart. A probe sees the message that the next receive takes, so it does not count.
    ordinal = ordinals(channel * 2 + is_send, ends.role != Role.PROBE)
    send_counts = np.bincount(channel[is_send], minlength=group_count(channel))

    doubts = _Doubts(needs_times, rows=np.zeros(0, np.int32), all_received=True)
    if not captures.has_init.all():
        surplus = send_counts - np.bincount(channel[ends.role == Role.RECEIVE], minlength=len(send_counts))
        shift, certain = late_start.message_shifts(ends, captures, channel, ordinal, surplus, clocks_aligned)
        ordinal = ordinal + shift
        doubts = _Doubts(needs_times, rows=ends.row[~certain], all_received=not surplus.any())

    partner = _sends_by_ordinal(is_send, channel, ordinal, send_counts)
    if wildcard.any():
        # One wildcard can take a message from any channel of its inbox, so counting fails for the whole inbox.
        inbox = group_ids(ends.comm, destination)
        affected = np.flatnonzero(np.isin(inbox, inbox[wildcard]))
        partner[affected] = -1
        if clocks_aligned:
            partner[affected] = pick(affected, match_wildcards(ends[affected], inbox[affected], source[affected]))

    # So far only receives and probes have partners. A send's partner is its receive, and never a probe.
    receives = np.flatnonzero((partner >= 0) & (ends.role == Role.RECEIVE))
    partner[partner.take(receives)] = receives
    return pick(ends.row, partner), doubts


def _sends_by_ordinal(is_send: Array, channel: Array, ordinal: Array, send_counts: Array) -> Array:
    """Return for each receive or probe the send that has the same channel and ordinal. All other rows get -1."""
    # Put the sends in a list, channel after channel. An end's channel and ordinal then give a place in that list.
    place = (np.cumsum(send_counts) - send_counts).take(channel) + ordinal
    sends = np.flatnonzero(is_send)
    send_at_place = np.empty(len(sends), np.int64)
    send_at_place[place.take(sends)] = sends
    has_send = ~is_send & (ordinal >= 0) & (ordinal < send_counts.take(channel))
    return pick(send_at_place, np.where(has_send, place, -1))
