"""Read the dumps of PyTorch's flight recorder, and make their section of a result."""

import re
from collections.abc import Sequence

from mpiprof.analysis.hang.summary import analyse_hang, from_another_run, world_size_of
from mpiprof.ingest.tool_files import ToolFile
from mpiprof.ingest.tool_reading import ToolReading
from mpiprof.progress import counted
from mpiprof.readers import UnreadableReport
from mpiprof.readers.flight_recorder.dump_file import MOST_BYTES
from mpiprof.readers.flight_recorder.record import read_flight_record
from mpiprof.results.hang import Hang
from mpiprof.trace.flight_record import FlightRecord
from mpiprof.wording import ranks_phrase

# PyTorch adds the rank to the end of a prefix. Other programs may add a suffix after that.
_NAME = re.compile(r"(?P<prefix>.*?)(?<!\d)(?P<rank>\d{1,6})\D*", re.ASCII | re.DOTALL)


def read_flight_dumps(files: Sequence[ToolFile], reading: ToolReading) -> Hang | None:
    """Say who waits for whom, or return None if no dump can be read or the job was getting on."""
    file_of_rank = _files_by_rank(files, reading)
    records = []
    for rank, file in counted("Reading the flight recorder's dumps", sorted(file_of_rank.items()), len(file_of_rank)):
        try:
            records.append(_read(file, rank))
        except (OSError, UnreadableReport) as error:
            reading.note_unreadable(file, error)
    if old_ranks := from_another_run(records):
        reading.warnings.append(f"The dumps of {ranks_phrase(old_ranks)} are from an earlier run, and are left out.")
        records = [record for record in records if record.rank not in old_ranks]
    if not records:
        return None
    world_size = max(reading.ranks_expected, world_size_of(records), max(file_of_rank) + 1)
    ended = [rank for rank, status in reading.folder.rank_statuses().items() if status.program_exit is not None]
    hang = analyse_hang(records, world_size, ended)
    if hang:
        reading.note_ranks(with_data=[record.rank for record in records], with_files=[world_size - 1])
    return hang


def _read(file: ToolFile, rank: int) -> FlightRecord:
    with file.path.open("rb") as stream:
        record = read_flight_record(stream.read(min(file.path.stat().st_size, MOST_BYTES + 1)), rank)
    if any(group.members and rank not in group.members for group in record.groups.values()):
        raise UnreadableReport(f"its name ends in {rank}, but it is the dump of another rank")
    return record


def _files_by_rank(files: Sequence[ToolFile], reading: ToolReading) -> dict[int, ToolFile]:
    """Return each rank's dump. Where ranks have several, the files that are named like the newest one count."""
    named = []
    for file in sorted(files, key=lambda file: (file.path.stat().st_mtime, file.path)):
        if name := _NAME.fullmatch(file.path.name):
            named.append((int(name["rank"]), name["prefix"], file))
        else:
            reading.note_unreadable(file, UnreadableReport("its name does not end in its rank, as PyTorch's names do"))
    if len({rank for rank, _, _ in named}) == len(named):
        return {rank: file for rank, _, file in named}
    _, newest_prefix, newest = named[-1]
    reading.warnings.append(
        f"Some ranks have several flight-recorder dumps. Only the newest, named like {newest.path.name}, were read. "
        "To read others, name their files."
    )
    return {rank: file for rank, prefix, file in named if prefix == newest_prefix}
