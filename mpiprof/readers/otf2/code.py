"""Turn visits and calling contexts into call paths, and say where each thread spends its time.

With samples in the archive, those say it. Otherwise the visits do, and exactly: each stretch in which one visit is the
innermost counts as a sample that lasts as long as the stretch.
"""

from dataclasses import replace

import numpy as np

from mpiprof.columnar.arrays import for_each_value, group_count, group_ids, group_median, pick
from mpiprof.columnar.compiled import for_rows
from mpiprof.columnar.table import Array
from mpiprof.readers.otf2.definitions import UNDEFINED
from mpiprof.readers.otf2.records import Records, location_of
from mpiprof.readers.otf2.regions import Kind, Region, Regions
from mpiprof.readers.otf2.visits import Stretches, Visits
from mpiprof.trace.call_paths import NO_PATH, OPENMP_RUNTIME, CallPaths, Frame, Owner
from mpiprof.trace.events import Samples

MOST_FRAMES = 1000  # in one path. The time in deeper calls goes to the last of these
_LONGEST_SAMPLE_PERIODS = 2  # a longer gap between two samples is time in which the thread did not run


class Code:
    """One rank's call paths."""

    def __init__(self, regions: Regions, visits: Visits, program: str | None) -> None:
        self.paths = CallPaths()
        self._regions = regions
        self._visits = visits
        self._program = program
        self._path_of_context = {UNDEFINED: NO_PATH}
        self.path_of_visit = self._paths_of_visits()

    def _paths_of_visits(self) -> Array:
        visits = self._visits
        number_chains = for_rows(_number_chains, len(visits))
        chain_of_visit, callers, regions = number_chains(
            np.array(visits.parent), visits.region.astype(int), MOST_FRAMES
        )
        path_of_chain: list[int] = []
        for caller, region in zip(callers.tolist(), regions.tolist(), strict=True):
            path_of_chain.append(
                self._extended(path_of_chain[caller] if caller >= 0 else NO_PATH, self._regions[region])
            )
        path = pick(np.array(path_of_chain, np.int32), chain_of_visit)
        is_unwound = visits.context >= 0
        path[is_unwound] = self.of_contexts(visits.context[is_unwound])
        return path

    def _extended(self, caller: int, region: Region) -> int:
        """Return the path of a visit to the region. OpenMP's constructs get the frames that samples would show."""
        if region.kind is Kind.HIDDEN:
            return caller
        runtime = Frame(region.name, OPENMP_RUNTIME, owner=Owner.SYSTEM)
        if region.kind is Kind.THREAD_WAIT:
            return self.paths.extend(caller, runtime)
        frame = self._in_program(region.frame)
        if region.kind in (Kind.PARALLEL, Kind.CONSTRUCT) and caller != NO_PATH:
            enclosing = self.paths.frames[caller]
            if enclosing.owner is Owner.PROGRAM:  # a construct is a line of the function that it is written in
                frame = replace(frame, function=enclosing.function)
        if region.kind is Kind.PARALLEL:
            caller = self.paths.extend(caller, runtime)
        return self.paths.extend(caller, frame)

    def _in_program(self, frame: Frame) -> Frame:
        return replace(frame, module=self._program) if frame.owner is Owner.PROGRAM and not frame.module else frame

    def of_contexts(self, contexts: Array) -> Array:
        """Return the path of each calling context."""
        return for_each_value(contexts, self._of_context)

    def _of_context(self, context: int) -> int:
        missing = []
        while context not in self._path_of_context:
            missing.append(context)
            context = self._regions.contexts[context][0]
        path = self._path_of_context[context]
        for context in reversed(missing):
            path = self.paths.extend(path, self._in_program(self._regions.contexts[context][1]))
            self._path_of_context[context] = path
        return path

    def sites(self, rows: Array) -> Array:
        """Return the path from which each of these visits was entered."""
        return pick(np.array(self.paths.callers, np.int32), self.path_of_visit[rows], NO_PATH)

    def exact_samples(self, stretches: Stretches, records: Records) -> Samples:
        """Return a sample for each of the threads' stretches, unless the program has no regions of its own."""
        if not any(frame.owner is Owner.PROGRAM for frame in self.paths.frames):
            return Samples.of()
        place = self._visits.place[stretches.visit]
        path = self.path_of_visit[stretches.visit]
        samples = Samples.of(thread=records.thread_at(place), start=stretches.start, end=stretches.end, path=path)
        return samples[(path != NO_PATH) & ~records.is_on_gpu(place)]

    def recorded_samples(self, records: Records) -> Samples:
        """Return the archive's samples. Each stands for the time until the next, since many are taken by CPU cycles."""
        rows = records.of("CallingContextSample")
        if len(rows.place) == 0:
            return Samples.of()
        location = group_ids(location_of(rows.place))
        has_next = np.append(location[1:] == location[:-1], False)
        gap = np.diff(rows.time, append=0)
        period = group_median(location[has_next], gap[has_next], group_count(location))[location]
        length = np.where(has_next & (gap <= _LONGEST_SAMPLE_PERIODS * period), gap, period).astype(np.int64)
        path = self.of_contexts(rows.context)
        samples = Samples.of(thread=records.thread_at(rows.place), start=rows.time, end=rows.time + length, path=path)
        return samples[path != NO_PATH]


def _number_chains(parent: Array, region: Array, most_frames: int) -> tuple[Array, Array, Array]:
    """Number the distinct chains of regions that lead to the visits.

    Return each visit's chain, and for each chain its caller's chain and its last region. A region that is already in
    the chain leads back to that place, so recursion makes no new chains.
    """
    chain_of_visit = np.empty(len(parent), np.int64)
    callers = np.empty(len(parent), np.int64)
    regions = np.empty(len(parent), np.int64)
    chain_count = 0
    known = {(-2, -2): -1}  # by the caller's chain and the region. The entry tells numba the types
    for visit in range(len(parent)):
        caller = chain_of_visit[parent[visit]] if parent[visit] >= 0 else -1
        key = (caller, region[visit])
        if key not in known:
            chain = caller
            depth = 0
            while chain >= 0 and regions[chain] != region[visit]:
                chain = callers[chain]
                depth += 1
            if chain < 0 and depth >= most_frames:
                chain = caller
            elif chain < 0:
                chain = chain_count
                callers[chain] = caller
                regions[chain] = region[visit]
                chain_count += 1
            known[key] = chain
        chain_of_visit[visit] = known[key]
    return chain_of_visit, callers[:chain_count], regions[:chain_count]
