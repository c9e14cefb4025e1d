"""Write all ranks as an OTF2 archive, for Vampir and the other tools around Score-P.

In OTF2's words, a track is a location, and a slice is a visit to a region.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mpiprof.columnar.table import Array, Table
from mpiprof.errors import MpiprofError
from mpiprof.reports.export.otf2_definitions import UNDEFINED, Definitions
from mpiprof.reports.export.otf2_events import Attributes, EventWriter
from mpiprof.reports.export.otf2_messages import MessageRecords
from mpiprof.reports.export.otf2_samples import write_samples_and_os_calls
from mpiprof.reports.export.tracks import Batch, Category, Tracks
from mpiprof.trace import operations, otf2_extras
from mpiprof.trace.merged import Trace

ANCHOR = "traces.otf2"  # the file that a viewer opens
ENTRIES = {ANCHOR, "traces.def", "traces"}  # all that an archive's folder holds

_EVENT_CHUNK_BYTES = 256 * 1024
_DEFINITION_CHUNK_BYTES = 1024 * 1024
_DEFINITION_BYTES_PER_RANK = 10  # the list of all ranks must fit in one chunk of definitions
_NO_DATE = 2**64 - 1


def import_otf2() -> Any:
    """Return the low-level module of Score-P's OTF2 package, or explain how to install it."""
    try:
        import _otf2
    except (ImportError, OSError) as error:
        raise MpiprofError(f"--otf2 needs Score-P's OTF2 package ({error}): pip install otf2") from None
    return _otf2


def write_otf2(tracks: Tracks, batches: Iterable[Batch], folder: Path) -> None:
    """Write the archive. `batches` are those of `tracks`, which the caller may wrap to show progress."""
    otf2 = import_otf2()
    chunk_sizes = (_EVENT_CHUNK_BYTES, max(_DEFINITION_CHUNK_BYTES, _DEFINITION_BYTES_PER_RANK * tracks.trace.size))
    always_flush = otf2.FlushCallbacks(pre_flush=lambda *_: otf2.FLUSH, post_flush=None)
    try:
        archive = otf2.Archive_Open(
            os.fspath(folder), "traces", otf2.FILEMODE_WRITE, *chunk_sizes, otf2.SUBSTRATE_POSIX, otf2.COMPRESSION_NONE
        )
        try:
            otf2.Archive_SetFlushCallbacks(archive, always_flush, None)
            otf2.Archive_SetSerialCollectiveCallbacks(archive)
            otf2.Archive_SetCreator(archive, otf2_extras.CREATOR)
            _fill(otf2, archive, tracks, batches)
        finally:
            otf2.Archive_Close(archive)
    except otf2.Error as error:
        raise OSError(str(error)) from None


def _fill(otf2: Any, archive: Any, tracks: Tracks, batches: Iterable[Batch]) -> None:
    definitions = Definitions(otf2, tracks.trace.events.call_paths)
    _define_processes(definitions, tracks.trace)
    _define_locations(definitions, tracks)
    regions = _define_regions(definitions, tracks)
    messages = MessageRecords(definitions, tracks)

    otf2.Archive_OpenDefFiles(archive)
    otf2.Archive_OpenEvtFiles(archive)
    writer = EventWriter(archive, definitions)
    for batch in batches:
        writer.turn_to(batch.track)
        _write_events(writer, tracks, batch, regions, messages)
    write_samples_and_os_calls(writer, definitions, tracks)
    writer.close()
    otf2.Archive_CloseEvtFiles(archive)
    otf2.Archive_CloseDefFiles(archive)

    definition_writer = otf2.Archive_GetGlobalDefWriter(archive)
    otf2.GlobalDefWriter_WriteClockProperties(definition_writer, 10**9, 0, writer.last_time, _NO_DATE)
    definitions.write(definition_writer)


