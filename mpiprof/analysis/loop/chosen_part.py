"""Narrow the window to the part of the run that the user chose: an NVTX range, the main loop, or a span of time."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from mpiprof.analysis.loop.main_loop import find_main_loop
from mpiprof.analysis.timeline.segmenting import build_timeline
from mpiprof.analysis.timeline.window import Window, choose_window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.errors import MpiprofError
from mpiprof.trace.merged import Trace
from mpiprof.trace.time_axis import FlatTimeAxis
from mpiprof.wording import duration

MAIN_LOOP = "main-loop"


@dataclass(frozen=True)
class ChosenPart:
    """What to analyse. Times are seconds from the start of the whole run's window."""

    region: str | None = None  # the name of an NVTX range, or MAIN_LOOP
    from_s: float | None = None
    to_s: float | None = None

    def __post_init__(self) -> None:
        for time in (self.from_s, self.to_s):
            if time is not None and not (isinstance(time, Real) and time >= 0):
                raise MpiprofError(f"A span of time is given in seconds from 0 up, and not as {time!r:.50}.")
        if self.to_s is not None and self.to_s <= (self.from_s or 0):
            raise MpiprofError("--to must be later than --from.")


WHOLE_RUN = ChosenPart()


def window_of(trace: Trace, waits: Waits, whole_run: Window, part: ChosenPart) -> Window:
    """Return the window of the chosen part."""
    window = whole_run
    if part.region == MAIN_LOOP and not _has_range(trace, MAIN_LOOP):
        window = _main_loop(trace, waits, whole_run)
    elif part.region is not None:
        window = choose_window(trace, whole_run.axis, part.region)
    if part.from_s is None and part.to_s is None:
        return window

    length_s = whole_run.length() / 1e9
    from_s = min(part.from_s or 0, length_s)
    to_s = length_s if part.to_s is None else min(part.to_s, length_s)
    window = window.between(whole_run.first_moment + round(from_s * 1e9), whole_run.first_moment + round(to_s * 1e9))
    if len(window.starts) == 0:
        what = f"of '{part.region}'" if part.region else "of the run"
        raise MpiprofError(f"Nothing {what} lies between --from and --to. The run lasts {duration(length_s)}.")
    return window


def whole_run_of(trace: Trace) -> Window:
    """Return the window from MPI_Init to MPI_Finalize."""
    return choose_window(trace, FlatTimeAxis.of(trace), None)


def _has_range(trace: Trace, name: str) -> bool:
    is_named = trace.events.names.map(lambda text: text == name)
    return bool(is_named.any() and is_named[np.unique(trace.events.ranges.name)].any())


def _main_loop(trace: Trace, waits: Waits, whole_run: Window) -> Window:
    loop = find_main_loop(trace, build_timeline(trace, waits, whole_run), whole_run)
    if loop is None:
        raise MpiprofError(
            "No main loop was found: no stretch of calls and work repeats through most of the run.",
            fix="Choose a span of time with --from and --to, or an NVTX range with --region.",
        )
    return whole_run.between(loop.start, loop.end)
