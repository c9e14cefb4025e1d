"""Keep the analysis of a large timeline, so that another view of the same run need not repeat it.

An entry is known by a hash of all that the analysis is given: the events as they were read, the question that was
asked, and mpiprof's code. So it cannot be out of date, whatever has happened to the run's files.
"""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import xxhash

from mpiprof.columnar.parallel import on_workers
from mpiprof.columnar.table import Array, has_one_value
from mpiprof.ingest.event_cache import RESULT_SUFFIX, Cache, code_version, write_whole
from mpiprof.trace.events import RankTrace

log = logging.getLogger(__name__)

Value = TypeVar("Value")

LEAST_EVENTS = 200_000  # a smaller run is analysed in about the time that Python takes to start
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ANALYSING_PACKAGES = ("analysis", "columnar", "results", "trace", "wording.py")

# The analysis leaves some of NumPy's numbers in its results.
_encode = msgspec.msgpack.Encoder(enc_hook=lambda numpy_number: numpy_number.item()).encode


@dataclass(frozen=True)
class ResultFile:
    """A typed result in the cache. The file has a checksum, which covers the key too, and then MessagePack."""

    path: Path
    key: str

    def read(self, kind: type[Value]) -> Value | None:
        """Return the result, or None if the file is absent, damaged, or was written with another key."""
        try:
            content = self.path.read_bytes()
            checksum = content[:_CHECKSUM_BYTES]
            body = content[_CHECKSUM_BYTES:]
            if checksum != self._checksum(body):
                return None
            result = msgspec.msgpack.decode(body, type=kind)
        except (OSError, msgspec.DecodeError):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)  # so `Cache.tidy` knows when the entry was last used
        return result

    def write(self, result: object) -> None:
        """Keep a result that has no tables behind it. A merge that cannot is not harmed."""
        try:
            body = _encode(result)
            write_whole(self.path, [self._checksum(body), body])
        except (OSError, UnicodeError) as error:
            log.debug("Cannot keep the analysis in %s: %s", self.path, error)

    def _checksum(self, body: bytes) -> bytes:
        return hashlib.sha256(self.key.encode() + body).digest()


def version_of_analysis() -> str:
    """Return a hash of the analysis's code. Only the first call reads the code."""
    return code_version(_ANALYSING_PACKAGES)


def file_of_analysis(cache: Cache, run: str, question: object, rank_traces: Sequence[RankTrace]) -> ResultFile:
    """Return the place for the summary of a run's traces. `question` holds all else that the analysis gets."""
    asked = _as_text(question)
    key = hashlib.sha256(version_of_analysis().encode() + asked)
    without_paths = (replace(rank_trace, events=rank_trace.events.without_paths()) for rank_trace in rank_traces)
    for digest in on_workers(_digest_of_rank, without_paths):
        key.update(digest)
    for paths in dict.fromkeys(rank_trace.events.call_paths for rank_trace in rank_traces):  # ranks share them
        key.update(_as_text([paths.callers, paths.frames]))
    # A run that has changed replaces its earlier entry.
    name = hashlib.sha256(os.fsencode("" if cache.in_run else run) + asked).hexdigest()[:32]
    return ResultFile(cache.folder / f"{name}{RESULT_SUFFIX}", key.hexdigest())


def _as_text(value: object) -> bytes:
    def plain(other: object) -> object:
        return other.item() if isinstance(other, np.generic) else repr(other)

    return json.dumps(value, default=plain).encode()


def _digest_of_rank(rank_trace: RankTrace) -> bytes:
    """Return a hash of all in a rank's trace but its call paths."""
    events = rank_trace.events
    facts = vars(rank_trace) | {"events": list(events.names)}
    digest = xxhash.xxh3_128(_as_text(facts))  # SHA-256 would take a tenth as long as reading the events
    for table in events.tables().values():
        digest.update(_as_text(len(table)))
        if len(table):
            for values in vars(table).values():
                digest.update(_bytes_to_hash(values[:]))
    return digest.digest()


def _bytes_to_hash(values: Array) -> Any:
    """Return a column's bytes, or those of its one value. Readers differ in which columns they store as one value."""
    return np.ascontiguousarray(values[:1] if has_one_value(values) else values).data
