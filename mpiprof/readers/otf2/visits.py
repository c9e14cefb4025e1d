"""Pair a rank's Enter and Leave records into visits, and find which visit is the innermost at each time.

Real archives do not always nest. Regions that the user marked may cross, and a Leave is lost where the program forgot
it, was killed, or had switched the measurement off. So a Leave ends the latest open visit to its region, wherever that
is on the stack. A visit that is never left ends with the visit around it, or when its region is entered again.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.arrays import group_count, group_ids, pick, run_starts, shifted
from mpiprof.columnar.compiled import for_rows
from mpiprof.columnar.table import Array, Table, column
from mpiprof.readers.otf2.decode import POSITION_BITS
from mpiprof.readers.otf2.definitions import Writer
from mpiprof.readers.otf2.records import Records, location_of
from mpiprof.readers.otf2.regions import Regions

MEASUREMENT_ON = 1  # the mode of a MeasurementOnOff record


@dataclass(frozen=True)
class Visits(Table):
    """Sorted by `place`, so a visit comes after the visit around it."""

    place: Array = column(np.int64)  # of the Enter
    last_place: Array = column(np.int64)  # of the record with which it ends
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    region: Array = column(np.int32)  # an index into the Regions
    context: Array = column(np.int64)  # the calling context, if the tool unwound the stack at the Enter
    parent: Array = column(np.int64)  # the visit that was the innermost at the Enter
    is_left: Array = column(np.bool_, 0)


@dataclass(frozen=True)
class Stretches(Table):
    """The times in which one visit is the innermost of its location."""

    start: Array = column(np.int64)
    end: Array = column(np.int64)
    visit: Array = column(np.int64)


@dataclass(frozen=True)
class _Edges(Table):
    """The records that begin or end a visit."""

    place: Array = column(np.int64)
    time: Array = column(np.int64)
    region: Array = column(np.int32)
    context: Array = column(np.int64)
    is_leave: Array = column(np.bool_, 0)


class Nesting(NamedTuple):
    visits: Visits
    stretches: Stretches


def find_visits(records: Records, regions: Regions) -> Nesting:
    """Return the visits and the stretches of all of a rank's locations."""
    edges = _edges(records, regions)
    bounds = [*np.flatnonzero(run_starts(location_of(edges.place))).tolist(), len(edges)]
    all_visits = []
    all_stretches = []
    count = 0
    for first, stop in itertools.pairwise(bounds):
        visits, stretches = _of_location(edges[first:stop])
        all_visits.append(visits.but(parent=shifted(visits.parent, count)))
        all_stretches.append(stretches.but(visit=stretches.visit + count))
        count += len(visits)
    return Nesting(Visits.concat(all_visits), Stretches.concat(all_stretches))


def _edges(records: Records, regions: Regions) -> _Edges:
    parts = []
    for kind, is_leave in (("Enter", False), ("Leave", True)):
        plain = records.of(kind)
        region = regions.indices(plain.region)
        parts.append(_Edges.of(place=plain.place, time=plain.time, region=region, is_leave=is_leave))
        unwound = records.of(f"CallingContext{kind}")
        region = regions.of_contexts(unwound.context)
        parts.append(
            _Edges.of(place=unwound.place, time=unwound.time, region=region, context=unwound.context, is_leave=is_leave)
        )

    switches = records.of("MeasurementOnOff")
    is_on = switches.mode == MEASUREMENT_ON
    parts.append(_Edges.of(place=switches.place, time=switches.time, region=regions.measurement_off, is_leave=is_on))
    flushes = records.of("BufferFlush")
    for time, is_leave in ((flushes.time, False), (records.definitions.time_ns(flushes.last_tick), True)):
        parts.append(_Edges.of(place=flushes.place, time=time, region=regions.buffer_flush, is_leave=is_leave))
    enters = records.of("Enter")
    if records.definitions.writer is Writer.EZTRACE and len(enters.time):  # the first record has the position 1
        parts.append(_Edges.of(place=0, time=enters.time[0], region=regions.init, is_leave=[False, True]))
    edges = _Edges.concat(parts)
    return edges[np.argsort(edges.place, kind="stable")]


