"""Keep each report's events as they were read, so that a merge can be repeated or resumed cheaply."""

import contextlib
import functools
import hashlib
import json
import os
import secrets
import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mpiprof.readers import UnreadableReport, events_file
from mpiprof.readers.interface import ReadCost, ReportFile
from mpiprof.run.folder import RunFolder
from mpiprof.run.user_cache import user_folder
from mpiprof.trace.events import RankTrace

MOST_BYTES = 2 << 30  # in the user's cache folder, besides the entries that the latest merge used
_LEAST_CACHED_BYTES = 256 << 10  # a smaller file that needs no converter is read as quickly as its entry
_MOST_TABLE_BYTES = 1 << 40
_LONGEST_HEADER_BYTES = 1 << 20
_ENTRY_SUFFIX = ".events"
SYMBOLS_SUFFIX = ".symbols"  # the sampled code of a folder of reports that were made by hand
RESULT_SUFFIX = ".result"  # see result_cache.py
_KEPT_SUFFIXES = (_ENTRY_SUFFIX, SYMBOLS_SUFFIX, RESULT_SUFFIX)
_DRAFT_SUFFIX = ".events-draft"
_ABANDONED_DRAFT_S = 3600
_READING_PACKAGES = ("columnar", "ingest", "readers", "run", "trace")


@functools.cache
def code_version(packages: tuple[str, ...]) -> str:
    """Return a hash of some of mpiprof's packages and modules, so that nobody has to remember to raise a version."""
    digest = hashlib.sha256()
    for name in packages:
        package = Path(__file__).parent.parent / name
        for path in sorted(package.rglob("*.py")) if package.is_dir() else [package]:
            digest.update(path.read_bytes())
    return digest.hexdigest()


class _FileStamp(NamedTuple):
    """The facts about a file that change with its content."""

    name: str
    size: int
    modified_ns: int
    changed_ns: int  # this changes even where a copy keeps the modification time


def _stamps(report: ReportFile) -> list[_FileStamp]:
    """Return the stamp of each file that a report is read from."""
    stamps = []
    for part in report.reader.parts(report):
        for file in sorted(part.iterdir()) if part.is_dir() else [part]:
            status = file.stat()
            stamps.append(_FileStamp(file.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return stamps


def size_on_disk(report: ReportFile) -> int:
    """Return the bytes in all files that a report is read from."""
    return sum(stamp.size for stamp in _stamps(report))


@dataclass(frozen=True)
class Cache:
    """A folder of entries, one for each report file."""

    folder: Path
    in_run: bool  # the folder belongs to one run. It then moves with the run, and has no limit on its size

    @classmethod
    def of(cls, run: RunFolder | None) -> "Cache":
        """Choose the cache. Nothing is written into a folder that mpiprof did not make, or that is another user's."""
        if run and os.access(run.path, os.W_OK) and run.path.stat().st_uid == os.getuid():
            return cls(run.path.absolute() / ".cache", in_run=True)
        return cls(user_folder(), in_run=False)

    def entry(self, file: ReportFile, converter: str | None) -> "Entry | None":
        """Return the place for a file's events, or None if the file is as quick to read as an entry."""
        if file.cost is ReadCost.RAW:
            return None
        stamps = _stamps(file)
        is_converted = file.cost >= ReadCost.CONVERTED
        if not is_converted and sum(stamp.size for stamp in stamps) < _LEAST_CACHED_BYTES:
            return None
        return Entry(
            path=self._place_of(file),
            key=hashlib.sha256(json.dumps([code_version(_READING_PACKAGES), stamps]).encode()).hexdigest(),
            converter=os.path.realpath(converter) if converter and is_converted else None,
        )

    def has_seen(self, file: ReportFile) -> bool:
        """Return whether there is an entry for this file, which may be outdated."""
        return os.path.exists(self._place_of(file))

    def _place_of(self, file: ReportFile) -> Path:
        identity = file.path.name if self.in_run else file.path.absolute()
        name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
        return self.folder / f"{name}{_ENTRY_SUFFIX}"

    def tidy(self, used_since: float) -> None:
        """Remove the drafts of merges that were killed, and beyond MOST_BYTES the entries that were used longest ago.

        Entries that were used after the Unix time `used_since` always stay.
        """
        earlier_entries = []
        for path, status in self._files():
            if path.suffix == _DRAFT_SUFFIX and status.st_mtime < time.time() - _ABANDONED_DRAFT_S:
                _remove_if_possible(path)
            elif path.suffix in _KEPT_SUFFIXES and status.st_mtime < used_since and not self.in_run:
                earlier_entries.append((status.st_mtime, status.st_size, path))
        total_bytes = 0
        for _, size, path in sorted(earlier_entries, reverse=True):
            total_bytes += size
            if total_bytes > MOST_BYTES:
                _remove_if_possible(path)

    def _files(self) -> Iterator[tuple[Path, os.stat_result]]:
        with contextlib.suppress(OSError):  # there may be no folder yet
            for path in self.folder.iterdir():
                with contextlib.suppress(OSError):  # another merge may be tidying too
                    yield path, path.stat()


def _remove_if_possible(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@dataclass(frozen=True)
class Entry:
    """The cached events of one report file: a line of JSON, and then an `events_file` for each rank."""

    path: Path
    key: str  # a hash of the readers' code and the report file's stamps
    # Another version of the converter may give more. With None, an entry from any converter will do.
    converter: str | None

    def read(self) -> list[RankTrace] | None:
        """Return the traces, or None if the entry is absent, outdated or damaged."""
        try:
            with self.path.open("rb") as file:
                header = json.loads(file.readline(_LONGEST_HEADER_BYTES))
                if header["key"] != self.key or self.converter not in (None, header["converter"]):
                    return None
                parts = [file.read(size) for size in header["sizes"]]
            if list(map(zlib.crc32, parts)) != header["crc32"]:
                return None
            rank_traces = [events_file.decode(part, _MOST_TABLE_BYTES)[0] for part in parts]
        except (OSError, LookupError, TypeError, ValueError, UnreadableReport):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)  # so `tidy` knows when the entry was last used
        return rank_traces

    def write(self, rank_traces: Sequence[RankTrace]) -> None:
        parts = [events_file.encode(rank_trace, for_cache=True) for rank_trace in rank_traces]
        header = {
            "key": self.key,
            "converter": self.converter,
            "sizes": list(map(len, parts)),
            "crc32": list(map(zlib.crc32, parts)),
        }
        write_whole(self.path, [json.dumps(header).encode(), b"\n", *parts])


def write_whole(path: Path, parts: Sequence[bytes]) -> None:
    """Write a file of the cache whole or not at all. If two merges write it at once, the later one's stays."""
    folder = path.parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)  # only the cache itself is private
    draft = folder / f"{secrets.token_hex(8)}{_DRAFT_SUFFIX}"
    try:
        with draft.open("xb") as file:
            file.writelines(parts)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
