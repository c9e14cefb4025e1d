"""Lay out a run's events as trace viewers want them: on tracks, as slices that nest.

Times are nanoseconds on one clock, from about 0. A slice has two edges, its start and its end. An edge is written as
one number, 2 * slice for the start and 2 * slice + 1 for the end.
"""

import heapq
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.columnar.arrays import group_count, group_ids, group_max, pick
from mpiprof.columnar.compiled import for_rows
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.events import Events, GpuKind, Role, Spans
from mpiprof.trace.merged import Trace

NO_NAME = "(no name)"
_EDGES_PER_BATCH = 20_000
_HOST = -2  # in the place of a GPU's number, where -1 already means an unknown GPU


class Category(IntEnum):
    """What a slice stands for."""

    RANGE = 0
    MPI = 1
    NCCL = 2
    KERNEL = 3
    COPY = 4
    CUDA = 5


@dataclass(frozen=True)
class Track:
    """One row of a viewer: a thread or a GPU stream of one rank."""

    rank: int  # an index into the trace's ranks
    name: str
    on_gpu: bool
    thread: int  # or the stream
    device: int  # of a stream: a name, or -1 if the GPU is unknown


@dataclass(frozen=True)
class Slices(Table):
    """The events that a viewer draws as bars, sorted by track and start."""

    track: Array = column(np.int64)
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    name: Array = column(np.int32)
    category: Array = column(np.int8)
    call: Array = column(np.int64)  # the slice's row in the trace's calls, or -1
    gpu_op: Array = column(np.int64)  # the same for the trace's GPU operations


class Batch(NamedTuple):
    """Some consecutive edges of one track."""

    track: int
    edges: Array


class Edge(NamedTuple):
    """The start or the end of a slice, in plain Python values."""

    is_end: int
    time: int
    name: int
    category: int
    call: int


