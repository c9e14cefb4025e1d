"""Read reports in parallel, each from the cheapest of its forms that works."""

import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow

from mpiprof.columnar import compiled, parallel
from mpiprof.columnar.processes import in_processes
from mpiprof.columnar.shelf import Shelf
from mpiprof.damage import what_is_wrong
from mpiprof.errors import MpiprofError
from mpiprof.ingest import limits
from mpiprof.ingest.discovery import MOST_REPORTS, Report
from mpiprof.ingest.event_cache import Cache, size_on_disk
from mpiprof.ingest.recorded_calls import all_have_recordings, filled_in
from mpiprof.ingest.symbols import FolderSymbols, folder_of_symbols
from mpiprof.progress import counted, notice
from mpiprof.readers import UnreadableReport
from mpiprof.readers.interface import Doubt, ReadContext, ReadCost, ReportFile, TraceReader
from mpiprof.readers.registry import READERS
from mpiprof.trace.events import RankTrace
from mpiprof.trace.joining import check_size

log = logging.getLogger(__name__)

MOST_BYTES = 500 * 10**9
# A run with more than either of these will need the compiled loops.
_LARGE_RUN_BYTES = 20 << 20
_LARGE_RUN_EVENTS = 200_000
# Processes pay for their start from this many reports on, if the reports are shorter than this on average.
_MANY_REPORTS = 500
_SHORT_REPORT_BYTES = 1 << 20
_FILE_CLOCK_SLACK_S = 60  # a file server's clock may be behind ours


@dataclass(frozen=True)
class LoadedReport:
    """A report that was read, or that could not be read and so has no traces."""

    report: Report
    rank_traces: list[RankTrace]
    file: str  # the name of the form that was read, or of the first that failed
    failure: str | None = None  # why that form cannot be used
    not_cached: str | None = None  # why the events could not be written to the cache


@dataclass(frozen=True)
class _LoadSettings:
    """What loading one report needs besides the report. In a shared merge it is pickled for the other ranks."""

    contexts: Mapping[type[TraceReader], ReadContext]
    cache: Cache | None
    uses_recordings: bool  # those that the PMPI library has made beside nsys


def load_reports(
    reports: Sequence[Report],
    recorded_with: str | None,
    cache: Cache | None,
    symbols: dict[Path, FolderSymbols] | None = None,
) -> list[LoadedReport]:
    """Read all reports, and return them in the same order. One that cannot be read does not stop the others.

    `recorded_with` is the path of the profiler that made the run, where that is known. `symbols` holds what is known
    of each folder's sampled code. A caller that loads a run in parts passes the same one each time.
    """
    symbols = {} if symbols is None else symbols
    total_bytes = _checked_total_bytes(reports)
    # A run that has been merged before may need no loop at all, since its analysis is in the cache too.
    is_new = cache is None or not all(cache.has_seen(report.forms[0]) for report in reports)
    if is_new and total_bytes > _LARGE_RUN_BYTES:
        compiled.expect_long_loops()
    began_s = time.time()
    contexts = {type(reader): _context_of(reader, reports, recorded_with) for reader in READERS}
    settings = _LoadSettings(contexts, cache, all_have_recordings(reports))
    load = functools.partial(_load_and_check, settings=settings)
    on_workers = in_processes if _are_many_and_short(reports, total_bytes) else parallel.on_workers
    # This is mostly the order of the ranks. So in a shared merge, each worker reads the ranks that it will analyse.
    order = sorted(range(len(reports)), key=lambda place: len(reports[place].stem))
    outcomes = counted("Reading reports", on_workers(load, [reports[place] for place in order]), len(reports))

    loaded_by_place = {}
    event_count = 0
    all_names: set[str] = set()
    with contextlib.closing(Shelf()) as shelf:
        for place, (loaded, names) in zip(order, outcomes, strict=True):
            if loaded.failure and parallel.current().remote:  # that rank's node may lack the file, or its converter
                loaded, names = load(loaded.report)
            if is_new and len(reports) * _event_count(loaded) > _LARGE_RUN_EVENTS:
                compiled.expect_long_loops()
            event_count += _event_count(loaded)
            check_size(event_count)
            all_names |= names
            limits.check_names(all_names)
            shelved = [rank_trace.shelved(shelf) for rank_trace in _resolved(loaded, symbols, cache)]
            loaded_by_place[place] = replace(loaded, rank_traces=shelved)
    pyarrow.default_memory_pool().release_unused()  # Arrow has a heap of its own, which the analysis cannot reuse
    loaded_reports = [loaded_by_place[place] for place in range(len(reports))]
    for folder_symbols in symbols.values():
        folder_symbols.keep()
    if cache:
        cache.tidy(used_since=began_s - _FILE_CLOCK_SLACK_S)
        _notice_if_not_cached(loaded_reports, cache)
    return loaded_reports


def _are_many_and_short(reports: Sequence[Report], total_bytes: int) -> bool:
    """Whether reading these reports is mostly Python's own work, and not that of the libraries or of a converter."""
    needs_converter = any(report.forms[0].cost >= ReadCost.CONVERTED for report in reports)
    return len(reports) >= _MANY_REPORTS and total_bytes < len(reports) * _SHORT_REPORT_BYTES and not needs_converter


