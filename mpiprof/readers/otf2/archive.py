"""Read the ranks of an OTF2 archive, in parallel."""

import functools
import math
from dataclasses import replace
from pathlib import Path

from mpiprof.columnar import compiled, parallel
from mpiprof.readers import UnreadableReport
from mpiprof.readers.otf2.decoding import decode_definitions, decode_events
from mpiprof.readers.otf2.definitions import Definitions, Process, Writer
from mpiprof.readers.otf2.rank_trace import read_rank
from mpiprof.readers.otf2.records import Records
from mpiprof.readers.otf2.regions import Regions
from mpiprof.trace.events import RankTrace
from mpiprof.wording import ranks_phrase

MOST_RECORDS = 200_000_000  # in one archive, since an archive is read whole
_RECORDS_PER_DECODER = 100_000  # starting one more decoder takes about as long as decoding this many


def read_archive(anchor: Path) -> list[RankTrace]:
    """Return a trace for each rank whose files can be read."""
    _check_parts(anchor)
    definitions = Definitions(decode_definitions(anchor), anchor.stat().st_mtime_ns)
    processes = definitions.processes
    record_count = sum(location.event_count for process in processes for location in process.locations)
    if record_count > MOST_RECORDS:
        raise UnreadableReport(
            f"it has {record_count:,} records, and mpiprof reads {MOST_RECORDS:,}. Trace fewer iterations, or "
            "filter out the short functions that `scorep-score -r` lists"
        )
    if record_count > compiled.COMPILE_FROM_ROWS * 4:
        compiled.expect_long_loops()

    decoder_count = min(parallel.current().threads, 1 + record_count // _RECORDS_PER_DECODER)
    share = max(math.ceil(len(processes) / decoder_count), 1)
    shares = [processes[first : first + share] for first in range(0, len(processes), share)]
    read_share = functools.partial(_read_ranks, anchor, definitions, Regions(definitions))
    outcomes = [outcome for outcomes in parallel.in_threads(read_share, shares) for outcome in outcomes]
    return _usable_ranks(outcomes)


def _check_parts(anchor: Path) -> None:
    if not anchor.exists():
        raise UnreadableReport(
            "it is missing. Score-P writes it and the definitions only when the program ends, and without them the "
            "events cannot be read"
        )
    for part in (anchor.with_suffix(".def"), anchor.with_suffix("")):
        if not part.exists():
            raise UnreadableReport(f"{part.name} is missing beside it. Copy the archive's whole folder")


def _read_ranks(
    anchor: Path, definitions: Definitions, regions: Regions, processes: list[Process]
) -> list[RankTrace | UnreadableReport]:
    """Return for each process its trace, or why it has none."""
    locations = [[(location.number, location.event_count) for location in process.locations] for process in processes]
    outcomes: list[RankTrace | UnreadableReport] = []
    all_decoded = decode_events(anchor, locations, with_attributes=definitions.writer is Writer.MPIPROF)
    for process, decoded in zip(processes, all_decoded, strict=True):
        if isinstance(decoded, UnreadableReport):
            outcomes.append(decoded)
            continue
        try:
            outcomes.append(read_rank(Records(decoded, process, definitions), regions, anchor.name))
        except UnreadableReport as error:
            outcomes.append(error)
    return outcomes


def _usable_ranks(outcomes: list[RankTrace | UnreadableReport]) -> list[RankTrace]:
    """Return the ranks that were read, with a note on those that were not."""
    rank_traces = [outcome for outcome in outcomes if isinstance(outcome, RankTrace)]
    failures = {rank: outcome for rank, outcome in enumerate(outcomes) if isinstance(outcome, UnreadableReport)}
    first_failure = next(iter(failures.values()), None)
    if not any(rank_trace.events.extent() for rank_trace in rank_traces):
        raise first_failure or UnreadableReport("it holds no events of any process")
    if first_failure is None:
        return rank_traces
    note = f"the archive's files of {ranks_phrase(failures)} are left out. Of the first, {first_failure}."
    return [replace(rank_trace, notes=(*rank_trace.notes, note)) for rank_trace in rank_traces]
