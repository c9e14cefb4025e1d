"""Estimate the noise: how much a time can differ between two runs by chance.

The standard error of the iterations is far too small for that, since they are not independent: a busy neighbour, a
warm GPU or a slow node lasts for many of them, or for the whole run. So three parts are added in quadrature:

1. The scatter between *batches* of consecutive iterations.
2. The *shift*, which is the share by which a whole run may be faster or slower.
3. An allowance for *one-off* time outside the iterations, such as start-up.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.diff.phases import find_phases, less_phase_medians
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.columnar.table import Array


@dataclass(frozen=True)
class BatchedTime:
    """A time, split into its part in each batch of iterations and the rest."""

    batch_s: Array  # for each batch, weighted as if the batches of a phase had equally many iterations
    one_off_s: float  # outside the iterations
    phases: Array  # for each batch, the number of its phase

    @classmethod
    def without_iterations(cls, total_s: float) -> "BatchedTime":
        """Return a time that is all one-off."""
        return cls(np.zeros(0), total_s, np.zeros(0, int))

    @property
    def total_s(self) -> float:
        return float(self.batch_s.sum()) + self.one_off_s


@dataclass(frozen=True)
class IterationBatches:
    """A run's iterations, grouped into a few batches of consecutive ones."""

    edges: Array  # when each batch begins, and when the last one ends, in nanoseconds
    weights: Array  # for each batch, the factor that makes up for an iteration more or less than others of its phase
    phases: Array  # for each batch, the number of its phase

    @classmethod
    def of(cls, loop: Loop, count: int, phase_shares: Array) -> "IterationBatches":
        """Group the iterations into about `count` batches, none of which spans two phases.

        `phase_shares` are the edges of the phases, as shares of all iterations.
        """
        first_iterations = [0]
        weights: list[float] = []
        phases: list[int] = []
        for phase, (start, end) in enumerate(itertools.pairwise(phase_shares)):
            batch_count = max(round(count * (end - start)), 1)
            bounds = (np.linspace(start, end, batch_count + 1) * loop.steps).round().astype(np.int64)
            sizes = np.diff(bounds)
            first_iterations.extend(bounds[1:])
            weights.extend(sizes.mean() / sizes)
            phases.extend([phase] * batch_count)
        return cls(loop.edges[first_iterations], np.array(weights), np.array(phases))

    def split(self, total_s: float, starts: Array, ends: Array) -> BatchedTime:
        """Share out a total among the batches, in proportion to the time that these intervals spend in each."""
        before_edge_ns = np.array([(np.clip(edge, starts, ends) - starts).sum(dtype=float) for edge in self.edges])
        intervals_ns = max((ends - starts).sum(dtype=float), 1)
        batch_s = np.diff(before_edge_ns) * total_s / intervals_ns
        one_off_s = max(total_s - float(batch_s.sum()), 0)
        return BatchedTime(batch_s * self.weights, one_off_s, self.phases)


def matched_steps(a: Loop, b: Loop) -> tuple[Loop, Loop]:
    """Drop the step or two that only one loop has, from whichever ends makes the loops' patterns agree best."""
    if a.steps < b.steps:
        return a, matched_steps(b, a)[0]
    parts = [Loop(a.edges[first : first + len(b.edges)]) for first in range(a.steps - b.steps + 1)]
    return min(parts, key=lambda part: float(np.var(_log_lengths(part) - _log_lengths(b)))), b


def phase_edges_of(a: Loop, b: Loop) -> Array:
    """Return the first iteration of each phase in A, followed by A's number of iterations.

    Runs with different numbers of iterations cannot be compared iteration by iteration, so they have one phase.
    """
    if a.steps != b.steps:
        return np.array([0, a.steps])
    return find_phases(_log_lengths(b) - _log_lengths(a))


def batches_of(a: Loop, b: Loop, phase_edges: Array) -> tuple[IterationBatches, IterationBatches]:
    """Group the iterations of both runs into equally many batches."""
    count = min(a.steps, b.steps, thresholds.MAX_BATCHES)
    phase_shares = phase_edges / a.steps
    return IterationBatches.of(a, count, phase_shares), IterationBatches.of(b, count, phase_shares)


def possible_shift(a: Loop, b: Loop, phase_edges: Array) -> float:
    """Return by what share of the longer run two runs can differ as a whole: as much as single iterations do."""
    a_logs = _log_lengths(a)
    b_logs = _log_lengths(b)
    faster_logs, slower_logs = sorted((a_logs, b_logs), key=np.median)
    slower_scatter = _scatter_below_median(slower_logs)
    # A disturbance only adds time, so one in the faster run cannot explain the change. It does show a restless machine.
    scatter = math.hypot(slower_scatter, thresholds.FASTER_RUN_WEIGHT * _scatter_below_median(faster_logs))
    if a.steps == b.steps:
        # A pattern that the iterations of both runs follow is the program's doing, and cancels in their ratios.
        residuals = less_phase_medians(b_logs - a_logs, phase_edges)
        residual_scatter = max(_scatter_below_median(residuals), _scatter_below_median(-residuals))
        scatter = min(scatter, residual_scatter)

    # A lost time slice is much of a short iteration, so the faster run's scatter can be huge. Only the slower run's
    # scatter can explain a change of many times.
    ceiling = max(thresholds.MAX_NOISE_SHARE, _shift_for(slower_scatter))
    return min(_shift_for(scatter), ceiling)


