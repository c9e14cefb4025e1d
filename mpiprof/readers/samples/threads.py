"""Combine what a tool recorded of one thread into samples that add up to the thread's time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import nearest, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.samples import timing
from mpiprof.readers.samples.below_python import NativeCalls
from mpiprof.readers.samples.timing import Intervals
from mpiprof.trace.call_paths import NO_PATH
from mpiprof.trace.events import Samples

# Shorter times off the core count as running. A profiler's own threads cause many of them.
SHORTEST_OFF_CORE_NS = 100_000
_PYTHON_SHARE = 0.5  # a thread with less Python than this is a compiled program's, which calls Python now and then


@dataclass(frozen=True)
class ThreadRecord:
    """What was recorded of one thread. Each table is sorted by start."""

    thread: int
    # The main thread, or one that calls MPI or has ranges. The others only help, and their idle time is of no interest.
    leads: bool
    cpu_samples: Samples  # each lasts one sampling period
    python_stacks: Samples  # taken by the wall clock; they have no length
    os_calls: Samples  # none overlaps another
    scheduled_out: Intervals | None  # None: scheduling was not recorded


class ThreadTime(NamedTuple):
    """A thread's time. No moment counts in both tables."""

    samples: Samples
    off_core: Samples


def split_time(record: ThreadRecord, native_calls: NativeCalls | None) -> ThreadTime:
    """Return a thread's samples and its time off the core. `native_calls` is needed if it has Python stacks."""
    if native_calls and len(record.os_calls):
        # Each Python sample causes such a wait. On a busy node it is long, and the sampled line is not to blame.
        record = replace(record, os_calls=record.os_calls[~native_calls.hands_over_gil(record.os_calls.path)])
    in_os_call = Intervals(record.os_calls.start, record.os_calls.end)
    scheduled_out = record.scheduled_out or Intervals.none()
    off_core = scheduled_out.at_least(SHORTEST_OFF_CORE_NS).without(in_os_call).at_least(SHORTEST_OFF_CORE_NS)
    if native_calls and _is_python_thread(record, native_calls):
        samples = _python_samples(record, off_core, native_calls)
        places = record.python_stacks
    else:
        samples = _native_samples(record, off_core)
        places = record.cpu_samples
    if not record.leads:
        return ThreadTime(samples[~samples.blocked], Samples.of())
    return ThreadTime(samples, off_core_samples(record.thread, off_core, places))


def off_core_samples(thread: int, off_core: Intervals, samples: Samples) -> Samples:
    """Return the times off the core, each with the path of the thread's nearest sample."""
    if len(off_core.start) == 0:
        return Samples.of()
    middles = (off_core.start + off_core.end) // 2
    path = samples.path[nearest(samples.start, middles)] if len(samples) else NO_PATH
    return Samples.of(thread=thread, start=off_core.start, end=off_core.end, path=path)


def wall_clock_samples(stacks: Samples, off_core: Intervals) -> Samples:
    """Give each of a thread's stacks the time until the next, without the time off the core."""
    period_ns = timing.usual_period(stacks.start)
    times, rows = timing.fill_gaps(stacks.start, period_ns)
    return stacks[rows].but(start=times, end=times + timing.time_until_next(times, off_core, period_ns))


def _native_samples(record: ThreadRecord, off_core: Intervals) -> Samples:
    running = record.cpu_samples
    blocked = Samples.of()
    if record.leads:
        calls = record.os_calls
        rows, pieces = timing.cut_into_pieces(calls.start, calls.end, timing.BLOCKED_PIECE_NS)
        blocked = calls[rows].but(start=pieces.start, end=pieces.end, blocked=True)
        in_os_call = Intervals(calls.start, calls.end)
        running = running[in_os_call.holding(running.start) < 0]
        left_out = off_core.joined_with(in_os_call)
    else:
        left_out = record.scheduled_out or Intervals.none()
    # The period may be in cycles, and samples in the kernel are dropped. So the time on the core is shared out.
    if len(running) and record.scheduled_out is not None:
        time_ns = timing.time_until_next(running.start, left_out, int(running.duration[-1]))
        running = running.but(end=running.start + np.minimum(time_ns, timing.LONGEST_SAMPLE_NS))
    return Samples.concat([running, blocked])


def _is_python_thread(record: ThreadRecord, native_calls: NativeCalls) -> bool:
    times = record.python_stacks.start
    if len(times) < 2:
        return False
    if len(record.cpu_samples) == 0 or native_calls.share_in_python(record.cpu_samples.path) >= _PYTHON_SHARE:
        return True
    # The native stacks may be cut short before they reach the interpreter.
    lifetime_ns = max(times[-1], record.cpu_samples.start[-1]) - min(times[0], record.cpu_samples.start[0])
    return bool(len(times) * timing.usual_period(times) >= _PYTHON_SHARE * lifetime_ns)


def _python_samples(record: ThreadRecord, off_core: Intervals, native_calls: NativeCalls) -> Samples:
    samples = wall_clock_samples(record.python_stacks, off_core)
    os_call = _os_call_of(samples, Intervals(record.os_calls.start, record.os_calls.end))
    running_in = native_calls.running_at(samples.start, samples.path, record.cpu_samples)
    native_path = np.where(os_call >= 0, pick(record.os_calls.path, os_call), running_in)
    blocked = os_call >= 0
    # That wait is for a thread that does this line's work.
    is_handed_on = native_calls.hands_work_on(samples.path) & blocked
    native_path = np.where(is_handed_on, NO_PATH, native_path)
    samples = samples.but(path=native_calls.appended(samples.path, native_path), blocked=blocked & ~is_handed_on)

    # Before Python starts and after it has ended, as in mpi4py's MPI_Finalize, there are only native stacks.
    native = _native_samples(record, off_core)
    is_outside = (native.end <= samples.start[0]) | (native.start >= samples.end[-1])
    outside = native[is_outside]
    outside = outside.but(path=native_calls.without_interpreter(outside.path))
    return Samples.concat([samples[samples.duration > 0], outside])


def _os_call_of(samples: Samples, os_calls: Intervals) -> Array:
    """Return the OS call in which each Python sample is blocked, or -1.

    The moment of the sample is no fair test, since the thread is then waiting for the sampler to give the GIL back.
    So the test is made halfway to the next sample, and counts if the call cannot belong to another line.
    """
    halfway = (samples.start + np.append(samples.start[1:], samples.end[-1])) // 2
    os_call = os_calls.holding(halfway)
    line_stays = np.append(samples.path[1:] == samples.path[:-1], False)
    return np.where(line_stays | (os_calls.holding(samples.start) == os_call), os_call, -1)
