"""Ranks that share a core or a GPU stretch each other's work. Could that explain a suspect's excess?"""

import math

import numpy as np

from mpiprof.analysis.suspects import Suspect
from mpiprof.analysis.timeline import Kind, Timeline
from mpiprof.trace.arrays import group_ids, group_sum
from mpiprof.trace.events import GpuKind
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array
from mpiprof.trace.wording import ranks_phrase

_UNEVEN_PLACEMENT = 1.5  # the kernel may put three ranks on one core and one on another
_STALLS, _STALL_NS = 3, 30e6  # a few long preemptions can hit any rank
_SLICE_NS = 4e6
_STANDS_OUT = 3


class TimeSlicing:
    def __init__(self, trace: Trace, timeline: Timeline) -> None:
        self._trace, self._timeline = trace, timeline
        self._hosts, self._host = trace.hosts()
        self._per_host = np.bincount(self._host)[self._host]
        self._cores = np.array([rank.cores or math.inf for rank in trace.ranks])
        self.ranks_per_core = np.ceil(self._per_host / self._cores)
        ops = trace.events.gpu_ops
        users = np.unique(
            ops.device[ops.device >= 0].astype(np.int64) * trace.size + ops.rank[ops.device >= 0]
        )
        shared = np.bincount(users // trace.size)[users // trace.size] > 1
        self.gpu_sharers = np.unique(users[shared] % trace.size)

    @property
    def possible(self) -> bool:
        return bool((self.ranks_per_core > 1).any() or len(self.gpu_sharers))

    def circumstances(self) -> list[str]:
        said = []
        crowded = np.flatnonzero(self.ranks_per_core > 1)
        if len(crowded):
            rank, others = crowded[0], len(set(self._host[crowded])) - 1
            where = self._hosts[self._host[rank]] + (f" (and {others} more)" if others else "")
            cores = f"{self._cores[rank]:g} core{'' if self._cores[rank] == 1 else 's'}"
            said.append(f"{self._per_host[rank]} ranks share {cores} on {where}")
        if len(self.gpu_sharers):
            said.append(f"{ranks_phrase(self._trace.numbers(self.gpu_sharers))} share a GPU")
        return said

    def could_explain(self, suspect: Suspect) -> bool:
        if not self.possible:
            return False
        workload = suspect.workload
        crowded, shares_gpu = (
            self.ranks_per_core[suspect.group].max() > 1,
            suspect.group[self.gpu_sharers].any(),
        )
        if self._timeline.activities.kind[workload.activity] == Kind.TRANSFER:
            return bool(crowded or shares_gpu)  # a rank that is off its core or GPU cannot leave a call
        on_gpu = suspect.excess[workload.occurrences.gpu_name >= 0].sum() > suspect.excess.sum() / 2
        if on_gpu:
            return bool(shares_gpu) and self._by_other_kernels(suspect)
        return bool(crowded) and self._by_other_ranks(suspect)

    def _by_other_ranks(self, suspect: Suspect) -> bool:
        workload, own = suspect.workload, suspect.own
        occurrences = workload.occurrences
        crowd = self.ranks_per_core[suspect.group].max()
        stretch = _UNEVEN_PLACEMENT * crowd
        usual = occurrences.duration - suspect.excess
        stalls = np.clip(
            np.sort(suspect.excess[own])[-_STALLS * int(suspect.group.sum()) :], 0, _STALL_NS
        ).sum()
        excess = suspect.excess.sum() - stalls
        if excess <= suspect.excess.sum() / 10:
            return True
        if excess > (stretch - 1) * usual[own].sum():
            return False
        # Again and again longer than a full share of the core and a round of time slices.
        beyond = suspect.excess > (stretch - 1) * usual + crowd * _SLICE_NS
        if beyond.sum() > 2 * _STALLS and suspect.excess[beyond].sum() > 0.8 * suspect.excess.sum():
            return False
        # Sharing a core slows both ranks. One that is slow alone is slow for a reason of its own.
        above = workload.by_rank(workload.above_fastest() * suspect.counted)
        return not (suspect.group.sum() == 1 and excess > _STANDS_OUT * above[~suspect.group].max())

    def _by_other_kernels(self, suspect: Suspect) -> bool:
        """While n ranks have a kernel running on one GPU, each gets about an n-th of it."""
        workload = suspect.workload
        first_op = len(self._timeline.bounds) - 1
        share = np.ones(len(workload.pieces))
        on_gpu = workload.pieces >= first_op
        share[on_gpu] = self._gpu_share()[self._timeline.gpu_ops[workload.pieces[on_gpu] - first_op]]
        duration = self._timeline.pieces.duration[workload.pieces]
        fair = group_sum(workload.of_piece, duration * share, 0) * suspect.counted
        lost = (workload.occurrences.duration - fair)[suspect.own & (suspect.excess > 0)].sum()
        totals = workload.by_rank(fair)
        usual = np.median(totals[~suspect.group]) if suspect.pattern != "moving" else 0
        fair_excess = (totals[suspect.group] - usual).sum() if usual else suspect.excess.sum() - lost
        # The shares are only roughly equal, so what remains must be large beside what was taken off.
        return bool(fair_excess < 0.75 * lost)

    def _gpu_share(self) -> Array:
        ops = self._trace.events.gpu_ops
        share = np.ones(len(ops))
        rows = np.flatnonzero(ops.kind != GpuKind.COPY)
        lane = group_ids(ops.device[rows]) * self._timeline.tape.span
        start, end = lane + ops.start[rows], lane + ops.end[rows]
        times = np.unique(np.concatenate([start, end]))
        running = np.searchsorted(np.sort(start), times, "right") - np.searchsorted(
            np.sort(end), times, "right"
        )
        received = np.append(0, np.cumsum(np.diff(times) / np.maximum(running[:-1], 1)))
        got = received[np.searchsorted(times, end)] - received[np.searchsorted(times, start)]
        share[rows] = got / np.maximum(end - start, 1)
        return share
