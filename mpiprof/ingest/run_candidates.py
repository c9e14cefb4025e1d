"""List the runs that some folders, files and packs hold, so that one of them can be chosen."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import Report, Source
from mpiprof.ingest.event_cache import Cache
from mpiprof.ingest.loading import LoadedReport, load_reports
from mpiprof.ingest.pack_file import identify_pack
from mpiprof.ingest.problems import about_unreadable, unreadable_files
from mpiprof.ingest.runs import Run, split_into_runs
from mpiprof.ingest.strays import about_strays, is_stray_part

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunCandidate:
    """A run that could be merged."""

    name: str
    started_s: float  # since the epoch
    source: Source
    # Reports that were made by hand must be read to tell which run they are of. A run folder or a pack is read only
    # if it is chosen, so it has None here.
    reports: Run | None = None
    warnings: tuple[str, ...] = ()  # about stray copies of its reports

    @property
    def files(self) -> Sequence[Report]:
        return self.source.reports if self.reports is None else [member.report for member in self.reports.members]


def list_candidates(sources: Sequence[Source], cache: bool) -> list[RunCandidate]:
    """Return the runs in these sources, the newest first. Raises MpiprofError if there are none."""
    candidates = []
    unreadable = []
    folders = [source for source in sources if not source.is_pack]
    for source in folders:
        if run_folder := source.run_folder:
            candidates.append(RunCandidate(run_folder.path.resolve().name, run_folder.created_s(), source))
        else:
            reports = load_reports(source.reports, None, Cache.of(None) if cache else None)
            unreadable += unreadable_files(reports)
            candidates += _runs_made_by_hand(source, reports, is_one_of_several=len(folders) > 1)

    for source in sources:
        if source.is_pack:
            candidates += _run_in_pack(source, candidates, must_be_readable=source.named or len(sources) == 1)
    if not candidates:
        raise MpiprofError(" ".join(["No report can be read.", *about_unreadable(unreadable)]))
    candidates = _with_distinct_names(_without_strays(candidates))
    return sorted(candidates, key=lambda candidate: (candidate.started_s, candidate.name), reverse=True)


def _without_strays(candidates: list[RunCandidate]) -> list[RunCandidate]:
    """Leave out what is only a copy of part of another run. That run gets a warning."""
    kept: list[RunCandidate] = []
    strays: dict[int, list[Report]] = defaultdict(list)  # by a place in `kept`
    for candidate in sorted(candidates, key=lambda candidate: -len(candidate.files)):
        run = candidate.reports
        originals = (
            place
            for place, other in enumerate(kept)
            if run and run.members and is_stray_part(run, other.files, other.reports)
        )
        place = next(originals, None)
        if place is None:
            kept.append(candidate)
        else:
            strays[place] += candidate.files
    why = "a copy or a backup of part of this run"
    return [
        replace(candidate, warnings=tuple(about_strays(strays[place], why))) for place, candidate in enumerate(kept)
    ]


def _with_distinct_names(candidates: list[RunCandidate]) -> list[RunCandidate]:
    """Lengthen the names that several runs have, with the first thing that tells them apart."""
    namesakes: dict[str, list[RunCandidate]] = defaultdict(list)
    for candidate in sorted(candidates, key=lambda candidate: (candidate.started_s, candidate.source.folder)):
        namesakes[candidate.name].append(candidate)
    taken = {name for name, group in namesakes.items() if len(group) == 1}
    renamed = []
    for group in namesakes.values():
        if len(group) == 1:
            renamed += group
            continue
        names = next(names for names in _longer_names(group) if len(set(names) - taken) == len(group))
        taken.update(names)
        renamed += [replace(candidate, name=name) for candidate, name in zip(group, names, strict=True)]
    return renamed


def _longer_names(namesakes: list[RunCandidate]) -> Iterator[list[str]]:
    """Yield ever less telling ways to name these runs: by their files, folders and times, and at last by number."""
    name = namesakes[0].name
    if all(run.reports and run.files for run in namesakes):
        yield [min(report.stem for report in run.files) for run in namesakes]
    folders = [run.source.folder.resolve() for run in namesakes]
    yield [f"{name}-{folder.parent.name if folder.name == name else folder.name}" for folder in folders]
    yield [f"{name}-{datetime.fromtimestamp(run.started_s):%Y%m%d-%H%M%S}" for run in namesakes]
    for first in itertools.count(1):
        yield [f"{name}-{number}" for number in range(first, first + len(namesakes))]


def _runs_made_by_hand(source: Source, reports: list[LoadedReport], is_one_of_several: bool) -> list[RunCandidate]:
    """Return the runs in a folder that mpiprof did not make. `is_one_of_several` says that there are other folders."""
    folder_name = source.folder.resolve().name
    runs = split_into_runs(reports)
    if not runs and source.tool_files:
        last_written_s = max(file.path.stat().st_mtime for file in source.tool_files)
        return [RunCandidate(folder_name, last_written_s, source, Run([], reports))]

    is_called_after_folder = is_one_of_several and len(runs) == 1
    return [
        RunCandidate(folder_name if is_called_after_folder else run.name, run.started_ns / 1e9, source, run)
        for run in runs
    ]


def _run_in_pack(source: Source, others: Sequence[RunCandidate], must_be_readable: bool) -> list[RunCandidate]:
    """Return the run in a pack, unless that run is among the others already."""
    try:
        packed = identify_pack(source.folder)
    except MpiprofError as error:
        if must_be_readable:
            raise
        log.debug("Skipped a pack that only lies beside other runs: %s", error)
        return []
    namesakes = [other for other in others if other.name == packed.name]
    if any(other.started_s == packed.started_s for other in namesakes):
        log.debug("Skipped %s, because its run is there too", source.folder)
        return []
    name = source.folder.name if namesakes else packed.name
    return [RunCandidate(name, packed.started_s, source)]
