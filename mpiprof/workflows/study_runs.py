"""Choose the runs of a scaling study among those that some folders hold.

A folder such as reports/ also holds other jobs, and the same job before a fix. Those must not get into the study.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpiprof.analysis.diff.likeness import job_of
from mpiprof.ingest.discovery import find_sources, is_pack
from mpiprof.ingest.run_candidates import RunCandidate, list_candidates
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import DamagedManifest, Manifest, read_manifest
from mpiprof.run.study_record import StudyRecord, read_study_record


@dataclass(frozen=True)
class StudyRun:
    """A run that has not been read yet."""

    name: str
    paths: tuple[Path, ...]  # `merge` finds the run in these, by its name
    folder: RunFolder | None = None  # None for a pack, or for reports that were made by hand
    manifest: Manifest | None = None
    record: StudyRecord | None = None

    @property
    def study(self) -> str | None:
        return self.record.name if self.record else None

    @property
    def may_have_timeline(self) -> bool:
        """False for a run without a tool, and for a run of ncu or the sanitizer."""
        return self.manifest is None or (self.manifest.has_tool and self.manifest.tool_path is None)


def choose_runs(paths: Sequence[Path]) -> tuple[list[StudyRun], list[str]]:
    """Return the runs of the study, and notes on the runs that were passed over."""
    places: list[tuple[Path, ...]] = [(path,) for path in paths if path.is_dir() or is_pack(path)]
    if files := tuple(path for path in paths if (path,) not in places):
        places.append(files)

    chosen: dict[tuple[Path, str], StudyRun] = {}
    notes = []
    for place in places:
        runs = [_study_run(candidate, place) for candidate in list_candidates(find_sources(place), cache=True)]
        newest_study = _newest_study([run for run in runs if run.may_have_timeline] or runs)
        # A run that is named twice is no repeat.
        chosen |= {(run.paths[0].resolve(), run.name): run for run in newest_study}
        if len(newest_study) < len(runs):
            notes.append(
                f"Of the {len(runs)} runs in '{place[0]}', this takes {len(newest_study)}: the newest study. "
                "For other runs, give the folder of each."
            )
    return list(chosen.values()), notes


def _study_run(candidate: RunCandidate, place: tuple[Path, ...]) -> StudyRun:
    source = candidate.source
    if source.is_pack or source.run_folder is None:
        return StudyRun(candidate.name, place)
    manifest = None
    with contextlib.suppress(DamagedManifest):  # the merge says so
        manifest = read_manifest(source.folder)
    return StudyRun(candidate.name, (source.folder,), source.run_folder, manifest, read_study_record(source.folder))


def _newest_study(runs: Sequence[StudyRun]) -> list[StudyRun]:
    """Return the runs that belong with the first, which is the newest.

    Those are the runs of its study, if one `submit` made several sizes. Otherwise they are the newest run of the same
    job at each size, with its repeats.
    """
    newest = runs[0]
    of_study = [run for run in runs if newest.study and run.study == newest.study]
    if len({run.manifest.ranks for run in of_study if run.manifest}) > 1:
        return of_study

    chosen = []
    newest_of_size: dict[int, StudyRun] = {}
    for run in runs:
        if job_of(run.name) != job_of(newest.name):
            continue
        first = newest_of_size.setdefault(run.manifest.ranks, run) if run.manifest else run
        if run is first or (run.study and run.study == first.study):
            chosen.append(run)
    return chosen