def shift_by_lost_cores(longer_run_share: float, shorter_run_share: float) -> float:
    """Return the share of the longer run that other processes explain, from each run's share of time off its cores."""
    return max(longer_run_share - shorter_run_share, 0) / max(1 - shorter_run_share, 1e-9)


def combined(one_shift: float, other_shift: float) -> float:
    """Return the shift of two causes together. Each is a share of what the other leaves."""
    return 1 - (1 - one_shift) * (1 - other_shift)


def _log_lengths(loop: Loop) -> Array:
    """Return the logarithm of each iteration's length, so that differences are relative ones."""
    lengths_ns = np.diff(loop.edges)
    return np.log(np.maximum(lengths_ns, 1))


def _scatter_below_median(logs: Array) -> float:
    """Estimate a standard deviation from the lower half of the values, which a fault in some iterations spares."""
    spread = float(np.median(logs) - np.quantile(logs, thresholds.SCATTER_QUANTILE))
    return spread / thresholds.SCATTER_QUANTILE_SIGMAS


def _shift_for(scatter: float) -> float:
    """Turn the scatter of the iterations' logarithms into a shift, as a share of the longer run."""
    log_ratio = math.hypot(thresholds.SHIFT_SIGMAS * scatter, thresholds.BASE_SHIFT_SHARE)
    return 1 - math.exp(-log_ratio)


def noise_between(a: BatchedTime, b: BatchedTime, shift: float) -> float:
    """Return the largest change, in seconds, that chance explains. Both times have the same number of batches."""
    longer_s = max(a.total_s, b.total_s)
    one_off_s = max(a.one_off_s, b.one_off_s)
    one_off_noise_s = thresholds.ONE_OFF_NOISE_SHARE * one_off_s + min(one_off_s, thresholds.ONE_OFF_STALL_S)
    noise_s = math.hypot(_noise_of_batches(a, b), one_off_noise_s, shift * longer_s)
    # One long event inflates the scatter as much as the total. An event that dwarfs all else is still no chance.
    ceiling_s = max(thresholds.MAX_NOISE_SHARE, shift) * longer_s + thresholds.LONGEST_STALL_S
    return min(noise_s, ceiling_s)


def _noise_of_batches(a: BatchedTime, b: BatchedTime) -> float:
    """Return the change in the total that the scatter between batches explains, by Student's paired test."""
    batch_count = len(a.batch_s)
    if batch_count == 0:
        return 0.0
    phase_count = a.phases[-1] + 1
    in_each_phase = [a.phases == phase for phase in range(phase_count)]
    squares = sum(_unexplained_squares(a.batch_s[batches], b.batch_s[batches]) for batches in in_each_phase)
    degrees_of_freedom = batch_count - phase_count
    standard_error_s = math.sqrt(batch_count * squares / degrees_of_freedom)
    return _student_t(thresholds.STUDENT_T_OF_BATCHES, degrees_of_freedom) * standard_error_s


def _unexplained_squares(a_s: Array, b_s: Array) -> float:
    """Return the sum of squares left if one run's batches are the other's plus a constant, or else times a factor.

    So a pattern that both runs have, such as a checkpoint, is no noise. Nor is a change that scales that pattern.
    """
    shorter_s, longer_s = sorted((a_s, b_s), key=np.sum)
    squares = _squares_above_median(longer_s - shorter_s)
    if shorter_s.sum() > 0:
        factor = longer_s.sum() / shorter_s.sum()
        squares = min(squares, _squares_above_median(longer_s - factor * shorter_s))
    return squares


def _squares_above_median(differences: Array) -> float:
    """Return the sum of squares about the mean, but without the stalls of the shorter run, which only hide a change.

    So the differences below their median count no more than those above it do.
    """
    above = np.maximum(differences - np.median(differences), 0)
    return min(len(differences) * float(np.var(differences)), 2 * float(np.sum(above**2)))


def noise_of_means(a: Sequence[float], b: Sequence[float]) -> float:
    """Return the largest change in the mean of repeated runs that chance explains, by Student's test.

    Each side has a value for each of its runs, and at least three.
    """
    standard_error = math.sqrt(sum(float(np.var(values, ddof=1)) / len(values) for values in (a, b)))
    degrees_of_freedom = 2 * min(len(a), len(b)) - 2
    return standard_error * _student_t(thresholds.STUDENT_T_OF_REPEATS, degrees_of_freedom)


def _student_t(table: Mapping[int, float], degrees_of_freedom: int) -> float:
    return float(np.interp(degrees_of_freedom, list(table), list(table.values())))
