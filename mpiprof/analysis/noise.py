"""How much a time can differ between two runs by chance.

The standard error of the iterations is far too small for that, since they are not independent: a busy neighbour, a
warm GPU or a slow node lasts for many of them, or for the whole run. So three things are added up:
the scatter between blocks of iterations, a shift of the whole run, and what happens only once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.iterations import Iterations
from mpiprof.trace.table import Array

LEAST_SHIFT = 0.05
SHIFT_WITHOUT_ITERATIONS = 0.3
MOST_BLOCKS = 10
_SIGMAS = 3
_DECILE_IN_SIGMAS = 1.2816
# Student's t for 99.9% and 99%, by degrees of freedom. A diff asks many questions at once.
_T_BLOCKS = {3: 12.92, 4: 8.61, 5: 6.87, 6: 5.96, 7: 5.41, 8: 5.04, 9: 4.78}
_T_REPEATS = {4: 4.60, 6: 3.71, 8: 3.36, 10: 3.17, 15: 2.95, 30: 2.75}
_ONCE = 0.5  # what happens once has no scatter to show, and may differ by this share
_STALL_S = 0.02  # what a few lost time slices add to it
_NO_CHANCE, _LONGEST_STALL_S = 0.75, 0.1


@dataclass(frozen=True)
class Series:
    """A time, as its parts in each block of iterations and the rest."""

    blocks: Array
    once: float

    @property
    def total(self) -> float:
        return float(self.blocks.sum()) + self.once


@dataclass(frozen=True)
class Blocks:
    edges: Array  # when the blocks begin, and the last one ends
    weights: Array  # make blocks with an iteration more or less alike

    @classmethod
    def of(cls, iterations: Iterations, count: int) -> "Blocks":
        firsts = np.linspace(0, len(iterations), count + 1).round().astype(np.int64)
        return cls(iterations.common_edges[firsts], len(iterations) / count / np.diff(firsts))

    def series(self, starts: Array, ends: Array, total_s: float) -> Series:
        """The total, shared out as the time of these intervals is."""
        before = np.array([(np.clip(edge, starts, ends) - starts).sum(dtype=float) for edge in self.edges])
        inside = np.diff(before) * total_s / max((ends - starts).sum(dtype=float), 1)
        return Series(inside * self.weights, max(total_s - float(inside.sum()), 0))


def possible_shift(a: Iterations, b: Iterations) -> float:
    """By what share of the longer one two runs can differ as a whole: as much as single iterations do."""

    def scatter(logs: Array) -> float:
        """Of the faster half, which a fault in some iterations leaves alone."""
        return float(np.median(logs) - np.quantile(logs, 0.1)) / _DECILE_IN_SIGMAS

    def shift(sigma: float) -> float:
        return 1 - math.exp(-math.hypot(_SIGMAS * sigma, LEAST_SHIFT))

    first, second = (np.log(np.maximum(np.diff(iterations.common_edges), 1)) for iterations in (a, b))
    sigma = math.hypot(scatter(first), scatter(second))
    if len(first) == len(second):  # what differs between iterations in both runs alike is the program's doing
        sigma = min(sigma, max(scatter(second - first), scatter(first - second)))
    # A lost time slice is much of a short iteration. Only the longer run's scatter can explain a change of many times.
    most = max(_NO_CHANCE, shift(scatter(max(first, second, key=lambda logs: float(np.median(logs))))))
    return min(shift(sigma), most)


def noise_between(a: Series, b: Series, shift: float) -> float:
    """The largest change that chance explains. Both series have the same number of blocks."""
    within, longer = 0.0, max(a.total, b.total)
    if count := len(a.blocks):
        # Block by block, so that a pattern which both runs have, such as a checkpoint, is no noise.
        # Nor is a change that scales that pattern.
        scales = [1.0, b.blocks.sum() / a.blocks.sum()] if a.blocks.sum() > 0 and b.blocks.sum() > 0 else [1.0]
        scatter = min(float(np.std(b.blocks - scale * a.blocks, ddof=1)) for scale in scales)
        within = _T_BLOCKS[count - 1] * math.sqrt(count) * scatter
    once = max(a.once, b.once)
    noise = math.hypot(within, _ONCE * once + min(once, _STALL_S), shift * longer)
    # One long event inflates the scatter as much as the total. When it dwarfs all else, it is no chance either.
    return min(noise, max(_NO_CHANCE, shift) * longer + _LONGEST_STALL_S)


def noise_of_means(a: Sequence[float], b: Sequence[float]) -> float:
    """For repeated runs, which show the noise themselves: Student's test. Each side has at least three."""
    error = math.sqrt(sum(float(np.var(values, ddof=1)) / len(values) for values in (a, b)))
    freedom = 2 * min(len(a), len(b)) - 2
    return error * float(np.interp(freedom, list(_T_REPEATS), list(_T_REPEATS.values())))
