"""The runs in an output folder, and where each run stands."""

from dataclasses import dataclass, replace
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import choose_run, find_run_folders, find_sources
from mpiprof.launch.jobs import state_of
from mpiprof.launch.schedulers.base import Phase
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import read_manifest
from mpiprof.run.outcome import Ending, outcome_of
from mpiprof.wording import ranks_phrase


@dataclass(frozen=True)
class RunSummary:
    """One row of `status`. The fields are the keys of its JSON, in order."""

    name: str
    folder: str
    ranks: int | None
    slurm_job: str | None
    state: Phase | Ending
    reason: str | None  # a few words on the state
    exit_status: int | None = None
    message: str | None = None
    slurm_id: str | None = None  # also of the user's own allocation, with the array task and the step: 1234_7.0


def find_runs(path: Path, name: str | None) -> list[RunFolder]:
    """Return the run folders at or under a path, newest first. With a name, return only that run."""
    folders = find_run_folders(path.resolve())
    if name is None:
        return folders
    return [folders[choose_run([folder.path.name for folder in folders], name)]]


def summary_of(folder: RunFolder) -> RunSummary:
    """Say where a run stands, and how it went if it has ended."""
    state = state_of(folder)
    has_ended = state.phase is Phase.ENDED
    facts = folder.job_facts()
    summary = RunSummary(
        name=folder.path.name,
        folder=str(folder.path),
        ranks=None,
        slurm_job=facts.slurm_job,
        slurm_id=facts.slurm_id,
        state=state.phase,
        reason=state.detail if state.detail and not has_ended else None,
    )
    try:
        manifest = read_manifest(folder.path)
    except MpiprofError as error:
        return replace(summary, message=str(error))
    summary = replace(summary, ranks=manifest.ranks)

    if has_ended:
        outcome = outcome_of(folder, manifest, state.detail)
        if outcome.status == 0 and manifest.is_merged and not find_sources([folder.path])[0].reports:
            summary = replace(summary, reason="no report")
        return replace(summary, state=outcome.state, exit_status=outcome.status, message=outcome.message)
    statuses = folder.rank_statuses()
    held = [rank for rank, status in statuses.items() if status.hold]
    if held:
        return replace(summary, reason=f"{ranks_phrase(held)} held for `mpiprof attach`")
    if any(status.collection_stopped for status in statuses.values()):
        return replace(summary, reason="no longer collecting")
    if statuses and folder.awaits_collection():
        return replace(summary, reason="paused until `mpiprof collect start`")
    return summary
