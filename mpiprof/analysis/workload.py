"""One activity's occurrences on all ranks, and how much longer each took than on other ranks."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.timeline import Timeline
from mpiprof.trace.arrays import group_count, group_ids, group_max, group_min, group_sum, ordinals
from mpiprof.trace.table import Array, Table, column

_MAD_TO_SIGMA = 1.4826
_MEAN_DEVIATION_TO_SIGMA = 1.2533
_LEAST_NOISE = 0.01  # of an occurrence's length


@dataclass(frozen=True)
class Occurrences(Table):
    rank: Array = column(np.int64)
    part: Array = column(np.int64)  # the host's work, or one kernel
    gpu_name: Array = column(np.int64)
    ordinal: Array = column(np.int64)
    step: Array = column(np.int64)
    duration: Array = column(np.float64)
    cost: Array = column(np.float64)  # the waiting that is blamed on it


class Workload:
    """An occurrence is one kernel, or the host's work in one range between two calls."""

    def __init__(self, timeline: Timeline, activity: int, cost: Array, ranks: int) -> None:
        pieces = timeline.pieces
        idle = np.append(timeline.idle, np.zeros(len(timeline.gpu_ops), bool))
        own = (pieces.activity == activity) & ~idle
        # What makes a rank late for the window can lie before it.
        if cost[own & pieces.selected].sum() >= cost[own].sum() / 2:
            own &= pieces.selected
        self.activity, self.ranks, self.pieces = activity, ranks, np.flatnonzero(own)
        pieces, on_gpu = pieces[self.pieces], pieces.gpu_name[self.pieces] >= 0
        self.of_piece = group_ids(pieces.gpu_name, pieces.rank, pieces.step, pieces.range, self.pieces * on_gpu)
        count = group_count(self.of_piece)
        first = pieces[group_min(self.of_piece, np.arange(len(pieces)), count, len(pieces))]
        part = group_ids(first.gpu_name)
        self._piece_duration = pieces.duration
        self.occurrences = Occurrences.of(
            rank=first.rank,
            part=part,
            gpu_name=first.gpu_name,
            ordinal=ordinals(part * ranks + first.rank),
            step=first.step,
            duration=group_sum(self.of_piece, pieces.duration, count),
            cost=group_sum(self.of_piece, cost[self.pieces], count),
        )
        self._tables = [
            self._side_by_side(rows) for rows in np.split(np.arange(count), np.cumsum(np.bincount(part))[:-1])
        ]
        self.aligned = np.zeros(count, bool)
        for table in self._tables:
            self.aligned[table] = True

    def _side_by_side(self, rows: Array) -> Array:
        """A part's occurrences as a matrix, with a row for each rank that has the usual number of them."""
        rank = self.occurrences.rank[rows]
        counts = np.bincount(rank, minlength=self.ranks)
        usual = int(np.bincount(counts[counts > 0], minlength=1).argmax())
        agreeing = int((counts == usual).sum())
        if agreeing < 2 or 2 * agreeing < self.ranks or usual == 0:
            return np.zeros((0, 0), np.int64)
        return rows[counts[rank] == usual].reshape(agreeing, usual)

    def by_rank(self, values: Array) -> Array:
        return group_sum(self.occurrences.rank, values, self.ranks)

    def excess(self, group: Array | None = None, counted: Array | None = None) -> Array:
        """Each occurrence's time above the median of the ranks outside the group, or of all other ranks."""
        rank, duration, part = self.occurrences.rank, self.occurrences.duration, self.occurrences.part
        counted = np.ones(len(rank), bool) if counted is None else counted
        excess, loose = np.zeros(len(rank)), np.ones(len(rank), bool)
        for table in filter(len, self._tables):
            others = np.ones(len(table), bool) if group is None else ~group[rank[table[:, 0]]]
            if others.any():
                times = duration[table]
                excess[table] = times - (median_of_others(times) if group is None else np.median(times[others], axis=0))
                loose[table] = False
        if (loose & counted).any():
            # Occurrences that cannot be paired share their rank's total excess as they share its blame.
            cell, shape = part * self.ranks + rank, (group_count(part), self.ranks)
            totals = group_sum(cell, duration * counted, shape[0] * shape[1]).reshape(shape).T
            usual = median_of_others(totals) if group is None else np.median(totals[~group], axis=0)
            above = (totals - usual).T.ravel()[cell]
            rest = loose & counted
            blamed = np.minimum(_shared(cell, self.occurrences.cost * rest) * np.maximum(above, 0), duration)
            remainder = above - group_sum(cell, blamed, shape[0] * shape[1])[cell]
            excess[rest] = (blamed + remainder * _shared(cell, (duration - blamed) * rest))[rest]
        return excess * counted

    def above_fastest(self) -> Array:
        """Each occurrence's time above that of the fastest rank, which time slicing has spared if it spared any."""
        duration = self.occurrences.duration
        cell = self.occurrences.part * self.ranks + self.occurrences.rank
        mean = (group_sum(cell, duration, 0) / np.maximum(np.bincount(cell), 1))[cell]
        fastest = -group_max(self.occurrences.part, -mean, group_count(self.occurrences.part), -np.inf)
        above = np.maximum(duration - fastest[self.occurrences.part], 0)
        for table in filter(len, self._tables):
            above[table] = duration[table] - duration[table].min(axis=0)
        return above

    def noise(self) -> tuple[Array, float]:
        """The scatter that chance alone gives each occurrence, and a rank's total."""
        duration, part = self.occurrences.duration, self.occurrences.part
        sigma = np.zeros(len(duration))
        variance = 0.0
        for number, table in enumerate(self._tables):
            rows = part == number
            if len(table):
                (robust, plain), usual = _scatter(duration[table]), np.median(duration[table], axis=0)
                repeats = usual.sum() ** 2 / max((usual**2).sum(), 1)  # short ones add next to nothing
            else:
                usual = duration[rows]
                robust = plain = _MAD_TO_SIGMA * float(np.median(abs(usual - np.median(usual))))
                repeats = rows.sum() / self.ranks
            floor = _LEAST_NOISE * weighted_median(usual, usual)
            sigma[rows] = max(robust, floor)
            variance += max(plain, floor) ** 2 * repeats
        return sigma, float(np.sqrt(variance))

    def spread_over_pieces(self, removed: Array, pieces: int) -> Array:
        result = np.zeros(pieces)
        result[self.pieces] = removed[self.of_piece] * _shared(self.of_piece, self._piece_duration)
        return result


