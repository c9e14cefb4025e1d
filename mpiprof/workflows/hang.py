"""Ask the flight recorder's dumps who holds up a PyTorch job, without merging the rest of its run."""

import logging
from collections.abc import Collection, Mapping

from mpiprof.analysis.hang.summary import analyse_hang
from mpiprof.debug.flight_dumps import dump_in
from mpiprof.ingest.flight_dumps import read_flight_dumps
from mpiprof.ingest.tool_files import ToolFile, ToolForm
from mpiprof.ingest.tool_reading import ToolReading
from mpiprof.readers import UnreadableReport
from mpiprof.readers.flight_recorder.record import read_flight_record
from mpiprof.results.hang import Hang
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest

log = logging.getLogger(__name__)


def hang_in_folder(folder: RunFolder, manifest: Manifest) -> Hang | None:
    """Return what the dumps in a run folder show, or None if they show no hang."""
    files = [ToolFile(path, ToolForm.FLIGHT_DUMP) for path in folder.flight_dumps()]
    return read_flight_dumps(files, ToolReading(folder, manifest, manifest.ranks))


def hang_of_running_job(dumps: Mapping[int, str], ranks: int, ended: Collection[int]) -> Hang | None:
    """Return what the dumps show that `take_dumps` has taken, or None if they show no hang."""
    records = []
    for rank, text in dumps.items():
        try:
            records.append(read_flight_record(dump_in(text), rank))
        except UnreadableReport as error:
            log.debug("Cannot use the flight recorder of rank %d: %s", rank, error)
    return analyse_hang(records, ranks, ended)
