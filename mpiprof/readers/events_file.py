"""One rank's events in mpiprof's own form, which holds nothing else. docs/exports.md gives the layout."""

import json
import zlib
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpiprof.readers import UnreadableReport
from mpiprof.trace.events import Events, Membership, Names, Process
from mpiprof.trace.table import Array, Table

FORMAT = 1
_MAGIC = b"mpiprof events "
_NAME_COLUMNS = ("name", "operation", "device")
_RISING = ("start", "posted", "done")
_FROM_START = ("end", "launch")
_FACTS = (
    "file",
    "host",
    "rank",
    "world_size",
    "launcher_rank",
    "launcher_size",
    "session",
    "cores",
    "notes",
    "cut_short",
)


def encode(process: Process) -> bytes:
    events = _with_used_names(process.events)
    layout, parts = {}, []
    for name, table in _tables(events).items():
        columns = {item.name: getattr(table, item.name) for item in fields(table)}
        layout[name] = {"rows": len(table), "columns": {key: _dtype(values).str for key, values in columns.items()}}
        for key, values in columns.items():
            small = (
                np.diff(values, prepend=0)
                if key in _RISING
                else values - columns["start"]
                if key in _FROM_START
                else values
            )
            # All first bytes, then all second ones: the high bytes are nearly all the same.
            parts.append(small.astype(_dtype(values)).view(np.uint8).reshape(-1, values.itemsize).T.tobytes())
    body = pa.compress(b"".join(parts), "zstd", asbytes=True)
    header = {key: getattr(process, key) for key in _FACTS} | {
        "comms": [[comm.key, comm.local_rank, comm.size] for comm in process.comms],
        "names": list(events.names),
        "tables": layout,
        "crc32": zlib.crc32(body),
    }
    return b"%s%d\n%s\n%s" % (_MAGIC, FORMAT, json.dumps(header, default=lambda value: value.item()).encode(), body)


def decode(content: bytes, most_bytes: int) -> tuple[Process, int]:
    """Also the size of its tables in memory, which is checked before they are made."""
    first, _, rest = content.partition(b"\n")
    if not first.startswith(_MAGIC):
        raise UnreadableReport("it is not a file of events")
    if first != b"%s%d" % (_MAGIC, FORMAT):
        raise UnreadableReport("a newer mpiprof wrote it; upgrade mpiprof")
    line, _, body = rest.partition(b"\n")
    try:
        header = json.loads(line)
        if zlib.crc32(body) != header["crc32"]:
            raise ValueError("wrong checksum")
        tables = header["tables"].values()
        size = sum(table["rows"] * np.dtype(dtype).itemsize for table in tables for dtype in table["columns"].values())
        if not 0 <= size <= most_bytes:
            raise UnreadableReport("its events are more than mpiprof reads")
        process = Process(
            events=_events(header, np.frombuffer(pa.decompress(body, size, "zstd"), np.uint8)),
            comms=tuple(Membership(*_frozen(comm)) for comm in header["comms"]),
            **{key: _frozen(header[key]) for key in _FACTS},
        )
        _check(process)
    except (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
        raise UnreadableReport(f"it is damaged ({error!r})") from None
    return process, size


def _dtype(values: Array) -> np.dtype[Any]:
    return values.dtype.newbyteorder("<")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _tables(events: Events) -> dict[str, Table]:
    return {name: table for name, table in vars(events).items() if isinstance(table, Table)}


def _name_columns(table: Table) -> dict[str, Array]:
    return {key: getattr(table, key) for key in _NAME_COLUMNS if hasattr(table, key)}


def _with_used_names(events: Events) -> Events:
    """A report's other strings, such as those of other processes, stay behind."""
    used = np.zeros(len(events.names) + 1, bool)
    for table in _tables(events).values():
        for values in _name_columns(table).values():
            used[values] = True
    names = Names()
    renamed = np.array([names.add(text) if used[number] else -1 for number, text in enumerate(events.names)] + [-1])
    tables: dict[str, Any] = {
        name: table.but(**{key: renamed[values] for key, values in _name_columns(table).items()})
        for name, table in _tables(events).items()
    }
    return replace(events, names=names, **tables)


def _events(header: dict[str, Any], data: Array) -> Events:
    """Tables and columns that the file lacks get their defaults, and those that this release lacks are passed over."""
    known, tables, place = _tables(Events()), {}, 0
    for name, layout in header["tables"].items():
        columns: dict[str, Array] = {}
        for key, dtype in ((key, np.dtype(text)) for key, text in layout["columns"].items()):
            end = place + layout["rows"] * dtype.itemsize
            values = np.ascontiguousarray(data[place:end].reshape(dtype.itemsize, -1).T).view(dtype).ravel()
            columns[key] = (
                values.cumsum() if key in _RISING else values + columns["start"] if key in _FROM_START else values
            )
            place = end
        if name in known:
            tables[name] = known[name].of(**{key: columns[key] for key in columns if hasattr(known[name], key)})
    names = Names()
    for text in header["names"]:
        names.add(str(text))
    return Events(names, **tables)  # type: ignore[arg-type]


def _check(process: Process) -> None:
    events = process.events
    references = [
        (values, -1, len(events.names)) for t in _tables(events).values() for values in _name_columns(t).values()
    ]
    references += [
        (events.transfers.posted, 0, len(events.calls)),
        (events.transfers.done, -1, len(events.calls)),
        (events.transfers.comm, -1, len(process.comms)),
        (events.calls.gpu_op, -1, len(events.gpu_ops)),
    ]
    if any(((values < low) | (values >= high)).any() for values, low, high in references):
        raise ValueError("a table refers to a row that does not exist")
    if not isinstance(process.host, str) or not isinstance(process.rank, int | None):
        raise TypeError("wrong type")
