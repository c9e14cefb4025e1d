"""All sections of a merged run together."""

from dataclasses import dataclass, field

from mpiprof.results.hang import Hang
from mpiprof.results.json_marks import ABSENT_IF_NONE, INLINE, NOT_IN_JSON
from mpiprof.results.kernels import KernelProfile
from mpiprof.results.run import Ranks, RunInfo
from mpiprof.results.sanitizer import SanitizerSummary
from mpiprof.results.source import Excerpt
from mpiprof.results.stacks import Stacks
from mpiprof.results.timeline import TimelineSummary

SCHEMA = 1


@dataclass(frozen=True)
class ToolSections:
    """The sections that do not come from a timeline. A section is None if the run lacks that tool's output."""

    kernels: list[KernelProfile] | None = field(default=None, metadata=ABSENT_IF_NONE)
    sanitizer: SanitizerSummary | None = field(default=None, metadata=ABSENT_IF_NONE)
    stacks: Stacks | None = field(default=None, metadata=ABSENT_IF_NONE)
    hang: Hang | None = field(default=None, metadata=ABSENT_IF_NONE)

    def is_empty(self) -> bool:
        return self == ToolSections()


@dataclass(frozen=True, kw_only=True)
class MergedRun:
    """What `mpiprof merge` finds. Reports, gates and diff read this; users get it wrapped in a `Result`."""

    schema: int = SCHEMA
    run: RunInfo
    ranks: Ranks
    timeline: TimelineSummary | None = field(default=None, metadata=INLINE)
    tools: ToolSections = field(default_factory=ToolSections, metadata=INLINE)
    warnings: list[str]  # all of them, so in the JSON they replace the timeline's
    excerpts: list[Excerpt] = field(default_factory=list, metadata=NOT_IN_JSON)  # the source that a pack holds

    def notes(self) -> list[str]:
        """Return the warnings without the verdict's reason, which a report's headline already gives."""
        reason = self.timeline.reason if self.timeline else None
        return [warning for warning in self.warnings if warning != reason]