def _context_of(reader: TraceReader, reports: Sequence[Report], recorded_with: str | None) -> ReadContext:
    own_reports = [report.forms for report in reports if report.forms[0].reader is reader]
    return ReadContext(reader.find_converter(recorded_with), reader.survey(own_reports))


def _resolved(loaded: LoadedReport, symbols: dict[Path, FolderSymbols], cache: Cache | None) -> list[RankTrace]:
    """Return a report's traces with functions and lines. The cache holds addresses, since binaries come and go."""
    folder = folder_of_symbols(loaded.report)
    if folder not in symbols:
        symbols[folder] = FolderSymbols(folder, cache)
    return [symbols[folder].resolve(rank_trace, loaded.report) for rank_trace in loaded.rank_traces]


def _checked_total_bytes(reports: Sequence[Report]) -> int:
    """Return the size of the reports' cheapest forms. Raise an error if the reports are too many or too large."""
    if len(reports) > MOST_REPORTS:
        raise MpiprofError(f"There are {len(reports):,} reports, and mpiprof merges at most {MOST_REPORTS:,}.")
    total_bytes = 0
    for report in reports:
        with contextlib.suppress(OSError):  # reading the report will say what is wrong
            total_bytes += size_on_disk(report.forms[0])
        if total_bytes > MOST_BYTES:
            raise MpiprofError(
                f"The reports are larger than {MOST_BYTES // 10**9} GB, which is more than mpiprof merges. "
                "Trace fewer iterations, or name only some ranks' files."
            )
    return total_bytes


def _notice_if_not_cached(loaded_reports: Sequence[LoadedReport], cache: Cache) -> None:
    reasons = [loaded.not_cached for loaded in loaded_reports if loaded.not_cached]
    if reasons:
        notice(
            f"Cannot write the cache in {cache.folder}: {reasons[0]}. This merge is not harmed, but the next "
            "will read the reports again."
        )


def _event_count(loaded: LoadedReport) -> int:
    return sum(rank_trace.events.count() for rank_trace in loaded.rank_traces)


def _load_and_check(report: Report, settings: _LoadSettings) -> tuple[LoadedReport, set[str]]:
    """Return a report that is within the limits, and the names of its ranges and kernels."""
    loaded = _load_report(report, settings)
    names: set[str] = set()
    for rank_trace in loaded.rank_traces:
        limits.check_rank(rank_trace)
        names |= limits.names_in(rank_trace)
    rank_traces = [replace(rank_trace, events=rank_trace.events.kept()) for rank_trace in loaded.rank_traces]
    return replace(loaded, rank_traces=rank_traces), names


def _load_report(report: Report, settings: _LoadSettings) -> LoadedReport:
    """Try the report's forms, the cheapest first. A form that its reader doubts is the last resort."""
    untried = deque(report.forms)
    doubts: dict[ReportFile, Doubt] = {}
    failures = []
    while untried:
        file = untried.popleft()
        try:
            if file.path.is_file() and file.path.stat().st_size == 0:
                raise UnreadableReport("it is empty")
            context = settings.contexts[type(file.reader)]
            if file not in doubts and (doubt := file.reader.doubt(file, report.forms, context)):
                log.debug("Trying %s last: %s", file.path, doubt.why)
                doubts[file] = doubt
                untried.append(file)
                continue
            loaded = _read_through_cache(report, file, context, settings.cache)
        except (UnreadableReport, OSError, ArithmeticError, LookupError, ValueError) as error:
            log.debug("Cannot use %s: %s", file.path, _why_unreadable(error))
            failures.append(LoadedReport(report, [], file.path.name, failure=_why_unreadable(error)))
            continue
        loaded = replace(loaded, rank_traces=filled_in(loaded.rank_traces, report, settings.uses_recordings))
        notes = [doubt.if_read if form == file else doubt.if_passed_over for form, doubt in doubts.items()]
        return _with_notes(loaded, [note for note in dict.fromkeys(notes) if note])
    return failures[0]


def _why_unreadable(error: Exception) -> str:
    if isinstance(error, UnreadableReport):
        return str(error)
    if isinstance(error, OSError):
        return f"it cannot be read ({error.strerror or error})"
    return f"its content is not as expected ({what_is_wrong(error)})"  # such as tables that contradict each other


def _with_notes(loaded: LoadedReport, notes: list[str]) -> LoadedReport:
    rank_traces = [replace(rank_trace, notes=(*rank_trace.notes, *notes)) for rank_trace in loaded.rank_traces]
    return replace(loaded, rank_traces=rank_traces)


def _read_through_cache(report: Report, file: ReportFile, context: ReadContext, cache: Cache | None) -> LoadedReport:
    """Take a file's events from the cache, or else read them and put them there."""
    entry = cache.entry(file, context.converter) if cache else None
    cached = entry.read() if entry else None
    if cached:
        log.debug("Taking the events of %s from the cache", file.path)
        return LoadedReport(report, cached, file.path.name)

    log.debug("Reading %s with %s", file.path, type(file.reader).__name__)
    loaded = LoadedReport(report, file.reader.read(file, context), file.path.name)
    if entry:
        try:
            entry.write(loaded.rank_traces)
        except OSError as error:
            return replace(loaded, not_cached=error.strerror or str(error))
    return loaded
