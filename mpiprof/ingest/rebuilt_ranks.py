"""Rebuild the ranks whose nsys report is lost from the MPI calls that the PMPI library recorded beside nsys.

Such a rank has its calls and messages, but no samples, NVTX ranges or GPU work. Its time can be compared with the other
ranks' only if they have no ranges and no GPU work either. Otherwise it stays missing.
"""

from collections.abc import Sequence
from dataclasses import replace

from mpiprof.ingest.discovery import Report
from mpiprof.ingest.event_cache import Cache
from mpiprof.ingest.loading import load_reports
from mpiprof.ingest.recorded_calls import is_whole
from mpiprof.readers.beside_nsys import Capture, calls_in_capture
from mpiprof.readers.recording import PMPI_COVERAGE
from mpiprof.readers.registry import recognise_report
from mpiprof.run.folder import RunFolder
from mpiprof.trace.events import RankTrace
from mpiprof.trace.sampling import Sampling

_NOTE = "nsys left no usable report, so only the recorded MPI calls are merged, and no samples."


def rebuilt_ranks(
    folder: RunFolder, ranks: Sequence[int], others: Sequence[RankTrace], cache: Cache | None
) -> list[RankTrace]:
    """Return a trace for each of these ranks that can be rebuilt. `others` are the ranks that have their reports."""
    reports = [report for rank in ranks if (report := _recording_of(folder, rank))]
    if not reports or not others or not all(map(_is_like_a_recording, others)):
        return []
    recordings = [trace for loaded in load_reports(reports, None, cache) for trace in loaded.rank_traces]
    capture = Capture.of(others)
    wanted = set(ranks)  # where the ranks never met, each recording says that it is rank 0
    return [_in_place_of_report(recording, capture) for recording in recordings if recording.rank in wanted]


def _recording_of(folder: RunFolder, rank: int) -> Report | None:
    path = folder.recorded_calls(rank)
    file = recognise_report(path, named=True) if is_whole(path) else None
    return Report(file.stem, (file,)) if file else None


def _is_like_a_recording(rank_trace: RankTrace) -> bool:
    """Return whether a rank's calls are the PMPI library's, and nothing else divides its time."""
    events = rank_trace.events
    return rank_trace.coverage == PMPI_COVERAGE and len(events.ranges) + len(events.gpu_ops) == 0


def _in_place_of_report(recording: RankTrace, capture: Capture) -> RankTrace:
    return replace(
        recording,
        events=calls_in_capture(recording.events, capture),
        notes=(*recording.notes, _NOTE),
        sampling=Sampling.LOST,
    )
