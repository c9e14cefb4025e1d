"""Store one rank's trace as bytes, for packs and the event cache. docs/exports.md gives the layout."""

import json
import zlib
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpiprof.columnar.arrays import for_each_value
from mpiprof.columnar.table import Array, Table, is_constant
from mpiprof.damage import Damaged, what_is_wrong
from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys.coverage import COVERAGE as NSYS_COVERAGE
from mpiprof.readers.samples.names import function_name
from mpiprof.readers.stored_paths import paths_from_json, paths_to_json
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame, PathCopier
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Events, Membership, Names, RankTrace
from mpiprof.trace.sampling import ModuleSymbols, Sampling

FORMAT = 2
_FORMAT_WITHOUT_PATHS = 1
_MAGIC = b"mpiprof events "
_LEAST_ROW_BYTES = 32  # what a row takes in memory, however narrow its stored columns are
_NAME_COLUMNS = ("name", "operation", "device")
_QUICK_ZSTD_LEVEL = -10  # three times as quick as the usual level, for a third more bytes
# These are stored as differences, which are small numbers: from the row before, and from the row's start.
_RISING_COLUMNS = ("start", "posted", "done")
_FROM_START_COLUMNS = ("end", "launch")
# The fields of RankTrace that the header holds as they are.
_PLAIN_FIELDS = (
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
_SAMPLING_FIELDS = ("pid", "sampling", "has_scheduling", "preempted_ns", "modules")
_SIGNS_OF_DAMAGE = (ArithmeticError, AttributeError, LookupError, OSError, RecursionError, TypeError, ValueError)


def encode(rank_trace: RankTrace, for_cache: bool = False) -> bytes:
    """Return the stored form of a trace. Only the cache gets unused names, and the folders of source files."""
    events = rank_trace.events if for_cache else _without_unused_names(rank_trace.events)
    events = events.with_paths_in(PathCopier(events.call_paths, CallPaths()))  # without other ranks' paths
    layouts = {}
    pieces = []
    for table_name, table in events.tables().items():
        if for_cache and len(table) == 0:
            continue
        column_types = {}
        for column_name in _columns_that_say_anything(table) if for_cache else vars(table):
            values = _narrowed(_values_to_store(table, column_name))
            column_types[column_name] = values.dtype.str
            pieces.append(_to_byte_planes(values))
        layouts[table_name] = {"rows": len(table), "columns": column_types}
    codec = pa.Codec("zstd", _QUICK_ZSTD_LEVEL if for_cache else None)
    body = codec.compress(b"".join(pieces), asbytes=True)
    header = {name: getattr(rank_trace, name) for name in _PLAIN_FIELDS} | {
        "coverage": asdict(rank_trace.coverage),
        "comms": [_membership_to_store(comm) for comm in rank_trace.comms],
        "names": list(events.names),
        "call_paths": paths_to_json(events.call_paths, with_folders=for_cache),
        **{name: getattr(rank_trace, name) for name in _SAMPLING_FIELDS},
        "bound_cpus": rank_trace.bound_cpus,
        "program": rank_trace.program,
        "mpi_notes": rank_trace.mpi_notes,
        "tables": layouts,
        "crc32": zlib.crc32(body),
    }
    header_line = json.dumps(header, default=lambda numpy_number: numpy_number.item()).encode()
    return b"%s%d\n%s\n%s" % (_MAGIC, FORMAT, header_line, body)


def decode(content: bytes, most_bytes: int) -> tuple[RankTrace, int]:
    """Return the stored trace, and about how many bytes its tables take in memory.

    A trace that would take more than `most_bytes` is refused before its tables are made.
    """
    first_line, _, rest = content.partition(b"\n")
    if not first_line.startswith(_MAGIC):
        raise UnreadableReport("it is not a file of events")
    has_paths = first_line == b"%s%d" % (_MAGIC, FORMAT)
    if not has_paths and first_line != b"%s%d" % (_MAGIC, _FORMAT_WITHOUT_PATHS):
        raise UnreadableReport("a newer mpiprof wrote it; upgrade mpiprof")
    header_line, _, body = rest.partition(b"\n")
    try:
        header = json.loads(header_line)
        if zlib.crc32(body) != header["crc32"]:
            raise Damaged("its checksum is wrong")
        layouts = header["tables"].values()
        stored_bytes = sum(map(_stored_bytes, layouts))
        memory_bytes = max(stored_bytes, _LEAST_ROW_BYTES * sum(layout["rows"] for layout in layouts))
        if stored_bytes < 0 or memory_bytes > most_bytes:
            raise UnreadableReport("its events are more than mpiprof reads")
        rank_trace = RankTrace(
            events=_decode_events(header, np.frombuffer(pa.decompress(body, stored_bytes, "zstd"), np.uint8)),
            comms=tuple(Membership(*_lists_as_tuples(comm)) for comm in header["comms"]),
            coverage=_decode_coverage(header),
            **{name: _lists_as_tuples(header[name]) for name in _PLAIN_FIELDS},
        )
        rank_trace = _with_stored_paths(rank_trace, header) if has_paths else _with_paths_from_names(rank_trace)
        _check_consistent(rank_trace)
    except _SIGNS_OF_DAMAGE as error:
        raise UnreadableReport(f"it is damaged ({what_is_wrong(error)})") from None
    return rank_trace, memory_bytes


def _membership_to_store(comm: Membership) -> list[Any]:
    stored = [comm.key, comm.local_rank, comm.size]
    return [*stored, comm.split_order] if comm.split_order else stored


def _name_columns(table: Table) -> dict[str, Array]:
    return {name: getattr(table, name) for name in _NAME_COLUMNS if hasattr(table, name)}


def _without_unused_names(events: Events) -> Events:
    """Drop the report's other strings, such as those of other processes, which a pack must not give away."""
    # Both arrays have a last entry for the index -1.
    is_used = np.zeros(len(events.names) + 1, bool)
    new_number = np.full(len(events.names) + 1, -1)
    for table in events.tables().values():
        for values in _name_columns(table).values():
            is_used[values] = True
    names = Names()
    for number, text in enumerate(events.names):
        if is_used[number]:
            new_number[number] = names.add(text)
    tables: dict[str, Any] = {}
    for table_name, table in events.tables().items():
        tables[table_name] = table.but(**{name: new_number[values] for name, values in _name_columns(table).items()})
    return replace(events, names=names, **tables)


def _columns_that_say_anything(table: Table) -> list[str]:
    """Return the names of the columns, without those that `decode` would fill in as they are. The times stay."""
    names = []
    for item in fields(table):
        values = getattr(table, item.name)
        has_only_default = is_constant(values) and values[0] == item.metadata["default"]
        if not has_only_default or item.name in (*_RISING_COLUMNS, *_FROM_START_COLUMNS):
            names.append(item.name)
    return names


def _values_to_store(table: Table, column_name: str) -> Array:
    columns = vars(table)
    values = columns[column_name]
    if column_name in _RISING_COLUMNS:
        return np.diff(values, prepend=values.dtype.type(0))
    if column_name in _FROM_START_COLUMNS:
        return values - columns["start"]
    return values


def _narrowed(values: Array) -> Array:
    """Return the column as little-endian, and an integer column in the narrowest signed type that holds it."""
    dtype = values.dtype
    if dtype.kind == "i" and len(values):
        sample = values[:1] if is_constant(values) else values
        # NumPy chooses a signed type only for a negative number. A type that holds -n - 1 also holds n.
        dtype = np.min_scalar_type(min(int(sample.min()), -int(sample.max()) - 1, -1))
    return np.ascontiguousarray(values, dtype.newbyteorder("<"))


def _to_byte_planes(values: Array) -> bytes:
    """Return all first bytes, then all second bytes, and so on. The high bytes are alike, and so compress well."""
    return values.view(np.uint8).reshape(-1, values.itemsize).T.tobytes()


def _from_byte_planes(data: Array, dtype: np.dtype[Any]) -> Array:
    return np.ascontiguousarray(data.reshape(dtype.itemsize, -1).T).view(dtype).ravel()


def _stored_bytes(layout: dict[str, Any]) -> int:
    """Return the size of one table's columns before compression."""
    return sum(layout["rows"] * np.dtype(type_name).itemsize for type_name in layout["columns"].values())


def _decode_events(header: dict[str, Any], data: Array) -> Events:
    """Rebuild the events from the decompressed bytes.

    Tables and columns that the file lacks get their defaults. Those that this release does not know are passed over.
    """
    empty_tables = Events().tables()
    tables: dict[str, Any] = {}
    offset = 0
    for table_name, layout in header["tables"].items():
        columns = _decode_columns(layout, data[offset:])
        offset += _stored_bytes(layout)
        if table_name in empty_tables:
            empty = empty_tables[table_name]
            tables[table_name] = empty.of(**{name: values for name, values in columns.items() if hasattr(empty, name)})
    names = Names()
    for text in header["names"]:
        names.add(str(text))
    return Events(names, **tables)


def _decode_columns(layout: dict[str, Any], data: Array) -> dict[str, Array]:
    """Rebuild the columns of the table whose bytes come first in `data`."""
    columns: dict[str, Array] = {}
    offset = 0
    for name, type_name in layout["columns"].items():
        dtype = np.dtype(type_name)
        end = offset + layout["rows"] * dtype.itemsize
        values = _from_byte_planes(data[offset:end], dtype)
        offset = end
        if name in _RISING_COLUMNS:
            values = values.cumsum(dtype=np.int64)
        elif name in _FROM_START_COLUMNS:
            values = values + columns["start"]
        elif len(values) and values.min() == values.max():
            values = np.broadcast_to(values[0], len(values))  # a constant column takes no memory
        columns[name] = values
    return columns


def _with_stored_paths(rank_trace: RankTrace, header: dict[str, Any]) -> RankTrace:
    if not all(isinstance(header[name], int | None) for name in ("pid", "preempted_ns")):
        raise TypeError("wrong type")
    return replace(
        rank_trace,
        events=replace(rank_trace.events, call_paths=paths_from_json(header["call_paths"])),
        pid=header["pid"],
        sampling=Sampling(header["sampling"]),
        has_scheduling=bool(header["has_scheduling"]),
        preempted_ns=header["preempted_ns"],
        bound_cpus=int(header.get("bound_cpus") or 0) or None,
        program=str(header.get("program") or "") or None,
        mpi_notes=tuple(map(str, header.get("mpi_notes", ()))),
        modules={module: ModuleSymbols(symbols) for module, symbols in header["modules"].items()},
    )


def _with_paths_from_names(rank_trace: RankTrace) -> RankTrace:
    """Give each sample of the first format, which has only a function's name, a path of that one frame."""
    events = rank_trace.events
    if len(events.samples) == 0:
        return rank_trace
    paths = CallPaths()
    path = for_each_value(
        events.samples.name, lambda name: paths.extend(NO_PATH, Frame(function_name(events.names[name]), None))
    )
    samples = events.samples.but(path=path)[np.argsort(events.samples.start, kind="stable")]
    return replace(rank_trace, events=replace(events, samples=samples, call_paths=paths), sampling=Sampling.SAMPLED)


def _decode_coverage(header: dict[str, Any]) -> Coverage:
    """Return the stored coverage. A field that the file lacks gets its default, which promises nothing."""
    if "coverage" not in header:  # the release that wrote such files analysed every trace as one of nsys
        return NSYS_COVERAGE
    stored = header["coverage"]
    values = {}
    for item in fields(Coverage):
        values[item.name] = _lists_as_tuples(stored.get(item.name, item.default))
        if type(values[item.name]) is not type(item.default):
            raise Damaged(f"wrong type of {item.name}")
    if not all(isinstance(call, str) for call in values["missed_imports"]):
        raise TypeError("wrong type of missed_imports")
    return Coverage(**values)


def _lists_as_tuples(value: Any) -> Any:
    """Undo what JSON does to tuples."""
    return tuple(map(_lists_as_tuples, value)) if isinstance(value, list) else value


def _check_consistent(rank_trace: RankTrace) -> None:
    """Raise an error for a trace on which the analysis would fail, such as one with an index out of range."""
    events = rank_trace.events
    for table in events.tables().values():
        for values in _name_columns(table).values():
            _check_indices(values, len(events.names))
    _check_indices(events.transfers.posted, len(events.calls), least=0)
    _check_indices(events.transfers.done, len(events.calls))
    _check_indices(events.transfers.comm, len(rank_trace.comms))
    _check_indices(events.calls.gpu_op, len(events.gpu_ops))
    _check_indices(events.samples.path, len(events.call_paths), least=0)
    _check_indices(events.calls.site, len(events.call_paths))
    _check_indices(events.off_core.path, len(events.call_paths))
    if not isinstance(rank_trace.host, str) or not isinstance(rank_trace.rank, int | None):
        raise TypeError("wrong type")


def _check_indices(indices: Array, rows: int, least: int = -1) -> None:
    if ((indices < least) | (indices >= rows)).any():
        raise Damaged("a table refers to a row that does not exist")
