"""Collect the occurrences of one activity from the timeline.

An occurrence is one kernel, or the host's work in one NVTX range between two MPI calls or launches of NCCL. The
timeline may have cut it into several pieces. In a training loop, it is all of the host's work in one range and step.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.timeline.activities import Kind, Pieces
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import (
    count_up_to,
    group_count,
    group_ids,
    group_max,
    group_min,
    group_sum,
    is_sorted,
    pick,
)
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.merged import RankChunk

# This stands in for an activity where all of a rank's work is compared at once, whatever range it is in.
ALL_WORK = -1


@dataclass(frozen=True)
class Occurrences(Table):
    """The occurrences of an activity, sorted by GPU name, rank and step."""

    rank: Array = column(np.int32)
    gpu_name: Array = column(np.int32)  # the kernel's name, or -1 for the host's work
    step: Array = column(np.int32)  # the latest MPI call before it, as a place in `Timeline.host_calls`
    start: Array = column(np.int64)
    duration: Array = column(np.float64)  # without the time that the rank was kept off its core
    cost: Array = column(np.float64)  # the waiting that is blamed on it


class Collected(NamedTuple):
    """Occurrences, and the pieces of the timeline that they consist of."""

    pieces: Array  # sorted numbers of pieces
    occurrence_of_piece: Array
    occurrences: Occurrences
    # Only in a training loop, where an occurrence is a whole step: how much of each piece the fastest rank is spared.
    surplus_of_piece: Array | None = None


def collect_occurrences(run: BlamedRun, activity: int, peers: Array, in_loop: bool | None = None) -> Collected:
    """Find the occurrences of an activity or of ALL_WORK on some ranks, with the waiting that each is blamed for.

    Unless `in_loop` is None, only those inside a training loop count, or only those outside it.
    """
    trace = run.trace
    timeline = run.timeline
    blamed = run.delay_costs.blamed
    segments = timeline.segments
    op_pieces = timeline.op_pieces
    is_work = timeline.activities.kind < Kind.TRANSFER

    def is_wanted(activities: Array) -> Array:
        return is_work.take(activities) if activity == ALL_WORK else activities == activity

    def in_scope(numbers: Array) -> Array:
        if not peers.all():
            numbers = numbers[peers.take(timeline.pieces(numbers).rank)]
        return numbers if in_loop is None else numbers[_is_in_loop(run, numbers) == in_loop]

    def working_segments(chunk: RankChunk) -> Array:
        rows = timeline.segments_of(chunk)
        return in_scope(np.flatnonzero(is_wanted(segments.activity[rows]) & ~segments.idle[rows]) + rows.start)

    ops = in_scope(len(segments) + np.flatnonzero(is_wanted(op_pieces.activity))) - len(segments)

    def collect(only_inside: bool) -> tuple[Collected, float]:
        """Return the occurrences, and the cost of the pieces that are left out for lying outside the window."""

        def joined(numbers: Array, is_inside: Array, by_range: bool, by_step: bool) -> tuple[Collected, float]:
            left_out = numbers[:0]
            if only_inside:
                left_out = numbers[~is_inside]
                numbers = numbers[is_inside]
            return _join_pieces(run, numbers, by_range, by_step), float(blamed.cost_of(left_out).sum())

        def on_host(chunk: RankChunk) -> tuple[Collected, float]:
            rows = working_segments(chunk)
            return joined(rows, segments.selected.take(rows), activity != ALL_WORK, bool(in_loop))

        on_gpu = joined(len(segments) + ops, op_pieces.selected[ops], by_range=True, by_step=False)
        return _end_to_end(itertools.chain(trace.each_chunk(on_host), [on_gpu]))

    collected, cost_outside = collect(only_inside=True)
    # What makes a rank late for the window can lie before the window.
    if cost_outside > collected.occurrences.cost.sum():
        collected, _ = collect(only_inside=False)
    if in_loop and run.loop:
        return collected._replace(surplus_of_piece=_surplus_in_steps(run, run.loop, collected.pieces))
    return collected


def _end_to_end(parts: Iterable[tuple[Collected, float]]) -> tuple[Collected, float]:
    """Join the parts' occurrences, and add up their costs."""
    pieces = scratch.Column(np.int64)
    occurrence_of_piece = scratch.Column(np.int64)
    occurrences = scratch.GrowingTable(Occurrences)
    total_cost = 0.0
    for part, cost in parts:
        pieces.append(part.pieces)
        occurrence_of_piece.append(part.occurrence_of_piece + len(occurrences))
        occurrences.append(part.occurrences)
        total_cost += cost
    return Collected(pieces.finish(), occurrence_of_piece.finish(), occurrences.finish()), total_cost


