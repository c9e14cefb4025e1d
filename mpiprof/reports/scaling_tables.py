"""The tables of a scaling study, which the text and the page share."""

from typing import NamedTuple

from mpiprof.reports.figures import percent
from mpiprof.results.scaling import PartKind, ScaledRuns, ScalingKind, SizeRow
from mpiprof.wording import duration

SPOILED_MARK = "*"
KIND_WORDS = {kind: kind.value for kind in PartKind} | {PartKind.REGION: "NVTX range", PartKind.OTHER: ""}

# Each of POP's factors: its field, its depth in their tree, its name and its meaning.
_FACTORS = (
    ("global_efficiency", 0, "global efficiency", "parallel efficiency x computation scalability"),
    ("parallel_efficiency", 1, "parallel efficiency", "the share of the time in which the mean rank computes"),
    ("load_balance", 2, "load balance", "the mean rank's computing over the busiest rank's"),
    ("communication", 2, "communication", "the share of the time in which the busiest rank computes"),
    ("serialisation", 3, "serialisation", "falls if ranks would wait for each other even on an ideal network"),
    ("transfer", 3, "transfer", "falls with the time that the network takes"),
    ("computation_scalability", 1, "computation scalability", "falls if more ranks add work, or compute more slowly"),
    ("gpu_parallel_efficiency", 0, "GPU parallel efficiency", "the share of the time in which the mean GPU computes"),
)


class FactorRow(NamedTuple):
    """One of POP's factors at each size."""

    depth: int
    name: str
    meaning: str
    shares: list[float | None]


def factor_rows(scaled: ScaledRuns) -> list[FactorRow]:
    """Return the factors that are known at some size, each followed by the factors whose product it is."""
    rows = [
        FactorRow(depth, name, meaning, [getattr(size.pop, field) for size in scaled.runs])
        for field, depth, name, meaning in _FACTORS
    ]
    return [row for row in rows if any(share is not None for share in row.shares)]


def size_label(size: SizeRow) -> str:
    """Return the number of ranks, with a mark if time slicing has spoiled the size."""
    return f"{size.ranks:,}{SPOILED_MARK if size.time_slicing else ''}"


def size_table(scaled: ScaledRuns) -> tuple[list[str], list[list[str]]]:
    """Return the heads and the rows of the table of times. Columns that would say nothing are left out."""
    sizes = scaled.runs
    columns = {"ranks": [size_label(size) for size in sizes], "time": [duration(size.elapsed_s) for size in sizes]}
    if scaled.kind is ScalingKind.STRONG:
        columns["speed-up"] = [f"{size.speedup:.2f}" for size in sizes]
    columns["efficiency"] = [percent(size.efficiency) for size in sizes]
    if any(size.repeats > 1 for size in sizes):
        columns["runs"] = [str(size.repeats) for size in sizes]
        columns["shortest"] = [duration(size.min_s) for size in sizes]
        columns["longest"] = [duration(size.max_s) for size in sizes]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