def median_of_others(values: Array) -> Array:
    """For each row, the median down the columns of all other rows."""
    others = len(values) - 1
    if others == 0:
        return values.astype(float)
    order = np.argsort(values, axis=0)
    ordered, place = np.take_along_axis(values, order, axis=0), np.argsort(order, axis=0)
    middles = (np.where(place <= at, ordered[at + 1], ordered[at]) for at in ((others - 1) // 2, others // 2))
    return sum(middles, np.zeros(values.shape)) / 2


def _scatter(times: Array) -> tuple[float, float]:
    """The standard deviation in a matrix of ranks by occurrences, without and with the effect of outliers.

    A rank that is always slow inflates neither.
    """
    residual, usual = times - median_of_others(times), np.median(times, axis=0)
    if usual.sum() < 4 * usual.max():  # too few to take out each rank's own level
        weight = np.broadcast_to(usual, times.shape).ravel()
        across = _MAD_TO_SIGMA * weighted_median(abs(residual).ravel(), weight) if len(times) >= 6 else 0.0
        return across, across
    long = usual >= weighted_median(usual, usual) / 4
    deviation = abs(residual[:, long] - np.median(residual[:, long], axis=1, keepdims=True))
    robust = _MAD_TO_SIGMA * float(np.median(deviation))
    if len(times) <= 3 and long.sum() > 1:  # so few that one slow rank is in every other rank's median
        robust = min(robust, 2 * _MAD_TO_SIGMA * float(np.median(abs(np.diff(times.min(axis=0)[long])))))
    return robust, max(robust, _MEAN_DEVIATION_TO_SIGMA * float(deviation.mean()))


def weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(reached, reached[-1] / 2)])


def _shared(groups: Array, weights: Array) -> Array:
    """Each row's share of its group's weight."""
    return weights / np.maximum(group_sum(groups, weights, 0)[groups], 1e-9)
