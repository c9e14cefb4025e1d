"""Read the built-in recorder's files, whether its PMPI library, its Python part or both have written them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mpiprof.columnar.arrays import distinct, for_each_value
from mpiprof.columnar.table import Array
from mpiprof.damage import what_is_wrong
from mpiprof.readers import UnreadableReport, recorded_calls, recorded_stacks
from mpiprof.readers.cut_runs import open_call_notes
from mpiprof.readers.interface import ReadContext, ReadCost, ReportFile, TraceReader
from mpiprof.readers.recorded_calls import NOT_ENDED
from mpiprof.readers.recorded_rows import (
    Definitions,
    Kind,
    has_stopped_early,
    read_definitions,
    read_rows,
    rows_of_kinds,
)
from mpiprof.readers.recorded_samples import read_samples
from mpiprof.readers.recorded_stacks import (
    RecordedCode,
    Threads,
    read_native_samples,
    with_callers_and_names,
    with_native_calls,
)
from mpiprof.readers.samples.sample_names import with_names
from mpiprof.readers.samples.threads import ThreadTime
from mpiprof.trace.call_paths import CallPaths
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Events, Names, RankTrace, Samples, Spans
from mpiprof.trace.sampling import HOW_TO_ALLOW_SAMPLING, Sampling

SUFFIX = ".mpiprof"
COVERAGE = Coverage(
    sees_probes=True,
    sees_failed_polls=True,
    advice_if_no_calls="The built-in recorder sees only Python's calls through mpi4py or PyTorch's gloo.",
)
PMPI_COVERAGE = Coverage(sees_probes=True, sees_failed_polls=True, sees_all_waits=True)


class RecordingReader(TraceReader):
    """Reads .mpiprof files, each of which holds one rank."""

    description = "its own .mpiprof recordings"

    def recognise(self, path: Path) -> ReportFile | None:
        if path.suffix != SUFFIX or path.is_dir():
            return None
        # RAW also keeps it out of the cache, as it must: its rank writes it in place, which no time stamp shows.
        return ReportFile(self, path, path.stem, ReadCost.RAW)

    def recognise_content(self, path: Path, named: bool) -> ReportFile | None:
        """Take the calls that were recorded beside nsys for a recording, but only if the user names their file."""
        return ReportFile(self, path, path.stem, ReadCost.RAW) if named and path.suffix == ".calls" else None

    def read(self, file: ReportFile, context: ReadContext) -> list[RankTrace]:
        return read_recording(file.path)

    def after_resolving(self, rank_trace: RankTrace) -> RankTrace:
        if not rank_trace.mappings:
            return rank_trace
        return replace(rank_trace, events=with_callers_and_names(rank_trace.events))


def read_recording(path: Path) -> list[RankTrace]:
    """Return the trace of the one rank that wrote this file."""
    rows = read_rows(path)
    try:
        return [_rank_trace(path.name, rows)]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UnreadableReport(f"it is damaged ({what_is_wrong(error)})") from None


def _rank_trace(file_name: str, rows: Array) -> RankTrace:
    kinds = np.ascontiguousarray(rows["kind"])
    definitions = read_definitions(rows_of_kinds(rows, kinds, Kind.TEXT))
    rank_facts = next((item for item in definitions.values() if "epoch_ns" in item), None)
    if rank_facts is None:
        raise UnreadableReport("the rank ended before it had initialised MPI")

    names = Names()
    code = RecordedCode(definitions, CallPaths())
    mpi = recorded_calls.read_calls(rows_of_kinds(rows, kinds, *recorded_calls.KINDS), definitions, names, code)
    range_rows = rows_of_kinds(rows, kinds, Kind.RANGE)
    if len(mpi.calls) + len(range_rows) == 0:
        raise UnreadableReport("the rank made no MPI call while it was collecting")
    first_time = int(np.concatenate([mpi.calls.start, range_rows["start"]]).min())
    last_time = int(np.concatenate([mpi.calls.end, range_rows["start"], range_rows["end"]]).max())
    notes = open_call_notes(names, mpi.calls, mpi.still_open)
    if has_stopped_early(rows):
        notes += ("the recording stopped before the program did, as on a full disk. The rank's log says why.",)

    epoch = rank_facts["epoch_ns"]
    ranges = _ranges(range_rows, definitions, names, last_time)
    rank_trace = RankTrace(
        file=file_name,
        host=rank_facts["host"],
        events=Events(names, mpi.calls, mpi.transfers, ranges, call_paths=code.paths),
        comms=mpi.comms,
        rank=rank_facts["rank"],
        world_size=rank_facts["size"],
        session=(first_time + epoch, last_time + epoch),
        cores=rank_facts["cores"],
        notes=notes,
        cut_short="MPI_Finalize" not in names and not any(item.get("ended") for item in definitions.values()),
        coverage=PMPI_COVERAGE if "pmpi" in rank_facts else COVERAGE,
        pid=rank_facts.get("pid"),
        bound_cpus=_bound_cpus(definitions),
        mappings=code.mappings,
        program=next((str(item["program"]) for item in definitions.values() if item.get("program")), None),
    )
    sample_rows = rows_of_kinds(rows, kinds, Kind.PYTHON_SAMPLE, *recorded_stacks.KINDS)
    rank_trace = _with_samples(rank_trace, sample_rows, definitions, code)
    return replace(rank_trace, events=rank_trace.events.with_times(lambda _, times: times + epoch))


def _ranges(rows: Array, definitions: Definitions, names: Names, last_time: int) -> Spans:
    """Return the NVTX ranges. A range that is still open ends with the recording."""
    ends = np.where(rows["end"] > NOT_ENDED, rows["end"], last_time)
    name = for_each_value(rows["name"], lambda number: names.add(definitions[number]["name"]))
    return Spans.of(thread=rows["thread"], start=rows["start"], end=ends, name=name)


def _bound_cpus(definitions: Definitions) -> int | None:
    """Count the CPUs in any of the masks, which are taken in MPI_Init and in MPI_Finalize."""
    mask = 0
    for item in definitions.values():
        mask |= int(item.get("cpus", "0"), 16)
    return mask.bit_count() or None


def _with_samples(rank_trace: RankTrace, rows: Array, definitions: Definitions, code: RecordedCode) -> RankTrace:
    """Add the Python stacks and the native stacks."""
    events = rank_trace.events
    python = read_samples(rows[rows["kind"] == Kind.PYTHON_SAMPLE], definitions, code.paths)
    leading = {*distinct(events.calls.thread).tolist(), *distinct(events.ranges.thread).tolist()}
    native = read_native_samples(rows, definitions, code, Threads(rank_trace.pid or 0, leading))
    samples, off_core = _combined(ThreadTime(python.samples, python.off_core), native.times, code.paths)

    sampling = _sampling(definitions, len(samples))
    notes = rank_trace.notes
    if native.is_forbidden and len(python.samples) == 0:
        sampling = Sampling.NOT_ALLOWED
        notes += (f"the node does not allow sampling, so no running function can be named. {HOW_TO_ALLOW_SAMPLING}",)
    elif native.note:
        notes += (native.note,)
    preempted_ns = python.preempted_ns if native.preempted_ns is None else native.preempted_ns
    return replace(
        rank_trace,
        events=replace(events, samples=with_names(samples, code.paths, events.names), off_core=off_core),
        notes=notes,
        sampling=sampling,
        has_scheduling=preempted_ns is not None,
        preempted_ns=preempted_ns,
    )


def _combined(python: ThreadTime, native: dict[int, ThreadTime], paths: CallPaths) -> ThreadTime:
    """Join the threads' times. Where a thread has Python stacks, they stand for its time."""
    if not native:
        return python
    python_threads = distinct(python.samples.thread).tolist()
    only_native = [time for thread, time in native.items() if thread not in python_threads]
    tables = [time.samples for time in only_native]
    for thread in python_threads:
        stacks = python.samples[python.samples.thread == thread]
        tables.append(with_native_calls(stacks, native[thread].samples, paths) if thread in native else stacks)
    samples = Samples.concat(tables)
    off_core = Samples.concat([python.off_core, *(time.off_core for time in only_native)])
    return ThreadTime(*(table[np.argsort(table.start, kind="stable")] for table in (samples, off_core)))


def _sampling(definitions: Definitions, sample_count: int) -> Sampling:
    if sample_count:
        return Sampling.SAMPLED
    was_asked = any("sampled" in item or "sample_period_ns" in item for item in definitions.values())
    return Sampling.NONE_RECORDED if was_asked else Sampling.NOT_ASKED
