"""The POP efficiencies, for the hosts and for the GPUs."""

from typing import NamedTuple

import numpy as np

from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar.arrays import group_sum, union
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import Efficiency, GpuEfficiency
from mpiprof.results.training import Training
from mpiprof.trace.events import GpuKind, GpuOps
from mpiprof.trace.merged import Trace


class GpuTimes(NamedTuple):
    """The GPU work launched in the window. Each array has an entry for each rank, NaN if it has no GPU data."""

    kernel_ns: Array  # the sum of the kernels' times
    computing_ns: Array  # how long any kernel ran; kernels that overlap count once
    active_ns: Array  # how long anything ran, including copies and NCCL


def gpu_times(trace: Trace, window: Window) -> GpuTimes:
    """Return how long each rank's GPU worked."""
    ops = trace.events.gpu_ops
    has_data = np.bincount(ops.rank, minlength=trace.size) > 0
    ops = ops[window.holds(ops.rank, ops.launch)]
    kernels = ops[ops.kind == GpuKind.KERNEL]

    def time_covered_by(spans: GpuOps) -> Array:
        starts, ends = union(*window.axis.intervals(spans))
        return group_sum(starts // window.axis.span, ends - starts, trace.size)

    return GpuTimes(
        kernel_ns=np.where(has_data, group_sum(kernels.rank, kernels.duration, trace.size), np.nan),
        computing_ns=np.where(has_data, time_covered_by(kernels), np.nan),
        active_ns=np.where(has_data, time_covered_by(ops), np.nan),
    )


def efficiencies(useful_ns: Array, gpu: GpuTimes, window_ns: float, shows_waiting: bool) -> Efficiency:
    """Return the efficiencies, from each rank's useful time. The hosts' need a trace that can show waiting."""
    on_gpus = _gpu_efficiency(gpu, window_ns)
    if not shows_waiting or useful_ns.max() <= 0:
        return Efficiency(parallel=None, load_balance=None, communication=None, gpu=on_gpus)
    return Efficiency(
        parallel=float(useful_ns.mean() / window_ns),
        load_balance=float(useful_ns.mean() / useful_ns.max()),
        communication=float(useful_ns.max() / window_ns),
        gpu=on_gpus,
    )


def training_efficiencies(trace: Trace, loop: Window, training: Training, shows_waiting: bool) -> Efficiency:
    """Return the efficiencies of a training job's loop. Its start-up would swamp them.

    A host runs ahead while its GPU waits. So useful time is the step without its exposed communication.
    """
    exposed_s = np.array([step.wait_s + step.transfer_s for step in training.per_rank])
    # A rank whose trace ends early, or is empty, does nothing useful for the rest of the loop.
    traced_ns = group_sum(loop.starts // loop.axis.span, loop.ends - loop.starts, trace.size)
    useful_ns = (traced_ns - loop.length() * exposed_s / training.step_s).clip(min=0)
    return efficiencies(useful_ns, gpu_times(trace, loop), loop.length(), shows_waiting)


def _gpu_efficiency(gpu: GpuTimes, window_ns: float) -> GpuEfficiency | None:
    has_data = ~np.isnan(gpu.computing_ns)
    computing_ns = gpu.computing_ns[has_data]
    active_ns = gpu.active_ns[has_data]
    if not computing_ns.any() or window_ns <= 0:
        return None
    # Work that is launched in the window can end after it.
    length_ns = max(window_ns, active_ns.max())
    return GpuEfficiency(
        parallel=float(computing_ns.mean() / length_ns),
        load_balance=float(computing_ns.mean() / computing_ns.max()),
        communication=float(computing_ns.max() / active_ns.max()),
        orchestration=float(active_ns.max() / length_ns),
    )
