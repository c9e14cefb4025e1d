"""Read the native stacks and the call sites that the PMPI library has recorded. Both are addresses until resolved."""

import functools
import itertools
import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import for_each_value, nearest
from mpiprof.columnar.table import Array
from mpiprof.readers.recorded_rows import Definitions, Kind
from mpiprof.readers.samples.missing_callers import with_missing_callers
from mpiprof.readers.samples.native_frames import is_interpreter, native_frame
from mpiprof.readers.samples.sample_names import with_names
from mpiprof.readers.samples.threads import ThreadRecord, ThreadTime, split_time
from mpiprof.readers.samples.timing import Intervals
from mpiprof.run.processes import FileStamp, Mapping, ProcessNotes
from mpiprof.trace.call_paths import NO_PATH, CallPaths, CodeAddress, Frame
from mpiprof.trace.events import Events, Samples

KINDS = (Kind.FRAME, Kind.CPU_SAMPLE, Kind.BLOCKED_SAMPLE, Kind.OFF_CORE)
_C_LIBRARY = re.compile(r"lib(c|pthread)[-.]")
_FARTHEST_NS = 4_000_000  # a native sample that is further from a Python sample says nothing about it


class RecordedCode:
    """Makes frames for the addresses of one process."""

    def __init__(self, definitions: Definitions, paths: CallPaths) -> None:
        self.paths = paths
        self._process = ProcessNotes()
        for item in definitions.values():
            if "binary" in item:
                stamp = FileStamp(item["bytes"], item["modified"]) if item["bytes"] >= 0 else None
                self._process.add(Mapping(item["start"], item["end"], item["offset"], str(item["binary"]), stamp))

    @property
    def mappings(self) -> tuple[Mapping, ...]:
        return tuple(self._process.mappings)

    def frame_at(self, address: int) -> Frame:
        mapping = self._process.mapping_at(address)
        if mapping is None:
            return Frame(None, None)
        return replace(native_frame(None, mapping.binary), unresolved=CodeAddress(mapping.binary, address))

    def site(self, address: int | None) -> int:
        """Return the path that has only the frame of a call's site."""
        return NO_PATH if address is None else self.paths.extend(NO_PATH, self.frame_at(address))

    def sampled_paths(self, frames: Array, samples: Array) -> Array:
        """Return the path of each sample. A whole stack loses the frames that only start its thread."""
        # Each frame's row has its number as `name`, its caller's as `peer`, and its address as `size`.
        frame_of = {number: (caller, address) for number, caller, address in frames[["name", "peer", "size"]].tolist()}
        frame_at = {address: self.frame_at(address) for address in np.unique(frames["size"]).tolist()}

        def path_of(key: int) -> int:
            number, is_whole = divmod(key, 2)
            stack = []  # the innermost frame first
            while number >= 0:
                caller, address = frame_of[number]
                stack.append(frame_at[address])
                number = min(caller, number - 1)  # a damaged file must not make a loop
            if is_whole and len(stack) > 1:
                stack.pop()
                while len(stack) > 1 and _C_LIBRARY.match(stack[-1].module or ""):
                    stack.pop()
            return self.paths.add(reversed(stack))

        return for_each_value(2 * samples["name"].astype(np.int64) + samples["tag"], path_of)


class NativeSamples(NamedTuple):
    """What the PMPI library's sampler has recorded of a rank."""

    times: dict[int, ThreadTime]  # by thread
    is_forbidden: bool  # the node allows no perf events, so only blocked threads were seen
    preempted_ns: int | None
    note: str | None  # why some threads have no CPU samples


class Threads(NamedTuple):
    """The ids of a rank's threads that need a treatment of their own."""

    main: int
    leading: Collection[int]  # those that call MPI or have ranges


