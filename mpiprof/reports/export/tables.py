"""Write the result's lists as flat tables, in CSV and Parquet."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from mpiprof.results.code import Code
from mpiprof.results.json_form import JsonObject, to_json
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import Cause, TimelineSummary

# The first column of the table `summary` is named MARK, and holds the version of the tables' format.
MARK = "mpiprof_tables"
FORMAT = 1

# The first columns of each table. By these, an earlier export is told from a user's file of the same name.
_FIRST_COLUMNS = {
    "summary": (MARK, "run", "region"),
    "causes": ("minor", "ranks", "region"),
    "operations": ("name", "calls", "total_s"),
    "per_rank": ("rank", "host", "mpi_s"),
    "wait_states": ("name", "calls", "wait_s"),
    "regions": ("name", "calls", "min_s"),
    "kernel_times": ("name", "calls", "min_s"),
    "hotspots": ("function", "file", "line", "module"),
    "call_tree": ("depth", "function", "file"),
    "critical_path": ("rank", "region", "time_s"),
    "kernels": ("name", "rank", "duration_s"),
    "sanitizer_findings": ("kind", "kernel", "function"),
    "gpu_findings": ("kind", "where", "ranks"),
    "stacks": ("ranks", "summary", "state"),
}
NAMES = tuple(_FIRST_COLUMNS)

# The table `causes` always has all its columns, so that a script finds them in a balanced or unsampled run too.
_CAUSE_COLUMNS = (
    "minor",
    *(field.name for field in fields(Cause) if field.name != "code"),
    *(f"code_{field.name}" for field in fields(Code)),
)

# Parquet needs the type of a column that has no values too, or the tables of several runs could not be read together.
# Such a column holds floats, unless it is named here.
_TEXT_COLUMNS = {
    "program",
    "region",
    "reason",
    "caveat",
    "pattern",
    "nvtx_range",
    "kernel",
    "os_call",
    "function",
    "file",
    "module",
    "phase",
    "spread",
    "remedy",
    "code_function",
    "code_file",
    "code_module",
    "where",
    "call",
    "bound",
    "ceiling",
    "roofline_precision",
    "occupancy_limiter",
    "grid",
    "block",
}
_INTEGER_COLUMNS = {
    "bytes",
    "io_bytes_read",
    "io_bytes_written",
    "line",
    "next_slowest_rank",
    "late_steps",
    "code_line",
    "code_samples",
}
_TEXT_LIST_COLUMNS = {"warnings", "calls_around", "hosts", "frames", "code_path", "code_library_calls"}
_INTEGER_LIST_COLUMNS = {"ranks", "other_lines"}

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class FlatTable:
    """A table whose cells hold no objects. A row may lack some of the columns."""

    columns: Sequence[str]
    rows: list[JsonObject]


def flat_tables(merged: MergedRun) -> dict[str, FlatTable]:
    """Return the run's tables by name. Tables without rows are left out, except a timeline's causes."""
    tables = {"summary": _table([_summary(merged)])}
    tables |= {name: _table(to_json(list(rows))) for name, rows in _rows_by_table(merged).items() if rows}
    if merged.timeline:
        tables["causes"] = _causes(merged.timeline)
    return tables


def _summary(merged: MergedRun) -> JsonObject:
    """Return the one row of the table `summary`."""
    row: JsonObject = {
        MARK: FORMAT,
        "run": merged.run.name,
        "region": merged.run.region,
        "ranks_expected": merged.ranks.expected,
        "ranks_found": len(merged.ranks.found),
    }
    if timeline := merged.timeline:
        row |= {
            "verdict": timeline.verdict,
            "reason": timeline.reason,
            "elapsed_s": timeline.elapsed_s,
            "cut_short": timeline.cut_short,
            "wait_share": timeline.wait_share,
            "transfer_share": timeline.transfer_share,
            "efficiency": timeline.efficiency,
            "caveat": timeline.caveat,
            "io_s": timeline.io.total_s if timeline.io else None,
            "io_share": timeline.io.share if timeline.io else None,
            "io_bytes_read": timeline.io.bytes_read if timeline.io else None,
            "io_bytes_written": timeline.io.bytes_written if timeline.io else None,
            "io_gb_per_s": timeline.io.gb_per_s if timeline.io else None,
        }
    if merged.tools.sanitizer:
        row["sanitizer_verdict"] = merged.tools.sanitizer.verdict
    row["warnings"] = merged.warnings
    return to_json(row)


def _rows_by_table(merged: MergedRun) -> dict[str, Sequence[object]]:
    """Return those lists of the result that are tables as they stand."""
    rows: dict[str, Sequence[object]] = {}
    if timeline := merged.timeline:
        rows |= {
            "operations": timeline.operations,
            "per_rank": timeline.per_rank,
            "wait_states": timeline.wait_states,
            "regions": timeline.regions,
            "kernel_times": timeline.kernel_times,
            "hotspots": timeline.profile.hotspots,
            "call_tree": timeline.profile.call_tree,
            "critical_path": timeline.critical_path,
            "gpu_findings": timeline.gpu.findings if timeline.gpu else [],
        }
    tools = merged.tools
    rows["kernels"] = tools.kernels or []
    rows["sanitizer_findings"] = tools.sanitizer.findings if tools.sanitizer else []
    rows["stacks"] = tools.stacks.groups if tools.stacks else []
    return rows


def _causes(timeline: TimelineSummary) -> FlatTable:
    """Return the causes and the minor causes as one table."""
    rows = [{"minor": False, **to_json(cause)} for cause in timeline.causes]
    rows += [{"minor": True, **to_json(cause)} for cause in timeline.minor_causes]
    return FlatTable(_CAUSE_COLUMNS, [_flat(row) for row in rows])


def _table(rows: list[JsonObject]) -> FlatTable:
    """Flatten the rows. The table has each column that any row has, in order of first appearance."""
    rows = [_flat(row) for row in rows]
    return FlatTable(list(dict.fromkeys(column for row in rows for column in row)), rows)


def _flat(row: JsonObject, prefix: str = "") -> JsonObject:
    """Replace each nested object by its fields: {"roofline": {"precision": ...}} gives `roofline_precision`."""
    flat: JsonObject = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}_")
        else:
            flat[prefix + key] = value
    return flat


def write_csv(table: FlatTable, path: Path) -> None:
    """Write a table as CSV, with its columns' names in the first line."""
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(table.columns)
        writer.writerows([_csv_cell(row.get(column)) for column in table.columns] for row in table.rows)


