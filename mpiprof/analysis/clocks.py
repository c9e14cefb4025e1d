"""Put all hosts on one clock. Nothing arrives before it is sent, which bounds each offset from both sides."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mpiprof.analysis.matching import Matches
from mpiprof.trace import operations
from mpiprof.trace.arrays import group_argmax, group_count, group_ids, group_max, group_min, pick
from mpiprof.trace.events import Role
from mpiprof.trace.merged import Trace
from mpiprof.trace.operations import Pattern
from mpiprof.trace.table import Array, Table, column

_TIGHT_NS = 100_000
_MOST_DRIFT = 1e-3  # twice what NTP will ever slew
_GRAIN_NS = 2_000
_ROUNDS = 30


@dataclass(frozen=True)
class Clocks:
    hosts: list[str]
    ahead: Array  # nanoseconds ahead of the first host, at the middle of the run
    drift: Array  # seconds gained in a second
    uncertain: Array  # nanoseconds; inf where nothing ties a host to the first


@dataclass(frozen=True)
class _Bounds(Table):
    """Each row: something happened on `early_host` before something else did on `late_host`."""

    early_host: Array = column(np.int64)
    late_host: Array = column(np.int64)
    at: Array = column(np.int64)  # from the middle of the run
    gap: Array = column(np.float64)  # between the two, on their own clocks
    blocked: Array = column(np.int64, 0)  # how long the later one's call took
    exit_gap: Array = column(np.float64, math.nan)  # between the two hosts' exits from a collective


def align_clocks(trace: Trace, matches: Matches) -> tuple[Trace, Clocks]:
    """The trace on the first host's clock, with times that begin at 1."""
    hosts, host = trace.hosts()
    first, last = trace.events.extent() or (0, 0)
    middle, count = (first + last) // 2, len(hosts)
    clocks = Clocks(hosts, np.zeros(count), np.zeros(count), np.zeros(count))
    events = trace.events
    if count > 1:
        clocks = _along_best_links(_bounds(trace, matches, host, middle, np.zeros(count)), clocks)
        for _ in range(2):
            clocks = _without_violations(_bounds(trace, matches, host, middle, clocks.ahead, to_all=True), clocks)
        ahead, drift = clocks.ahead[host], clocks.drift[host]
        events = events.retimed(
            lambda rank, time: time - (ahead[rank] + drift[rank] * (time - middle - ahead[rank])).astype(np.int64)
        )
    starts = [*(table.start for table in events.span_tables().values()), events.gpu_ops.launch]
    origin = min((int(times.min()) for times in starts if len(times)), default=0) - 2
    return replace(trace, events=events.retimed(lambda _, time: time - origin)), clocks


def _bounds(trace: Trace, matches: Matches, host_of: Array, middle: int, ahead: Array, to_all: bool = False) -> _Bounds:
    calls, transfers = trace.events.calls, trace.events.transfers
    rank = calls.rank[transfers.posted]
    host, entered, left = host_of[rank], calls.start[transfers.posted], pick(calls.end, transfers.done)
    # An empty collective may return at once.
    collective = (matches.instance >= 0) & (transfers.size != 0)
    pattern = np.where(collective, trace.events.names.map(operations.pattern, np.int8)[transfers.operation], -1)
    instances = group_count(matches.instance)

    def between(early: Array, late: Array, together: bool = False) -> _Bounds:
        usable = (early >= 0) & (late >= 0)
        early, late = early[usable], late[usable]
        usable = (host[early] != host[late]) & (transfers.done[late] >= 0)
        early, late = early[usable], late[usable]
        blocking = (transfers.done[early] == transfers.posted[early]) & together
        return _Bounds.of(
            early_host=host[early],
            late_host=host[late],
            at=entered[early] - middle - ahead[host[early]],
            gap=left[late] - entered[early],
            blocked=calls.duration[transfers.done[late]],
            exit_gap=np.where(blocking, left[late] - left[early], math.nan),
        )

    receives = np.flatnonzero(transfers.role == Role.RECEIVE)
    roots = np.flatnonzero((pattern >= Pattern.FROM_ROOT) & (transfers.peer == rank))
    root = pick(group_max(matches.instance[roots], roots, instances), matches.instance)
    spread, gathered = (
        np.flatnonzero(pattern == Pattern.FROM_ROOT),
        np.flatnonzero(pattern == Pattern.TO_ROOT),
    )
    parts = [
        between(matches.partner[receives], receives),
        between(root[spread], spread),
        between(gathered, root[gathered]),
    ]

    rows = np.flatnonzero(pattern == Pattern.ALL)
    instance = matches.instance[rows]
    if to_all:
        last = group_argmax(instance, entered[rows] - ahead[host[rows]].astype(np.int64), instances)
        return _Bounds.concat([*parts, between(rows[last[instance]], rows)])
    # Every host against the collective's first host: all pairs would grow with the square.
    visit = group_ids(instance, host[rows])
    last_in = rows[group_argmax(visit, entered[rows], group_count(visit))]
    first_out = rows[group_argmax(visit, np.where(left[rows] < 0, np.iinfo(np.int64).min, -left[rows]), len(last_in))]
    of_visit = matches.instance[last_in]
    anchor = group_min(of_visit, np.arange(len(last_in)), instances, len(last_in))[of_visit]
    parts += [between(last_in[anchor], first_out, True), between(last_in, first_out[anchor], True)]
    return _Bounds.concat(parts)


