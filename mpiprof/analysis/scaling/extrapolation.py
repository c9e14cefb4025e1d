"""Estimate at what size a program that still scales will fall below the wanted efficiency.

The *overhead* is the lost time over the ideal time. With x times the smallest size's ranks, it is taken to be
c * (x**p - 1). The largest size gives c, and the two largest give the power p. Amdahl's law is the case p = 1.
"""

from collections.abc import Sequence

import numpy as np

from mpiprof.analysis.thresholds import scaling as thresholds
from mpiprof.results.scaling import Extrapolation, ScalingKind, SizeRow

_POWERS_TRIED = 300


def extrapolate(sizes: Sequence[SizeRow], kind: ScalingKind) -> Extrapolation | None:
    """Return the estimate, or None if the largest size is inefficient already, or loses too little to go by."""
    smallest = sizes[0]
    largest = sizes[-1]
    if not largest.is_efficient or not _shows_a_loss(largest, smallest):
        return None
    growth = largest.ranks / smallest.ranks
    reach = thresholds.REACH_FACTOR * largest.ranks

    def last_efficient_size(efficiency: float, power: float) -> int | None:
        allowed = _overhead(thresholds.WANTED_EFFICIENCY) / _overhead(efficiency)
        ranks = smallest.ranks * (1 + allowed * (growth**power - 1)) ** (1 / power)
        return max(int(ranks), largest.ranks) if ranks <= reach else None

    least_power, power, greatest_power = _powers(sizes, kind)
    error = _error(largest, smallest)
    return Extrapolation(
        ranks=last_efficient_size(largest.efficiency, power),
        least_ranks=last_efficient_size(largest.efficiency - error, greatest_power),
        most_ranks=last_efficient_size(largest.efficiency + error, least_power),
        reach=reach,
    )


def _overhead(efficiency: float) -> float:
    return 1 / efficiency - 1


def _error(size: SizeRow, smallest: SizeRow) -> float:
    """Return by how much a size's efficiency may be wrong."""
    half_ranges = [(row.max_s - row.min_s) / 2 / row.elapsed_s for row in (size, smallest)]
    return size.efficiency * min(max(thresholds.EFFICIENCY_ERROR_SHARE, *half_ranges), 0.5)


def _shows_a_loss(size: SizeRow, smallest: SizeRow) -> bool:
    return size.efficiency + _error(size, smallest) < 1


def _powers(sizes: Sequence[SizeRow], kind: ScalingKind) -> tuple[float, float, float]:
    """Return the least, the likely and the greatest power."""
    smallest = sizes[0]
    before, largest = sizes[-2:]
    if not _shows_a_loss(before, smallest):
        return thresholds.STRONG_POWERS if kind is ScalingKind.STRONG else thresholds.WEAK_POWERS

    lowest, highest = thresholds.FITTED_POWER_BOUNDS
    powers = np.linspace(lowest, highest, _POWERS_TRIED)
    ratios = ((largest.ranks / smallest.ranks) ** powers - 1) / ((before.ranks / smallest.ranks) ** powers - 1)
    power = float(np.interp(_overhead(largest.efficiency) / _overhead(before.efficiency), ratios, powers))
    return max(power - thresholds.FITTED_POWER_ERROR, lowest), power, power + thresholds.FITTED_POWER_ERROR
