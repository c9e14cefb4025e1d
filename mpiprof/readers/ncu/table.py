"""`ncu --csv`: the raw page, with a column for each metric, or the details page, with a row for each."""

import codecs
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.readers.ncu import numbers
from mpiprof.trace.counters import Launch

HEADER = re.compile(r'"?ID"?([,;\t])(?:.{0,300}?\1)?"?Kernel Name\b')
MOST_LAUNCHES = 20_000
_LONGEST_LINE = 1 << 22
_ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
# Of the 2,000 metrics of a full report, those that the analysis can use.
_WANTED = re.compile(
    r"(gpu|gpc|dram|sm|smsp|launch|lts|l1tex)__(?!.*\.min)(?!.*\.(max|sum)\.pct)(?!pcsamp)[\w.]+|memory_l[12]_\w+"
    r"|device__attribute_multiprocessor_count"
)
# The details page has labels, which have changed over the versions.
_LABELS = {
    "gpu__time_duration.sum": ["Duration"],
    "gpu__dram_throughput" + _ELAPSED: ["DRAM Throughput", "SOL DRAM", "SOL FB"],
    "sm__throughput" + _ELAPSED: ["Compute (SM) Throughput", "Compute (SM) [%]", "SM [%]"],
    "sm__issue_active" + _ELAPSED: ["Issue Slots Busy"],
    "l1tex__throughput.avg.pct_of_peak_sustained_active": ["L1/TEX Cache Throughput", "SOL L1/TEX Cache"],
    "lts__throughput" + _ELAPSED: ["L2 Cache Throughput", "SOL L2 Cache", "SOL L2"],
    "lts__t_sector_hit_rate.pct": ["L2 Hit Rate"],
    "sm__warps_active.avg.pct_of_peak_sustained_active": ["Achieved Occupancy"],
    "sm__maximum_warps_per_active_cycle_pct": ["Theoretical Occupancy"],
    "launch__occupancy_limit_blocks": ["Block Limit SM"],
    "launch__occupancy_limit_registers": ["Block Limit Registers"],
    "launch__occupancy_limit_shared_mem": ["Block Limit Shared Mem"],
    "launch__occupancy_limit_warps": ["Block Limit Warps"],
    "launch__registers_per_thread": ["Registers Per Thread"],
    "launch__grid_size": ["Grid Size"],
    "launch__block_size": ["Block Size"],
    "launch__sm_count": ["# SMs"],
    "launch__waves_per_multiprocessor": ["Waves Per SM"],
    "smsp__thread_inst_executed_per_inst_executed.ratio": ["Avg. Active Threads Per Warp"],
    "smsp__inst_executed.sum": ["Executed Instructions"],
}
_BY_LABEL = {label: name for name, labels in _LABELS.items() for label in labels}
_Cell = tuple[str, str]  # a number as it is printed, and its unit


@dataclass
class _Printed:
    kernel: str
    grid: str
    block: str
    cells: dict[str, _Cell] = field(default_factory=dict)


def read_csv(path: Path) -> list[Launch]:
    with path.open("rb") as raw:
        is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace") as file:
        return read_table(iter(lambda: file.readline(_LONGEST_LINE), ""))


def read_table(lines: Iterable[str]) -> list[Launch]:
    """Other lines may stand anywhere: ncu's own messages, and the program's output."""
    launches: list[Launch] = []
    mark = None
    printed = _launches(lines)
    while batch := list(itertools.islice(printed, 20)):
        mark = mark or numbers.decimal_mark(number for item in batch for number, _ in item.cells.values())
        for item in batch:
            values = {name: (numbers.value_of(number, mark), unit) for name, (number, unit) in item.cells.items()}
            metrics = {name: v * numbers.unit_scale(unit) for name, (v, unit) in values.items() if v is not None}
            launches += [Launch(item.kernel, item.grid, item.block, metrics)] * bool(metrics)
        if len(launches) > MOST_LAUNCHES:
            raise UnreadableReport(f"it has over {MOST_LAUNCHES:,} launches. Profile fewer, with --launch-count")
    if not launches:
        raise UnreadableReport("it holds no measured kernel, or is cut short")
    return launches


def _launches(lines: Iterable[str]) -> Iterator[_Printed]:
    current, identity = None, None
    for row, units in _rows(lines):
        if current is None or "Metric Name" not in row or identity != (row["ID"], row.get("Process ID")):
            if current:
                yield current
            current = _Printed(row["Kernel Name"], row.get("Grid Size", ""), row.get("Block Size", ""))
            identity = row["ID"], row.get("Process ID")
        if "Metric Name" in row:
            label, unit = row["Metric Name"], row.get("Metric Unit", "")
            name = "dram__bytes.sum.per_second" if label == "Memory Throughput" and "byte" in unit else label
            cells = {_BY_LABEL.get(name, name): (row.get("Metric Value", ""), unit)}
        else:
            cells = {name: (row[name], unit) for name, unit in units.items()}
        for name, (cell, unit) in cells.items():
            if _WANTED.fullmatch(name) and (number := numbers.bare(cell)):
                current.cells[name] = (number, unit)
    if current:
        yield current


def _rows(lines: Iterable[str]) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """Each row by its columns' names, with the units of the raw page."""
    names: list[str] = []
    units: dict[str, str] = {}
    delimiter = ","
    for line in lines:
        if header := HEADER.search(line[:2000]):
            delimiter, line = header[1], line[header.start() :]
        try:
            cells = next(csv.reader([line.replace("\0", "")], delimiter=delimiter, strict=True), [])
        except csv.Error:
            continue
        if header:
            names, units = [cell.strip() for cell in cells], {}
            if "Kernel Name" not in names or "ID" not in names:
                names = []
            continue
        # A row of the details page ends where its metric does. Any other short row was cut.
        least = names.index("Metric Value") + 1 if "Metric Value" in names else len(names)
        if not names or len(cells) < least:
            continue
        row = dict(zip(names, cells, strict=False))
        if not row.get("ID", "?").strip() and not units:
            units = {name: unit for name, unit in row.items() if _WANTED.fullmatch(name)}
        elif numbers.bare(row.get("ID", "")) and row.get("Kernel Name") and (units or "Metric Name" in row):
            yield row, units
