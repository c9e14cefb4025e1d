"""Compute the data of the page's timeline, which page/timeline.js draws.

A long run has too many events for a page. The page then keeps single events only in the "detail", a stretch of time
around one typical wait. For the rest of the run it keeps the share of each state in each slice of time.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import covered, group_count, group_ids, group_max, group_sum, rows_in
from mpiprof.columnar.table import Array
from mpiprof.reports.html.lane_steps import Doing, LaneSteps, lane_steps, lanes_per_rank
from mpiprof.reports.html.typical_waits import Focus, typical_wait, typical_wait_of
from mpiprof.results.timeline import Cause
from mpiprof.trace.merged import RankChunk

# Together these four limits keep the page under 15 MB.
MOST_EVENTS = 400_000
MOST_MESSAGES = 80_000
MOST_PATH_STEPS = 30_000
MOST_CELLS = 150_000  # lanes times slices of time

_MOST_SLICES = 2000
_MOST_LABELS = 1000
_LONGEST_LABEL = 120
_MOST_TICKS = 4_000_000_000  # the detail's times are stored as ticks, which must fit in 32 bits
_FULL_SHARE = 255  # a share is stored in one byte

_NO_NAME = -1
_NAME_LEFT_OUT = -2


class _Span(NamedTuple):
    """A stretch of time, in nanoseconds."""

    begin: int
    end: int

    @property
    def tick_ns(self) -> int:
        """The shortest unit in which all times of the span fit in 32 bits."""
        return math.ceil((self.end - self.begin) / _MOST_TICKS)

    def ticks(self, times: Array) -> Array:
        """Convert times to ticks from the span's start. A time outside the span moves to its edge."""
        return ((np.clip(times, self.begin, self.end) - self.begin) // self.tick_ns).astype(np.uint32)


class _Lanes:
    """The steps of all lanes within the window, which can be read chunk by chunk."""

    def __init__(self, analysed: AnalysedTrace) -> None:
        self.per_rank = lanes_per_rank(analysed)
        self.count = analysed.trace.size * self.per_rank
        by_chunk = analysed.trace.each_chunk(lambda chunk: lane_steps(analysed, chunk).between(*analysed.extent))
        self._steps = scratch.stacked(LaneSteps, by_chunk)

    def numbers_of(self, chunk: RankChunk) -> slice:
        return slice(chunk.ranks.start * self.per_rank, chunk.ranks.stop * self.per_rank)

    def steps_of(self, chunk: RankChunk) -> LaneSteps:
        return self._steps[rows_in(self._steps.lane, self.numbers_of(chunk))]


def timeline_chart(analysed: AnalysedTrace, step_ns: int, causes: Sequence[Cause], first_leads: bool) -> dict[str, Any]:
    """Return the timeline's data. `first_leads` says that the answer, and so the timeline, opens with a cause."""
    trace = analysed.trace
    lanes = _Lanes(analysed)
    leading = typical_wait_of(analysed, causes[0], step_ns, analysed.extent) if first_leads else None
    focus = leading or typical_wait(analysed, step_ns)
    middle = (focus.begin + focus.end) // 2
    detail = _detail_around(analysed, lanes, middle)
    focus_of_cause = [leading] if first_leads else []
    focus_of_cause += [typical_wait_of(analysed, cause, step_ns, detail) for cause in causes[len(focus_of_cause) :]]
    steps = LaneSteps.concat(list(trace.each_chunk(lambda chunk: lanes.steps_of(chunk).between(*detail))))
    label_of_step, labels = _labels(analysed, steps, detail.end)
    shares = None
    if detail != analysed.extent:
        shares = np.concatenate(list(trace.each_chunk(lambda chunk: _state_shares(analysed, lanes, chunk))))

    def seconds(time: int) -> float:
        return (time - analysed.extent[0]) / 1e9

    def view(focus: Focus) -> dict[str, Any]:
        waiting_at = None if focus.waiting_at is None else seconds(focus.waiting_at)
        return focus._asdict() | {"begin": seconds(focus.begin), "end": seconds(focus.end), "waiting_at": waiting_at}

    return {
        "lanes_per_rank": lanes.per_rank,
        "focus": view(focus),
        "causes": [view(of_cause) if of_cause else None for of_cause in focus_of_cause],
        "detail": {"begin": seconds(detail.begin), "end": seconds(detail.end), "tick": detail.tick_ns / 1e9},
        "first": np.searchsorted(steps.lane, np.arange(lanes.count + 1)).astype(np.uint32),  # each lane's first step
        "events": detail.ticks(steps.start),
        "label": label_of_step.astype(np.uint16),
        "labels": labels,
        "shares": shares,
        "messages": _message_arrows(analysed, lanes, detail),
        "path": _critical_path(analysed, middle),
    }


def _detail_around(analysed: AnalysedTrace, lanes: _Lanes, middle: int) -> _Span:
    """Return the stretch of time around the middle whose steps and messages all fit on the page."""
    trace = analysed.trace

    def send_times(chunk: RankChunk) -> Array:
        sends, _ = analysed.messages_to(chunk)
        return trace.events.calls.start.take(trace.events.transfers.posted.take(sends))

    step_starts = trace.each_chunk(lambda chunk: lanes.steps_of(chunk).start)
    span = _narrowed(_Span(*analysed.extent), step_starts, middle, MOST_EVENTS)
    return _narrowed(span, trace.each_chunk(send_times), middle, MOST_MESSAGES)


def _narrowed(span: _Span, times_by_chunk: Iterable[Array], middle: int, most: int) -> _Span:
    """Narrow a span around the middle, until it holds no more than `most` of the times."""
    times = _times_near(span, times_by_chunk, middle, most)
    if len(times) <= most:
        return span
    times = np.sort(times)
    first = int(np.clip(np.searchsorted(times, middle) - most // 2, 0, len(times) - most - 1))
    begin = int(times[first]) if first else span.begin
    end = max(int(times[first + most]), int(times[first]) + 1)
    return _Span(begin, end)


def _times_near(span: _Span, times_by_chunk: Iterable[Array], middle: int, most: int) -> Array:
    """Collect the times within the span. To save memory, only the nearest `most` on each side are sure to be kept."""
    times = np.zeros(0, np.int64)
    earliest = span.begin
    latest = span.end - 1
    for chunk_times in times_by_chunk:
        times = np.append(times, chunk_times[(chunk_times >= earliest) & (chunk_times <= latest)])
        if len(times) > 4 * most:  # thinning them out takes a sort, so let them pile up first
            times.sort()
            place = int(np.searchsorted(times, middle))
            first = place - most - 2
            stop = place + most + 2
            if first > 0:
                earliest = times[first]
            if stop < len(times):
                latest = times[stop]
            times = times[max(first, 0) : stop]
    return times


def _message_arrows(analysed: AnalysedTrace, lanes: _Lanes, detail: _Span) -> dict[str, Array]:
    """Return the size of each message that lies within the detail, and the lanes and times of both its ends."""
    calls = analysed.trace.events.calls
    transfers = analysed.trace.events.transfers

    def within_detail(chunk: RankChunk) -> tuple[Array, Array]:
        sends, receives = analysed.messages_to(chunk)
        sent_at = calls.start[transfers.posted[sends]]
        received_at = calls.end[transfers.done[receives]]
        is_within = (sent_at >= detail.begin) & (sent_at < detail.end) & (received_at <= detail.end)
        return sends[is_within], receives[is_within]

    def lane_of(call: Array) -> Array:
        is_on_gpu = calls.gpu_op[call] >= 0
        return (calls.rank[call] * lanes.per_rank + is_on_gpu).astype(np.uint32)

    sends, receives = scratch.joined_pairs(analysed.trace.each_chunk(within_detail), np.int64)
    sending = transfers.posted[sends]
    receiving = transfers.done[receives]
    return {
        "from": lane_of(sending),
        "to": lane_of(receiving),
        "sent": detail.ticks(calls.start[sending]),
        "received": detail.ticks(calls.end[receiving]),
        "size": transfers.size[sends].astype(np.float32),  # negative if unknown
    }


def _critical_path(analysed: AnalysedTrace, middle: int) -> dict[str, Any]:
    """Return the critical path's stays on ranks. Of a long path, only the stays around the middle are kept."""
    rank, start, end = analysed.path_pieces()
    centred_first = int(np.searchsorted(start, middle)) - MOST_PATH_STEPS // 2
    first = max(min(centred_first, len(rank) - MOST_PATH_STEPS), 0)
    kept = slice(first, first + MOST_PATH_STEPS)
    return {
        "rank": rank[kept].astype(np.uint32),
        "start": (start[kept] - analysed.extent[0]) / 1e9,
        "end": (end[kept] - analysed.extent[0]) / 1e9,
        "whole": len(rank) <= MOST_PATH_STEPS,
    }


def _labels(analysed: AnalysedTrace, steps: LaneSteps, end: int) -> tuple[Array, list[tuple[int, str]]]:
    """Return each step's label as a number, and each label's state and text.

    Only the names that take the most time are kept.
    """
    name = np.where(steps.doing == Doing.NOTHING, _NO_NAME, steps.name)
    time_by_name = group_sum(name + 1, steps.ends(end) - steps.start, 1)  # shifted by one, to make room for _NO_NAME
    kept_names = np.argsort(-time_by_name, kind="stable")[:_MOST_LABELS] - 1
    name = np.where(np.isin(name, kept_names) | (name == _NO_NAME), name, _NAME_LEFT_OUT)

    def text_of(name: int) -> str:
        if name == _NO_NAME:
            return ""
        if name == _NAME_LEFT_OUT:
            return "(name left out)"
        return analysed.trace.events.names[name][:_LONGEST_LABEL]

    label = group_ids(steps.doing, name)
    example_steps = group_max(label, np.arange(len(label)), group_count(label))
    return label, [(int(steps.doing[step]), text_of(name[step])) for step in example_steps]


def _state_shares(analysed: AnalysedTrace, lanes: _Lanes, chunk: RankChunk) -> Array:
    """Return the share of each state in 255ths, as a flat array in the order of lane, slice of time and state."""
    axis = analysed.timeline.axis  # here it lays lanes end to end, in the place of ranks
    steps = lanes.steps_of(chunk)
    step_ends = steps.ends(analysed.extent[1])

    slice_count = int(np.clip(MOST_CELLS // lanes.count, 1, _MOST_SLICES))
    edges = np.linspace(*analysed.extent, slice_count + 1).astype(np.int64)
    numbers = lanes.numbers_of(chunk)
    edges_by_lane = axis.at(np.arange(numbers.start, numbers.stop)[:, None], edges)
    slice_starts = edges_by_lane[:, :-1].ravel()
    slice_ends = edges_by_lane[:, 1:].ravel()

    shares = []
    for doing in range(Doing.NOTHING):  # NOTHING is the last state, and has the share that remains
        rows = steps.doing == doing
        starts = axis.at(steps.lane[rows], steps.start[rows])
        ends = axis.at(steps.lane[rows], step_ends[rows])
        shares.append(covered(starts, ends, slice_starts, slice_ends) / np.maximum(slice_ends - slice_starts, 1))
    return np.round(_FULL_SHARE * np.stack(shares, axis=1)).astype(np.uint8).ravel()
