"""Write and read a pack: a zip file, or the folder that such a file unpacks to.

A pack holds an index, which is JSON, and an entry `events/RANK` for each rank that has a timeline.
"""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mpiprof.columnar.shelf import Shelf
from mpiprof.damage import Damaged, what_is_wrong
from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import PACK_INDEX
from mpiprof.ingest.loaded_run import LoadedRun
from mpiprof.progress import counted
from mpiprof.readers import UnreadableReport, events_file
from mpiprof.results.json_form import JsonObject, from_json, to_json
from mpiprof.results.json_marks import ABSENT_IF_EMPTY
from mpiprof.results.merged_run import ToolSections
from mpiprof.results.run import Ranks
from mpiprof.results.source import Excerpt
from mpiprof.results.verdicts import Reason, ReasonCode
from mpiprof.trace.events import RankTrace
from mpiprof.version import __version__

FORMAT = 2
_MOST_EVENT_BYTES = 1 << 36  # of all ranks together, once decoded
_MOST_INDEX_BYTES = 1 << 28

# What reading a damaged archive, index or entry can raise.
_SIGNS_OF_DAMAGE = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)

# Given an entry's name and the most bytes that it may have, returns its content.
_ReadEntry = Callable[[str, int], bytes]


@dataclass(frozen=True)
class PackedRun:
    """The keys of a pack's index that tell which run the pack holds."""

    name: str
    started_s: float


@dataclass(frozen=True)
class _Index:
    """A pack's index. Packs store these field names, so the names must not change."""

    mpiprof_pack: int  # the format
    mpiprof: str  # the release that wrote the pack
    name: str
    started_s: float
    ranks: Ranks
    doubt: str | None  # always the text of a reason with the code SEPARATE_WORLDS
    parts: ToolSections
    warnings: list[str]
    events: list[int]  # the ranks that have an entry
    source: list[Excerpt] = field(default_factory=list, metadata=ABSENT_IF_EMPTY)


def write_pack(run: LoadedRun, path: Path) -> None:
    """Write a run as a zip file."""
    ranks_with_events = [rank_trace.rank or 0 for rank_trace in run.rank_traces]
    index = _Index(
        mpiprof_pack=FORMAT,
        mpiprof=__version__,
        name=run.name,
        started_s=run.started_s,
        ranks=run.ranks,
        doubt=run.doubt.text if run.doubt else None,
        # Only these sections are known to be free of the environment. A new one stays out until it is listed here.
        parts=ToolSections(
            kernels=run.tools.kernels, sanitizer=run.tools.sanitizer, stacks=run.tools.stacks, hang=run.tools.hang
        ),
        warnings=run.warnings,
        events=ranks_with_events,
        source=run.excerpts,
    )
    with path.open("wb") as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(PACK_INDEX, json.dumps(to_json(index)))
        for rank_trace in counted("Packing", run.rank_traces, len(run.rank_traces)):
            archive.writestr(f"events/{rank_trace.rank}", events_file.encode(rank_trace))


def identify_pack(path: Path) -> PackedRun:
    """Return which run a pack holds, without reading its events."""
    with _opened(path) as read_entry:
        return from_json(PackedRun, _index_content(path, read_entry))


def read_pack(path: Path) -> LoadedRun:
    """Return the run that a pack holds."""
    with _opened(path) as read_entry:
        index = from_json(_Index, _index_content(path, read_entry))
        rank_traces = _read_events(index.events, read_entry)
        numbers = [rank_trace.rank for rank_trace in rank_traces]
        if len(set(numbers)) < len(numbers) or not all(rank in range(index.ranks.expected) for rank in numbers):
            raise Damaged("its events are not those of its ranks")
        if not rank_traces and index.parts.is_empty():
            raise Damaged("it holds nothing")
    return LoadedRun(
        name=index.name,
        folder=os.fspath(path),
        started_s=index.started_s,
        ranks=index.ranks,
        rank_traces=rank_traces,
        doubt=Reason(ReasonCode.SEPARATE_WORLDS, index.doubt) if index.doubt else None,
        tools=index.parts,
        warnings=index.warnings,
        excerpts=index.source,
    )


def _index_content(path: Path, read_entry: _ReadEntry) -> JsonObject:
    content = json.loads(read_entry(PACK_INDEX, _MOST_INDEX_BYTES))
    if content["mpiprof_pack"] > FORMAT:
        raise MpiprofError(f"{path} was written by a newer mpiprof.", fix="Upgrade mpiprof to read it.")
    return content


def _read_events(ranks: list[int], read_entry: _ReadEntry) -> list[RankTrace]:
    rank_traces = []
    bytes_left = _MOST_EVENT_BYTES
    with contextlib.closing(Shelf()) as shelf:
        for rank in counted("Reading the pack", ranks, len(ranks)):
            rank_trace, size = events_file.decode(read_entry(f"events/{rank}", bytes_left), bytes_left)
            rank_traces.append(rank_trace.shelved(shelf))
            bytes_left -= size
    return rank_traces


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_ReadEntry]:
    """Give a function that reads the pack's entries, and turn any sign of damage into an error for the user.

    Nothing is unpacked to the disk.
    """

    def read_entry(name: str, most_bytes: int) -> bytes:
        size = archive.getinfo(name).file_size if archive else (path / name).stat().st_size
        if size > most_bytes:
            raise UnreadableReport(f"{name} is larger than mpiprof reads")
        return archive.read(name) if archive else (path / name).read_bytes()

    try:
        with contextlib.nullcontext() if path.is_dir() else zipfile.ZipFile(path) as archive:
            yield read_entry
    except UnreadableReport as error:
        raise MpiprofError(f"Cannot use the pack {path}: {error}.") from None
    except _SIGNS_OF_DAMAGE as error:
        raise MpiprofError(
            f"The pack {path} is damaged ({what_is_wrong(error)}).", fix="Copy or pack it again."
        ) from None
