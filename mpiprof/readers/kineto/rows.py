"""Keep the events of a trace that matter, as tables of columns."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mpiprof.columnar.table import Array, column
from mpiprof.readers.kineto.schema import CommunicationArguments, CudaArguments, Document, Event
from mpiprof.readers.kineto.stream import parse_trace
from mpiprof.trace.events import Names, Spans


class Category(Enum):
    """The kinds of events that are kept."""

    OPERATOR = auto()  # PyTorch's own work on the host, such as aten::mm
    ANNOTATION = auto()  # a range of record_function
    PYTHON = auto()  # a call of a Python function
    CUDA_CALL = auto()
    KERNEL = auto()
    COPY = auto()  # or a memset
    CAPTURE = auto()  # the one event that spans the whole capture


# By `cat` in lower case. The second name of each is that of PyTorch 1.
_CATEGORIES = {
    **dict.fromkeys(("cpu_op", "operator"), Category.OPERATOR),
    **dict.fromkeys(("cuda_runtime", "runtime", "cuda_driver"), Category.CUDA_CALL),
    **dict.fromkeys(("gpu_memcpy", "memcpy", "gpu_memset", "memset"), Category.COPY),
    "user_annotation": Category.ANNOTATION,
    "python_function": Category.PYTHON,
    "kernel": Category.KERNEL,
    "trace": Category.CAPTURE,
}
_WITH_CUDA_ARGUMENTS = (Category.CUDA_CALL, Category.KERNEL, Category.COPY)
_COMMUNICATES = re.compile(r"record_param_comms|c10d::|gloo:|(void )?nccl")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+>$")  # a built-in method's name holds its object's address

_CUDA_ARGUMENTS = msgspec.json.Decoder(CudaArguments, strict=False)
_COMMUNICATION_ARGUMENTS = msgspec.json.Decoder(CommunicationArguments, strict=False)


@dataclass(frozen=True)
class Rows(Spans):
    """Events of one category. Times count from the document's base time."""

    described: Array = column(np.int32)  # an index into `TraceRows.descriptions`
    # These are from `CudaArguments`.
    correlation: Array = column(np.int64)
    device: Array = column(np.int32)
    context: Array = column(np.int32, 0)
    stream: Array = column(np.int32, 0)
    size: Array = column(np.int64)  # a copy's bytes, or a kernel's thread blocks

    def spans(self) -> Spans:
        """Return these rows with only the columns of a span."""
        return Spans.of(thread=self.thread, start=self.start, end=self.end, name=self.name)


@dataclass(frozen=True)
class TraceRows:
    """All that is kept of a file. Each table is sorted by start, and an event comes before those that it encloses."""

    document: Document
    tables: dict[Category, Rows]
    texts: Names  # what the tables' `name` indexes
    descriptions: list[CommunicationArguments]
    pid: int | None

    def named(self, rows: Spans, test: Callable[[str], Any]) -> Array:
        """Return for each row whether its name passes the test."""
        return self.texts.map(lambda text: bool(test(text)))[rows.name]


def read_rows(path: Path) -> TraceRows:
    """Read a trace, or raise UnreadableReport."""
    collector = _Collector()
    document = parse_trace(path, collector.take)
    tables = {}
    for category in Category:
        rows = Rows.concat(collector.pieces.pop(category, []))
        tables[category] = rows[np.lexsort((-rows.end, rows.start))]
    return TraceRows(document, tables, collector.texts, collector.descriptions, collector.pid)


class _Remembered(dict[Any, Any]):
    """The values of a function. Looking one up is quicker than any call, which counts for millions of events."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, key: Hashable) -> Any:
        self[key] = self._function(key)
        return self[key]


class _Collector:
    """Turns each piece of the file into rows, so that its events can be freed."""

    def __init__(self) -> None:
        self.pieces: dict[Category, list[Rows]] = defaultdict(list)
        self.texts = Names()
        self.descriptions: list[CommunicationArguments] = []
        self.pid: int | None = None
        self._communicating_names: set[int] = set()
        self._name_numbers = _Remembered(self._add_name)
        self._thread_numbers = _Remembered(_thread_number)

    def take(self, events: list[Event]) -> None:
        by_label = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_label[event.cat].append(event)
        for label, alike in by_label.items():
            if category := _CATEGORIES.get(label.lower()):
                self.pieces[category].append(self._rows(category, alike))

    def _rows(self, category: Category, events: list[Event]) -> Rows:
        if category in (Category.OPERATOR, Category.ANNOTATION) and isinstance(events[0].pid, int):
            self.pid = events[0].pid
        start = _nanoseconds([event.ts for event in events])
        duration = _nanoseconds([event.dur for event in events])
        name = np.array([self._name_numbers[event.name] for event in events])
        return Rows.of(
            thread=np.array([self._thread_numbers[event.tid] for event in events]),
            start=start,
            end=start + np.maximum(duration, 0),
            name=name,
            described=self._describe(events, name),
            **(_cuda_columns(events) if category in _WITH_CUDA_ARGUMENTS else {}),
        )

    def _add_name(self, text: str) -> int:
        number = self.texts.add(_ADDRESS.sub(">", text))
        if _COMMUNICATES.match(text):
            self._communicating_names.add(number)
        return number

    def _describe(self, events: list[Event], name: Array) -> Array:
        """Keep the arguments of the events that communicate, and return the column `described`."""
        described = np.full(len(events), -1)
        for row in np.flatnonzero(np.isin(name, list(self._communicating_names))).tolist():
            described[row] = len(self.descriptions)
            self.descriptions.append(_COMMUNICATION_ARGUMENTS.decode(events[row].args))
        return described


def _cuda_columns(events: list[Event]) -> dict[str, Array]:
    arguments = [_CUDA_ARGUMENTS.decode(event.args) for event in events]
    return {
        "correlation": np.array([each.correlation for each in arguments]),
        "device": np.array([each.device for each in arguments]),
        "context": np.array([each.context for each in arguments]),
        "stream": np.array([each.stream for each in arguments]),
        "size": np.array([prod(each.grid) if each.grid else each.bytes for each in arguments]),
    }


def _nanoseconds(microseconds: list[float]) -> Array:
    """Convert the whole microseconds apart from the fraction, since a float cannot hold the nanoseconds since 1970."""
    fraction, whole = np.modf(np.array(microseconds))
    return whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)


def _thread_number(tid: int | str) -> int:
    """Return a number that fits 31 bits. Older traces have strings, and some threads have their pthread handle."""
    if isinstance(tid, str):
        tid = int(tid) if tid.isdecimal() else zlib.crc32(tid.encode())
    return abs(tid) % 2**31
