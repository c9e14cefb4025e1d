"""From files and folders to one result."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mpiprof.analysis.pipeline import analyse
from mpiprof.analysis.result import Result
from mpiprof.errors import MpiprofError
from mpiprof.readers.nsys.tool import find_nsys
from mpiprof.run.folder import RankStatus, RunFolder
from mpiprof.run.manifest import DamagedManifest, Manifest, read_manifest
from mpiprof.trace.events import Process
from mpiprof.trace.merged import merge_processes
from mpiprof.trace.wording import ranks_phrase
from mpiprof.workflows.discovery import Source, choose_run, find_sources
from mpiprof.workflows.loading import Loaded, load_reports
from mpiprof.workflows.outcome import PROFILER_FAILED
from mpiprof.workflows.runs import Run, split_into_runs, with_ranks

PathLike = str | os.PathLike[str]
FINDINGS = 3
_MOST_NAMED = 5
LONE_WORLDS = "each is rank 0 in a world of its own"


@dataclass(frozen=True)
class _Candidate:
    """A run folder is read only if it is chosen. Other reports must be read to tell which run they are."""

    name: str
    started_s: float
    source: Source
    run: Run | None = None


def merge(path: PathLike | Sequence[PathLike], *, region: str | None = None, run: str | None = None) -> Result:
    """Merge the per-rank reports in a folder, or the files given, into one result.

    `region` keeps only what happens inside NVTX ranges of that name. `run` chooses among several runs
    by name; the default is the newest. Raises MpiprofError if there is nothing to merge.
    """
    paths = [Path(item) for item in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not paths:
        raise MpiprofError("No folder or file was given.")
    candidates = _candidates(find_sources(paths))
    chosen = candidates[choose_run([item.name for item in candidates], run)]
    warnings, manifest, folder = [], None, chosen.source.run_folder
    others = [other.name for other in candidates if other is not chosen]
    if others and run is None:
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        named = ", ".join(others[:_MOST_NAMED]) + more
        warnings.append(f"This is the newest run, {chosen.name}. Choose another with --run: {named}.")
    if folder:
        try:
            manifest = read_manifest(folder.path)
        except DamagedManifest as error:
            warnings.append(str(error))
    found = chosen.run or _read_run_folder(chosen.source, manifest)
    processes, expected, notes = with_ranks(found, manifest.ranks if manifest else None)
    statuses = RunFolder(chosen.source.folder).rank_statuses()
    doubt = _lone_worlds(processes, expected, manifest)
    if doubt:  # their communicators have nothing to do with each other
        processes = [replace(p, comms=tuple(replace(c, key=(p.rank, c.key)) for c in p.comms)) for p in processes]

    wanted = set(manifest.profiled_ranks) if manifest and manifest.profiled_ranks else set(range(expected))
    left_out = sorted(set(range(expected)) - wanted)
    trace = merge_processes(_with_usable_cores(processes, statuses), expected)
    numbers = [rank.number for rank in trace.ranks]
    missing = sorted(wanted - set(numbers))
    if left_out:
        warnings.append(f"As asked, only {ranks_phrase(wanted)} of {expected} had the profiler.")
    if missing:
        warnings.append(f"This result is partial: there is no usable report of {ranks_phrase(missing)}.")
    warnings += _unreadable(found.unreadable) + notes
    if folder and statuses and folder.job_facts().exit_status is None and not all(s.done for s in statuses.values()):
        warnings.append("The job has not ended yet, or it was killed: see `mpiprof status`.")
    if failed := [rank for rank, status in statuses.items() if status.program_exit]:
        warnings.append(
            f"The program failed on {ranks_phrase(failed)}. See the logs in {chosen.source.folder / 'logs'}."
        )
    about = {"name": chosen.name, "folder": str(chosen.source.folder), "region": region, "other_runs": others}
    ranks = {
        "expected": expected,
        "found": numbers,
        "missing": missing,
        **({"not_profiled": left_out} if left_out else {}),
        "unreadable": [{"file": item.file, "reason": item.failure} for item in found.unreadable],
    }
    return Result(analyse(trace, region, doubt), about, ranks, warnings)


def exit_status_of(result: dict[str, Any]) -> int:
    """For submit, where the program itself has succeeded."""
    if LONE_WORLDS in (result.get("reason") or ""):
        return 2
    verdict = result.get("sanitizer", {}).get("verdict")
    return (
        FINDINGS
        if verdict == "errors"
        else PROFILER_FAILED * bool(result["ranks"]["missing"] or verdict == "incomplete")
    )


def _candidates(sources: Sequence[Source]) -> list[_Candidate]:
    """Newest first."""
    candidates, unreadable = [], []
    for source in sources:
        if folder := source.run_folder:
            candidates.append(_Candidate(folder.path.resolve().name, folder.created_s(), source))
            continue
        loaded = load_reports(source.reports, find_nsys())
        unreadable += [item for item in loaded if not item.processes]
        runs = split_into_runs(loaded)
        for run in runs:
            name = source.folder.resolve().name if len(runs) == 1 and len(sources) > 1 else run.name
            if sum(other.name == run.name for other in runs) > 1:
                name = min(member.report.stem for member in run.members)
            candidates.append(_Candidate(name, run.started_ns / 1e9, source, run))
    if not candidates:
        raise MpiprofError(" ".join(["No report can be read.", *_unreadable(unreadable)]))
    return sorted(candidates, key=lambda candidate: (candidate.started_s, candidate.name), reverse=True)


def _read_run_folder(source: Source, manifest: Manifest | None) -> Run:
    folder = RunFolder(source.folder)
    loaded = load_reports(source.reports, find_nsys(manifest.nsys if manifest else None))
    run = Run([item for item in loaded if item.processes], [item for item in loaded if not item.processes])
    if run.members:
        return run
    if run.unreadable:
        why = " ".join(_unreadable(run.unreadable))
    elif manifest and not manifest.is_merged:
        why = f"It ran with --tool {manifest.tool}, which leaves nothing that mpiprof merges."
    elif (status := folder.job_facts().exit_status) is None:
        why = "It has not ended yet, or it was killed: see `mpiprof status`."
    elif manifest and manifest.tool == "builtin" and status == 0:
        why = "The program did not import mpi4py, or its Python ignores PYTHONPATH (-E, -I or -S)."
    elif manifest and status == 0 and (trigger := _capture_trigger(manifest)):
        why = f"The program ended before {trigger}, so nsys collected nothing."
    else:
        why = f"See {folder.log}."
    raise MpiprofError(f"The run {folder.path} has no usable report. {why}")


def _capture_trigger(manifest: Manifest) -> str | None:
    options = dict(str(argument).partition("=")[::2] for argument in manifest.nsys_args or ())
    if "--nvtx-capture" in options:
        return f"an NVTX range '{options['--nvtx-capture']}' began"
    if "--capture-range" in options:
        return "it called cudaProfilerStart"
    return f"the delay of {options['--delay']} s was over" if "--delay" in options else None


def _unreadable(items: Sequence[Loaded]) -> list[str]:
    files: dict[str | None, list[str]] = defaultdict(list)
    for item in items:
        files[item.failure].append(item.file)
    return [
        f"Cannot use {names[0]}{f' and {len(names) - 1} more' if len(names) > 1 else ''}: {reason}."
        for reason, names in list(files.items())[:_MOST_NAMED]
    ]


def _lone_worlds(processes: Sequence[Process], expected: int, manifest: Manifest | None) -> str | None:
    if expected < 2 or any(process.world_size != 1 for process in processes):
        return None
    plugins = {"openmpi": '"pmix"', "mpich": '"pmi2"'}
    plugin = plugins.get((manifest.mpi or "") if manifest else "", '"pmi2" (MPICH) or "pmix" (Open MPI)')
    under_srun = f"set mpi_plugin = {plugin} in site.toml, which is srun's --mpi"
    under_mpirun = "use the mpirun of the MPI that the program loads: load its module, or set `mpirun` in site.toml"
    if manifest is None:
        fix = f"Under srun, {under_srun}. Otherwise {under_mpirun}."
    else:
        fix = f"To mend it, {under_srun if manifest.launcher == 'srun' else under_mpirun}."
    return f"The {expected} ranks never met: {LONE_WORLDS}, because the launcher does not fit the MPI library. {fix}"


def _with_usable_cores(processes: Sequence[Process], statuses: dict[int, RankStatus]) -> list[Process]:
    """A report knows its host's cores. The job script also noted which of them the ranks were allowed."""
    cpus: dict[str, set[int]] = defaultdict(set)
    quotas: dict[str, float] = {}
    for process in processes:
        if status := statuses.get(process.rank or 0):
            cpus[process.host] |= status.cpus
            if status.cpu_quota:
                quotas[process.host] = status.cpu_quota
    limits = [(p.cores, len(cpus[p.host]), quotas.get(p.host)) for p in processes]
    return [
        replace(p, cores=min(filter(None, limit), default=None)) for p, limit in zip(processes, limits, strict=True)
    ]
