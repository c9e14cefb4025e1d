"""Say which part of a training step a rank's host is in at any time.

Three kinds of evidence serve, the surest first: PyTorch's ranges, Python samples, and the order of the launches.
"""

import numpy as np

from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.regions import Innermost
from mpiprof.analysis.training import pytorch
from mpiprof.analysis.training.passes import Passes, PassFinder
from mpiprof.columnar.arrays import containing, pick
from mpiprof.columnar.table import Array
from mpiprof.results.training import StepPart
from mpiprof.trace.call_paths import CallPaths
from mpiprof.trace.events import GpuKind, GpuOps, Route, Samples
from mpiprof.trace.merged import Trace

# In arrays, a part is its place in this list.
PARTS = list(StepPart)
NO_PART = -1


def number_of(part: StepPart | None) -> int:
    return NO_PART if part is None else PARTS.index(part)


def may_train(trace: Trace) -> bool:
    """Whether PyTorch has left any mark in a trace. This is quick, and spares other programs the rest."""
    in_samples = any((frame.module or "").startswith("torch.") for frame in trace.events.call_paths.frames)
    return in_samples or any(map(pytorch.is_pytorchs, trace.events.names))


class HostParts:
    """The evidence on the parts of all ranks' steps."""

    def __init__(self, trace: Trace, timeline: Timeline) -> None:
        self.trace = trace
        self.timeline = timeline
        self.passes = PassFinder(trace, timeline)
        self.of_path = _parts_of_paths(trace.events.call_paths)  # its last entry is for NO_PATH
        self.of_range_name = trace.events.names.map(lambda name: number_of(pytorch.part_of_range(name)), np.int8)
        functions = {frame.function or "" for frame in trace.events.call_paths.frames}
        self.loader_has_workers = any(map(pytorch.shows_loader_workers, [*trace.events.names, *functions]))

    def of_rank(self, rank: int) -> "RankParts":
        return RankParts(self, rank)


class RankParts:
    """The evidence on one rank. Times are not on the flat axis."""

    def __init__(self, parts: HostParts, rank: int) -> None:
        trace = parts.trace
        thread = parts.timeline.working_thread[rank]
        self._thread = thread
        self._passes: Passes = parts.passes.of_rank(rank)

        ranges = trace.events.ranges[trace.rows_of_rank("ranges", rank)]
        ranges = ranges[(ranges.thread == thread) & (parts.of_range_name[ranges.name] != NO_PART)]
        self._range_part = parts.of_range_name[ranges.name]
        self._innermost_range = Innermost.of(ranges.start, ranges.end)

        samples = trace.events.samples[trace.rows_of_rank("samples", rank)]
        self.samples: Samples = samples[samples.thread == thread]
        self._sample_part = parts.of_path[self.samples.path]
        if (self._sample_part == NO_PART).all():  # these samples have no Python frames, so they rule nothing out
            self.samples = self.samples[:0]
            self._sample_part = self._sample_part[:0]

    def shows_steps(self, start: int, end: int) -> bool:
        """Whether the samples between two times show a data loader or backward passes.

        On a CPU, or in a CUDA graph, nothing else may show that a loop trains.
        """
        parts = self._sample_part[(self.samples.start >= start) & (self.samples.start < end)]
        return bool(np.isin(parts, [number_of(StepPart.INPUT), number_of(StepPart.BACKWARD)]).any())

    def changes(self) -> Array:
        """Return the times at which the part can change, in no order."""
        passes = self._passes
        of_passes = [passes.forward_start, passes.start, passes.end, passes.optimizer_end]
        return np.concatenate([self._innermost_range.times, self.samples.start, *of_passes])

    def at(self, times: Array) -> Array:
        """Return the part that the host is in at each time."""
        part = self.by_ranges(times)
        is_sampled = len(self.samples) > 0
        part = np.where(part == NO_PART, self._by_samples(times) if is_sampled else self._by_passes(times), part)
        return np.where(part == NO_PART, number_of(StepPart.OTHER), part)

    def of_launches(self, ops: GpuOps) -> Array:
        """Return the part that launched each operation. Launches come in bursts that samples are too coarse for."""
        part = self.by_ranges(ops.launch)
        to_gpu = (ops.kind == GpuKind.COPY) & np.isin(ops.route, (Route.PINNED, Route.PAGEABLE)) & ~ops.to_host
        if len(self._passes):  # the autograd thread's last launch can be NCCL's, after its last kernel
            by_autograd = (ops.thread != self._thread) & ~to_gpu
            part = np.where((part == NO_PART) & by_autograd, number_of(StepPart.BACKWARD), part)
        part = np.where(part == NO_PART, self._by_passes(ops.launch), part)
        part = np.where((part == NO_PART) & to_gpu, number_of(StepPart.INPUT), part)
        return np.where(part == NO_PART, self.at(ops.launch), part)

    def by_ranges(self, times: Array) -> Array:
        """Return the part that the ranges around each time mark, or NO_PART."""
        return pick(self._range_part, self._innermost_range.at(times), NO_PART)

    def _by_samples(self, times: Array) -> Array:
        latest = np.searchsorted(self.samples.start, times, "right") - 1
        return pick(self._sample_part, latest, NO_PART)

    def _by_passes(self, times: Array) -> Array:
        passes = self._passes
        row = containing(passes.forward_start, passes.optimizer_end + 1, times)
        conditions = [row < 0, times < pick(passes.start, row), times <= pick(passes.end, row)]
        parts = [NO_PART, number_of(StepPart.FORWARD), number_of(StepPart.BACKWARD)]
        return np.select(conditions, parts, number_of(StepPart.OPTIMIZER))


def _parts_of_paths(paths: CallPaths) -> Array:
    """Return the part that each call path is in."""
    owners = [number_of(part) for part in pytorch.PARTS_THAT_OWN_THEIR_CALLEES]
    part_of_frame = {frame: number_of(pytorch.part_of_frame(frame)) for frame in set(paths.frames)}
    parts = [NO_PART] * (len(paths) + 1)
    for path, (caller, frame) in enumerate(zip(paths.callers, paths.frames, strict=True)):
        entered = part_of_frame[frame]
        parts[path] = parts[caller] if entered == NO_PART or parts[caller] in owners else entered
    return np.array(parts, np.int8)
