"""Medians and scatter of the durations of one activity, in a matrix of ranks by occurrences."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.columnar.arrays import median
from mpiprof.columnar.table import Array

# For normally distributed values, these turn the median and the mean absolute deviation into the standard deviation.
MAD_TO_SIGMA = 1.4826
_MEAN_DEVIATION_TO_SIGMA = 1.2533
# The difference of two durations scatters this many times as much as each of them.
_DIFFERENCE_TO_SINGLE_SIGMA = 2**0.5


@dataclass(frozen=True)
class Scatter:
    """The standard deviation of one occurrence's duration, in nanoseconds."""

    robust: float  # outliers have no effect on it
    with_outliers: float


@dataclass(frozen=True)
class DurationMatrix:
    """The durations of an activity side by side: a row for each rank, and a column for each turn.

    Only the ranks that have the usual number of occurrences are in it.
    """

    occurrence_rows: Array | slice  # where its cells stand among the activity's occurrences
    ranks: Array
    durations: Array
    # All ranks run the same code, as in a training loop. So a turn that is long on only some of them is a delay.
    runs_in_step: bool = False

    @cached_property
    def _central(self) -> Array:
        return _central_values(self.durations)

    @cached_property
    def usual(self) -> Array:
        """The median duration in each turn."""
        return _median_of_sorted(self._central)

    @cached_property
    def undelayed(self) -> Array:
        """How long each turn is by nature. A delay that strikes half of the ranks at once is part of `usual`."""
        return self.durations.min(axis=0) if self.runs_in_step else self.usual

    def above_others(self) -> Array:
        """Return how much longer each occurrence took than the median of the other ranks in its turn."""
        others = _median_without_each(self.durations, self._central)
        return np.subtract(self.durations, others, out=others)

    def above_ranks_outside(self, group: Array) -> Array:
        """Return how much longer each occurrence took than the median of the ranks that are not in the group."""
        outside = self.durations[~group[self.ranks]]
        return self.durations - _median_of_sorted(_sorted_columns(outside))

    def scatter(self) -> Scatter:
        """Estimate how much durations differ by chance. A rank that is always slow does not inflate it."""
        residuals = self.above_others()
        if self.undelayed.sum() < thresholds.MIN_OCCURRENCES_FOR_LEVEL * self.undelayed.max():
            return self._scatter_between_ranks(residuals)

        is_long = self.undelayed >= median_by_time(self.undelayed) * thresholds.LONG_OCCURRENCE_SHARE
        deviations = residuals if is_long.all() else residuals.compress(is_long, axis=1)
        # Take out each rank's own level. This works in place, since the matrix can be large.
        deviations -= median(deviations)[:, None]
        np.abs(deviations, out=deviations)
        robust = MAD_TO_SIGMA * float(median(deviations.ravel()))
        if len(self.ranks) <= thresholds.FEW_RANKS and is_long.sum() > 1:
            fastest = self.durations.min(axis=0)[is_long]
            typical_change = float(np.median(abs(np.diff(fastest))))
            robust = min(robust, thresholds.FEW_RANKS_NOISE_FACTOR * MAD_TO_SIGMA * typical_change)
        if self.runs_in_step:
            robust = min(robust, self._scatter_over_time(is_long))
        return Scatter(robust, max(robust, _MEAN_DEVIATION_TO_SIGMA * float(deviations.mean())))

    def _scatter_over_time(self, is_long: Array) -> float:
        """Estimate the scatter from each rank's own turns.

        A delay that strikes half of the ranks in a turn makes all ranks differ from the others. From its own usual
        turn, only a rank that is struck differs.
        """
        durations = self.durations.compress(is_long, axis=1)
        deviations = abs(durations - np.median(durations, axis=1, keepdims=True))
        return _DIFFERENCE_TO_SINGLE_SIGMA * MAD_TO_SIGMA * float(np.median(deviations))

    def _scatter_between_ranks(self, residuals: Array) -> Scatter:
        """Estimate the scatter where there are too few turns to take out each rank's own level."""
        if len(self.ranks) < thresholds.MIN_RANKS_FOR_SCATTER:
            return Scatter(0.0, 0.0)
        weights = np.broadcast_to(self.usual, self.durations.shape).ravel()
        sigma = MAD_TO_SIGMA * _weighted_median(abs(residuals).ravel(), weights)
        return Scatter(sigma, sigma)


def median_of_others(values: Array) -> Array:
    """Return for each row the median, down the columns, of all other rows."""
    if len(values) == 1:
        return values.astype(float)
    return _median_without_each(values, _central_values(values))


def median_by_time(durations: Array) -> float:
    """Return the duration such that half of all the time is in occurrences at least that long."""
    ordered = np.sort(durations)  # they are their own weights, so this needs no argsort, which is slower
    reached = np.cumsum(ordered)
    return float(ordered[np.searchsorted(reached, reached[-1] / 2)])


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(reached, reached[-1] / 2)])


def _sorted_columns(values: Array) -> Array:
    """Return the matrix with each column sorted."""
    # A copy with contiguous columns sorts several times as fast.
    columns = np.array(values.T, order="C")
    columns.sort()
    return columns.T


def _central_values(values: Array) -> Array:
    """Return the middle values of each column: two of an even number, and three of an odd one."""
    first = (len(values) - 2) // 2
    last = (len(values) - 1) // 2 + 1
    return _sorted_columns(values)[first : last + 1].copy()


def _median_of_sorted(ordered: Array) -> Array:
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _median_without_each(values: Array, central: Array) -> Array:
    """Return for each value the median of its column without it.

    Leaving one value out moves the median by half a place, so the central values are all that is needed.
    """
    others = np.where(values <= central[0], central[1], central[0]).astype(float, copy=False)
    if len(central) == 3:
        others += np.where(values <= central[1], central[2], central[1])
        others /= 2
    return others
