"""Find the recordings that the PMPI library made beside nsys, and put their calls into the reports."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mpiprof.ingest.discovery import Report
from mpiprof.readers import UnreadableReport
from mpiprof.readers.beside_nsys import functions_missed, with_recorded_calls
from mpiprof.readers.recorded_rows import has_stopped_early, read_rows
from mpiprof.readers.recording import read_recording
from mpiprof.run.folder import RunFolder
from mpiprof.trace.events import RankTrace

log = logging.getLogger(__name__)

_ONLY_NSYS = "Only the MPI calls that nsys traces are seen, so some waiting may look like work."


def _recording_beside(report: Report) -> Path | None:
    rank = report.stem.rpartition(".")[2]
    return RunFolder(report.forms[0].path.parent).recorded_calls(int(rank)) if rank.isdecimal() else None


def is_whole(recording: Path | None) -> bool:
    """Return whether the recording exists, and went on for as long as its rank."""
    try:
        return recording is not None and not has_stopped_early(read_rows(recording, most=1))
    except (OSError, UnreadableReport):
        return False


def all_have_recordings(reports: Sequence[Report]) -> bool:
    """Return whether the recordings can be used. The two tools name communicators differently, so it is all or none."""
    return all(is_whole(_recording_beside(report)) for report in reports)


def filled_in(rank_traces: list[RankTrace], report: Report, use_recordings: bool) -> list[RankTrace]:
    """Return a report's traces with the calls of the recording beside it, or with a warning if that is of no use."""
    path = _recording_beside(report)
    if path is None or not path.exists():
        return rank_traces
    if not use_recordings:
        return _with_note(rank_traces, f"some rank's recording of MPI calls is absent or incomplete. {_ONLY_NSYS}")
    try:
        (recording,) = read_recording(path)
    except (OSError, UnreadableReport) as error:
        return _with_note(rank_traces, f"the recording of MPI calls cannot be used: {error}. {_ONLY_NSYS}")
    log.debug("Taking the MPI calls of %s from %s", report.stem, path)
    return [_combined(rank_trace, recording) for rank_trace in rank_traces]


def _combined(rank_trace: RankTrace, recording: RankTrace) -> RankTrace:
    if rank_trace.pid != recording.pid:
        return rank_trace
    if missed := functions_missed(rank_trace, recording):
        return _with_note([rank_trace], f"{missed[0]} went past the PMPI library. {_ONLY_NSYS}")[0]
    return with_recorded_calls(rank_trace, recording)


def _with_note(rank_traces: list[RankTrace], note: str) -> list[RankTrace]:
    return [replace(rank_trace, notes=(*rank_trace.notes, note)) for rank_trace in rank_traces]
