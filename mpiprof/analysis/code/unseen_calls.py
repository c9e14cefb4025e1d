"""Find the time that ranks spend in MPI calls which their traces lack. The timeline shows that time as work.

There are two signs of it: samples inside the MPI library outside any traced call, and a row of sleeps that ends in a
receive, which is how a polling loop looks. Ranks whose tool sees every call are not examined.
"""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.code.untraced_paths import UntracedPaths, find_untraced_paths
from mpiprof.analysis.code.work_samples import working_threads
from mpiprof.analysis.thresholds import blind_spots as thresholds
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar import parallel
from mpiprof.columnar.arrays import containing, count_up_to, covered, group_sum, pick, union
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace import operations
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace
from mpiprof.trace.mpi_symbols import is_poll, is_probe

POLLING_LOOP = "a polling loop that sleeps"

_SLEEPS = ("sleep", "usleep", "nanosleep", "clock_nanosleep", "sched_yield")
_RECEIVES = ("MPI_Recv", "MPI_Mrecv", "MPI_Imrecv")


@dataclass(frozen=True)
class UnseenSpans(Table):
    """Stretches of the ranks' working threads that lie in untraced calls. Times are on the flat axis."""

    start: Array = column(np.int64)
    end: Array = column(np.int64)
    call: Array = column(np.int32)  # an index into `UnseenCalls.names`
    # A span ends with its segment. A sample in a short segment stands for this much more, in similar segments.
    cut_off: Array = column(np.int64, 0)


