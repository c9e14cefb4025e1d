"""From files and folders to one result."""

import os
from collections.abc import Sequence
from pathlib import Path

from mpiprof.analysis.loop.chosen_part import WHOLE_RUN, ChosenPart
from mpiprof.columnar import compiled, parallel
from mpiprof.errors import ExitStatus, MpiprofError
from mpiprof.ingest.loaded_run import LoadedRun
from mpiprof.ingest.reading import load_run
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.result import Result, merged_run_of
from mpiprof.results.run import RunInfo
from mpiprof.results.verdicts import ReasonCode, SanitizerVerdict
from mpiprof.workflows.timeline import prepare_analysis, summary_of_timeline

PathLike = str | os.PathLike[str]


def merge(
    path: PathLike | Sequence[PathLike],
    *,
    region: str | None = None,
    run: str | None = None,
    jobs: int | None = None,
    cache: bool = True,
    from_s: float | None = None,
    to_s: float | None = None,
) -> Result:
    """Merge the per-rank reports in a folder or a pack, or the files given, into one result.

    `region` keeps only what happens inside NVTX ranges of that name, or inside "main-loop". `from_s` and `to_s` keep
    only a span of time, in seconds after MPI_Init. `run` chooses among several runs by name; the default is the
    newest. `jobs` is how many cores to use, and `cache` whether to read and write the cache. Raises
    MpiprofError if there is nothing to merge.
    """
    part = ChosenPart(region, from_s, to_s)
    with parallel.on_cores(jobs), compiled.preparing_with(prepare_analysis):
        return result_of(load_run(as_paths(path), run, cache), part, name_other_runs=run is None)


def result_of(run: LoadedRun, part: ChosenPart = WHOLE_RUN, name_other_runs: bool = False) -> Result:
    """Analyse the timeline of a run that has been read, and put all of the run's sections together.

    This uses up the run's traces.
    """
    if part != WHOLE_RUN and not run.rank_traces:
        flag = "--region" if part.region is not None else "A span of time"
        raise MpiprofError(f"{flag} needs a timeline, and {run.name} has none.")
    timeline = summary_of_timeline(run, part) if run.rank_traces else None

    warnings = run.note_on_choice() if name_other_runs else []
    warnings += run.warnings
    if timeline:
        warnings += timeline.warnings
    about = RunInfo(
        run.name, run.folder, part.region, run.other_runs, part.from_s, part.to_s, run.origin, run.started_s
    )
    merged = MergedRun(
        run=about, ranks=run.ranks, timeline=timeline, tools=run.tools, warnings=warnings, excerpts=run.excerpts
    )
    return Result(merged)


def as_paths(path: PathLike | Sequence[PathLike]) -> list[Path]:
    """Return what a user of the Python API gave, one path or several, as a list."""
    paths = [path] if isinstance(path, str | os.PathLike) else path
    try:
        return [Path(item) for item in paths]
    except TypeError:
        raise MpiprofError(f"This takes a path or a list of paths, and not {path!r:.200}.") from None


def exit_status_after_submit(result: Result) -> ExitStatus:
    """Return the exit status of `mpiprof submit`, for a job whose program has succeeded."""
    merged = merged_run_of(result)
    if merged.timeline and merged.timeline.reason_code is ReasonCode.SEPARATE_WORLDS:
        return ExitStatus.WRONG_USAGE
    sanitizer_verdict = merged.tools.sanitizer.verdict if merged.tools.sanitizer else None
    if sanitizer_verdict is SanitizerVerdict.ERRORS:
        return ExitStatus.FINDINGS
    if merged.ranks.missing or sanitizer_verdict is SanitizerVerdict.INCOMPLETE:
        return ExitStatus.PROFILER_FAILED
    return ExitStatus.DONE
