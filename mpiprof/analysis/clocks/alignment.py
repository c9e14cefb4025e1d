"""Put all hosts on one clock.

Ranks on one host share a clock, but two hosts can differ by more than an iteration. The *clock condition* says that
nothing arrives before it is sent. Communication in both directions therefore bounds a host's offset from both sides.

Each host's clock is modelled as an offset and a constant drift against the first host's. These are found in two steps:

1. Fit pairs of hosts, and add up the fits along the most exact chain from the first host to each other host.
2. Adjust one host at a time against all the others, until the bounds between all pairs hold, if they can.

Unlike Scalasca's controlled logical clock, this moves no single events. The remaining violations are reported.
"""

import math
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.clocks.bounds import BoundFinder, Bounds, GroupedBounds
from mpiprof.analysis.clocks.chaining import fit_along_chains
from mpiprof.analysis.clocks.fitting import LinkBounds, nearest_drift_that_fits
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.thresholds import clocks as thresholds
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.table import Array
from mpiprof.trace.merged import Trace

_EARLIEST_TIME = 2  # of a `Trace`


@dataclass(frozen=True)
class Clocks:
    """How each host's clock differs from the first host's. The arrays have a row for each host."""

    hosts: list[str]
    ahead: Array  # nanoseconds ahead of the first host, at the middle of the run
    drift: Array  # seconds gained in a second
    uncertain: Array  # nanoseconds by which `ahead` may be wrong; inf where nothing ties a host to the first


def estimate_clocks(trace: Trace, matches: Matches) -> Clocks:
    """Return each host's offset and drift, as the matched messages and collectives show them."""
    hosts, _ = trace.hosts()
    if len(hosts) == 1:
        return Clocks(hosts, ahead=np.zeros(1), drift=np.zeros(1), uncertain=np.zeros(1))
    finder = BoundFinder(trace, matches, _middle_of_run(trace))
    clocks = Clocks(hosts, *fit_along_chains(finder.find(), len(hosts)))
    for _ in range(thresholds.REFINEMENT_PASSES):
        clocks = _with_fewest_violations(finder.find(clocks.ahead), clocks)
    return clocks


def on_one_clock(trace: Trace, clocks: Clocks) -> Trace:
    """Return the trace with all times on the first host's clock, counted from the earliest event."""
    if len(clocks.hosts) == 1:
        return trace
    _, host_of_rank = trace.hosts()
    ahead = clocks.ahead[host_of_rank]
    drift = clocks.drift[host_of_rank]
    middle = _middle_of_run(trace)

    def aligned(rank: Array, time: Array) -> Array:
        offset = ahead.take(rank)
        drifted = drift.take(rank) * (time - middle - offset)
        return time - (offset + drifted).astype(np.int64)

    ranks, first_times = _first_events(trace)
    origin = int(aligned(ranks, first_times).min()) - _EARLIEST_TIME if len(ranks) else 0
    return trace.retimed(lambda rank, time: aligned(rank, time) - origin)


def _first_events(trace: Trace) -> tuple[Array, Array]:
    """Return the ranks that have any events, and the earliest time of each."""
    never = np.iinfo(np.int64).max
    first = trace.reduced("gpu_ops", "launch", np.minimum, never)
    for table in trace.events.span_tables():
        first = np.minimum(first, trace.reduced(table, "start", np.minimum, never))
    ranks = np.flatnonzero(first < never)
    return ranks, first[ranks]


def _middle_of_run(trace: Trace) -> int:
    never = np.iinfo(np.int64).max
    first = min(trace.reduced(table, "start", np.minimum, never).min() for table in ("calls", "ranges", "gpu_ops"))
    _, last_times = trace.extents
    return 0 if first == never else int(first + last_times.max()) // 2


def _with_fewest_violations(bounds: Bounds, clocks: Clocks) -> Clocks:
    """Adjust the hosts in rounds, and return the clocks that violated the fewest bounds."""
    adjuster = _Adjuster(bounds, clocks)
    best = clocks
    fewest = math.inf
    for _ in range(thresholds.MAX_ADJUSTMENT_ROUNDS):
        violations, hosts = adjuster.check()
        if violations < fewest:
            best = adjuster.clocks()
            fewest = violations
        if violations == 0:
            break
        adjuster.adjust(hosts)
    return best


class _Adjuster:
    """Clocks that are being moved to satisfy the bounds."""

    def __init__(self, bounds: Bounds, clocks: Clocks) -> None:
        self._bounds = bounds
        self._initial = clocks
        self._ahead = clocks.ahead.copy()
        self._drift = clocks.drift.copy()

    def clocks(self) -> Clocks:
        """Return the present clocks, relative to the first host, which may have moved too."""
        ahead = self._ahead - self._ahead[0]
        drift = self._drift - self._drift[0]
        return Clocks(self._initial.hosts, ahead, drift, self._initial.uncertain)

    def check(self) -> tuple[int, list[int]]:
        """Return how many bounds are violated, and the hosts of those bounds."""

        def check_rows(rows: slice) -> tuple[int, list[int]]:
            bounds = self._bounds[rows]
            violated = bounds[self._slack(bounds) < -thresholds.TOLERATED_VIOLATION_NS]
            return len(violated), np.union1d(violated.early_host, violated.late_host).tolist()

        checked = list(parallel.each_stretch(self._bounds.at, check_rows))
        return sum(count for count, _ in checked), sorted({host for _, hosts in checked for host in hosts})

    def adjust(self, hosts: list[int]) -> None:
        """Move each of these hosts in turn, as little as its bounds with all other hosts demand."""
        is_moved = np.isin(np.arange(len(self._ahead)), hosts)

        def near_enough_to_steer(rows: slice) -> Bounds:
            # The two columns that are not needed become constants, which take no memory.
            bounds = self._bounds.but(blocked=0, exit_gap=0)[rows]
            matters = is_moved.take(bounds.early_host) | is_moved.take(bounds.late_host)
            return bounds[matters & (abs(self._slack(bounds)) < thresholds.NEAR_BOUND_NS)]

        near = scratch.stacked(Bounds, parallel.each_stretch(self._bounds.at, near_enough_to_steer))
        by_late_host = GroupedBounds(near, near.late_host)
        by_early_host = GroupedBounds(near, near.early_host)
        for host in hosts:
            # With the slack as their gaps, the bounds limit the change of this host's clock.
            incoming = by_late_host[host]
            outgoing = by_early_host[host]
            link = LinkBounds(incoming.but(gap=self._slack(incoming)), outgoing.but(gap=self._slack(outgoing)))
            extra_drift = nearest_drift_that_fits(link, 0.0)
            low, high = link.limits(extra_drift)
            margin = min((high - low) / 2, thresholds.CLOCK_GRAIN_NS)
            self._ahead[host] += min(max(0, low + margin), high - margin)
            self._drift[host] += extra_drift

    def _slack(self, bounds: Bounds) -> Array:
        """Return each bound's gap on the present clocks. A negative gap violates the clock condition."""
        early = bounds.early_host.astype(np.intp)
        late = bounds.late_host.astype(np.intp)
        offset = self._ahead.take(late) - self._ahead.take(early)
        drift = self._drift.take(late) - self._drift.take(early)
        return bounds.gap - offset - drift * bounds.at