def read_native_samples(rows: Array, definitions: Definitions, code: RecordedCode, threads: Threads) -> NativeSamples:
    """Convert the rows of the KINDS."""
    period_ns = next((item["sample_period_ns"] for item in definitions.values() if "sample_period_ns" in item), None)
    if period_ns is None:
        return NativeSamples({}, False, None, None)
    stacks = rows[np.isin(rows["kind"], (Kind.CPU_SAMPLE, Kind.BLOCKED_SAMPLE))]
    samples = Samples.of(
        thread=stacks["thread"],
        start=stacks["start"],
        end=stacks["start"] + period_ns,
        path=code.sampled_paths(rows[rows["kind"] == Kind.FRAME], stacks),
        blocked=stacks["kind"] == Kind.BLOCKED_SAMPLE,
    )
    off_core = rows[rows["kind"] == Kind.OFF_CORE]
    times = {}
    for thread in np.unique(samples.thread).tolist():
        leads = thread == threads.main or thread in threads.leading
        times[thread] = _thread_time(samples[samples.thread == thread], off_core[off_core["thread"] == thread], leads)

    has_cpu_samples = bool((rows["kind"] == Kind.CPU_SAMPLE).any())
    error = next((item["perf_error"] for item in definitions.values() if "perf_error" in item), None)
    note = None
    if error is not None and has_cpu_samples:
        note = f"some threads could not be sampled ({os.strerror(error)}). A higher `ulimit -l` allows more."
    if error is not None and not has_cpu_samples:
        return NativeSamples(times, True, None, None)
    preempted = off_core[(off_core["thread"] == threads.main) & (off_core["tag"] != 0)]
    return NativeSamples(times, False, int((preempted["end"] - preempted["start"]).sum()), note)


def _thread_time(samples: Samples, off_core: Array, leads: bool) -> ThreadTime:
    """Combine one thread's samples with its times off the core, whose `tag` says whether it was preempted."""
    samples = samples[np.argsort(samples.start, kind="stable")]
    off_core = off_core[np.argsort(off_core["start"], kind="stable")]
    start = np.maximum(off_core["start"], np.maximum.accumulate(np.append(0, off_core["end"]))[:-1])
    end = np.maximum(off_core["end"], start)
    thread = int(samples.thread[0])

    # The sampler sees the stacks of all long sleeps, but of only some short ones. The others take the nearest.
    sightings = samples[samples.blocked]
    sleeps = Samples.of()
    if len(sightings):
        slept = (off_core["tag"] == 0) & (end > start)
        path = _paths_of_sleeps(Intervals(start[slept], end[slept]), sightings)
        sleeps = Samples.of(thread=thread, start=start[slept], end=end[slept], path=path, blocked=True)
    record = ThreadRecord(
        thread=thread,
        leads=leads,
        cpu_samples=samples[~samples.blocked],
        python_stacks=Samples.of(),
        os_calls=sleeps,
        scheduled_out=Intervals(start, end),
    )
    return split_time(record, None)


def _paths_of_sleeps(sleeps: Intervals, sightings: Samples) -> Array:
    """Return for each sleep the path that was seen during it, or else the nearest in time."""
    path = sightings.path[nearest(sightings.start, (sleeps.start + sleeps.end) // 2)]
    if len(path) == 0:
        return path
    holder = sleeps.holding(sightings.start)
    path[holder[holder >= 0]] = sightings.path[holder >= 0]
    # A long sleep is stored in pieces, and seen only in the first.
    for piece in np.flatnonzero(sleeps.start[1:] == sleeps.end[:-1]) + 1:
        if piece not in holder:
            path[piece] = path[piece - 1]
    return path


def with_native_calls(python: Samples, native: Samples, paths: CallPaths) -> Samples:
    """Append to a thread's Python samples the compiled code that their lines had called.

    The two kinds of sample are taken at different moments. So this is done only while a line stays the same.
    """
    native = native[~native.blocked]
    if len(native) == 0:
        return python
    same_as_next = python.path[1:] == python.path[:-1]
    line_is_steady = np.append(same_as_next, False) & np.append(False, same_as_next)
    closest = native[nearest(native.start, python.start)]
    is_near = abs(closest.start - python.start) <= _FARTHEST_NS
    native_path = np.where(line_is_steady & is_near & ~python.blocked, closest.path, NO_PATH)

    def joined(pair: int) -> int:
        path, below = divmod(pair, 1 << 32)
        innermost_first = reversed(paths.frames_of(below + NO_PATH))
        called = list(itertools.takewhile(lambda frame: not is_interpreter(frame.module), innermost_first))
        return functools.reduce(paths.extend, reversed(called), path)

    return python.but(path=for_each_value((python.path.astype(np.int64) << 32) + native_path - NO_PATH, joined))


def with_callers_and_names(events: Events) -> Events:
    """Do for resolved samples what needs the functions' names: complete the cut stacks, and name the samples."""
    paths = events.call_paths
    if len(events.samples) == 0:
        return events
    starts_at_main: list[bool] = []
    for caller, frame in zip(paths.callers, paths.frames, strict=True):
        starts_at_main.append(starts_at_main[caller] if caller != NO_PATH else frame.function == "main")
    samples = with_missing_callers(paths, events.samples, np.array(starts_at_main)[events.samples.path])
    return replace(events, samples=with_names(samples, paths, events.names))
