"""The result of a merge, as users of the Python API get it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mpiprof.results.json_form import to_json
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import Cause
from mpiprof.results.verdicts import Verdict

if TYPE_CHECKING:
    import pandas as pd


class Result:
    """A merged run. `to_dict()` is the JSON of `mpiprof merge`; the tables are its lists as DataFrames."""

    def __init__(self, merged: MergedRun) -> None:
        timeline = merged.timeline
        self.verdict: Verdict = timeline.verdict if timeline else Verdict.UNKNOWN
        self.elapsed_s: float = timeline.elapsed_s if timeline else math.nan
        self.causes: list[Cause] = list(timeline.causes) if timeline else []
        self.minor_causes: list[Cause] = list(timeline.minor_causes) if timeline else []
        self.warnings: list[str] = merged.warnings
        self._merged = merged
        self._timeline = timeline

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON of `mpiprof merge`, as plain dicts and lists."""
        return to_json(self._merged)

    def __repr__(self) -> str:
        ranks = len(self._merged.ranks.found)
        if self._timeline:
            return f"<mpiprof.Result: {self.verdict}, {ranks} ranks, {self.elapsed_s:.3g} s>"
        tools = self._merged.tools
        sections = {"sanitizer": tools.sanitizer, "kernels": tools.kernels, "stacks": tools.stacks, "hang": tools.hang}
        present = [name for name, section in sections.items() if section is not None]
        return f"<mpiprof.Result: {' and '.join(present)}, {ranks} ranks>"

    @property
    def operations(self) -> pd.DataFrame:
        """The time in each MPI function and each kind of NCCL kernel."""
        return data_frame(self._timeline.operations if self._timeline else [])

    @property
    def per_rank(self) -> pd.DataFrame:
        """Where each rank's time goes."""
        return data_frame(self._timeline.per_rank if self._timeline else [])

    @property
    def wait_states(self) -> pd.DataFrame:
        """The waiting by its kind, such as for a late sender."""
        return data_frame(self._timeline.wait_states if self._timeline else [])

    @property
    def regions(self) -> pd.DataFrame:
        """The least, mean and most time that a rank spends in each NVTX range."""
        return data_frame(self._timeline.regions if self._timeline else [])

    @property
    def kernel_times(self) -> pd.DataFrame:
        """The least, mean and most time that a rank spends in each kernel."""
        return data_frame(self._timeline.kernel_times if self._timeline else [])

    @property
    def hotspots(self) -> pd.DataFrame:
        """The least, mean and most own time that a rank spends in each function, outside MPI and NCCL."""
        return data_frame(self._timeline.profile.hotspots if self._timeline else [])

    @property
    def call_tree(self) -> pd.DataFrame:
        """The time in each function with its callees, by chain of callers. A row's callees follow it."""
        return data_frame(self._timeline.profile.call_tree if self._timeline else [])

    @property
    def critical_path(self) -> pd.DataFrame:
        """The time on the critical path, by rank and region."""
        return data_frame(self._timeline.critical_path if self._timeline else [])

    @property
    def gpu_findings(self) -> pd.DataFrame:
        """What costs the GPUs their time."""
        gpu = self._timeline.gpu if self._timeline else None
        return data_frame(gpu.findings if gpu else [])

    @property
    def kernels(self) -> pd.DataFrame:
        """What ncu measured."""
        return data_frame(self._merged.tools.kernels or [])

    @property
    def sanitizer_findings(self) -> pd.DataFrame:
        """What compute-sanitizer found."""
        sanitizer = self._merged.tools.sanitizer
        return data_frame(sanitizer.findings if sanitizer else [])


def merged_run_of(result: Result) -> MergedRun:
    """Return the typed sections of a result. They are no attribute of it, so that they stay out of the public API."""
    return result._merged


def data_frame(rows: Sequence[object]) -> pd.DataFrame:
    """Return the rows of a section as a DataFrame whose columns are their JSON keys."""
    import pandas as pd

    return pd.DataFrame([to_json(row) for row in rows])
