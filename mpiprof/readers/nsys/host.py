"""Read what the host did between MPI calls: its blocking OS calls, its samples, and when it was off its core."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import for_each_value
from mpiprof.columnar.table import Array
from mpiprof.readers.nsys import diagnostics
from mpiprof.readers.nsys.call_chains import CallChains
from mpiprof.readers.nsys.columns import Columns, rows_where
from mpiprof.readers.nsys.python_stacks import python_stacks
from mpiprof.readers.nsys.session import Session, pid_of, process_of, spans, thread_of
from mpiprof.readers.samples.below_python import NativeCalls
from mpiprof.readers.samples.garbage_collection import with_collections
from mpiprof.readers.samples.missing_callers import with_missing_callers
from mpiprof.readers.samples.native_frames import share_in_python
from mpiprof.readers.samples.sample_names import with_names
from mpiprof.readers.samples.threads import ThreadRecord, split_time
from mpiprof.readers.samples.timing import Intervals
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame, Owner
from mpiprof.trace.events import Samples, Spans
from mpiprof.trace.sampling import Sampling

_LONG_OS_CALL_NS = 50_000
_PERIOD_PERCENTILE = 5
_PROFILERS_THREAD = re.compile(r"\[NSys|NSys |CUPTI worker|\*\d*CommsProc")
_MOSTLY = 0.5


class HostEvents(NamedTuple):
    """What one process did on the host."""

    os_calls: Spans
    call_paths: CallPaths
    samples: Samples
    off_core: Samples
    sampling: Sampling
    has_scheduling: bool


class Host:
    """The OS calls, samples and context switches of all processes in one export."""

    def __init__(self, session: Session, python_marks: Columns) -> None:
        self._session = session
        self._python_marks = python_marks
        os_calls = session.read_events("OSRT_API", "nameId", "callchainId")
        self._os_calls = rows_where(os_calls, os_calls["end"] - os_calls["start"] >= _LONG_OS_CALL_NS)
        self._os_chains = CallChains(session, "OSRT_CALLCHAINS")

        samples = session.export.read("COMPOSITE_EVENTS", "id start globalTid cpuCycles")
        samples = rows_where(samples, samples["cpuCycles"] != 0)  # the other rows mark scheduling
        self._cpu_samples = rows_where(samples, ~np.isin(samples["globalTid"], _profilers_threads(session)))
        self._cpu_chains = CallChains(session, "SAMPLING_CALLCHAINS")
        self._period_ns = sampling_period(self._cpu_samples["start"], self._cpu_samples["globalTid"])

        self._switches = session.export.read("SCHED_EVENTS", "start isSchedIn globalTid")
        self.notes = diagnostics.lost_data_notes(session, len(samples["start"]))

    def of_process(self, process: int, leading_threads: Collection[int], collections: Spans) -> HostEvents:
        """Return a process's events. `leading_threads` are those that call MPI or have ranges.

        `collections` are those of Python's garbage collector.
        """
        leading_threads = {*leading_threads, pid_of(process)}
        paths = CallPaths()
        os_calls = rows_where(self._os_calls, self._os_calls["process"] == process)
        stacks = python_stacks(self._session, _where(self._python_marks, "process", process), paths)
        sampled_threads = [*leading_threads, *np.unique(stacks.thread).tolist()]
        blocking = _outermost(rows_where(os_calls, np.isin(os_calls["thread"], sampled_threads)))
        running, blocked = self._native_stacks(process, blocking, paths)
        switches = rows_where(self._switches, process_of(self._switches["globalTid"]) == process)
        has_scheduling = len(switches["start"]) > 0

        native_calls = NativeCalls(paths) if len(stacks) else None
        switch_thread = thread_of(switches["globalTid"])
        times = []
        for thread in sorted({*sampled_threads, *np.unique(running.thread).tolist()}):
            cpu_samples = _of_thread(running, thread)
            scheduled_out = _scheduled_out(rows_where(switches, switch_thread == thread), cpu_samples.start)
            record = ThreadRecord(
                thread=thread,
                leads=thread in leading_threads,
                cpu_samples=cpu_samples,
                python_stacks=_of_thread(stacks, thread),
                os_calls=_of_thread(blocked, thread),
                scheduled_out=scheduled_out if has_scheduling else None,
            )
            times.append(split_time(record, native_calls))
        samples = _by_start(Samples.concat([time.samples for time in times]))
        samples = with_collections(samples, collections[np.argsort(collections.start)], paths)
        return HostEvents(
            os_calls=spans(os_calls),
            call_paths=paths,
            samples=with_names(samples, paths, self._session.names),
            off_core=_by_start(Samples.concat([time.off_core for time in times])),
            sampling=self._sampling(running, stacks, paths, has_scheduling),
            has_scheduling=has_scheduling,
        )

    def _native_stacks(self, process: int, os_calls: Columns, paths: CallPaths) -> tuple[Samples, Samples]:
        """Return a process's CPU samples, and its OS calls as samples. Each kind lends callers to the other."""
        rows = rows_where(self._cpu_samples, process_of(self._cpu_samples["globalTid"]) == process)
        cpu_path, cpu_is_whole = self._cpu_chains.paths_of(rows["id"], paths)
        start = rows["start"]
        running = Samples.of(
            thread=thread_of(rows["globalTid"]), start=start, end=start + self._period_ns, path=cpu_path
        )

        os_path, os_is_whole = self._os_chains.paths_of(os_calls["callchainId"], paths)
        has_no_chain = os_path == NO_PATH
        os_path[has_no_chain] = for_each_value(
            os_calls["name"][has_no_chain], lambda name: self._lone_call(name, paths)
        )
        blocked = Samples.of(
            thread=os_calls["thread"], start=os_calls["start"], end=os_calls["end"], path=os_path, blocked=True
        )

        both = Samples.concat([running, blocked])
        is_whole = np.concatenate([cpu_is_whole, os_is_whole | has_no_chain])
        has_path = both.path != NO_PATH
        both = with_missing_callers(paths, both[has_path], is_whole[has_path])
        return both[~both.blocked], both[both.blocked]

    def _lone_call(self, name: int, paths: CallPaths) -> int:
        function = self._session.names[name] if name >= 0 else None
        return paths.extend(NO_PATH, Frame(function, None, owner=Owner.SYSTEM))

    def _sampling(self, running: Samples, stacks: Samples, paths: CallPaths, has_scheduling: bool) -> Sampling:
        if len(stacks):
            return Sampling.SAMPLED
        if len(running) == 0:
            return diagnostics.why_no_samples(self._session, has_scheduling)
        return Sampling.NO_PYTHON_FRAMES if share_in_python(paths, running.path) >= _MOSTLY else Sampling.SAMPLED


