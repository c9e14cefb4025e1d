"""The result of a diff, as users of the Python API get it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mpiprof.results.changes import ComparedRuns
from mpiprof.results.json_form import to_json
from mpiprof.results.result import data_frame
from mpiprof.results.verdicts import ChangeVerdict

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """Two runs compared. `to_dict()` is the JSON of `mpiprof diff`; the tables are its lists as DataFrames."""

    def __init__(self, compared: ComparedRuns) -> None:
        self.verdict: ChangeVerdict = compared.verdict
        self.warnings: list[str] = compared.warnings
        self._compared = compared

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON of `mpiprof diff`, as plain dicts and lists."""
        return to_json(self._compared)

    def __repr__(self) -> str:
        return f"<mpiprof.Comparison: {self.verdict}>"

    @property
    def functions(self) -> pd.DataFrame:
        """The own time of each function on its slowest rank."""
        return data_frame(self._compared.functions)

    @property
    def regions(self) -> pd.DataFrame:
        """The time of each NVTX range on its slowest rank."""
        return data_frame(self._compared.regions)

    @property
    def kernels(self) -> pd.DataFrame:
        """The time of each kernel on its slowest rank."""
        return data_frame(self._compared.kernels)

    @property
    def operations(self) -> pd.DataFrame:
        """The mean rank's time in each operation."""
        return data_frame(self._compared.operations)

    @property
    def efficiency(self) -> pd.DataFrame:
        """The POP efficiencies."""
        return data_frame(self._compared.efficiency)

    @property
    def predictions(self) -> pd.DataFrame:
        """The causes of run A, each with its predicted gain and the gain that run B achieved."""
        return data_frame(self._compared.predictions)


def compared_runs_of(comparison: Comparison) -> ComparedRuns:
    """Return the typed content of a comparison. It is no attribute, so that it stays out of the public API."""
    return comparison._compared