def _of_location(edges: _Edges) -> Nesting:
    # The record that set off a buffer flush comes after it, but has the time of its beginning.
    time = np.maximum.accumulate(edges.time)
    region = group_ids(edges.region)
    is_leave = np.array(edges.is_leave)
    visit_of_edge, is_left = for_rows(_pair_edges, len(edges))(region, is_leave, group_count(region))
    nest = for_rows(_nest_visits, len(edges))
    parent, last_edge, innermost = nest(region, is_leave, group_count(region), visit_of_edge, is_left)

    enters = edges[~is_leave]
    location_end = edges.place[-1] | (1 << POSITION_BITS) - 1
    visits = Visits.of(
        place=enters.place,
        last_place=pick(edges.place, last_edge, location_end),
        start=time[~is_leave],
        end=pick(time, last_edge, time[-1]),
        region=enters.region,
        context=enters.context,
        parent=parent,
        is_left=is_left,
    )
    stretches = Stretches.of(start=time[:-1], end=time[1:], visit=innermost[:-1])
    return Nesting(visits, stretches[(stretches.visit >= 0) & (stretches.end > stretches.start)])


def _pair_edges(region: Array, is_leave: Array, region_count: int) -> tuple[Array, Array]:
    """Return the visit that each edge begins or ends, or -1 for a stray Leave, and whether each visit is left."""
    visit_of_edge = np.full(len(region), -1, np.int64)
    is_left = np.zeros(len(region), np.bool_)
    latest_open = np.full(region_count, -1, np.int64)
    open_before = np.empty(len(region), np.int64)  # for each visit: the open visit to its region that it hides
    visit_count = 0
    for edge in range(len(region)):
        visit = latest_open[region[edge]]
        if not is_leave[edge]:
            open_before[visit_count] = visit
            latest_open[region[edge]] = visit_count
            visit_of_edge[edge] = visit_count
            visit_count += 1
        elif visit >= 0:
            is_left[visit] = True
            latest_open[region[edge]] = open_before[visit]
            visit_of_edge[edge] = visit
    return visit_of_edge, is_left[:visit_count]


def _nest_visits(
    region: Array, is_leave: Array, region_count: int, visit_of_edge: Array, is_left: Array
) -> tuple[Array, Array, Array]:
    """Return each visit's parent, the edge that ends each visit or -1, and the innermost visit after each edge."""
    parent = np.empty(len(is_left), np.int64)
    last_edge = np.full(len(is_left), -1, np.int64)
    innermost = np.empty(len(region), np.int64)
    latest_unleft = np.full(region_count, -1, np.int64)
    stack = np.empty(len(is_left), np.int64)  # a visit that has ended stays here until it is on top
    depth = 0
    for edge in range(len(region)):
        visit = visit_of_edge[edge]
        if is_leave[edge] and visit >= 0:
            last_edge[visit] = edge
            level = depth - 1
            while stack[level] != visit:
                if not is_left[stack[level]] and last_edge[stack[level]] < 0:
                    last_edge[stack[level]] = edge
                level -= 1
        elif not is_leave[edge] and not is_left[visit]:
            earlier = latest_unleft[region[edge]]
            if earlier >= 0 and last_edge[earlier] < 0:
                last_edge[earlier] = edge
            latest_unleft[region[edge]] = visit

        while depth > 0 and last_edge[stack[depth - 1]] >= 0:
            depth -= 1
        if not is_leave[edge]:
            parent[visit] = stack[depth - 1] if depth > 0 else -1
            stack[depth] = visit
            depth += 1
        innermost[edge] = stack[depth - 1] if depth > 0 else -1
    return parent, last_edge, innermost
