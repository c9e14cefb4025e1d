"""Place the samples on the timeline, and keep those in which a rank does its own work."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.code.call_tree import CallTree
from mpiprof.analysis.code.sampled_ranks import has_sampling, instrumented_ranks
from mpiprof.analysis.thresholds import code as thresholds
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.arrays import count_up_to, group_argmax, group_count, group_ids, group_sum
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class WorkSamples(Table):
    """Samples of each rank's working thread, taken outside its MPI calls and its waits for the GPU."""

    rank: Array = column(np.int32)
    segment: Array = column(np.int64)
    path: Array = column(np.int32)
    time: Array = column(np.float64)  # the nanoseconds that the sample stands for
    blocked: Array = column(np.bool_, 0)  # the thread was asleep or in an OS call
    measured: Array = column(np.bool_, 0)  # of a traced OS call or function, so its time has no sampling error
    selected: Array = column(np.bool_, 0)  # it lies in the window


@dataclass(frozen=True)
class SampledCode:
    """What the samples show of a run's code."""

    tree: CallTree
    samples: WorkSamples
    is_comparable: Array  # for each rank: whether its samples can be set against those of other ranks


def place_samples(trace: Trace, timeline: Timeline) -> SampledCode:
    """Return the samples of the ranks' own work, with the segment of the timeline that each was taken in."""
    tree = CallTree(trace.events.call_paths)
    all_samples = trace.events.samples
    thread_of_rank = working_threads(trace, timeline)
    is_work = np.isin(timeline.activities.kind, (Kind.REGION, Kind.GAP))
    has_os_calls = np.bincount(trace.events.os_calls.rank, minlength=trace.size) > 0
    is_instrumented = instrumented_ranks(trace)

    def placed(rows: slice) -> WorkSamples:
        samples = all_samples[rows]
        samples = samples[(samples.thread == thread_of_rank[samples.rank]) & (samples.path >= 0)]
        segment = count_up_to(timeline.bounds, timeline.axis.at(samples.rank, samples.start)) - 1
        segments = timeline.segments[segment]
        kept = is_work[segments.activity] & ~segments.idle & ~tree.in_communication[samples.path]
        # A Python line is known only from samples, even where the OS call below it was traced.
        in_traced_os_call = samples.blocked & has_os_calls[samples.rank] & ~tree.in_python[samples.path]
        return WorkSamples.of(
            rank=samples.rank,
            segment=segment,
            path=samples.path,
            time=samples.duration,
            blocked=samples.blocked,
            measured=in_traced_os_call | is_instrumented[samples.rank],
            selected=segments.selected,
        )[kept]

    parts = parallel.in_threads(placed, parallel.stretches(len(all_samples)))
    work_samples = scratch.stacked(WorkSamples, parts)
    return SampledCode(tree, work_samples, _comparable_ranks(trace, tree, work_samples))


def _comparable_ranks(trace: Trace, tree: CallTree, samples: WorkSamples) -> Array:
    """Mark the ranks that were sampled as well as any. Sampling, or naming the samples, can fail on one rank alone."""
    was_sampled = np.array([has_sampling(trace, rank) for rank in range(trace.size)])
    if not was_sampled.any():
        was_sampled[:] = True  # all have only their OS calls
    running = samples[~samples.blocked]
    has_name = tree.has_program_function[running.path]
    counts = np.bincount(running.rank, minlength=trace.size)
    named_share = group_sum(running.rank, has_name, trace.size) / np.maximum(counts, 1)
    lost_names = (counts >= thresholds.MIN_SAMPLES_FOR_COVERAGE) & (named_share == 0)
    return was_sampled & ~(lost_names & (named_share.max() >= thresholds.NAMED_RANK_SHARE))


def working_threads(trace: Trace, timeline: Timeline) -> Array:
    """Return each rank's thread whose work counts: the one that the timeline shows, or else the most sampled."""
    threads = timeline.working_thread
    samples = trace.events.samples
    if len(samples) == 0 or (threads >= 0).all():
        return threads
    return np.where(threads >= 0, threads, _most_sampled_threads(samples, trace.size))


def _most_sampled_threads(samples: Spans, ranks: int) -> Array:
    rank_and_thread = group_ids(samples.rank, samples.thread)
    time_of_thread = group_sum(rank_and_thread, samples.duration, group_count(rank_and_thread))
    row = group_argmax(samples.rank, time_of_thread[rank_and_thread], ranks)
    return np.where(row >= 0, samples.thread[row], -1)
