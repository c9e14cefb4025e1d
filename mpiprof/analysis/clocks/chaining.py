"""Tie each host's clock to the first host's, through the chain of hosts whose bounds are tightest.

Two hosts have a *link* if they communicate. A link is as good as its bounds on the offset are narrow. Dijkstra's
algorithm finds the best chain to each host, and the offsets, drifts and uncertainties of its links add up.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.clocks.bounds import Bounds, GroupedBounds
from mpiprof.analysis.clocks.fitting import LinkBounds, LinkFit, fit_link
from mpiprof.analysis.thresholds import clocks as thresholds
from mpiprof.columnar import parallel
from mpiprof.columnar.arrays import group_count, group_ids, group_max, group_min
from mpiprof.columnar.division import Division
from mpiprof.columnar.table import Array

_FIRST_HOST = 0


def fit_along_chains(bounds: Bounds, host_count: int) -> tuple[Array, Array, Array]:
    """Return `ahead`, `drift` and `uncertain` for each host, as `Clocks` defines them."""
    links = _Links(bounds)
    predecessors = _best_predecessors(links.costs())
    fits = _fits_to_predecessors(bounds, host_count, links.batches(predecessors))

    ahead = np.zeros(host_count)
    drift = np.zeros(host_count)
    uncertain = np.full(host_count, math.inf)
    uncertain[_FIRST_HOST] = 0
    for (host, predecessor), fit in zip(predecessors.items(), fits, strict=True):
        ahead[host] = ahead[predecessor] + fit.offset
        drift[host] = drift[predecessor] + fit.drift
        uncertain[host] = uncertain[predecessor] + fit.uncertain
    return ahead, drift, uncertain


def _fits_to_predecessors(bounds: Bounds, host_count: int, batches: list[dict[int, int]]) -> Iterator[LinkFit]:
    """Fit the link from each host's predecessor. Each batch maps some hosts to their predecessors.

    A batch's bounds are fetched together, since in a shared merge each fetch takes a message to every worker.
    """
    predecessor_of = np.full(host_count, -1)
    batch_of = np.full(host_count, -1)
    for number, batch in enumerate(batches):
        predecessor_of[list(batch)] = list(batch.values())
        batch_of[list(batch)] = number

    def fitted_host(early: Array, late: Array) -> Array:
        """Return for each bound the host that is tied to its predecessor by the bound's link, or -1."""
        return np.select([predecessor_of.take(late) == early, predecessor_of.take(early) == late], [late, early], -1)

    def sort_out(rows: slice) -> tuple[Array, Array]:
        host = fitted_host(bounds.early_host[rows], bounds.late_host[rows])
        in_chains = np.flatnonzero(host >= 0)
        return in_chains + rows.start, batch_of.take(host.take(in_chains))

    by_batch = Division(sort_out, parallel.stretches(len(bounds)))

    def fit_batch(number: int) -> list[LinkFit]:
        own = bounds[by_batch.rows_of(number)]
        host_of_bound = fitted_host(own.early_host, own.late_host)
        is_outgoing = own.early_host == host_of_bound
        by_side = GroupedBounds(own, 2 * host_of_bound + is_outgoing)
        return [fit_link(LinkBounds(by_side[2 * host], by_side[2 * host + 1])) for host in batches[number]]

    return itertools.chain.from_iterable(parallel.where_held(bounds.at, fit_batch, range(len(batches))))


class _Direction(NamedTuple):
    """What some bounds from one early host to one late host have in all."""

    hosts: tuple[int, int]
    bound_count: int
    least_gap: float
    has_exits: bool  # from collectives


class _Links:
    """A summary of the bounds in each *direction*: from an early host to a late host."""

    def __init__(self, bounds: Bounds) -> None:
        least_gap: dict[tuple[int, int], float] = {}
        self._bound_counts: Counter[tuple[int, int]] = Counter()
        self._with_exits: set[tuple[int, int]] = set()
        for directions in parallel.each_stretch(bounds.at, lambda rows: _directions_in(bounds[rows])):
            for hosts, bound_count, gap, has_exits in directions:
                self._bound_counts[hosts] += bound_count
                least_gap[hosts] = min(gap, least_gap.get(hosts, math.inf))
                if has_exits:
                    self._with_exits.add(hosts)
        self._least_gap = dict(sorted(least_gap.items()))

    def batches(self, predecessors: dict[int, int]) -> list[dict[int, int]]:
        """Divide the hosts, with their predecessors, into batches whose links have about a chunk's bounds."""
        batches: dict[int, dict[int, int]] = defaultdict(dict)
        bounds_before = 0
        for host, predecessor in predecessors.items():
            batches[bounds_before // parallel.CHUNK_ROWS][host] = predecessor
            bounds_before += self._bound_counts[predecessor, host] + self._bound_counts[host, predecessor]
        return list(batches.values())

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


def _directions_in(bounds: Bounds) -> list[_Direction]:
    direction = group_ids(bounds.early_host, bounds.late_host)
    count = group_count(direction)
    one_of_each = bounds[group_max(direction, np.arange(len(bounds)), count)]
    host_pairs = zip(one_of_each.early_host.tolist(), one_of_each.late_host.tolist(), strict=True)
    bound_counts = np.bincount(direction)
    least_gap = group_min(direction, bounds.gap, count, math.inf)
    has_exits = np.bincount(direction[np.isfinite(bounds.exit_gap)], minlength=count) > 0
    return list(map(_Direction, host_pairs, bound_counts.tolist(), least_gap.tolist(), has_exits.tolist()))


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
