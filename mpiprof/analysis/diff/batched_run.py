"""Split the times of one run among the batches of its steps, whose scatter shows the noise."""

import math
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.code.hotspots import hotspot_frame
from mpiprof.analysis.diff.changes import NS_PER_S, hotspots_by_name, operation_times
from mpiprof.analysis.diff.noise import BatchedTime, IterationBatches
from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.columnar.arrays import covered, for_each_value, union
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import TimelineSummary, TimeOverRanks
from mpiprof.trace.events import GpuKind, Spans
from mpiprof.wording import full_label


@dataclass(frozen=True)
class BatchedPart:
    """The time of one function, range, kernel or operation in one run."""

    seconds: float | None  # None if the run lacks the part
    batched: BatchedTime
    holds_waiting: bool = False  # then the part takes up the noise of whatever it waits for
    sampling_error_s: float = 0  # the standard error of a time that was counted in samples


class BatchedRun:
    """One run, which gives its times split among its batches of iterations."""

    def __init__(self, summary: TimelineSummary, analysed: AnalysedTrace, batches: IterationBatches | None) -> None:
        self._summary = summary
        self._analysed = analysed
        self._batches = batches
        self._rank_indices = {rank.number: index for index, rank in enumerate(analysed.trace.ranks)}
        self._name_ids = {name: name_id for name_id, name in enumerate(analysed.trace.events.names)}
        # Stands for a part that only the other run has.
        self.absent_part = BatchedPart(None, self._split(0, np.zeros(0), np.zeros(0)))

    def elapsed(self) -> BatchedTime:
        """Return the length of the run, or of the time that any rank spends in the chosen region."""
        window = self._analysed.window
        starts, ends = union(window.starts % window.axis.span, window.ends % window.axis.span)
        if window.whole_run:
            # The run lasts from the first start to the last end, even across a gap between ranks.
            starts = starts[:1]
            ends = ends[-1:]
        return self._split(self._summary.elapsed_s, starts, ends)

    def functions(self) -> dict[str, BatchedPart]:
        """Return each function's own time on its slowest rank."""
        hotspots = hotspots_by_name(self._summary)
        analysed = self._analysed
        samples = analysed.code.samples
        slowest_ranks = [self._rank_indices[hotspot.max_rank] for hotspot in hotspots.values()]
        samples = samples[samples.selected & np.isin(samples.rank, slowest_ranks)]
        numbers = {name: number for number, name in enumerate(hotspots)}

        def number_of(path: int) -> int:
            frame = hotspot_frame(analysed.trace, analysed.code.tree, path)
            return numbers.get(full_label(frame.function, frame.module), -1)

        function = for_each_value(samples.path, number_of)
        # A sample's segment lies within one step, which is all that the batches need to know of its time.
        starts = analysed.timeline.bounds[samples.segment] % analysed.timeline.axis.span
        parts = {}
        for (name, hotspot), rank in zip(hotspots.items(), slowest_ranks, strict=True):
            own = (function == numbers[name]) & (samples.rank == rank)
            batched = self._split(hotspot.max_s, starts[own], starts[own] + samples.time[own])
            # The count of samples is binomial, so a function that fills the run has no error.
            rest_share = max(1 - hotspot.max_s / self._summary.elapsed_s, 0)
            error_s = math.sqrt(rest_share * np.sum(samples.time[own] ** 2)) / NS_PER_S
            parts[name] = BatchedPart(hotspot.max_s, batched, sampling_error_s=error_s)
        return parts

    def regions(self) -> dict[str, BatchedPart]:
        """Return the time of each NVTX range on its slowest rank."""
        window = self._analysed.window
        ranges = self._analysed.trace.events.ranges.but(name=self._analysed.timeline.range_names)
        in_window = covered(window.starts, window.ends, *window.axis.intervals(ranges)) > 0
        return self._on_slowest_rank(self._summary.regions, ranges[in_window], can_wait=True)

    def kernels(self) -> dict[str, BatchedPart]:
        """Return the time of each kernel on its slowest rank."""
        gpu_ops = self._analysed.trace.events.gpu_ops
        is_counted = (gpu_ops.kind == GpuKind.KERNEL) & self._analysed.window.holds(gpu_ops.rank, gpu_ops.launch)
        return self._on_slowest_rank(self._summary.kernel_times, gpu_ops[is_counted], can_wait=False)

    def operations(self) -> dict[str, BatchedPart]:
        """Return the mean rank's time in each operation."""
        calls = self._analysed.trace.events.calls[self._analysed.selected]
        parts = {}
        for name, mean_s in operation_times(self._summary).items():
            has_name = calls.name == self._name_ids[name]
            batched = self._split(mean_s, calls.start[has_name], calls.end[has_name])
            parts[name] = BatchedPart(mean_s, batched, holds_waiting=True)
        return parts

    def _on_slowest_rank(self, rows: list[TimeOverRanks], spans: Spans, can_wait: bool) -> dict[str, BatchedPart]:
        """Return each row's time on its slowest rank. The mean would not change when work is shared out better."""
        slowest_ranks = [self._rank_indices[row.max_rank] for row in rows]
        spans = spans[np.isin(spans.rank, slowest_ranks)]
        wait_ns = None
        if can_wait:
            wait_ns = covered(*self._analysed.waiting, *self._analysed.window.axis.intervals(spans))

        parts = {}
        for row, rank in zip(rows, slowest_ranks, strict=True):
            of_row = (spans.name == self._name_ids[row.name]) & (spans.rank == rank)
            batched = self._split(row.max_s, spans.start[of_row], spans.end[of_row])
            wait_s = 0 if wait_ns is None else wait_ns[of_row].sum() / NS_PER_S
            parts[row.name] = BatchedPart(row.max_s, batched, wait_s > thresholds.NOTABLE_WAIT_SHARE * row.max_s)
        return parts

    def _split(self, total_s: float, starts: Array, ends: Array) -> BatchedTime:
        if self._batches is None:
            return BatchedTime.without_iterations(total_s)
        return self._batches.split(total_s, starts, ends)