def _along_best_links(bounds: _Bounds, clocks: Clocks) -> Clocks:
    """Tie each host to the first through the chain of hosts whose bounds are tightest."""
    count = len(clocks.hosts)
    pair = bounds.early_host * count + bounds.late_host
    order = np.argsort(pair, kind="stable")
    bounds, pair = bounds[order], pair[order]
    least = group_min(pair, bounds.gap, count * count, math.inf).reshape(count, count)
    one_sided = np.where(np.isfinite(np.minimum(least, least.T)), 1e18, math.inf)
    width = np.minimum(np.maximum(least + least.T, 0), one_sided)
    together = np.isfinite(bounds.exit_gap)  # good however loose the bounds are
    width.flat[pair[together]] = np.minimum(width.flat[pair[together]], _TIGHT_NS)
    width += _TIGHT_NS  # errors add up along a chain, so every link costs something

    def from_to(early: int, late: int) -> _Bounds:
        return bounds[slice(*np.searchsorted(pair, [early * count + late, early * count + late + 1]))]

    ahead, drift, uncertain = np.zeros(count), np.zeros(count), np.full(count, math.inf)
    uncertain[0] = 0
    tied, nearest, via = np.arange(count) == 0, width[0].copy(), np.zeros(count, int)
    for _ in range(count - 1):
        untied = np.flatnonzero(~tied)
        host = int(untied[np.argmin(nearest[untied])])
        if math.isfinite(nearest[host]):
            known = via[host]
            offset, slope, doubt = _fit(from_to(known, host), from_to(host, known))
            ahead[host], drift[host] = ahead[known] + offset, drift[known] + slope
            uncertain[host] = uncertain[known] + doubt
        tied[host] = True
        through = nearest[host] + width[host]
        via, nearest = np.where(through < nearest, host, via), np.minimum(nearest, through)
    return Clocks(clocks.hosts, ahead, drift, uncertain)


def _limits(forth: _Bounds, back: _Bounds, slope: float) -> tuple[float, float]:
    """The least and the most that one host can be ahead of another, at this drift."""
    low = (-back.gap - slope * back.at).max(initial=-math.inf)
    return float(low), float((forth.gap - slope * forth.at).min(initial=math.inf))


def _room(forth: _Bounds, back: _Bounds, slope: float) -> float:
    low, high = _limits(forth, back, slope)
    return high - low


def _nearest_slope_that_fits(forth: _Bounds, back: _Bounds, slope: float) -> float:
    """The roomiest slope would be far too steep wherever the bounds are loose, so go no further than needed."""
    if _room(forth, back, slope) >= 0:
        return slope
    low, high = -_MOST_DRIFT, _MOST_DRIFT
    for _ in range(30):  # the room is concave in the slope
        left, right = 0.51 * low + 0.49 * high, 0.49 * low + 0.51 * high
        low, high = (left, high) if _room(forth, back, left) < _room(forth, back, right) else (low, right)
    most, fits = _room(forth, back, low), low
    if most < -_TIGHT_NS:
        return slope  # no clock explains these bounds
    for _ in range(20):
        middle = (slope + fits) / 2
        slope, fits = (middle, fits) if _room(forth, back, middle) < min(most, _GRAIN_NS) else (slope, middle)
    return fits


