"""Tie each host's clock to the first host's, through the chain of hosts whose bounds are tightest.

Two hosts have a *link* if they communicate. A link is as good as its bounds on the offset are narrow. Dijkstra's
algorithm finds the best chain to each host, and the offsets, drifts and uncertainties of its links add up.
"""

import heapq
import math
from collections import defaultdict

import numpy as np

from mpiprof.analysis.clocks.bounds import Bounds
from mpiprof.analysis.clocks.fitting import LinkBounds, LinkFit, fit_link
from mpiprof.analysis.thresholds import clocks as thresholds
from mpiprof.columnar import parallel
from mpiprof.columnar.arrays import group_count, group_ids, group_max, group_min
from mpiprof.columnar.division import Division
from mpiprof.columnar.table import Array

_FIRST_HOST = 0


def fit_along_chains(bounds: Bounds, host_count: int) -> tuple[Array, Array, Array]:
    """Return `ahead`, `drift` and `uncertain` for each host, as `Clocks` defines them."""
    links = _Links(bounds, host_count)
    predecessors = _best_predecessors(links.costs())

    def fit_to_predecessor(host: int) -> LinkFit:
        return fit_link(links.between(predecessors[host], host))

    ahead = np.zeros(host_count)
    drift = np.zeros(host_count)
    uncertain = np.full(host_count, math.inf)
    uncertain[_FIRST_HOST] = 0
    fits = parallel.where_held(bounds.at, fit_to_predecessor, predecessors)
    for (host, predecessor), fit in zip(predecessors.items(), fits, strict=True):
        ahead[host] = ahead[predecessor] + fit.offset
        drift[host] = drift[predecessor] + fit.drift
        uncertain[host] = uncertain[predecessor] + fit.uncertain
    return ahead, drift, uncertain


class _Links:
    """The bounds, sorted by their *direction*: an early host and a late host."""

    def __init__(self, bounds: Bounds, host_count: int) -> None:
        self._bounds = bounds
        self._host_count = host_count
        least_gap: dict[tuple[int, int], float] = {}
        self._with_exits: set[tuple[int, int]] = set()
        for directions in parallel.each_stretch(bounds.at, lambda rows: _directions_in(bounds[rows])):
            for hosts, gap, has_exits in directions:
                least_gap[hosts] = min(gap, least_gap.get(hosts, math.inf))
                if has_exits:
                    self._with_exits.add(hosts)
        self._least_gap = dict(sorted(least_gap.items()))

        def sort_out(rows: slice) -> tuple[Array, Array]:
            direction = bounds.early_host[rows].astype(np.int64) * host_count + bounds.late_host[rows]
            return np.arange(rows.start, rows.stop), direction

        self._by_direction = Division(sort_out, parallel.stretches(len(bounds)))

    def between(self, reference: int, host: int) -> LinkBounds:
        """Return the bounds on how far `host` is ahead of `reference`."""
        return LinkBounds(
            incoming=self._bounds[self._by_direction.rows_of(reference * self._host_count + host)],
            outgoing=self._bounds[self._by_direction.rows_of(host * self._host_count + reference)],
        )

    def costs(self) -> dict[int, dict[int, float]]:
        """Return for each host the cost of its link to each neighbour, in nanoseconds."""
        costs: dict[int, dict[int, float]] = defaultdict(dict)
        for early, late in self._least_gap:
            costs[early][late] = self._cost(early, late)
            costs[late][early] = self._cost(late, early)
        return costs

    def _cost(self, reference: int, host: int) -> float:
        # The offset cancels in the sum of the two directions' least gaps, which leaves the width of its bounds.
        width = self._least_gap.get((reference, host), math.inf) + self._least_gap.get((host, reference), math.inf)
        # Exits from collectives give a good estimate however loose the bounds are.
        has_exits = (reference, host) in self._with_exits
        widest = thresholds.TIGHT_BOUNDS_NS if has_exits else thresholds.ONE_SIDED_WIDTH_NS
        return min(max(width, 0), widest) + thresholds.LINK_COST_NS


def _directions_in(bounds: Bounds) -> list[tuple[tuple[int, int], float, bool]]:
    """Return for each direction its two hosts, its least gap, and whether it has exits from collectives."""
    direction = group_ids(bounds.early_host, bounds.late_host)
    count = group_count(direction)
    one_of_each = bounds[group_max(direction, np.arange(len(bounds)), count)]
    host_pairs = zip(one_of_each.early_host.tolist(), one_of_each.late_host.tolist(), strict=True)
    least_gap = group_min(direction, bounds.gap, count, math.inf)
    has_exits = np.bincount(direction[np.isfinite(bounds.exit_gap)], minlength=count) > 0
    return list(zip(host_pairs, least_gap.tolist(), has_exits.tolist(), strict=True))


def _best_predecessors(costs: dict[int, dict[int, float]]) -> dict[int, int]:
    """Return for each host that a chain reaches the host before it in the cheapest chain from the first host.

    The hosts come in an order in which each follows its predecessor. The first host is left out.
    """
    least_cost = {_FIRST_HOST: 0.0}
    predecessor: dict[int, int] = {}
    settled: dict[int, None] = {}  # a set that keeps its order
    queue = [(0.0, _FIRST_HOST)]
    while queue:
        cost, host = heapq.heappop(queue)
        if host in settled:
            continue
        settled[host] = None
        for neighbour, link_cost in costs.get(host, {}).items():
            if cost + link_cost < least_cost.get(neighbour, math.inf):
                least_cost[neighbour] = cost + link_cost
                predecessor[neighbour] = host
                heapq.heappush(queue, (cost + link_cost, neighbour))
    return {host: predecessor[host] for host in settled if host != _FIRST_HOST}
