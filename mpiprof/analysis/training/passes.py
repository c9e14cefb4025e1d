"""Find a rank's backward passes and optimizer steps among its kernels, which needs no ranges and no samples.

On a GPU, PyTorch runs the backward pass on a thread of its own while the main thread is blocked. So the kernels come in
turns: the main thread's are the optimizer and the next forward pass, and the other thread's are a backward pass.
"""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.thresholds import training as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.regions import busiest_threads
from mpiprof.analysis.training import pytorch
from mpiprof.columnar.arrays import count_up_to, group_max, group_min, run_starts
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.events import GpuKind, GpuOps
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class Passes(Table):
    """Each row is one backward pass, with the forward pass before it. The times are those of launches."""

    forward_start: Array = column(np.int64)
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    optimizer_end: Array = column(np.int64)  # the same as `end` if no optimizer's kernel follows

    def step_ends(self) -> Array:
        """Return when each step ends. Where gradients are accumulated, a step has several passes."""
        has_optimizer = self.optimizer_end > self.end
        return self.optimizer_end[has_optimizer] if has_optimizer.any() else self.end


class PassFinder:
    """Finds the passes of any rank of a trace."""

    def __init__(self, trace: Trace, timeline: Timeline) -> None:
        self._trace = trace
        self._working_thread = timeline.working_thread
        self._is_tensor_kernel = trace.events.names.map(pytorch.is_tensor_kernel)
        self._is_optimizer_kernel = trace.events.names.map(pytorch.is_optimizer_kernel)

    def of_rank(self, rank: int) -> Passes:
        """Return a rank's passes. It has none unless it runs PyTorch's kernels from two threads in turn."""
        ops = self._trace.events.gpu_ops[self._trace.rows_of_rank("gpu_ops", rank)]
        kernels = ops[ops.kind == GpuKind.KERNEL]
        by_main = kernels.thread == self._working_thread[rank]
        by_autograd = kernels.thread == busiest_threads(kernels[~by_main], self._trace.size)[rank]
        if by_autograd.sum() < thresholds.MIN_BACKWARD_KERNEL_SHARE * len(kernels):
            return Passes.of()
        if not self._is_tensor_kernel[kernels.name[by_autograd]].any():
            return Passes.of()
        kernels = kernels[by_main | by_autograd]
        kernels = kernels[np.argsort(kernels.launch, kind="stable")]
        return self._passes(kernels, is_backward=kernels.thread != self._working_thread[rank])

    def _passes(self, kernels: GpuOps, is_backward: Array) -> Passes:
        """Cut the two threads' kernels, in the order of their launches, into passes."""
        begins_turn = run_starts(is_backward)
        ends_turn = np.append(begins_turn[1:], True)
        start = kernels.launch[begins_turn & is_backward]
        end = kernels.launch[ends_turn & is_backward]

        # The optimizer's kernels come first in the main thread's turn.
        by_main = kernels[~is_backward]
        pass_before = count_up_to(end, by_main.launch) - 1
        optimizes = self._is_optimizer_kernel[by_main.name] & (pass_before >= 0)
        optimizes &= _is_in_first_burst(optimizes, pass_before)
        optimizer_end = np.maximum(group_max(pass_before[optimizes], by_main.launch[optimizes], len(end)), end)

        # The rest of that turn is the next forward pass.
        pass_after = count_up_to(optimizer_end, by_main.launch - 1)
        is_forward = pass_after < len(start)
        first_launch = group_min(pass_after[is_forward], by_main.launch[is_forward], len(start), start.max())
        return Passes.of(
            forward_start=np.minimum(first_launch, start), start=start, end=end, optimizer_end=optimizer_end
        )


def _is_in_first_burst(is_wanted: Array, turn: Array) -> Array:
    """Mark the kernels of each turn up to the first long row of unwanted ones that follows a wanted one.

    FSDP packs its parameters with the optimizer's kind of kernel too, but layers lie between those kernels.
    """
    place = np.arange(len(is_wanted))
    latest_wanted = np.maximum.accumulate(np.where(is_wanted, place, -1))
    follows_in_turn = (latest_wanted >= 0) & (turn[latest_wanted] == turn)
    is_far = follows_in_turn & (place - latest_wanted > thresholds.MAX_KERNELS_INSIDE_OPTIMIZER)
    latest_far = np.maximum.accumulate(np.where(is_far, place, -1))
    return (latest_far < 0) | (turn[latest_far] != turn)
