"""Cut a rank's events down to the part of the run in which it measured its communication.

A program can switch Score-P off for its start-up and its tear-down. That time would otherwise look like work.
"""

from typing import NamedTuple

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.readers.otf2.records import Records
from mpiprof.readers.otf2.visits import MEASUREMENT_ON, Nesting

_COMMUNICATION = ("MpiSend", "MpiRecv", "MpiIsend", "MpiIrecv", "MpiCollectiveEnd", "NonBlockingCollectiveComplete")
_FIRST_HANDLE_OPERATION = 17  # OTF2's collectives from here on make or free a handle, as in MPI_Init


class MeasuredPart(NamedTuple):
    """From when to when a rank's events count. None stands for the trace's own beginning or end."""

    start: int | None = None
    end: int | None = None


def find_measured_part(records: Records) -> MeasuredPart:
    """Return the last switch on before the rank first communicates, and the first switch off after it last does."""
    switches = records.of("MeasurementOnOff")
    if len(switches.time) == 0:
        return MeasuredPart()
    times = []
    for kind in _COMMUNICATION:
        rows = records.of(kind)
        times.append(rows.time[rows.operation < _FIRST_HANDLE_OPERATION] if hasattr(rows, "operation") else rows.time)
    communicating = np.concatenate(times)
    if len(communicating) == 0:
        return MeasuredPart()
    is_on = switches.mode == MEASUREMENT_ON
    starts = switches.time[is_on & (switches.time <= communicating.min())]
    ends = switches.time[~is_on & (switches.time >= communicating.max())]
    return MeasuredPart(int(starts.max()) if len(starts) else None, int(ends.min()) if len(ends) else None)


def cut_to(part: MeasuredPart, nesting: Nesting) -> tuple[Nesting, Array]:
    """Return the visits and stretches with their times held inside the part, and whether each visit touches it."""
    visits, stretches = nesting
    if part == MeasuredPart():
        return nesting, np.ones(len(visits), bool)
    low = visits.start.min() - 1 if part.start is None else part.start
    high = visits.end.max() + 1 if part.end is None else part.end
    # The pauses on both sides touch it too. With no length left, they mark where the rank's work begins and ends.
    is_inside = (visits.end >= low) & (visits.start <= high)
    visits = visits.but(start=visits.start.clip(low, high), end=visits.end.clip(low, high))
    stretches = stretches.but(start=stretches.start.clip(low, high), end=stretches.end.clip(low, high))
    return Nesting(visits, stretches[stretches.end > stretches.start]), is_inside
