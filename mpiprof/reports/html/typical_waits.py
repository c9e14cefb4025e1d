"""Choose the moments at which the timeline shows the causes: for each, a typical wait that it is blamed for."""

from typing import Any, NamedTuple

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.code.call_tree import Function
from mpiprof.analysis.delay.delay_costs import BlamedPieces
from mpiprof.analysis.delay.wait_intervals import WaitIntervals
from mpiprof.analysis.timeline.activities import Kind, Pieces
from mpiprof.columnar.arrays import find, group_sum, pick, rows_in
from mpiprof.columnar.table import Array
from mpiprof.results.code import Code
from mpiprof.results.timeline import Cause, Phase

_COSTLY_SHARE = 0.8  # the costly ones are the costliest that make up this share of the whole cost
_MOST_RANKS_SEARCHED = 8  # of a cause's late ranks
_NEARLY_LONGEST_SHARE = 0.5  # of the waits for one delay, those that are this long against the longest will do


class Focus(NamedTuple):
    """A stretch of time for the timeline to show, and the wait in its middle. Times are nanoseconds."""

    begin: int
    end: int
    # These are None if no rank waits. The ranks are indices into the trace's ranks.
    late_rank: int | None = None
    waiting_rank: int | None = None
    waiting_at: int | None = None


def typical_wait(analysed: AnalysedTrace, step_ns: int) -> Focus:
    """Return a few steps around a typical one of the costly waits, if possible in the main loop."""
    waits = analysed.delay_costs.intervals
    cost = waits.cost
    if loop := analysed.loop:
        cost = _narrowed(cost, (waits.start >= loop.start) & (waits.end <= loop.end))
    if not cost.any():
        return _around(analysed, sum(analysed.extent) // 2, step_ns)
    row = _typical_row(cost, waits.start, waits.end, step_ns, analysed.extent)
    return _focus_on(analysed, waits[row : row + 1], step_ns)


def typical_wait_of(analysed: AnalysedTrace, cause: Cause, step_ns: int, preferred: tuple[int, int]) -> Focus | None:
    """Return a few steps around a wait that a cause is blamed for, if possible within the preferred span of time."""
    searched = cause.ranks[:_MOST_RANKS_SEARCHED]
    ranks = [index for index, rank in enumerate(analysed.trace.ranks) if rank.number in searched]
    blamed = _blamed_pieces(analysed, ranks)
    numbers = blamed.number
    if len(numbers) == 0:
        return None
    pieces = analysed.timeline.pieces(numbers)
    cost = _narrowed(blamed.cost, _is_in_phase(analysed, pieces, cause.phase))
    cost = _narrowed(cost, _is_in_place(analysed, pieces, cause))
    if cause.code and not cause.on_gpu:
        time_in_function = _time_in_function(analysed, ranks, numbers, cause.code)
        cost = _narrowed(cost, np.minimum(time_in_function / np.maximum(pieces.duration, 1), 1))
    row = _typical_row(cost, pieces.start, pieces.start + pieces.duration, step_ns, preferred)
    wait = _wait_for(analysed, pieces[row : row + 1])
    return _focus_on(analysed, wait, step_ns) if len(wait) else None


def _narrowed(cost: Array, share: Array) -> Array:
    """Return a share of each cost, unless that would leave nothing."""
    narrowed = cost * share
    return narrowed if narrowed.any() else cost


def _blamed_pieces(analysed: AnalysedTrace, ranks: list[int]) -> BlamedPieces:
    """Return these ranks' pieces of work that made another rank wait, sorted by their numbers."""
    timeline = analysed.timeline
    blamed = analysed.delay_costs.blamed
    first_op = len(timeline.segments)
    on_hosts = []
    on_gpus = []
    for rank in ranks:
        segments = rows_in(timeline.bounds, slice(rank * timeline.axis.span, (rank + 1) * timeline.axis.span))
        ops = rows_in(timeline.op_pieces.rank, slice(rank, rank + 1))
        on_hosts.append(blamed.among(segments))
        on_gpus.append(blamed.among(slice(first_op + ops.start, first_op + ops.stop)))
    return BlamedPieces.concat(on_hosts + on_gpus)


def _is_in_phase(analysed: AnalysedTrace, pieces: Pieces, phase: Phase | None) -> Array:
    loop = analysed.loop
    if loop is None or phase is None:
        return np.ones(len(pieces), bool)
    middle = pieces.start + pieces.duration // 2
    if phase is Phase.START_UP:
        return middle < loop.start
    if phase is Phase.TEAR_DOWN:
        return middle > loop.end
    return (middle >= loop.start) & (middle <= loop.end)


def _is_in_place(analysed: AnalysedTrace, pieces: Pieces, cause: Cause) -> Array:
    """Mark the pieces that are the cause's kernel, range or call, or else lie between its two calls."""
    timeline = analysed.timeline
    events = analysed.trace.events

    def is_named(names: Array, wanted: str) -> Array:
        return events.names.map(lambda name: name == wanted)[names]

    if cause.kernel:
        return is_named(pieces.gpu_name, cause.kernel)
    if cause.on_gpu:
        return pieces.gpu_name >= 0
    activities = timeline.activities[pieces.activity]
    is_gap = activities.kind == Kind.GAP
    if cause.calls_around and not cause.nvtx_range:
        next_step = np.where(pieces.step + 1 < len(timeline.host_calls), pieces.step + 1, -1)
        return is_gap & is_named(pick(events.calls.name, pick(timeline.host_calls, next_step)), cause.calls_around[1])
    return is_named(np.where(is_gap, -1, activities.name), cause.region)


def _time_in_function(analysed: AnalysedTrace, ranks: list[int], numbers: Array, code: Code) -> Array:
    """Return for each of the numbered pieces how much of it the samples put in a function or its callees."""
    paths = analysed.trace.events.call_paths
    wanted = Function(code.function, code.module)
    passes_function = [False] * (len(paths) + 1)  # the last is for NO_PATH
    for path, (caller, frame) in enumerate(zip(paths.callers, paths.frames, strict=True)):
        passes_function[path] = passes_function[caller] or Function.of(frame) == wanted
    is_wanted_path = np.array(passes_function)

    time = np.zeros(len(numbers))
    for rank in ranks:
        samples = analysed.code.samples[rows_in(analysed.code.samples.rank, slice(rank, rank + 1))]
        row = find(numbers, samples.segment)
        counts = (row >= 0) & is_wanted_path[samples.path]
        time += group_sum(row[counts], samples.time[counts], len(numbers))
    return time


def _typical_row(cost: Array, starts: Array, ends: Array, step_ns: int, preferred: tuple[int, int]) -> int:
    """Return the middle one, by cost, of the costly stretches of time."""
    order = np.argsort(-cost, kind="stable")
    costly = order[: np.searchsorted(np.cumsum(cost[order]), cost.sum() * _COSTLY_SHARE) + 1]
    middles = (starts[costly] + ends[costly]) // 2
    reaches = _reach(np.maximum(ends[costly] - starts[costly], step_ns))
    # Near the span's start or end the view would be cut, and the wait would no longer be in its middle.
    with_room = costly[np.minimum(middles - preferred[0], preferred[1] - middles) >= reaches]
    candidates = with_room if len(with_room) else costly
    return int(candidates[len(candidates) // 2])


def _wait_for(analysed: AnalysedTrace, piece: Pieces) -> WaitIntervals:
    """Return a long wait that one piece is blamed for, or none. A near rank's is best, since both are then in view."""
    waits = analysed.delay_costs.intervals
    piece_end = piece.start[0] + piece.duration[0]
    waits = waits[(waits.late == piece.rank[0]) & (waits.since < piece_end) & (waits.end > piece.start[0])]
    length = waits.end - waits.start
    waits = waits[length >= _NEARLY_LONGEST_SHARE * length.max(initial=0)]
    return waits[np.lexsort((waits.end, abs(waits.rank - waits.late)))[:1]]


def _focus_on(analysed: AnalysedTrace, wait: WaitIntervals, step_ns: int) -> Focus:
    """Return the view of a table's only wait."""
    start = int(wait.start[0])
    end = int(wait.end[0])
    middle = (start + end) // 2
    view = _around(analysed, middle, max(end - start, step_ns))
    return view._replace(late_rank=int(wait.late[0]), waiting_rank=int(wait.rank[0]), waiting_at=middle)


def _around(analysed: AnalysedTrace, middle: int, length_ns: int) -> Focus:
    """Return a view of three times this length, or of the whole run if the length is 0."""
    begin, end = analysed.extent
    reach = _reach(length_ns) or end - begin
    view_begin = min(max(middle - reach, begin), end - 1)
    return Focus(view_begin, max(min(middle + reach, end), view_begin + 1))


def _reach(length: Any) -> Any:
    """Return how far a view must reach to each side, to show three times this length (a number or an array)."""
    return length * 3 // 2
