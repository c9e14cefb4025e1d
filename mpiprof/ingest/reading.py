"""Choose a run among the given paths, and read its files."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.ingest import problems
from mpiprof.ingest.discovery import Source, find_sources, fitting_runs
from mpiprof.ingest.drill_record import with_timeline_shares
from mpiprof.ingest.event_cache import Cache
from mpiprof.ingest.gpu_gaps import without_blind_ranks
from mpiprof.ingest.kept_stacks import read_stacks
from mpiprof.ingest.loaded_run import LoadedRun
from mpiprof.ingest.loading import load_reports
from mpiprof.ingest.pack_file import read_pack
from mpiprof.ingest.rebuilt_ranks import rebuilt_ranks
from mpiprof.ingest.run_candidates import RunCandidate, list_candidates
from mpiprof.ingest.runs import Run, with_ranks
from mpiprof.ingest.strays import about_strays, own_reports
from mpiprof.ingest.tool_output import read_tool_output
from mpiprof.results.run import Origin, Ranks, UnreadableFile
from mpiprof.results.stacks import Stacks
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import DamagedManifest, Manifest, read_manifest
from mpiprof.run.missing_reports import about_recorded_calls
from mpiprof.run.outcome import why_collection_ended
from mpiprof.run.rank_status import RankStatus
from mpiprof.trace.events import RankTrace
from mpiprof.wording import ranks_phrase

log = logging.getLogger(__name__)


def load_run(paths: Sequence[Path], run: str | None, cache: bool = True) -> LoadedRun:
    """Read the run of this name, or else the newest run, among the folders, files and packs."""
    if not paths:
        raise MpiprofError("No folder or file was given.")
    candidates = list_candidates(find_sources(paths), cache)
    chosen, *also_fitting = (candidates[index] for index in fitting_runs([other.name for other in candidates], run))
    others = [other for other in candidates if other is not chosen]
    log.debug("Reading the run %s in %s; other runs: %d", chosen.name, chosen.source.folder, len(others))
    try:
        loaded_run = read_pack(chosen.source.folder) if chosen.source.is_pack else _read_folder(chosen, cache)
    except MpiprofError as error:
        earlier_has_its_own_path = bool(others) and others[0].reports is None
        if run is None and earlier_has_its_own_path:
            earlier = others[0].source.folder
            raise MpiprofError(f"{error}\nThat is the newest run. The one before it is {earlier}") from None
        raise
    warnings = [*chosen.warnings, *loaded_run.warnings]
    if run is not None and also_fitting:
        warnings.insert(0, f"{len(also_fitting) + 1} runs fit '{run}'. This is the newest of them, {chosen.name}.")
    other_names = [other.name for other in others]
    return replace(
        loaded_run,
        other_runs=other_names,
        warnings=warnings,
        origin=_origin(chosen, others),
        cache=Cache.of(chosen.source.run_folder) if cache else None,
    )


def _origin(chosen: RunCandidate, others: Sequence[RunCandidate]) -> Origin:
    source = chosen.source
    if source.is_pack:
        return Origin.PACK
    if source.run_folder:
        return Origin.RUN_FOLDER
    has_company = any(other.source.folder.is_relative_to(source.folder) for other in others)
    return Origin.SHARED_FOLDER if source.named or has_company else Origin.OWN_FOLDER


def _read_folder(chosen: RunCandidate, cache: bool) -> LoadedRun:
    """Read a run folder, or one run among reports that were made by hand."""
    source = chosen.source
    run_folder = source.run_folder
    warnings: list[str] = []
    manifest = _manifest_if_usable(run_folder, warnings) if run_folder else None
    statuses = RunFolder(source.folder).rank_statuses()

    # The timeline.
    reports = chosen.reports or _read_reports(source, manifest, cache, warnings)
    rank_traces, expected, numbering_warnings = _numbered_traces(reports, manifest)
    if run_folder and not source.named:  # a user who names some files means to leave out the other ranks
        absent = sorted(_profiled_ranks(expected, manifest) - {rank_trace.rank for rank_trace in rank_traces})
        rank_traces += rebuilt_ranks(run_folder, absent, rank_traces, Cache.of(run_folder) if cache else None)
    rank_traces, without_gpu_data = without_blind_ranks(rank_traces, expected)
    doubt = problems.separate_worlds(rank_traces, expected, manifest) if rank_traces else None
    if doubt:
        rank_traces = [_with_private_communicators(rank_trace) for rank_trace in rank_traces]

    # The other tools.
    tools = read_tool_output(source.tool_files, source.folder, manifest, expected)
    sections = tools.sections
    stacks = _stacks_if_usable(run_folder, warnings) if run_folder else None
    drill_warnings: list[str] = []
    if run_folder and sections.kernels is not None:
        kernels, drill_warnings = with_timeline_shares(run_folder, sections.kernels)
        sections = replace(sections, kernels=kernels)

    # The ranks are those of the timeline, or else of the other tools, or else of the stacks.
    unreadable = problems.unreadable_files(reports.unreadable) + without_gpu_data + tools.unreadable
    if rank_traces:
        ranks_found = sorted(rank_trace.rank or 0 for rank_trace in rank_traces)
    elif not sections.is_empty():
        ranks_found = sorted(tools.ranks_found)
        expected = tools.ranks_expected
    elif stacks and manifest:
        # No report is missing if the job's tool writes none.
        ranks_found = [] if manifest.is_merged else list(range(manifest.ranks))
        expected = manifest.ranks
    else:
        known_causes = problems.about_unreadable(unreadable) + tools.warnings
        raise MpiprofError(problems.why_nothing_to_merge(source, manifest, known_causes))
    ranks = _account_for_ranks(expected, ranks_found, unreadable, manifest, statuses)

    warnings += _about_absent_ranks(ranks, run_folder) + problems.about_unreadable(unreadable)
    warnings += numbering_warnings + tools.warnings + drill_warnings
    warnings += _about_the_ending(source, statuses, ranks.failed)
    return LoadedRun(
        name=chosen.name,
        folder=str(source.folder),
        started_s=chosen.started_s,
        ranks=ranks,
        rank_traces=_with_usable_cores(rank_traces, statuses),
        doubt=doubt,
        tools=replace(sections, stacks=stacks),
        warnings=warnings,
    )


def _manifest_if_usable(folder: RunFolder, warnings: list[str]) -> Manifest | None:
    """Return the manifest, or add a warning if it is damaged. The reports can be merged without it."""
    try:
        return read_manifest(folder.path)
    except DamagedManifest as error:
        warnings.append(str(error))
        return None


def _stacks_if_usable(folder: RunFolder, warnings: list[str]) -> Stacks | None:
    """Return the stacks that the folder keeps, or add a warning if they cannot be read."""
    try:
        return read_stacks(folder)
    except MpiprofError as error:
        warnings.append(str(error))
        return None


def _read_reports(source: Source, manifest: Manifest | None, cache: bool, warnings: list[str]) -> Run:
    """Read the reports that a run folder's job wrote, and add a warning if there are others."""
    own, strays = own_reports(source.reports, manifest.name) if manifest else (list(source.reports), [])
    warnings += about_strays(strays, "not written by this run's job")
    own.sort(key=lambda report: len(report.stem))  # of two reports of one rank the first counts, and a copy's is longer
    recorded_with = manifest.nsys if manifest else None
    reports = load_reports(own, recorded_with, Cache.of(source.run_folder) if cache else None)
    readable = [report for report in reports if report.rank_traces]
    unreadable = [report for report in reports if not report.rank_traces]
    return Run(readable, unreadable)