@dataclass(frozen=True)
class Tracks:
    """A run's slices on their tracks, and the results of the analysis that a viewer can draw over them."""

    trace: Trace
    tracks: list[Track]  # each rank has at least one track, and makes its MPI calls on its first
    slices: Slices
    edges: Array  # of each track in turn, in order of time
    wait: Array  # for each call, how long it waited
    waits_for: Array  # for each call, the call that it waited for
    sends: Array  # the two ends of each message, as rows of the transfers
    receives: Array
    probes: Array  # the probes that found a message, as rows of the transfers
    probed_sends: Array
    whole_collectives: Array  # the transfers that are part of a collective that no rank with a report is missing from
    path: tuple[Array, Array, Array]  # the critical path: rank, start and end

    def batches(self) -> list[Batch]:
        """Split the edges into batches, so that a writer's memory stays small. An empty track gets a batch too."""
        first_slices = np.searchsorted(self.slices.track, np.arange(1, len(self.tracks)))
        return [
            Batch(track, edges[first : first + _EDGES_PER_BATCH])
            for track, edges in enumerate(np.split(self.edges, 2 * first_slices))
            for first in range(0, max(len(edges), 1), _EDGES_PER_BATCH)
        ]

    def edges_in(self, batch: Batch) -> list[Edge]:
        """Return what a writer needs to know about each edge of a batch."""
        slices = self.slices[batch.edges // 2]
        is_end = batch.edges % 2
        columns = (is_end, np.where(is_end, slices.end, slices.start), slices.name, slices.category, slices.call)
        return list(map(Edge, *(values.tolist() for values in columns)))

    def calls_in(self, batch: Batch) -> Array:
        """Return the calls that have an edge in a batch, in order."""
        calls = self.slices.call[batch.edges // 2]
        return np.unique(calls[calls >= 0])

    def name_of(self, name: int) -> str:
        """Return the text of a slice's name."""
        return self.trace.events.names[name] if name >= 0 else NO_NAME


@dataclass(frozen=True)
class _Places(Table):
    """Where slices happen: on a thread of the host, or on a stream of a GPU."""

    rank: Array = column(np.int32)
    device: Array = column(np.int32)  # or _HOST
    thread: Array = column(np.int64)  # or the stream


def lay_out(analysed: AnalysedTrace) -> Tracks:
    """Put the events of all ranks on tracks."""
    slices, places = _slices_and_places(analysed.trace.events)
    tracks, slices = _assign_tracks(slices, places, analysed.timeline.working_thread)
    sends, receives = analysed.messages()
    partner = analysed.matches.partner
    probes = np.flatnonzero((analysed.trace.events.transfers.role == Role.PROBE) & (partner >= 0))
    return Tracks(
        trace=analysed.trace,
        tracks=tracks,
        slices=slices,
        edges=for_rows(_edges_in_order, len(slices))(slices.track, slices.start, slices.end),
        wait=analysed.waits.wait,
        waits_for=analysed.waits.partner,
        sends=sends,
        receives=receives,
        probes=probes,
        probed_sends=partner[probes],
        whole_collectives=_whole_collectives(analysed),
        path=analysed.path_pieces(),
    )


def _slices_and_places(events: Events) -> tuple[Slices, _Places]:
    """Return a slice, as yet without a track, for each event, and the place of each slice."""
    calls = events.calls
    ops = events.gpu_ops
    host_call_rows = np.flatnonzero(calls.gpu_op < 0)
    host_calls = calls[host_call_rows]

    # An NCCL kernel is shown under the name of its call. The calls that have no kernel write to the extra last entry.
    call_of_op = np.full(len(ops) + 1, -1)
    call_of_op[calls.gpu_op] = np.arange(len(calls))
    call_of_op = call_of_op[:-1]
    named_ops = ops.but(name=np.where(call_of_op >= 0, pick(calls.name, call_of_op), ops.name))
    op_category = np.select(
        [ops.kind == GpuKind.NCCL, ops.kind == GpuKind.COPY], [Category.NCCL, Category.COPY], Category.KERNEL
    )

    slices = [
        _as_slices(events.ranges, Category.RANGE),
        _as_slices(host_calls, Category.MPI, host_call_rows),
        _as_slices(events.cuda_waits, Category.CUDA),
        _as_slices(named_ops, op_category, call_of_op).but(gpu_op=np.arange(len(ops))),
    ]
    places = [
        _Places.of(rank=spans.rank, device=_HOST, thread=spans.thread)
        for spans in (events.ranges, host_calls, events.cuda_waits)
    ]
    places.append(_Places.of(rank=ops.rank, device=ops.device, thread=ops.stream))
    return Slices.concat(slices), _Places.concat(places)


def _as_slices(spans: Spans, category: Array | int, call: Array | int = -1) -> Slices:
    end = np.maximum(spans.end, spans.start)
    return Slices.of(start=spans.start, end=end, name=spans.name, category=category, call=call)


def _assign_tracks(slices: Slices, places: _Places, main_thread: Array) -> tuple[list[Track], Slices]:
    """Return the tracks, and the slices sorted onto them. `main_thread` has an entry for each rank.

    Each thread and stream gets one track, and further ones if it has slices that do not nest.
    """
    # A main thread has a track even if it has no events. So the places get an extra row, without a slice, for each.
    rank_count = len(main_thread)
    places = _Places.concat([places, _Places.of(rank=np.arange(rank_count), device=_HOST, thread=main_thread)])
    is_other_thread = (places.device == _HOST) & (places.thread != main_thread[places.rank])
    lane = group_ids(places.rank, places.device, is_other_thread, places.thread)  # a number for each thread and stream

    # An outer slice must come before the slices inside it.
    slice_lane = lane[: len(slices)]
    order = np.lexsort((slices.category, -slices.end, slices.start, slice_lane))
    slices = slices.but(track=slice_lane)[order]
    place_of_row = np.append(order, np.arange(len(slices), len(places)))
    level = np.append(_overlap_levels(slices), np.zeros(rank_count, np.int64))
    track = group_ids(lane[place_of_row], level)

    example_rows = group_max(track, np.arange(len(track)), group_count(track))
    tracks = [_described_track(places, place_of_row[row], level[row], main_thread) for row in example_rows]
    slice_track = track[: len(slices)]
    return tracks, slices.but(track=slice_track)[np.argsort(slice_track, kind="stable")]


def _described_track(places: _Places, row: int, level: int, main_thread: Array) -> Track:
    """Return the track for one of the places, at one of the levels of `_overlap_levels`."""
    rank = int(places.rank[row])
    thread = places.thread[row]
    on_gpu = bool(places.device[row] != _HOST)
    if on_gpu:
        name = f"GPU stream {thread}"
    elif thread == main_thread[rank]:
        name = "main thread"
    else:
        name = f"thread {thread}"
    if level:
        name += f", overlapping ({level})"
    return Track(rank, name, on_gpu, int(thread), int(places.device[row]))


def _whole_collectives(analysed: AnalysedTrace) -> Array:
    """Return the completed transfers that are part of a collective in which all members with a report were found."""
    trace = analysed.trace
    transfers = trace.events.transfers
    instance = analysed.matches.collectives.instance
    members_found = pick(np.bincount(instance[instance >= 0]), instance, 0)
    members_expected = pick(np.bincount(trace.member_keys // trace.size), transfers.comm)
    return np.flatnonzero((members_found == members_expected) & (transfers.done >= 0))


def _overlap_levels(slices: Slices) -> Array:
    """Return 0 for each slice that nests, and for each other slice the number of an extra track, from 1.

    NVTX's start/end ranges need not nest. The slices on one extra track do not overlap at all.
    """
    level = for_rows(_mark_crossing, len(slices))(slices.track, slices.start, slices.end, slices.call >= 0)
    track = -1
    extra_tracks: list[tuple[int, int]] = []  # a heap of the time from which each is free, and its level
    for row in np.flatnonzero(level).tolist():
        if slices.track[row] != track:
            track = slices.track[row]
            extra_tracks = []
        if extra_tracks and extra_tracks[0][0] <= slices.start[row]:
            _, level[row] = heapq.heappop(extra_tracks)
        else:
            level[row] = len(extra_tracks) + 1
        heapq.heappush(extra_tracks, (slices.end[row], level[row]))
    return level


def _mark_crossing(track: Array, start: Array, end: Array, is_call: Array) -> Array:
    """Return 1 for each slice that must leave its track so that the rest nest, and otherwise 0.

    Of two slices that cross, the later one leaves, unless it is a call: a viewer expects calls on their own thread.
    """
    crossing = np.zeros(len(track), np.int64)
    open_slices = np.empty(len(track), np.int64)  # a stack, with the innermost slice on top
    depth = 0
    for row in range(len(track)):
        while depth:
            innermost = open_slices[depth - 1]
            if track[innermost] == track[row] and end[innermost] > start[row]:
                break
            depth -= 1
        if is_call[row]:
            while depth and end[open_slices[depth - 1]] < end[row]:
                depth -= 1
                crossing[open_slices[depth]] = 1
        if depth and end[open_slices[depth - 1]] < end[row]:
            crossing[row] = 1
        else:
            open_slices[depth] = row
            depth += 1
    return crossing


def _edges_in_order(track: Array, start: Array, end: Array) -> Array:
    """Return the edges of sorted slices that nest, for each track in turn and in order of time."""
    count = len(track)
    edges = np.empty(2 * count, np.int64)
    written = 0
    open_slices = np.empty(count, np.int64)  # a stack, with the innermost slice on top
    depth = 0
    for row in range(count + 1):  # the extra round ends the slices that are still open
        while depth:
            innermost = open_slices[depth - 1]
            if row < count and track[innermost] == track[row] and end[innermost] > start[row]:
                break
            edges[written] = 2 * innermost + 1
            written += 1
            depth -= 1
        if row < count:
            edges[written] = 2 * row
            written += 1
            open_slices[depth] = row
            depth += 1
    return edges
