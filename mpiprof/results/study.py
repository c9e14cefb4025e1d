"""The result of a scaling study, as users of the Python API get it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mpiprof.results.json_form import to_json
from mpiprof.results.result import data_frame
from mpiprof.results.scaling import ScaledRuns

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """Runs at several sizes. `to_dict()` is the JSON of `mpiprof scaling`; the tables are its lists as DataFrames."""

    def __init__(self, scaled: ScaledRuns) -> None:
        self.headline: str = scaled.headline
        self.largest_efficient_ranks: int | None = scaled.largest_efficient_ranks
        self.warnings: list[str] = scaled.warnings
        self._scaled = scaled

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON of `mpiprof scaling`, as plain dicts and lists."""
        return to_json(self._scaled)

    def __repr__(self) -> str:
        sizes = ",".join(str(size.ranks) for size in self._scaled.runs)
        return f"<mpiprof.Study: {self._scaled.kind} scaling, {sizes} ranks>"

    @property
    def runs(self) -> pd.DataFrame:
        """The time, the speed-up and POP's efficiencies at each size."""
        return data_frame(self._scaled.runs)

    @property
    def limits(self) -> pd.DataFrame:
        """The functions, ranges, kernels and operations that lose time against ideal scaling, the most first."""
        return data_frame(self._scaled.limits)


def scaled_runs_of(study: Study) -> ScaledRuns:
    """Return the typed content of a study. It is no attribute, so that it stays out of the public API."""
    return study._scaled
