"""All that the search for causes reads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpiprof.analysis.code.unseen_calls import UnseenCalls
from mpiprof.analysis.code.work_samples import SampledCode
from mpiprof.analysis.delay.delay_costs import DelayCosts
from mpiprof.analysis.imbalance.off_core import OffCore
from mpiprof.analysis.loop.main_loop import Loop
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
        if self.loop is None or not may_train(self.trace):
            return None
        parts = HostParts(self.trace, self.timeline)
        ranks = range(self.trace.size)
        is_training = self.loop.host_edges is not None or any(parts.of_rank(rank).shows_steps for rank in ranks)
        return parts if is_training else None

    def blocks_ratio(self, group: Array) -> float | None:
        """Return how many times as many thread blocks some ranks launch as the others, or None if that is unknown."""
        if group.all() or not self._thread_blocks.all():
            return None
        return float(self._thread_blocks[group].mean() / np.median(self._thread_blocks[~group]))

    @cached_property
    def _thread_blocks(self) -> Array:
        """For each rank, the thread blocks of its kernels in the judged time. They grow with its data."""
        ops = self.trace.events.gpu_ops
        kernels = ops[(ops.kind == GpuKind.KERNEL) & (ops.size > 0) & self.judged.holds(ops.rank, ops.start)]
        return group_sum(kernels.rank, kernels.size, self.trace.size)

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