def _numbered_traces(reports: Run, manifest: Manifest | None) -> tuple[list[RankTrace], int, list[str]]:
    """Return the traces with their ranks, the job's number of ranks (0 without a timeline), and any warnings."""
    if not reports.members:
        return [], 0, []
    return with_ranks(reports, manifest.ranks if manifest else None)


def _with_private_communicators(rank_trace: RankTrace) -> RankTrace:
    """Give a rank's communicators keys that no other rank has, so that its calls are matched with nobody's."""
    comms = tuple(replace(comm, key=(rank_trace.rank, comm.key)) for comm in rank_trace.comms)
    return replace(rank_trace, comms=comms)


def _account_for_ranks(
    expected: int,
    ranks_found: list[int],
    unreadable: list[UnreadableFile],
    manifest: Manifest | None,
    statuses: Mapping[int, RankStatus],
) -> Ranks:
    """Say of each of the job's ranks whether it has data, should have had data, or failed."""
    all_ranks = set(range(expected))
    profiled = _profiled_ranks(expected, manifest)
    return Ranks(
        expected=expected,
        found=ranks_found,
        missing=sorted(profiled - set(ranks_found)),
        not_profiled=sorted(all_ranks - profiled),
        failed=[rank for rank, status in statuses.items() if status.program_exit],
        unreadable=unreadable,
    )


