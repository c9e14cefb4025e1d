"""Compare one activity's occurrences across ranks: how much longer did each take than on the other ranks?"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpiprof.analysis.imbalance.occurrences import ALL_WORK, Collected
from mpiprof.analysis.imbalance.statistics import (
    MAD_TO_SIGMA,
    DurationMatrix,
    Scatter,
    median_by_time,
    median_of_others,
)
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.columnar.arrays import group_ids, group_sum, ordinals, run_starts
from mpiprof.columnar.table import Array


@dataclass(frozen=True)
class Noise:
    """The standard deviations that chance alone gives, in nanoseconds."""

    of_occurrence: Array  # for each occurrence, or one value for all
    of_total: float  # of a rank's sum


class ActivityProfile:
    """One activity's occurrences on the ranks that are compared with each other, which are called peers.

    The activity has parts, which are compared separately: the host's work, and each of its kernels. Where most ranks
    have the same number of occurrences of a part, the n-th of one rank is compared with the n-th of the others, which
    is called a turn. Otherwise only the ranks' totals can be compared.
    """

    def __init__(self, timeline: Timeline, activity: int, peers: Array, collected: Collected) -> None:
        self.activity = activity
        self.peers = peers  # for each rank. All ranks are peers, unless the job has several programs
        self.peer_count = int(peers.sum())
        self.ranks = len(peers)
        self.pieces = collected.pieces
        self.of_piece = collected.occurrence_of_piece
        self.occurrences = collected.occurrences
        self.kind = Kind.GAP if activity == ALL_WORK else Kind(timeline.activities.kind[activity])
        self._timeline = timeline
        self._surplus_of_piece = collected.surplus_of_piece

        part_edges = [*np.flatnonzero(run_starts(self.occurrences.gpu_name)).tolist(), len(self.occurrences)]
        self._parts = [slice(first, end) for first, end in itertools.pairwise(part_edges)]
        self._first_of_rank = np.flatnonzero(run_starts(self.occurrences.gpu_name, self.occurrences.rank))
        self._matrices = [self._matrix_of(part) for part in self._parts]
        self.aligned = np.zeros(len(self.occurrences), bool)  # whether each occurrence has a turn
        for matrix in filter(None, self._matrices):
            self.aligned[matrix.occurrence_rows] = True

    def _matrix_of(self, part: slice) -> DurationMatrix | None:
        """Lay a part's occurrences side by side, if at least half of the ranks have the same number of them."""
        rank = self.occurrences.rank[part]
        counts = np.diff(np.searchsorted(rank, np.arange(self.ranks + 1, dtype=np.int32)))
        usual_count = int(np.bincount(counts[counts > 0], minlength=1).argmax())
        agreeing = np.flatnonzero(counts == usual_count)
        if len(agreeing) < 2 or 2 * len(agreeing) < self.peer_count or usual_count == 0:
            return None
        rows: Array | slice = part
        if len(agreeing) * usual_count != len(rank):
            rows = part.start + np.flatnonzero((counts == usual_count).take(rank))
        durations = self.occurrences.duration[rows].reshape(-1, usual_count)
        return DurationMatrix(rows, agreeing, durations, runs_in_step=self._surplus_of_piece is not None)

    @property
    def part(self) -> Array:
        """The number of each occurrence's part."""
        return np.repeat(np.arange(len(self._parts)), [part.stop - part.start for part in self._parts])

    def in_same_turn(self, chosen: Array) -> Array:
        """Mark the occurrences that have the part and the turn of a chosen one."""
        if not chosen.any():
            return chosen
        ordinal = ordinals(group_ids(self.occurrences.gpu_name, self.occurrences.rank))
        turn = self.part * (len(chosen) + 1) + ordinal
        return np.isin(turn, turn[chosen])

    def in_largest_part(self, values: Array) -> Array:
        """Mark the occurrences of the part in which the values have the largest sum."""
        chosen = np.zeros(len(values), bool)
        chosen[max(self._parts, key=lambda part: values[part].sum())] = True
        return chosen

    def others(self, group: Array) -> Array:
        """Mark the peers that are not in a group of ranks."""
        return self.peers & ~group

    def above_other_peers(self, totals: Array) -> Array:
        """Return by how much each peer's row of totals exceeds the median of the others. Other ranks get 0."""
        above = np.zeros(totals.shape)
        above[self.peers] = totals[self.peers] - median_of_others(totals[self.peers])
        return above

    def by_rank(self, values: Array) -> Array:
        """Sum a value of each occurrence for each rank."""
        sums = np.add.reduceat(values, self._first_of_rank, dtype=float)
        return group_sum(self.occurrences.rank[self._first_of_rank], sums, self.ranks)

    def excess(self, group: Array | None = None, counted: Array | None = None) -> Array:
        """Return each occurrence's time above the median of the ranks outside the group, or of all other ranks.

        Occurrences that are not counted get 0, and have no part in the totals.
        """
        count = len(self.occurrences)
        if counted is None:
            counted = np.ones(count, bool)
        excess = np.zeros(count)
        unpaired = np.ones(count, bool)
        for matrix in filter(None, self._matrices):
            if group is None:
                excess[matrix.occurrence_rows] = matrix.above_others().ravel()
            elif group[matrix.ranks].all():
                continue  # no rank is left to compare with
            else:
                excess[matrix.occurrence_rows] = matrix.above_ranks_outside(group).ravel()
            unpaired[matrix.occurrence_rows] = False
        unpaired &= counted
        if unpaired.any():
            excess[unpaired] = self._excess_from_totals(group, counted, unpaired)[unpaired]
        excess *= counted
        return excess

    def _excess_from_totals(self, group: Array | None, counted: Array, unpaired: Array) -> Array:
        """Share each rank's total excess among its unpaired occurrences: by their blame, and the rest by length."""
        duration = self.occurrences.duration
        cell = self.part * self.ranks + self.occurrences.rank
        cells = len(self._parts) * self.ranks
        totals = group_sum(cell, duration * counted, cells).reshape(len(self._parts), self.ranks).T
        if group is None:
            above_usual = self.above_other_peers(totals)
        else:
            above_usual = totals - np.median(totals[self.others(group)], axis=0)
        total_excess = above_usual.T.ravel()[cell]
        return _shared_by_blame(cell, total_excess, self.occurrences.cost * unpaired, duration * unpaired)

    def above_fastest(self) -> Array:
        """Return each occurrence's time above that of the fastest rank, which time slicing has spared if any."""
        duration = self.occurrences.duration
        above = np.zeros(len(self.occurrences))
        for part, matrix in zip(self._parts, self._matrices, strict=True):
            rank = self.occurrences.rank[part]
            totals = group_sum(rank, duration[part], 0)
            counts = np.bincount(rank)
            least_mean = (totals[counts > 0] / counts[counts > 0]).min()
            above[part] = np.maximum(duration[part] - least_mean, 0)
            if matrix:
                above[matrix.occurrence_rows] = (matrix.durations - matrix.durations.min(axis=0)).ravel()
        return above

    @cached_property
    def noise(self) -> Noise:
        """The scatter that chance alone gives each occurrence, and a rank's total."""
        sigmas = []
        total_variance = 0.0
        for part, matrix in zip(self._parts, self._matrices, strict=True):
            if matrix:
                scatter = matrix.scatter()
                usual = matrix.undelayed
                # This counts the long turns: the short ones add next to nothing to the total's variance.
                repeats = usual.sum() ** 2 / max((usual**2).sum(), 1)
            else:
                usual = self.occurrences.duration[part]
                sigma = MAD_TO_SIGMA * float(np.median(abs(usual - np.median(usual))))
                scatter = Scatter(sigma, sigma)
                repeats = len(usual) / self.peer_count
            least_sigma = thresholds.MIN_NOISE_SHARE * median_by_time(usual)
            sigmas.append(max(scatter.robust, least_sigma))
            total_variance += max(scatter.with_outliers, least_sigma) ** 2 * repeats
        of_occurrence = np.array(sigmas)[self.part] if len(sigmas) > 1 else np.array(sigmas)
        return Noise(of_occurrence, float(np.sqrt(total_variance)))

    def above_mean(self, step: Array, counted: Array) -> Array:
        """Return the time that each counted occurrence would lose if each step's work were spread evenly.

        `step` is each occurrence's step of the main loop. An occurrence that would get longer has a negative value.
        """
        above = np.zeros(len(self.occurrences))
        unpaired = counted.copy()
        for matrix in filter(None, self._matrices):
            if len(matrix.ranks) == self.peer_count:
                above[matrix.occurrence_rows] = (matrix.durations - matrix.durations.mean(axis=0)).ravel()
                unpaired[matrix.occurrence_rows] = False

        # Without turns, it is not known where the lighter ranks would do more. So only the heavier ranks do less, and
        # first where others waited for them.
        rows = np.flatnonzero(unpaired)
        duration = self.occurrences.duration[rows]
        cell = group_ids(self.part[rows], step[rows])
        cell_of_rank = group_ids(cell, self.occurrences.rank[rows])
        mean = group_sum(cell, duration, 0)[cell] / self.peer_count
        surplus = np.maximum(group_sum(cell_of_rank, duration, 0)[cell_of_rank] - mean, 0)
        above[rows] = _shared_by_blame(cell_of_rank, surplus, self.occurrences.cost[rows], duration)
        above *= counted
        return above

    def spread_over_pieces(self, removed: Array) -> tuple[Array, Array]:
        """Turn time removed from each occurrence into the numbers of the pieces that lose any, and how much."""
        loses = (removed != 0).take(self.of_piece)
        rows = slice(None) if loses.all() else loses
        numbers = self.pieces[rows]
        occurrence = self.of_piece[rows]
        if len(self.pieces) == len(self.occurrences) and self.pieces[-1] < len(self._timeline.segments):
            return numbers, removed.take(occurrence)  # each occurrence is one segment, so there is nothing to share
        durations = self._timeline.durations(numbers)
        if self._surplus_of_piece is not None:
            surplus = self._surplus_of_piece[rows]
            return numbers, _shared_by_blame(occurrence, removed.take(occurrence), surplus, durations)
        return numbers, removed.take(occurrence) * _share_in_group(occurrence, durations)


def _share_in_group(groups: Array, weights: Array) -> Array:
    """Return each row's share of its group's weight."""
    return weights / np.maximum(group_sum(groups, weights, 0), 1e-9).take(groups)


def _shared_by_blame(groups: Array, total: Array, cost: Array, duration: Array) -> Array:
    """Share each group's total among its rows: by their cost as far as they are long enough, and the rest by length."""
    by_blame = np.minimum(_share_in_group(groups, cost) * np.maximum(total, 0), duration)
    remainder = total - group_sum(groups, by_blame, 0)[groups]
    return by_blame + remainder * _share_in_group(groups, duration - by_blame)