@dataclass(frozen=True)
class UnseenCalls:
    """The untraced calls of a run, as far as samples and sleeps show them."""

    names: list[str]
    spans: UnseenSpans
    traced_calls: set[str]  # the names of the MPI calls that the trace does have

    def time_by_rank(self, window: Window, ranks: int, call: int | None = None) -> Array:
        """Return each rank's nanoseconds in one of the calls, or in any of them."""
        spans = self.spans if call is None else self.spans[self.spans.call == call]
        inside = spans[containing(window.starts, window.ends, spans.start) >= 0]
        cut_off_ns = group_sum(inside.start // window.axis.span, inside.cut_off, ranks)
        return time_in_window(*union(spans.start, spans.end), window, ranks) + cut_off_ns


def time_in_window(starts: Array, ends: Array, window: Window, ranks: int) -> Array:
    """Return for each rank how much of its window some disjoint intervals on the flat axis cover."""
    return group_sum(starts // window.axis.span, covered(window.starts, window.ends, starts, ends), ranks)


def work_segments(timeline: Timeline, spans: Spans) -> Array:
    """Return the segment in which each span begins, or -1 if its rank is in a traced call then."""
    segment = count_up_to(timeline.bounds, timeline.axis.at(spans.rank, spans.start)) - 1
    kind = timeline.activities.kind[timeline.segments.activity[segment]]
    return np.where((kind == Kind.REGION) | (kind == Kind.GAP), segment, -1)


def find_unseen_calls(trace: Trace, timeline: Timeline) -> UnseenCalls:
    """Return the time in untraced calls."""
    traced_calls = _traced_calls(trace)
    is_blind = np.array([not rank.coverage.sees_all_waits for rank in trace.ranks])
    if not is_blind.any() or not traced_calls:
        return UnseenCalls([], UnseenSpans.of(), traced_calls)
    # No span has the thread -1, so the ranks that see every call are passed over.
    threads = np.where(is_blind, working_threads(trace, timeline), -1)
    paths = find_untraced_paths(trace.events.call_paths, traced_calls)
    sampled = _sampled_calls(trace, timeline, paths, threads)

    is_sampled_poll = np.array([is_poll(name) for name in paths.names], bool)[sampled.call]
    was_seen_polling = np.bincount(sampled.start[is_sampled_poll] // timeline.axis.span, minlength=trace.size) > 0
    starts, ends = _polling_sleeps(trace, timeline, _sleeps(trace, threads, was_seen_polling))
    asleep = UnseenSpans.of(start=starts, end=ends, call=len(paths.names))
    return UnseenCalls([*paths.names, POLLING_LOOP], UnseenSpans.concat([sampled, asleep]), traced_calls)


def _traced_calls(trace: Trace) -> set[str]:
    names = trace.events.names
    name_column = trace.events.calls.name
    is_called = np.zeros(len(names) + 1, bool)
    for called in trace.each_chunk(lambda chunk: np.flatnonzero(np.bincount(name_column[chunk.calls]))):
        is_called[called] = True
    return {names[name] for name in np.flatnonzero(is_called).tolist() if operations.is_mpi(names[name])}


def _sampled_calls(trace: Trace, timeline: Timeline, paths: UntracedPaths, threads: Array) -> UnseenSpans:
    """Return a span for each sample that is inside MPI while its rank is in no traced call."""
    if not paths.names:
        return UnseenSpans.of()

    def spans_in(rows: slice) -> UnseenSpans:
        samples = trace.events.samples[rows]
        samples = samples[samples.thread == threads[samples.rank]]
        segment = work_segments(timeline, samples)
        call = np.where(segment >= 0, paths.call[samples.path], -1)
        start, end = timeline.axis.intervals(samples)

        # A rank that spins in MPI is still waiting while it is off its core.
        goes_on = (call[1:] >= 0) & (segment[1:] == segment[:-1])
        goes_on &= np.diff(start) <= thresholds.MAX_TIME_BETWEEN_SAMPLES_NS
        end = np.append(np.where(goes_on, start[1:], end[:-1]), end[-1:])
        cut_off = np.maximum(end - timeline.bounds[segment + 1], 0)
        return UnseenSpans.of(start=start, end=end - cut_off, call=call, cut_off=cut_off)[call >= 0]

    parts = parallel.in_threads(spans_in, parallel.stretches(len(trace.events.samples)))
    return UnseenSpans.concat([UnseenSpans.of(), *parts])


def _sleeps(trace: Trace, threads: Array, was_seen_polling: Array) -> Spans:
    """Return the sleeps of the working threads that may poll."""
    events = trace.events
    coverages = [rank.coverage for rank in trace.ranks]
    is_known_to_poll = was_seen_polling | [any(map(is_poll, coverage.missed_imports)) for coverage in coverages]
    may_poll = is_known_to_poll | [not coverage.knows_imports for coverage in coverages]
    os_calls = events.os_calls[events.names.map(lambda name: name in _SLEEPS)[events.os_calls.name]]
    os_calls = os_calls[may_poll[os_calls.rank] & (os_calls.thread == threads[os_calls.rank])]

    # Where OS calls were not traced, a sleep shows only as time off the core. That is too weak a sign by itself.
    counts_off_core = is_known_to_poll & (np.diff(trace.first_rows["os_calls"]) == 0)
    if not counts_off_core.any():
        return os_calls
    off_core = events.off_core
    off_core = off_core[counts_off_core[off_core.rank] & (off_core.thread == threads[off_core.rank])]
    return Spans.concat([os_calls, Spans.of(rank=off_core.rank, start=off_core.start, end=off_core.end)])


def _polling_sleeps(trace: Trace, timeline: Timeline, sleeps: Spans) -> tuple[Array, Array]:
    """Return the starts and ends of the rows of sleeps that end in a receive, a probe or a test."""
    segment = work_segments(timeline, sleeps)
    sleeps = sleeps[segment >= 0]
    segment = segment[segment >= 0]
    start, end = timeline.axis.intervals(sleeps)
    if len(sleeps) == 0:
        return start, end

    # A gap is known by the call before it.
    steps, gap, counts = np.unique(timeline.segments.step[segment], return_inverse=True, return_counts=True)
    first_start = np.full(len(steps), start.max())
    np.minimum.at(first_start, gap, start)
    last_end = np.zeros(len(steps), np.int64)
    np.maximum.at(last_end, gap, end)
    asleep_ns = group_sum(gap, sleeps.duration, len(steps))

    calls = trace.events.calls
    next_call = pick(timeline.host_calls, np.where(steps + 1 < len(timeline.host_calls), steps + 1, -1))
    ends_polling = trace.events.names.map(lambda name: name in _RECEIVES or is_poll(name) or is_probe(name))
    is_loop = ends_polling[pick(calls.name, next_call)]
    is_loop &= pick(calls.rank, next_call) == first_start // timeline.axis.span
    is_loop &= counts >= thresholds.MIN_SLEEPS_OF_POLLING_LOOP
    is_loop &= asleep_ns >= thresholds.MIN_ASLEEP_SHARE_OF_POLLING_LOOP * (last_end - first_start)
    # Only the sleeps count, since real work may lie between them.
    return start[is_loop[gap]], end[is_loop[gap]]
