"""A run once its files are read: all that a result is made from, and all that a pack holds."""

import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any

from mpiprof.analysis.pipeline import STEPS, analyse
from mpiprof.analysis.result import Result
from mpiprof.errors import MpiprofError
from mpiprof.trace.events import Process
from mpiprof.trace.joining import merge_processes
from mpiprof.workflows.progress import counted

_MOST_NAMED = 5


@dataclass(frozen=True)
class Gathered:
    name: str
    folder: str
    started_s: float
    ranks: dict[str, Any]  # as in the JSON
    processes: list[Process]  # with distinct ranks; none if the run has no timeline
    doubt: str | None  # see analyse
    parts: dict[str, Any]  # the JSON's keys of the other tools
    warnings: list[str]
    other_runs: list[str] = field(default_factory=list)

    def result(self, region: str | None = None, name_other_runs: bool = False) -> Result:
        findings = None
        if self.processes:
            with contextlib.closing(counted("Analysing", range(STEPS + 2), STEPS + 2)) as steps:
                step_done = functools.partial(next, steps)
                step_done()
                trace = merge_processes(self.processes, self.ranks["expected"])
                step_done()
                findings = analyse(trace, region, self.doubt, step_done)
        elif region is not None:
            raise MpiprofError(f"--region needs a timeline, and {self.name} has none.")
        about = {"name": self.name, "folder": self.folder, "region": region, "other_runs": self.other_runs}
        return Result(findings, about, self.ranks, self.note_on_choice() * name_other_runs + self.warnings, self.parts)

    def note_on_choice(self) -> list[str]:
        others = self.other_runs
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        named = ", ".join(others[:_MOST_NAMED]) + more
        return [f"This is the newest run, {self.name}. Choose another with --run: {named}."] * bool(others)
