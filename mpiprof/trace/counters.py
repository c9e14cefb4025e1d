"""What ncu measured for one launch of a kernel."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    kernel: str  # as ncu prints it, with its parameters
    grid: str
    block: str
    metrics: Mapping[str, float]  # by ncu's names, in seconds, bytes, cycles and percent; none that it lacks


@dataclass(frozen=True)
class CounterReport:
    file: str
    rank: int
    launches: list[Launch]