def _write_events(
    writer: EventWriter, tracks: Tracks, batch: Batch, regions: dict[tuple[int, int], int], messages: MessageRecords
) -> None:
    """Write a batch of slices, with the records of their messages inside them."""
    events = tracks.trace.events
    records = messages.inside(tracks.calls_in(batch))
    slices = tracks.slices[batch.edges // 2]
    of_calls = _attributes(events.calls, slices.call, ("site", *otf2_extras.CALL_COLUMNS))
    of_ops = _attributes(events.gpu_ops, slices.gpu_op, otf2_extras.GPU_COLUMNS)
    for edge, of_call, of_op in zip(tracks.edges_in(batch), of_calls, of_ops, strict=True):
        region = regions[edge.category, edge.name]
        if not edge.is_end:
            writer.write("Enter", edge.time, region, attributes={**of_call, **of_op})
        for record in records.get((edge.call, edge.is_end), ()):
            writer.write(record.kind, edge.time, *record.fields, attributes=record.attributes)
        if edge.is_end:
            writer.write("Leave", edge.time, region)


def _attributes(table: Table, rows: Array, columns: Iterable[str]) -> list[Attributes]:
    """Return for each row those of the columns that do not have their defaults. The row -1 has none."""
    attributes: list[dict[str, int]] = [{} for _ in rows]
    places = np.flatnonzero(rows >= 0)
    chosen = table[rows[places]]
    for name in columns:
        values = getattr(chosen, name).astype(np.int64)
        differs = values != table.__dataclass_fields__[name].metadata["default"]
        for place, value in zip(places[differs].tolist(), values[differs].tolist(), strict=True):
            attributes[place][name] = value
    return list(attributes)


def _define_processes(definitions: Definitions, trace: Trace) -> None:
    """Define the hosts and their ranks. A rank's definition has the rank's index as its number."""
    string = definitions.string
    machine = definitions.add("SystemTreeNode", string("machine"), string("machine"), UNDEFINED)
    for rank in trace.ranks:
        node = definitions.once("SystemTreeNode", string(rank.host), string("node"), machine)
        process_type = definitions.otf2.LOCATION_GROUP_TYPE_PROCESS
        process = definitions.add("LocationGroup", string(f"MPI Rank {rank.number}"), process_type, node, UNDEFINED)
        facts = {
            "format": otf2_extras.FORMAT,
            "rank": rank.number,
            "world_size": trace.expected,
            "coverage": asdict(rank.coverage),
            "sampling": rank.sampling,
            "modules": trace.modules if process == 0 else {},
            **{name: getattr(rank, name) for name in otf2_extras.RANK_FIELDS},
        }
        definitions.note("LocationGroup", process, facts)


def _define_locations(definitions: Definitions, tracks: Tracks) -> None:
    """Define a location for each track, with the track's number."""
    otf2 = definitions.otf2
    for track in tracks.tracks:
        kind = otf2.LOCATION_TYPE_ACCELERATOR_STREAM if track.on_gpu else otf2.LOCATION_TYPE_CPU_THREAD
        location = definitions.add("Location", definitions.string(track.name), kind, 0, track.rank)
        if not track.on_gpu:
            definitions.note("Location", location, {"thread": track.thread})
        elif track.device >= 0:
            definitions.note("Location", location, {"device": tracks.name_of(track.device)})


def _define_regions(definitions: Definitions, tracks: Tracks) -> dict[tuple[int, int], int]:
    """Define a region for each pair of category and name that the slices have."""
    otf2 = definitions.otf2
    paradigms = {Category.RANGE: otf2.PARADIGM_USER, Category.MPI: otf2.PARADIGM_MPI}
    pairs = tracks.slices.name.astype(np.int64) * len(Category) + tracks.slices.category
    regions = {}
    for pair in np.unique(pairs).tolist():
        name, category = divmod(pair, len(Category))
        text = tracks.name_of(name)
        role = getattr(otf2, f"REGION_ROLE_{_region_role(Category(category), text)}")
        regions[category, name] = definitions.region(text, role, paradigms.get(category, otf2.PARADIGM_CUDA))
    return regions


def _region_role(category: Category, name: str) -> str:
    """Return OTF2's name for the role of a slice."""
    if category is Category.RANGE:
        return "CODE"
    if category is Category.COPY:
        return "DATA_TRANSFER"
    if category not in (Category.MPI, Category.NCCL):
        return "FUNCTION"
    if operations.is_collective(name):
        if operations.stem(name) == "barrier":
            return "BARRIER"
        return ("COLL_OTHER", "COLL_ALL2ALL", "COLL_ONE2ALL", "COLL_ALL2ONE")[operations.pattern(name)]
    if "send" in name.lower() or "recv" in name.lower():
        return "POINT2POINT"
    return "FUNCTION"
