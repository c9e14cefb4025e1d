"""Compare the timelines of two single runs, with the noise estimated from the steps of their main loops."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.diff import noise
from mpiprof.analysis.diff.batched_run import BatchedPart, BatchedRun
from mpiprof.analysis.diff.changes import (
    NS_PER_S,
    ONE_NS_IN_S,
    Changes,
    as_table,
    efficiencies_of,
    efficiency_change,
    time_change,
    with_function_means,
    with_wait_and_transfer,
)
from mpiprof.analysis.diff.likeness import is_same_step_count, off_core_share, step_count_warnings
from mpiprof.analysis.loop.main_loop import Loop
from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.analysis.thresholds.imbalance import NOTABLE_OFF_CORE_SHARE
from mpiprof.results.changes import EfficiencyChange, IterationChange, PartChange, StepTimes, TimeChange
from mpiprof.results.timeline import TimelineSummary

log = logging.getLogger(__name__)

_MOST_STEP_POINTS = 1000
_NO_LOOP = (
    "No main loop was found in {runs} to measure the noise by, so only a large change is called one. "
    "Put an NVTX range around each step, or use --repeats."
)


@dataclass(frozen=True)
class _LoopComparison:
    """What the main loops of two runs show. Without loops, there are no batches."""

    shift: float  # the share by which the runs can differ as a whole
    warnings: list[str]
    a_batches: noise.IterationBatches | None = None
    b_batches: noise.IterationBatches | None = None
    per_iteration: IterationChange | None = None
    step_times: tuple[StepTimes, StepTimes] | None = None


def compare_timelines(
    summaries: tuple[TimelineSummary, TimelineSummary],
    analysed_traces: tuple[AnalysedTrace, AnalysedTrace],
    least_noise: float,
) -> Changes:
    """Set the times of run B beside those of run A. No change below the share `least_noise` counts."""
    a_summary, b_summary = summaries
    a_analysed, b_analysed = analysed_traces
    lost_cores, warnings = _compare_lost_cores(a_summary, b_summary)
    loops = _compare_loops(a_analysed.loop, b_analysed.loop, lost_cores, least_noise)
    a = BatchedRun(a_summary, a_analysed, loops.a_batches)
    b = BatchedRun(b_summary, b_analysed, loops.b_batches)

    a_elapsed = a.elapsed()
    b_elapsed = b.elapsed()
    elapsed_noise_s = noise.noise_between(a_elapsed, b_elapsed, loops.shift)
    elapsed = time_change(a_summary.elapsed_s, b_summary.elapsed_s, elapsed_noise_s)
    start_up_noise_s = thresholds.ONE_OFF_NOISE_SHARE * max(a_elapsed.one_off_s, b_elapsed.one_off_s)
    least_change_s = thresholds.MIN_CHANGE_SHARE * elapsed.longer_s
    whole_run_shift_s = loops.shift * min(a_summary.elapsed_s, b_summary.elapsed_s)

    def table(a_parts: dict[str, BatchedPart], b_parts: dict[str, BatchedPart]) -> list[PartChange]:
        rows = []
        for name in a_parts | b_parts:
            in_a = a_parts.get(name, a.absent_part)
            in_b = b_parts.get(name, b.absent_part)
            noise_s = max(noise.noise_between(in_a.batched, in_b.batched, loops.shift), least_change_s)
            if in_a.sampling_error_s or in_b.sampling_error_s:
                noise_s = max(noise_s, _noise_of_function(in_a, in_b, start_up_noise_s))
            if in_a.holds_waiting or in_b.holds_waiting:
                noise_s = max(noise_s, whole_run_shift_s)
            rows.append(PartChange(name, time_change(in_a.seconds, in_b.seconds, noise_s)))
        return as_table(rows, traced_in_both=bool(a_parts and b_parts))

    return Changes(
        verdict=elapsed.verdict,
        elapsed=elapsed,
        per_iteration=loops.per_iteration,
        step_times=loops.step_times,
        functions=with_function_means(table(a.functions(), b.functions()), [a_summary], [b_summary]),
        regions=table(a.regions(), b.regions()),
        kernels=table(a.kernels(), b.kernels()),
        operations=with_wait_and_transfer(table(a.operations(), b.operations()), [a_summary], [b_summary]),
        efficiency=_efficiency_changes(a_summary, b_summary, elapsed),
        warnings=warnings + loops.warnings,
    )


def _noise_of_function(a: BatchedPart, b: BatchedPart, start_up_noise_s: float) -> float:
    """Return the noise that a function has beyond that of any other part."""
    sampling_noise_s = thresholds.SAMPLING_SIGMAS * math.hypot(a.sampling_error_s, b.sampling_error_s)
    # The start-up's noise comes from a cold cache or a late rank, and can all fall into one small function.
    one_off_s = max(a.batched.one_off_s, b.batched.one_off_s)
    return max(sampling_noise_s, min(one_off_s, start_up_noise_s))


def _compare_lost_cores(a: TimelineSummary, b: TimelineSummary) -> tuple[float, list[str]]:
    """Return the share of the longer run that other processes can explain, and a warning if that is notable."""
    label, longer, shorter = ("A", a, b) if a.elapsed_s > b.elapsed_s else ("B", b, a)
    shift = noise.shift_by_lost_cores(off_core_share(longer), off_core_share(shorter))
    if shift < NOTABLE_OFF_CORE_SHARE:
        return shift, []
    return shift, [
        f"In {label}, other processes kept a rank off its core for {off_core_share(longer):.0%} of the time, against "
        f"{off_core_share(shorter):.0%} in the other run. That counts as noise, so run both on idle cores."
    ]


def _compare_loops(a_loop: Loop | None, b_loop: Loop | None, lost_cores: float, least_noise: float) -> _LoopComparison:
    """Find the shift, the batches and the change in one step. `lost_cores` is a shift that is known already."""
    if a_loop is None or b_loop is None:
        runs = "A" if b_loop else "B" if a_loop else "either run"
        shift = max(noise.combined(thresholds.SHIFT_WITHOUT_ITERATIONS_SHARE, lost_cores), least_noise)
        return _LoopComparison(shift, [_NO_LOOP.format(runs=runs)])

    a, b = noise.matched_steps(a_loop, b_loop) if is_same_step_count(a_loop.steps, b_loop.steps) else (a_loop, b_loop)
    phase_edges = noise.phase_edges_of(a, b)
    shift = max(noise.combined(noise.possible_shift(a, b, phase_edges), lost_cores), least_noise)
    a_batches, b_batches = noise.batches_of(a, b, phase_edges)
    log.debug("Phases begin at steps %s, and a whole run may shift by %.1f%%", phase_edges[:-1], 100 * shift)

    noise_s = noise.noise_between(_batched_mean_step(a, a_batches), _batched_mean_step(b, b_batches), shift)
    time = time_change(_mean_step_s(a), _mean_step_s(b), noise_s)
    return _LoopComparison(
        shift=shift,
        warnings=step_count_warnings([a_loop.steps], [b_loop.steps]),
        a_batches=a_batches,
        b_batches=b_batches,
        per_iteration=IterationChange(a_loop.steps, b_loop.steps, time),
        step_times=(_step_times(a_loop), _step_times(b_loop)),
    )


def _mean_step_s(loop: Loop) -> float:
    return loop.length / loop.steps / NS_PER_S


def _batched_mean_step(loop: Loop, batches: noise.IterationBatches) -> noise.BatchedTime:
    """Share out the mean step's length among the batches, as the whole loop's length is."""
    return batches.split(_mean_step_s(loop), loop.edges[:1], loop.edges[-1:])


def _step_times(loop: Loop) -> StepTimes:
    bounds = np.append(np.arange(0, loop.steps, math.ceil(loop.steps / _MOST_STEP_POINTS)), loop.steps)
    lengths_s = np.diff(loop.edges[bounds]) / np.diff(bounds) / NS_PER_S
    return StepTimes(bounds[:-1].tolist(), lengths_s.tolist())


def _efficiency_changes(a: TimelineSummary, b: TimelineSummary, elapsed: TimeChange) -> list[EfficiencyChange]:
    """Judge the efficiencies that both runs have."""
    # An efficiency is a ratio of times, so it is about as uncertain as the run's length.
    noise_share = min(elapsed.noise_s / max(elapsed.longer_s, ONE_NS_IN_S), 1)
    in_a = efficiencies_of(a)
    in_b = efficiencies_of(b)
    return [
        efficiency_change(name, in_a[name], in_b[name], noise_share * max(in_a[name], in_b[name]))
        for name in in_a
        if name in in_b
    ]
