"""Get the summary of a run's timeline: from the cache, or by analysing it."""

import importlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mpiprof.analysis.loop.chosen_part import ChosenPart
from mpiprof.columnar import compiled, parallel
from mpiprof.ingest import result_cache
from mpiprof.ingest.loaded_run import LoadedRun
from mpiprof.progress import in_stages
from mpiprof.results.timeline import TimelineSummary
from mpiprof.trace.events import Events, RankTrace

log = logging.getLogger(__name__)

# Under MPI, rank 0 analyses a smaller run by itself, in about the time that the messages of a shared analysis take.
LEAST_SHARED_EVENTS = 4_000_000


def prepare_analysis() -> None:
    """Do what an analysis needs before it has any events, so that this can be done while the reports are read."""
    importlib.import_module("mpiprof.analysis.pipeline")
    result_cache.version_of_analysis()


def summary_of_timeline(run: LoadedRun, part: ChosenPart) -> TimelineSummary:
    """Return what the analysis finds in a part of the run. This uses up the run's traces."""
    # In a shared merge, each worker has read neighbouring ranks. In this order it gets those again.
    run.rank_traces.sort(key=lambda rank_trace: rank_trace.rank or 0)
    if run.cache is None or not _is_large(run):
        return _analyse(run, part)
    question = (part, run.ranks.expected, run.doubt)
    entry = result_cache.file_of_analysis(run.cache, f"{run.folder}/{run.name}", question, run.rank_traces)
    if summary := entry.read(TimelineSummary):
        log.debug("Taking the analysis from %s", entry.path)
        return replace(summary, analysed=_PostponedTables(run, part, parallel.current().threads))
    summary = _analyse(run, part)
    entry.write(replace(summary, analysed=None))
    return summary


@dataclass
class _PostponedTables:
    """Makes the tables behind a cached summary when it is first called. Only charts, exports and diffs need them."""

    run: LoadedRun
    part: ChosenPart
    threads: int
    tables: object = None

    def __call__(self) -> object:
        if self.tables is None:
            # The analysis gets a list of its own, so that it can be tried again after Ctrl-C.
            with parallel.on_cores(self.threads):
                self.tables = _analyse(replace(self.run, rank_traces=list(self.run.rank_traces)), self.part).analysed
            self.run.rank_traces.clear()
        return self.tables


def _event_count(run: LoadedRun) -> int:
    return sum(rank_trace.events.count() for rank_trace in run.rank_traces)


def _is_large(run: LoadedRun) -> bool:
    return _event_count(run) >= result_cache.LEAST_EVENTS


def _analyse(run: LoadedRun, part: ChosenPart) -> TimelineSummary:
    if _is_large(run):
        compiled.expect_long_loops()
    # Importing these would take a tenth of a merge that the cache answers.
    from mpiprof.analysis.matching.unnamed_groups import with_groups_by_timing
    from mpiprof.analysis.pipeline import Stage, analyse
    from mpiprof.trace.joining import merge_rank_traces

    expected = run.ranks.expected
    workers = parallel.current()
    if workers.remote and _event_count(run) < LEAST_SHARED_EVENTS:
        _fetch_events(run.rank_traces)
        workers = replace(workers, remote=None)
    with in_stages("Analysing", list(Stage)) as begin, parallel.using(workers):
        begin(Stage.JOINING)
        run.rank_traces[:] = with_groups_by_timing(run.rank_traces, expected)
        # No name holds the joined trace, so the analysis can free the columns that it replaces.
        return analyse(merge_rank_traces(_handed_over(run.rank_traces), expected), part, run.doubt, begin)


def _fetch_events(rank_traces: list[RankTrace]) -> None:
    """Bring the events from the workers that have read them."""
    all_events = [rank_trace.events.without_paths() for rank_trace in rank_traces]
    for place, events in enumerate(parallel.on_workers(Events.fetched, all_events)):
        paths = rank_traces[place].events.call_paths
        rank_traces[place] = replace(rank_traces[place], events=replace(events, call_paths=paths))


def _handed_over(rank_traces: list[RankTrace]) -> Iterator[RankTrace]:
    """Yield the traces and empty the list, so that whoever takes them can free their scratch files."""
    yield from rank_traces
    rank_traces.clear()