def _fit(forth: _Bounds, back: _Bounds) -> tuple[float, float, float]:
    """How far one host is ahead of another, its drift, and by how much that may be wrong."""
    at, exits = np.concatenate([forth.at, back.at]), np.concatenate([forth.exit_gap, -back.exit_gap])
    at, exits = at[np.isfinite(exits)], exits[np.isfinite(exits)]
    slope = _nearest_slope_that_fits(forth, back, _trend(at, exits))
    low, high = _limits(forth, back, slope)
    if len(exits) and abs(high - low) > _TIGHT_NS:
        # A steady imbalance leaves one bound loose by the whole delay, but the ranks still leave together.
        exits = exits - slope * at
        offset = float(np.median(exits))
        return (
            (min(max(offset, low), high) if low <= high else offset),
            slope,
            float(np.median(abs(exits - offset))),
        )
    if abs(high - low) > _TIGHT_NS and low < high:
        # A receive that was kept waiting ended just after its send, so its bound is the tight one.
        enough = (high - low) / 2 if math.isfinite(high - low) else _TIGHT_NS
        high_waited = len(forth) > 0 and forth.blocked[np.argmin(forth.gap - slope * forth.at)] > enough
        low_waited = len(back) > 0 and back.blocked[np.argmin(back.gap + slope * back.at)] > enough
        if high_waited != low_waited:
            return (high if high_waited else low), slope, _TIGHT_NS
        if not math.isfinite(high - low):
            return min(max(0.0, low), high), slope, math.inf
    return (low + high) / 2, slope, abs(high - low) / 2


def _trend(at: Array, exits: Array) -> float:
    """The drift that the exits from collectives show, if it is well above their scatter."""
    if len(at) < 20:
        return 0.0
    order = np.argsort(at)
    early, late = order[: len(at) // 3], order[-(len(at) // 3) :]
    change, span = (
        np.median(exits[late]) - np.median(exits[early]),
        np.median(at[late]) - np.median(at[early]),
    )
    if span <= 0 or abs(change) > _MOST_DRIFT * span:
        return 0.0
    rest = exits - change / span * at
    return float(change / span) if abs(change) > max(3 * np.median(abs(rest - np.median(rest))), _GRAIN_NS) else 0.0


def _without_violations(bounds: _Bounds, clocks: Clocks) -> Clocks:
    """Adjust one host at a time against all the others, until the bounds between all pairs hold, if they can."""
    ahead, drift = clocks.ahead.copy(), clocks.drift.copy()

    def slack(some: _Bounds) -> Array:
        early, late = some.early_host, some.late_host
        return some.gap - (ahead[late] - ahead[early]) - (drift[late] - drift[early]) * some.at

    best, fewest = clocks, math.inf
    for _ in range(_ROUNDS):
        left = slack(bounds)
        broken = left < -_GRAIN_NS / 2
        if broken.sum() < fewest:
            best, fewest = replace(clocks, ahead=ahead - ahead[0], drift=drift - drift[0]), broken.sum()
        # Bounds that are far off come from wrong matches, which no clock can mend.
        near = bounds[abs(left) < 10 * _TIGHT_NS]
        for host in np.union1d(bounds.early_host[broken], bounds.late_host[broken]).tolist():
            forth, back = near[near.late_host == host], near[near.early_host == host]
            forth, back = forth.but(gap=slack(forth)), back.but(gap=slack(back))
            slope = _nearest_slope_that_fits(forth, back, 0.0)
            low, high = _limits(forth, back, slope)
            margin = min((high - low) / 2, _GRAIN_NS)
            ahead[host] += min(max(0, low + margin), high - margin)
            drift[host] += slope
        if not broken.any():
            break
    return best