def _profiled_ranks(expected: int, manifest: Manifest | None) -> set[int]:
    return set(manifest.profiled_ranks if manifest and manifest.profiled_ranks else range(expected))


def _about_absent_ranks(ranks: Ranks, folder: RunFolder | None) -> list[str]:
    warnings = []
    if ranks.not_profiled:
        profiled = set(range(ranks.expected)) - set(ranks.not_profiled)
        warnings.append(f"As asked, only {ranks_phrase(profiled)} of {ranks.expected} had the profiler.")
    if ranks.missing:
        what_is_left = about_recorded_calls(folder, ranks.missing[0]) if folder else ""
        missing = ranks_phrase(ranks.missing)
        warnings.append(f"This result is partial: there is no usable report of {missing}.{what_is_left}")
    return warnings


def _about_the_ending(source: Source, statuses: Mapping[int, RankStatus], failed: list[int]) -> list[str]:
    """Return warnings if the job has not ended, or has ended badly."""
    folder = source.run_folder
    warnings = []
    all_reports_are_whole = all(
        status.done or (status.collection_stopped and status.saved) for status in statuses.values()
    )
    if reason := why_collection_ended(statuses):
        warnings.append(reason)
    if folder and not all_reports_are_whole and folder.job_facts().exit_status is None:
        warnings.append("The job has not ended yet, or it was killed: give its folder to `mpiprof status`.")
    if failed:
        has_logs = not (folder and folder.job_facts().is_prefixed)  # there the output is the launcher's
        where = f" See the logs in {source.folder / 'logs'}." if has_logs else ""
        warnings.append(f"The program failed on {ranks_phrase(failed)}.{where}")
    if folder:
        warnings += problems.about_core_dumps(folder)
    return warnings


def _with_usable_cores(rank_traces: Sequence[RankTrace], statuses: Mapping[int, RankStatus]) -> list[RankTrace]:
    """Lower each trace's count of cores to what its host's ranks were allowed to use.

    A report knows only how many cores its host has. The job script also noted the ranks' affinity and CPU quota.
    """
    allowed_cpus: dict[str, set[int]] = defaultdict(set)
    quotas: dict[str, float] = {}
    for rank_trace in rank_traces:
        if status := statuses.get(rank_trace.rank or 0):
            allowed_cpus[rank_trace.host] |= status.cpus
            if status.cpu_quota:
                quotas[rank_trace.host] = status.cpu_quota

    def usable_cores(rank_trace: RankTrace) -> float | None:
        limits = (rank_trace.cores, len(allowed_cpus[rank_trace.host]), quotas.get(rank_trace.host))
        return min((limit for limit in limits if limit), default=None)

    return [replace(rank_trace, cores=usable_cores(rank_trace)) for rank_trace in rank_traces]