def sampling_period(start: Array, thread: Array) -> int:
    """Estimate the nanoseconds that one sample stands for, as the shortest usual step between a thread's samples.

    Samples count only the time on a core, so on a rank that mostly waits, most steps are longer than the period.
    """
    order = np.lexsort((start, thread))
    steps = np.diff(start[order])[np.diff(thread[order]) == 0]
    return int(np.percentile(steps, _PERIOD_PERCENTILE)) if len(steps) else 0


def _profilers_threads(session: Session) -> Array:
    """Return the globalTid of each thread that nsys has started inside the program."""
    threads = session.export.read("ThreadNames", "nameId globalTid")
    is_profilers = [bool(_PROFILERS_THREAD.match(name)) for name in session.texts_of(threads["nameId"])]
    return threads["globalTid"][np.array(is_profilers, bool)]


def _where(rows: Columns, column: str, value: int) -> Columns:
    return rows_where(rows, rows[column] == value)


def _by_start(samples: Samples) -> Samples:
    return samples[np.argsort(samples.start, kind="stable")]


def _of_thread(samples: Samples, thread: int) -> Samples:
    return _by_start(samples[samples.thread == thread])


def _outermost(os_calls: Columns) -> Columns:
    """Leave out the OS calls that another one made, such as the write inside an fwrite."""
    is_outermost = np.zeros(len(os_calls["start"]), bool)
    for thread in np.unique(os_calls["thread"]).tolist():
        rows = np.flatnonzero(os_calls["thread"] == thread)
        rows = rows[np.lexsort((-os_calls["end"][rows], os_calls["start"][rows]))]
        busy_until = np.maximum.accumulate(os_calls["end"][rows])
        is_outermost[rows] = np.append(True, os_calls["start"][rows][1:] >= busy_until[:-1])
    return rows_where(os_calls, is_outermost)


def _scheduled_out(switches: Columns, sample_times: Array) -> Intervals:
    """Return the times from each switch out of a thread to the next switch in."""
    order = np.argsort(switches["start"], kind="stable")
    times = switches["start"][order]
    is_in = switches["isSchedIn"][order] != 0
    rows = np.flatnonzero(~is_in[:-1] & is_in[1:])
    start, end = times[rows], times[rows + 1]
    # A sample in between shows that the thread ran, and that nsys lost the switches.
    was_idle = np.searchsorted(sample_times, start, "right") >= np.searchsorted(sample_times, end)
    return Intervals(start[was_idle], end[was_idle])
