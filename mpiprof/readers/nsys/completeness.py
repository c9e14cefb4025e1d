"""Tell whether an export has all the tables of its report.

That takes some care, since a table that was left out looks just like a table without rows: both are absent.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys.export import open_export
from mpiprof.readers.nsys.mpi import EVENT_TABLES

_NEEDED_TABLES = (
    *EVENT_TABLES,
    "MPI_RANKS",
    "MPI_COMMUNICATORS",
    "NVTX_EVENTS",
    "TARGET_INFO_SYSTEM_ENV",
    *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "RUNTIME")),
)
# nsys writes its tables in a fixed order: CUDA's, MPI's, NVTX's, the samples, and then these.
_WRITTEN_LAST = ("PROCESSES", "DIAGNOSTIC_EVENT")
# A report that has one of these tables nearly always has a table from each of its lists.
_COMPANIONS: dict[str, list[tuple[str, ...]]] = {
    "MPI_RANKS": [("NVTX_EVENTS",), ("MPI_COLLECTIVES_EVENTS",)],
    "MPI_P2P_EVENTS": [("MPI_RANKS",), ("MPI_COMMUNICATORS",)],
    "MPI_COLLECTIVES_EVENTS": [("MPI_RANKS",), ("MPI_COMMUNICATORS",)],
    "CUPTI_ACTIVITY_KIND_KERNEL": [("CUPTI_ACTIVITY_KIND_RUNTIME",)],
    "CUPTI_ACTIVITY_KIND_RUNTIME": [("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE")],
}
_COMPARED_TABLES = {*_NEEDED_TABLES, "COMPOSITE_EVENTS", "SAMPLING_CALLCHAINS", "OSRT_API"}
_MOST_EXPORTS_COMPARED = 16


def usual_tables(exports: Sequence[Path]) -> frozenset[str]:
    """Return the tables that each of a folder's exports is expected to have.

    In a small folder these are the tables of any export. In a large one they are those of half of a sample, since one
    rank with a task of its own must not have all other reports exported again.
    """
    step = len(exports) // _MOST_EXPORTS_COMPARED + 1
    sample = exports[::step]
    counts: Counter[str] = Counter()
    for path in sample:
        with contextlib.suppress(UnreadableReport, OSError), open_export(path) as export:
            counts.update(export.tables() & _COMPARED_TABLES)
    least = 1 if step == 1 else len(sample) / 2
    return frozenset(table for table, count in counts.items() if count >= least)


def why_suspect(path: Path, usual: frozenset[str]) -> str | None:
    """Say, for the log, why the report is safer to read than this export. An intact export can look like this too."""
    with open_export(path) as export:
        tables = export.tables()
        if export.was_edited():
            return "something was removed from it"
    if "META_DATA_EXPORT" not in tables:
        return "it does not say how it was made"
    if missing := usual - tables:
        return f"it lacks {min(missing)}, which other exports have"
    for table, companions in _COMPANIONS.items():
        if table in tables and any(tables.isdisjoint(choices) for choices in companions):
            return f"it has {table} without the tables that go with that"
    return None


_NCCL_CALLS = {f"nccl{name}" for name in ("AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Send", "Recv")}


def why_incomplete(path: Path) -> str | None:
    """Say why the export may lack tables, worded to follow "the export".

    Users also strip tables by hand, so a doubt is no reason to refuse an export. Only an export that was certainly
    interrupted raises UnreadableReport.
    """
    with open_export(path) as export:
        settings = export.read_settings("META_DATA_EXPORT")
    if settings.get("EXPORT_PARAM_TIMES_TO_EXPORT"):
        return "was made with --times"
    patterns = settings.get("EXPORT_PARAM_TABLES_TO_EXPORT", "").split()
    if patterns:
        for table in _NEEDED_TABLES:
            if not any(_selects(pattern, table) for pattern in patterns):
                return f"was made with --tables that leave out {table}"
        return None
    if not path.is_dir():  # a SQLite file is valid only once it is finished, and recipes export it whole
        return None
    if not settings:
        return "may have only some tables, as `nsys recipe` leaves it"
    tables = {file.stem for file in path.iterdir()}
    if tables.intersection(_WRITTEN_LAST):
        return None
    if "MPI_RANKS" in tables and "NVTX_EVENTS" not in tables:  # tracing MPI always leaves rows in NVTX_EVENTS
        raise UnreadableReport("nsys was interrupted while it wrote this export; export it again")
    return "may have been interrupted, since it lacks its last tables"


def lacks_nccl_payloads(path: Path) -> bool:
    """Return whether an export has NCCL's calls without their sizes and communicators, which its report may have."""
    with open_export(path) as export:
        if _NCCL_CALLS.isdisjoint(export.read("StringIds", texts="value")["value"]):
            return False
        payloads = set(export.read("NVTX_EVENTS", texts="jsonText")["jsonText"])
    return not any("Message size" in payload for payload in payloads)


def _selects(pattern: str, table: str) -> bool:
    """Return whether a pattern of `nsys export --tables` matches the table's name."""
    # nsys takes POSIX's basic expressions. There these signs are special only after a backslash: Python's opposite.
    python_pattern = re.sub(r"\\?[(){}|+?]", _toggle_backslash, pattern)
    try:
        return bool(re.fullmatch(python_pattern, table, re.IGNORECASE))
    except re.error:
        return False


def _toggle_backslash(match: re.Match[str]) -> str:
    sign = match[0]
    return sign[1:] if sign.startswith("\\") else "\\" + sign
