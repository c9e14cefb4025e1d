"""Choose the launches of a timeline that are worth ncu's time, and the ranks on which to measure them."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.imbalance.statistics import median_by_time
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.columnar.arrays import group_sum
from mpiprof.columnar.table import Array
from mpiprof.run.waiting_kernels import waits_for_ranks
from mpiprof.trace.events import Events, GpuKind, GpuOps


@dataclass(frozen=True)
class HotKernel:
    """A kernel that takes much of the time."""

    name: str
    share: float  # of all kernel time
    typical_s: dict[int, float]  # how long a typical launch takes, by rank


@dataclass(frozen=True)
class Targets:
    """What ncu is to measure."""

    kernels: list[HotKernel]
    ranks: list[int]  # the slowest first, unless the user chose them
    invocations: list[int]  # which launches of each kernel, counted from 1. ncu takes one list for all kernels
    launches: dict[int, int]  # how many launches that list selects, by rank


def choose_targets(analysed: AnalysedTrace, count: int, ranks: list[int] | None = None) -> Targets | None:
    """Choose typical launches of the `count` longest kernels. Return None if no kernel is worth measuring.

    If the trace has none of `ranks`, the choice is the rank that spends longest in those kernels, and a typical rank.
    """
    trace = analysed.trace
    ops = _measurable_launches(trace.events)
    in_window = analysed.window.holds(ops.rank, ops.launch)
    ns_by_name = group_sum(ops.name, ops.duration * in_window, 1)
    least_ns = thresholds.MIN_HOT_KERNEL_SHARE * ns_by_name.sum()
    hot_names = [name for name in np.argsort(-ns_by_name)[:count] if ns_by_name[name] > least_ns]
    if not hot_names:
        return None

    # The tables hold a rank's index in the trace. That differs from its number in MPI if some reports are missing.
    numbers = [rank.number for rank in trace.ranks]
    indices = [numbers.index(number) for number in ranks or () if number in numbers]
    if not indices:
        ns_by_rank = group_sum(ops.rank, ops.duration * in_window * np.isin(ops.name, hot_names), trace.size)
        indices = _slowest_and_typical(ns_by_rank)

    kernels = []
    invocations: set[int] = set()
    launch_counts = []  # a rank's number and how often it launches one kernel, for each kernel and rank
    for name in hot_names:
        typical_s = {}
        for index in indices:
            rows = np.flatnonzero((ops.name == name) & (ops.rank == index))
            launch_counts.append((numbers[index], len(rows)))
            if in_window[rows].any():
                invocation, usual_ns = _typical_launch(ops[rows].duration, in_window[rows], invocations)
                invocations.add(invocation)
                typical_s[numbers[index]] = usual_ns / 1e9
        kernels.append(HotKernel(trace.events.names[name], float(ns_by_name[name] / ns_by_name.sum()), typical_s))

    selected = {numbers[index]: 0 for index in indices}
    for number, launch_count in launch_counts:
        selected[number] += sum(invocation <= launch_count for invocation in invocations)
    return Targets(kernels, [numbers[index] for index in indices], sorted(invocations), selected)


def _measurable_launches(events: Events) -> GpuOps:
    """Return the kernels that ncu can measure, in the order of their launches."""
    ops = events.gpu_ops
    # A graph that was traced whole is no kernel.
    is_unmeasurable = events.names.map(lambda name: name.startswith("CUDA graph") or waits_for_ranks(name))
    ops = ops[(ops.kind == GpuKind.KERNEL) & ~is_unmeasurable[ops.name]]
    return ops[np.lexsort((ops.start, ops.launch))]


def _slowest_and_typical(ns_by_rank: Array) -> list[int]:
    """Return the rank with the most time, and the median of the others that have any time."""
    slowest, *others = np.argsort(-ns_by_rank, kind="stable")[: np.count_nonzero(ns_by_rank)].tolist()
    if not others:
        return [slowest]
    return [slowest, others[len(others) // 2]]


def _typical_launch(durations: Array, in_window: Array, already_chosen: set[int]) -> tuple[int, float]:
    """Return the number of a typical launch of one kernel on one rank, counted from 1, and the usual duration.

    A typical launch comes after the warm-up, and is like the launches that take most of the time. That matters since
    the same kernel may also run on the small edges of a domain.
    """
    usual_ns = median_by_time(durations[in_window])
    factor = thresholds.TYPICAL_DURATION_FACTOR
    is_typical = in_window & (durations <= usual_ns * factor) & (durations * factor >= usual_ns)
    candidates = np.flatnonzero(is_typical if is_typical.any() else in_window) + 1
    warm_up = min(thresholds.WARM_UP_LAUNCHES, len(durations) // 2)
    warm = candidates[candidates > warm_up].tolist() or [int(candidates[-1])]
    # ncu measures each chosen number in every kernel, so a number that is already chosen costs nothing more.
    return min(already_chosen.intersection(warm), default=warm[0]), usual_ns
