"""Explain the time in which a training job's GPUs idle for their hosts, by the parts of its step."""

from collections.abc import Iterator

import numpy as np

from mpiprof.analysis.code.busiest_line import busiest_line
from mpiprof.analysis.gpu.gpu_costs import Cost, ExplainedCost, GpuCosts, TrainingLoop, time_text
from mpiprof.analysis.gpu.gpu_time import Use
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.analysis.training import advice
from mpiprof.analysis.training.host_parts import PARTS, number_of
from mpiprof.columnar.arrays import containing, covered, distinct, group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.code import Code, code_text
from mpiprof.results.gpu import GpuFindingKind
from mpiprof.results.training import PLACES, StepPart


def host_work(costs: GpuCosts, training: TrainingLoop) -> Iterator[ExplainedCost]:
    """Find the parts of the step in which the host works while its GPU idles."""
    gaps = costs.time.intervals(costs.time.use == Use.HOST)
    idle_ns = np.array([_idle_by_part(costs, training, rank, *gaps) for rank in range(costs.trace.size)])
    for number, part in enumerate(PARTS):
        cost = costs.notable(idle_ns[:, number])
        if cost is None:
            continue
        code = _line_in_gaps(costs, training, cost, part, *gaps)
        per_step = time_text(cost.total_ns / cost.ranks.sum() / training.steps)
        yield ExplainedCost(
            GpuFindingKind.IDLE_GAPS,
            cost,
            evidence=f"The GPU idles for {per_step} of the mean step while the host is in {_place_text(part, code)}.",
            fix=advice.for_part(part, training.parts.loader_has_workers),
            where=code.function if code and part is StepPart.OTHER else part.value,
        )


def _place_text(part: StepPart, code: Code | None) -> str:
    """Name a part of the step and a line, as far as they are known, to follow "in"."""
    places = []
    if part in PLACES:
        places.append(PLACES[part])
    if code:
        places.append(code_text(code))
    return ", in ".join(places) or "code outside the model"


def _idle_by_part(costs: GpuCosts, training: TrainingLoop, rank: int, starts: Array, ends: Array) -> Array:
    """Return how much of some intervals on the flat axis a rank's host spends in each part."""
    span = costs.timeline.axis.span
    parts = training.parts.of_rank(rank)
    cuts = distinct(np.append(parts.changes(), [0, span - 1]).clip(0, span - 1))
    idle_ns = covered(starts, ends, rank * span + cuts[:-1], rank * span + cuts[1:])
    return group_sum(parts.at(cuts[:-1]), idle_ns, len(PARTS))


def _line_in_gaps(
    costs: GpuCosts, training: TrainingLoop, cost: Cost, part: StepPart, starts: Array, ends: Array
) -> Code | None:
    """Return the line that holds much of a part's time in the gaps, if one does."""
    paths = []
    times = []
    for rank in np.flatnonzero(cost.ranks).tolist():
        parts = training.parts.of_rank(rank)
        samples = parts.samples[parts.at(parts.samples.start) == number_of(part)]
        samples = samples[containing(starts, ends, costs.timeline.axis.at(samples.rank, samples.start)) >= 0]
        paths.append(samples.path)
        times.append(samples.duration)
    line = busiest_line(training.tree, np.concatenate(paths), np.concatenate(times))
    return line.code if line and line.share >= thresholds.MIN_HOST_ACTIVITY_SHARE else None
