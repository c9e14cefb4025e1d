"""What a merge finds. Times are seconds, and a figure that cannot be known is None."""

from __future__ import annotations

import copy
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from mpiprof.analysis.study import Study

SCHEMA = 1
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Cause:
    """Some ranks take longer than the others in one region, and make them wait."""

    ranks: list[int]
    region: str
    wait_caused_s: float
    predicted_gain_s: float | None
    pattern: str
    time_s: float
    others_s: float
    nvtx_range: str | None
    kernel: str | None
    os_call: str | None
    function: str | None
    calls_around: list[str] | None
    hosts: list[str]
    next_slowest_rank: int | None


@dataclass(frozen=True)
class Findings:
    """The analysis's part of a result."""

    elapsed_s: float
    verdict: str
    reason: str | None
    cut_short: bool
    wait_share: float | None
    transfer_share: float | None
    causes: list[Cause]
    minor_causes: list[Cause]
    tables: dict[str, Rows]
    efficiency: dict[str, Any]
    clocks: dict[str, Any]
    warnings: list[str]
    study: Study | None = None


class Result:
    """A merged run. `to_dict()` is the JSON of `mpiprof merge`; the tables are its lists as DataFrames."""

    def __init__(self, findings: Findings, run: dict[str, Any], ranks: dict[str, Any], warnings: list[str]) -> None:
        self.verdict: str = findings.verdict
        self.elapsed_s: float = findings.elapsed_s
        self.causes: list[Cause] = findings.causes
        self.minor_causes: list[Cause] = findings.minor_causes
        self.warnings: list[str] = [*warnings, *findings.warnings]
        self._study = findings.study
        facts = asdict(replace(findings, study=None))
        del facts["study"]
        tables = facts.pop("tables")
        self._content = {
            "schema": SCHEMA,
            "run": run,
            "ranks": ranks,
            **facts,
            **tables,
            "warnings": self.warnings,
        }

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._content)

    def __repr__(self) -> str:
        return f"<mpiprof.Result: {self.verdict}, {len(self._content['per_rank'])} ranks, {self.elapsed_s:.3g} s>"

    def _frame(self, key: str) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._content[key])

    @property
    def operations(self) -> pd.DataFrame:
        return self._frame("operations")

    @property
    def per_rank(self) -> pd.DataFrame:
        return self._frame("per_rank")

    @property
    def wait_states(self) -> pd.DataFrame:
        return self._frame("wait_states")

    @property
    def regions(self) -> pd.DataFrame:
        return self._frame("regions")

    @property
    def kernel_times(self) -> pd.DataFrame:
        return self._frame("kernel_times")

    @property
    def critical_path(self) -> pd.DataFrame:
        return self._frame("critical_path")


def study_of(result: Result) -> Study | None:
    """None if the run has no timeline. This is no attribute, so that it stays out of the public API."""
    return result._study