def _surplus_in_steps(run: BlamedRun, loop: Loop, numbers: Array) -> Array:
    """Return where in their steps the hosts lose time, by comparing the stretches between launches of NCCL."""
    pieces = run.timeline.pieces(numbers)
    step = loop.step_on_host_at(pieces.rank, pieces.start)
    launches = _nccl_launches_before(run, pieces)
    rank_step = group_ids(pieces.gpu_name, pieces.rank, step)
    launches_before_step = group_min(rank_step, launches, group_count(rank_step), len(run.nccl_launches))
    launches_in_step = launches - launches_before_step[rank_step]
    stretch = group_ids(pieces.gpu_name, step, launches_in_step)
    stretch_on_rank = group_ids(stretch, pieces.rank)
    time = group_sum(stretch_on_rank, pieces.duration, 0)[stretch_on_rank]
    fastest = group_min(stretch, time, group_count(stretch), np.inf)[stretch]
    return pieces.duration * (1 - fastest / np.maximum(time, 1)).clip(0, 1)


def _nccl_launches_before(run: BlamedRun, pieces: Pieces) -> Array:
    """Count for each piece the launches of NCCL's kernels that precede it on the flat axis."""
    return count_up_to(run.nccl_launches, run.timeline.axis.at(pieces.rank, pieces.start))


def _is_in_loop(run: BlamedRun, numbers: Array) -> Array:
    """Return whether each piece belongs to the main loop. An operation belongs to the step that launched it."""
    if run.loop is None:
        return np.zeros(len(numbers), bool)
    timeline = run.timeline
    pieces = timeline.pieces(numbers)
    op = numbers - len(timeline.segments)
    # A step ends with a launch, which is still its own.
    time = np.where(op >= 0, pick(run.trace.events.gpu_ops.launch, pick(timeline.gpu_ops, op)) - 1, pieces.start)
    step = run.loop.step_on_host_at(pieces.rank, time)
    return (step >= 0) & (step < run.loop.steps)


def _join_pieces(run: BlamedRun, numbers: Array, by_range: bool, by_training_step: bool = False) -> Collected:
    """Join pieces into occurrences. The pieces are all of the host, or all of the GPU."""
    pieces = run.timeline.pieces(numbers)
    cost = run.delay_costs.blamed.cost_of(numbers)
    are_kernels = len(pieces) > 0 and pieces.gpu_name[0] >= 0
    keys = [pieces.gpu_name, pieces.rank]
    if by_training_step and run.loop:
        # Every rank has each step, whereas the work between two launches can vanish in a wait.
        keys.append(run.loop.step_on_host_at(pieces.rank, pieces.start))
    else:
        keys.append(pieces.step)
        if len(run.nccl_launches) and not are_kernels:
            keys.append(_nccl_launches_before(run, pieces))
        if by_range:
            keys.append(pieces.range)
    if are_kernels:
        keys.append(np.arange(len(pieces)))
    else:
        # Time that a rank lost to other processes, or spent in untraced MPI calls, is no part of its work.
        not_working_ns = run.not_working.during(pieces.rank, pieces.start, pieces.duration)
        pieces = pieces.but(duration=pieces.duration - not_working_ns)
    occurrence = group_ids(*keys)
    count = group_count(occurrence)

    if count == len(pieces) and is_sorted(occurrence):
        first_pieces = pieces
        duration = pieces.duration
    else:
        first_rows = -group_max(occurrence, -np.arange(len(pieces)), count, -len(pieces))
        first_pieces = pieces[first_rows]
        duration = group_sum(occurrence, pieces.duration, count)
        cost = group_sum(occurrence, cost, count)
    occurrences = Occurrences.of(
        rank=first_pieces.rank,
        gpu_name=first_pieces.gpu_name,
        step=first_pieces.step,
        start=first_pieces.start,
        duration=duration,
        cost=cost,
    )
    return Collected(numbers, occurrence, occurrences)
