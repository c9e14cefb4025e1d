"""The result's lists as flat tables, in CSV and Parquet."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpiprof.reports.answer import Facts

FORMAT = 1
MARK = "mpiprof_tables"
_LISTS = ("operations", "per_rank", "wait_states", "regions", "kernel_times", "critical_path", "kernels")
_NESTED = {
    "sanitizer_findings": ("sanitizer", "findings"),
    "gpu_findings": ("gpu", "findings"),
    "stacks": ("stacks", "groups"),
}
NAMES = ("summary", "causes", *_LISTS, *_NESTED)
# So that a script finds its columns in a balanced run too.
_CAUSE_COLUMNS = ("minor", "ranks", "region", "wait_caused_s", "predicted_gain_s", "pattern")
_SUMMARY_KEYS = ("verdict", "reason", "elapsed_s", "cut_short", "wait_share", "transfer_share", "efficiency")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LARGEST_SUMMARY = 50_000_000


@dataclass(frozen=True)
class FlatTable:
    columns: Sequence[str]
    rows: list[Facts]


def flat_tables(result: Facts) -> dict[str, FlatTable]:
    """Lists without rows are left out, except the causes."""
    ranks = result["ranks"]
    summary = {MARK: FORMAT, "run": result["run"]["name"], "region": result["run"]["region"]}
    summary |= {"ranks_expected": ranks["expected"], "ranks_found": len(ranks["found"])}
    summary |= {key: result[key] for key in _SUMMARY_KEYS if key in result}
    if result.get("sanitizer"):
        summary["sanitizer_verdict"] = result["sanitizer"]["verdict"]
    lists = {"summary": [summary | {"warnings": result["warnings"]}]}
    lists |= {name: result.get(name) or [] for name in _LISTS}
    lists |= {name: (result.get(outer) or {}).get(inner) or [] for name, (outer, inner) in _NESTED.items()}
    tables = {name: _table(rows) for name, rows in lists.items() if rows}
    if "causes" in result:
        causes = [{"minor": key != "causes", **cause} for key in ("causes", "minor_causes") for cause in result[key]]
        tables["causes"] = _table(causes) if causes else FlatTable(_CAUSE_COLUMNS, [])
    return tables


def _table(rows: list[Facts]) -> FlatTable:
    rows = [_flat(row) for row in rows]
    return FlatTable(list(dict.fromkeys(column for row in rows for column in row)), rows)


def _flat(row: Facts, prefix: str = "") -> Facts:
    flat: Facts = {}
    for key, value in row.items():
        flat |= _flat(value, f"{prefix}{key}_") if isinstance(value, dict) else {prefix + key: value}
    return flat


def write_csv(table: FlatTable, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(table.columns)
        writer.writerows([_cell(row.get(column)) for column in table.columns] for row in table.rows)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run a range that is named like a formula.
    is_formula = isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith("="))
    return f"'{value}" if is_formula else value


def write_parquet(table: FlatTable, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def typed(column: str) -> Any:
        values = [row.get(column) for row in table.rows]
        values = [value.encode(errors="replace").decode() if isinstance(value, str) else value for value in values]
        # A time that no rank has is still a number, so that the tables of several runs can be joined.
        return pa.array(values, pa.float64() if column.endswith("_s") else None)

    with path.open("wb") as file:
        pq.write_table(pa.table({column: typed(column) for column in table.columns}), file)


def is_summary(path: Path) -> bool:
    """Whether the file is the summary of an earlier export. Either format holds the first column's name as it is."""
    try:
        return path.stat().st_size < _LARGEST_SUMMARY and MARK.encode() in path.read_bytes()
    except OSError:
        return False