def _csv_cell(value: Any) -> Any:
    """Return a value as a CSV file should hold it. A list becomes JSON."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run a range that is named like a formula.
    is_formula = isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith("="))
    return f"'{value}" if is_formula else value


def write_parquet(table: FlatTable, path: Path) -> None:
    """Write a table as Parquet. A column has the same type in every run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    for column in table.columns:
        values = [_valid_utf8(row.get(column)) for row in table.rows]
        columns[column] = pa.array(values, _arrow_type(column, values))
    with path.open("wb") as file:
        pq.write_table(pa.table(columns), file)


def _arrow_type(column: str, values: list[Any]) -> Any:
    """Return a column's type, or None if Arrow can tell it from the values."""
    import pyarrow as pa

    types = {
        "minor": pa.bool_(),
        "code_certain": pa.bool_(),
        "whole_program": pa.bool_(),
        "is_copy": pa.bool_(),
        "on_gpu": pa.bool_(),
        "stalls": pa.list_(pa.struct({"reason": pa.string(), "share": pa.float64()})),
        "advice": pa.list_(pa.struct({"kind": pa.string(), "text": pa.string()})),
        **dict.fromkeys(_TEXT_COLUMNS, pa.string()),
        **dict.fromkeys(_INTEGER_COLUMNS, pa.int64()),
        **dict.fromkeys(_TEXT_LIST_COLUMNS, pa.list_(pa.string())),
        **dict.fromkeys(_INTEGER_LIST_COLUMNS, pa.list_(pa.int64())),
    }
    if column in types:
        return types[column]
    if column.endswith("_s") or all(value is None for value in values):
        return pa.float64()
    return None


def _valid_utf8(value: Any) -> Any:
    """Replace what Arrow would refuse in a text or a list of texts. File names need not be UTF-8."""
    if isinstance(value, list):
        return [_valid_utf8(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def is_exported(path: Path) -> bool:
    """Return whether a file that has a table's name also begins with that table's columns."""
    first_columns = _FIRST_COLUMNS[path.stem]
    try:
        with path.open("rb") as file:
            if path.suffix == ".csv":
                header = ",".join(first_columns).encode()
                return file.read(len(header)) == header
            import pyarrow.parquet as pq

            return tuple(pq.read_schema(file).names[: len(first_columns)]) == first_columns
    except (OSError, ValueError):
        return False
