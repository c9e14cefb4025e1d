"""All that the search for causes reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpiprof.analysis.code.unseen_calls import UnseenCalls
from mpiprof.analysis.code.work_samples import SampledCode
from mpiprof.analysis.delay.delay_costs import DelayCosts
from mpiprof.analysis.imbalance.off_core import OffCore
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.thresholds.training import MIN_WHOLE_STEP_SHARE
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.gpu_view import launch_times
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.training.host_parts import HostParts, may_train
from mpiprof.columnar.arrays import group_sum, union
from mpiprof.columnar.table import Array
from mpiprof.trace.events import GpuKind
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class BlamedRun:
    """A run whose waiting has been traced back to pieces of work."""

    trace: Trace
    timeline: Timeline
    window: Window
    loop: Loop | None
    delay_costs: DelayCosts
    code: SampledCode
    off_core: OffCore
    unseen: UnseenCalls

    def state_for_workers(self) -> dict[str, Any]:
        """Return what the workers of a shared merge get. Each would otherwise fetch whole tables to work these out."""
        return vars(self) | {"not_working": self.not_working, "nccl_launches": self.nccl_launches}

    def spans_programs(self, peers: Array) -> bool:
        """Whether these ranks are compared across the programs of an MPMD job."""
        return self.trace.is_mpmd and bool(peers.all())

    @cached_property
    def not_working(self) -> OffCore:
        """The times that look like a rank's work and are not: it is off its core, or in an untraced MPI call."""
        spans = self.unseen.spans
        if len(spans) == 0:
            return self.off_core
        starts, ends = union(np.append(self.off_core.starts, spans.start), np.append(self.off_core.ends, spans.end))
        return replace(self.off_core, starts=starts, ends=ends)

    @cached_property
    def step_parts(self) -> HostParts | None:
        """The evidence on the parts of each step, or None if the run has no training loop."""
        loop = self.loop
        if loop is None or not may_train(self.trace):
            return None
        if self.judged.length() < MIN_WHOLE_STEP_SHARE * (self.judged.last_moment - self.judged.first_moment):
            return None  # the user has chosen only a part of each step
        parts = HostParts(self.trace, self.timeline)
        is_training = loop.host_edges is not None or any(
            parts.of_rank(rank).shows_steps(loop.start, loop.end) for rank in range(self.trace.size)
        )
        return parts if is_training else None

    @cached_property
    def thread_blocks(self) -> Array:
        """The thread blocks that each rank launches in each step, or else in the window. They grow with its data."""
        ops = self.trace.events.gpu_ops
        kernels = ops[(ops.kind == GpuKind.KERNEL) & (ops.size > 0) & self.window.holds(ops.rank, ops.launch)]
        steps = self.loop.steps if self.loop else 1
        step = self.loop.step_on_host_at(kernels.rank, kernels.launch - 1) if self.loop else np.zeros(len(kernels), int)
        inside = (step >= 0) & (step < steps)
        cell = kernels.rank[inside].astype(np.int64) * steps + step[inside]
        return group_sum(cell, kernels.size[inside], self.trace.size * steps).reshape(-1, steps)

    def blocks_ratio(self, group: Array, takes_turns: bool) -> float | None:
        """Return how many times as many thread blocks the late ranks launch as the others, if that is known."""
        blocks = self.thread_blocks
        if not blocks.any(axis=1).all():
            return None
        if takes_turns:
            return float(blocks.max(axis=0).sum() / max(np.median(blocks, axis=0).sum(), 1))
        totals = blocks.sum(axis=1)
        return None if group.all() else float(totals[group].mean() / np.median(totals[~group]))

    @cached_property
    def nccl_launches(self) -> Array:
        """The sorted times, on the flat axis, at which the hosts launch NCCL's kernels."""
        ops = self.trace.events.gpu_ops
        nccl = ops[ops.kind == GpuKind.NCCL]
        return np.sort(self.timeline.axis.at(nccl.rank, launch_times(nccl)))

    @cached_property
    def lost_share(self) -> Array:
        """For each rank, the share of the judged time in which other processes kept it off its core."""
        return self.off_core.lost_by_rank(self.trace, self.timeline, self.judged) / max(self.judged.length(), 1)

    @cached_property
    def judged(self) -> Window:
        """The part of the window that the verdict is about: the main loop, where there is one."""
        return self.window.between(self.loop.start, self.loop.end) if self.loop else self.window
