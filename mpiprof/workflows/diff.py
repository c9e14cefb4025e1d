"""From two runs to what changed between them."""

import logging
import os
from dataclasses import replace

from mpiprof.analysis.diff.comparison import compare, compare_repeats
from mpiprof.analysis.diff.likeness import job_of, kind_of
from mpiprof.analysis.diff.repeats import as_repeat
from mpiprof.errors import MpiprofError
from mpiprof.progress import counted
from mpiprof.results.comparison import Comparison
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.result import Result, merged_run_of
from mpiprof.results.run import RunInfo
from mpiprof.workflows.merge import PathLike, merge

log = logging.getLogger(__name__)

_FEWEST_REPEATS = 3
_MOST_REPEATS = 100
_MOST_EARLIER_RUNS_TRIED = 10  # each takes a merge


def diff(
    a: Result | PathLike,
    b: Result | PathLike | None = None,
    *,
    region: str | None = None,
    repeats: bool = False,
    noise: float = 0,
) -> Comparison:
    """Say what changed from run A to run B. Each is a result, or a path as for `merge`.

    Without `b`, the newest run in the folder `a` is compared with the one before it under the same tool, and of the
    same job if there is one. With `repeats`, each is a folder of runs of one program, and their means are compared.
    `noise` is a share, such as 0.2, below which no change counts.
    """
    if isinstance(noise, str):
        raise MpiprofError("`noise` is a number, such as 0.2 for 20%.")
    if not 0 <= noise < 1:
        raise MpiprofError("The noise must be at least 0% and below 100%.")
    needs_paths = region or repeats or b is None
    if needs_paths and (isinstance(a, Result) or isinstance(b, Result)):
        raise MpiprofError("With `region`, with `repeats` or without `b`, diff needs paths and not results.")
    if repeats:
        if b is None:
            raise MpiprofError("--repeats needs two folders of runs:", fix="mpiprof diff --repeats before/ after/")
        return Comparison(compare_repeats(_all_runs(a, region), _all_runs(b, region), noise))

    if b is None:
        after = _merged(a, region)
        before = _previous_run(after, a, region)
        warnings = []
    else:
        after = _merged(b, region)
        before = _merged(a, region)
        warnings = _about_other_runs("A", before) + _about_other_runs("B", after)
    warnings += _about_the_pair(merged_run_of(before).run, merged_run_of(after).run)
    compared = compare(before, after, noise)
    return Comparison(replace(compared, warnings=warnings + compared.warnings))


def _merged(source: Result | PathLike, region: str | None, run: str | None = None) -> Result:
    return source if isinstance(source, Result) else merge(source, region=region, run=run)


def _previous_run(newest: Result, folder: Result | PathLike, region: str | None) -> Result:
    """Return the run to compare the newest with. Another job, a drill, or a run without reports may lie between."""
    run = merged_run_of(newest).run
    kind = kind_of(merged_run_of(newest))
    job = job_of(run.name)
    same_job_first = sorted(run.other_runs, key=lambda name: bool(job) and job_of(name) != job)

    first_failure = ""
    for name in same_job_first[:_MOST_EARLIER_RUNS_TRIED]:
        try:
            earlier = _merged(folder, region, name)
        except MpiprofError as error:
            log.debug("Skipped the run %s: %s", name, error)
            first_failure = first_failure or f" {error}"
            continue
        if kind_of(merged_run_of(earlier)) is kind:
            return earlier
        log.debug("Skipped the run %s, because it is not %s", name, kind)
    raise MpiprofError(
        f"'{folder}' holds no earlier run to compare {run.name} with.{first_failure}",
        fix="Submit another, or name both: mpiprof diff A B",
    )


def _all_runs(folder: Result | PathLike, region: str | None) -> list[MergedRun]:
    """Merge each run in a folder, the newest first. The events of only one run are in memory at a time."""
    newest = as_repeat(_merged(folder, region))
    other_names = newest.run.other_runs
    run_count = len(other_names) + 1
    if not _FEWEST_REPEATS <= run_count <= _MOST_REPEATS:
        raise MpiprofError(
            f"--repeats needs {_FEWEST_REPEATS} to {_MOST_REPEATS} runs in each folder, and '{folder}' holds "
            f"{run_count}.",
            fix=f"Each `mpiprof submit --output {folder}` adds one.",
        )
    names = counted("Merging runs", other_names, len(other_names))
    return [newest, *(as_repeat(_merged(folder, region, name)) for name in names)]


def _about_other_runs(label: str, result: Result) -> list[str]:
    other_runs = merged_run_of(result).run.other_runs
    if not other_runs:
        return []
    return [f"{label} is the newest of the {len(other_runs) + 1} runs in its folder. For another, give its own path."]


def _about_the_pair(a: RunInfo, b: RunInfo) -> list[str]:
    warnings = []
    if a.name == b.name and os.path.realpath(a.folder) == os.path.realpath(b.folder):
        warnings.append("A and B have the same name and folder, so they seem to be one run.")
    if a.region != b.region:
        warnings.append("A and B were merged with different regions.")
    return warnings
