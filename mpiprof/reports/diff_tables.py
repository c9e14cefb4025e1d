"""The tables of a comparison, which the text and the page share."""

from collections.abc import Sequence
from typing import NamedTuple

from mpiprof.reports.diff_answer import is_change
from mpiprof.reports.figures import percent
from mpiprof.results.changes import ComparedRuns, EfficiencyChange, PartChange, TimeChange
from mpiprof.results.verdicts import ChangeVerdict
from mpiprof.wording import duration

CAPTION = "Functions, ranges and kernels are the slowest rank's. Operations are the mean's."

# Without --details, a table has the rows that changed. A short table is filled up with long rows that did not.
_MOST_CHANGED_ROWS = 10
_FILLED_ROWS = 5
_LEAST_FILLER_PERCENT = 1  # of the longer run


class Row(NamedTuple):
    """One figure of both runs."""

    name: str
    figures: list[str]
    verdict: ChangeVerdict
    word: str  # for the verdict. It is empty if nothing has changed


class Table(NamedTuple):
    """The rows of one kind. The first head names that kind, and the others stand above the figures."""

    heads: list[str]
    rows: list[Row]


def tables_of(compared: ComparedRuns, details: bool) -> list[Table]:
    """Return the tables that have rows. With `details`, they have every row."""
    parts_by_kind = {
        "function": compared.functions,
        "range": compared.regions,
        "kernel": compared.kernels,
        "operation": compared.operations,
    }
    tables = []
    for kind, parts in parts_by_kind.items():
        shown = parts if details else _notable_parts(parts, compared.elapsed)
        tables.append(Table([kind, "A", "B", "change", "noise"], [_time_row(part) for part in shown]))
    tables.append(Table(["efficiency", "A", "B"], [_efficiency_row(row) for row in compared.efficiency]))
    return [table for table in tables if table.rows]


def _notable_parts(parts: Sequence[PartChange], elapsed: TimeChange | None) -> list[PartChange]:
    """Return the parts that changed, and then the longest of the rest."""
    least_filler_s = elapsed.longer_s * _LEAST_FILLER_PERCENT / 100 if elapsed else 0
    changed = [part for part in parts if is_change(part.time.verdict)]
    fillers = [part for part in parts if not is_change(part.time.verdict) and part.time.longer_s >= least_filler_s]
    fillers.sort(key=lambda part: part.time.longer_s, reverse=True)
    free_rows = max(_FILLED_ROWS - len(changed), 0)
    return changed[:_MOST_CHANGED_ROWS] + fillers[:free_rows]


def _time_row(part: PartChange) -> Row:
    time = part.time
    both_times = ["-" if seconds is None else duration(seconds) for seconds in (time.a_s, time.b_s)]
    if not is_change(time.verdict):
        word = ""
    elif time.a_s is None:
        word = "new"
    elif time.b_s is None:
        word = "gone"
    else:
        word = time.verdict.value
    return Row(part.name, [*both_times, _signed_change(time), duration(time.noise_s)], time.verdict, word)


def _signed_change(time: TimeChange) -> str:
    if time.verdict is ChangeVerdict.UNKNOWN:
        return "-"
    if time.change_s == 0:
        return "0"
    sign = "-" if time.change_s < 0 else "+"
    return f"{sign}{duration(abs(time.change_s))}"


def _efficiency_row(row: EfficiencyChange) -> Row:
    name = row.name.replace("gpu_", "GPU ").replace("_", " ")
    return Row(name, [percent(row.a), percent(row.b)], row.verdict, row.verdict.value if is_change(row.verdict) else "")
