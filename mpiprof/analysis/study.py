"""The tables behind a result, from which charts and exports are made."""

from dataclasses import dataclass

from mpiprof.analysis.blame import Blame
from mpiprof.analysis.matching import Matches
from mpiprof.analysis.timeline import Timeline
from mpiprof.analysis.waits import Waits
from mpiprof.analysis.window import Window
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array


@dataclass(frozen=True)
class Study:
    trace: Trace  # on one clock
    matches: Matches
    waits: Waits
    window: Window
    timeline: Timeline
    blame: Blame
    path: tuple[Array, Array] | None  # see critical_path
