"""Whether an export has all the tables of its report. One that is left out looks like one without rows."""

import re
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys.export import open_export
from mpiprof.readers.nsys.mpi import EVENT_TABLES

_NEEDED = (
    *EVENT_TABLES,
    "MPI_RANKS",
    "MPI_COMMUNICATORS",
    "NVTX_EVENTS",
    "TARGET_INFO_SYSTEM_ENV",
    *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "RUNTIME")),
)
# nsys writes its tables in a fixed order: CUDA's, MPI's, NVTX's, the samples, and these.
_WRITTEN_LAST = ("PROCESSES", "DIAGNOSTIC_EVENT")


def why_incomplete(path: Path) -> str | None:
    """Worded to follow "the export". Users also strip tables by hand, so a doubt is no reason to refuse it."""
    with open_export(path) as export:
        facts = export.read("META_DATA_EXPORT", texts="name value")
    patterns = dict(zip(facts["name"], facts["value"], strict=True)).get("EXPORT_PARAM_TABLES_TO_EXPORT", "").split()
    if patterns:
        left_out = [table for table in _NEEDED if not any(_selects(pattern, table) for pattern in patterns)]
        return f"was made with --tables that leave out {left_out[0]}" if left_out else None
    if not path.is_dir():  # a SQLite file is valid only once it is finished, and recipes export it whole
        return None
    if len(facts["name"]) == 0:
        return "may have only some tables, as `nsys recipe` leaves it"
    tables = {file.stem for file in path.iterdir()}
    if tables.intersection(_WRITTEN_LAST):
        return None
    if "MPI_RANKS" in tables and "NVTX_EVENTS" not in tables:  # tracing MPI always leaves rows there
        raise UnreadableReport("nsys was interrupted while it wrote this export; export it again")
    return "may have been interrupted, since it lacks its last tables"


def _selects(pattern: str, table: str) -> bool:
    # nsys takes POSIX's basic expressions, in which these signs are special only after a backslash.
    pattern = re.sub(r"\\?[(){}|+?]", lambda sign: sign[0][1:] or "\\" + sign[0], pattern)
    try:
        return bool(re.fullmatch(pattern, table, re.IGNORECASE))
    except re.error:
        return False
