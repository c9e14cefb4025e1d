"""A run once its files are read: all that a result is made from, and all that a pack holds."""

from dataclasses import dataclass, field

from mpiprof.ingest.event_cache import Cache
from mpiprof.results.merged_run import ToolSections
from mpiprof.results.run import Origin, Ranks
from mpiprof.results.source import Excerpt
from mpiprof.results.verdicts import Reason
from mpiprof.trace.events import RankTrace

_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class LoadedRun:
    """A run that has been read, but whose timeline has not been analysed."""

    name: str
    folder: str  # or the path of a pack
    started_s: float  # since the epoch
    ranks: Ranks
    rank_traces: list[RankTrace]  # one for each rank that was found; none if the run has no timeline
    doubt: Reason | None  # a reason from outside the traces why no verdict can be given
    tools: ToolSections
    warnings: list[str]
    other_runs: list[str] = field(default_factory=list)  # the names of the runs beside this one, newest first
    origin: Origin = Origin.RUN_FOLDER
    excerpts: list[Excerpt] = field(default_factory=list)  # only of a pack that was made with --source
    cache: Cache | None = None  # where its analysis may be kept

    def note_on_choice(self) -> list[str]:
        """Return a warning that this run was chosen as the newest, if there were others to choose."""
        if not self.other_runs:
            return []
        named = ", ".join(self.other_runs[:_MOST_NAMED])
        if len(self.other_runs) > _MOST_NAMED:
            named += f" and {len(self.other_runs) - _MOST_NAMED} more"
        return [f"This is the newest run, {self.name}. Choose another with --run: {named}."]
