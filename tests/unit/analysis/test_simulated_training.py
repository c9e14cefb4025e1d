"""Training jobs with a GPU for each rank, which one shared GPU cannot show."""

import dataclasses
import random

import pytest

from mpiprof.reports.answer import headline
from mpiprof.trace.events import Events
from tests.helpers.answers import top_cause
from tests.simulated_runs import result_of
from tests.simulation import patterns
from tests.simulation.training import MS, Job

WITH_AND_WITHOUT_RANGES = pytest.mark.parametrize("has_ranges", [False, True])


def merged(job, region=None):
    traces, _ = job.run()
    return result_of(traces, region=region).to_dict()


def gain_of_mending(job, **mended):
    """Return what the job really saves in the steps after its first, which is no part of the loop."""
    saved_s = job.run()[1] - dataclasses.replace(job, **mended).run()[1]
    return saved_s * (job.steps - 1) / job.steps


def on_rank(late_rank, value, usual):
    return lambda rank, step: value if rank == late_rank else usual


@pytest.mark.parametrize("shape", [{}, {"sharded": True}, {"micro_batches": 4}, {"synchronises": False}])
@WITH_AND_WITHOUT_RANGES
def test_a_step_is_the_optimizers_and_not_a_layer_or_a_micro_batch(shape, has_ranges):
    result = merged(Job(steps=8, has_ranges=has_ranges, **shape))
    assert (result["verdict"], result["main_loop"]["iterations"]) == ("balanced", 7)


@WITH_AND_WITHOUT_RANGES
def test_the_parts_of_a_step(has_ranges):
    step = merged(Job(has_ranges=has_ranges))["training"]["per_rank"][0]
    assert step["forward_s"] == pytest.approx(18 * 0.0004, rel=0.03)
    assert step["backward_s"] == pytest.approx(18 * 0.0004, rel=0.03)
    assert step["optimizer_s"] == pytest.approx(0.0004, rel=0.1)
    # Without ranges or samples, nothing says that the host's time is input.
    assert step["input_s" if has_ranges else "other_s"] == pytest.approx(0.002, rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_an_even_job_blames_nobody(seed):
    job = Job(seed=seed, ranks=[2, 4, 8][seed % 3], noise=0.2, sharded=seed % 2 == 0, has_ranges=seed > 2)
    assert merged(job)["causes"] == []


def test_a_delay_behind_the_kernels_costs_nothing():
    assert merged(Job(synchronises=False, input_ms=on_rank(1, 12, 2)))["verdict"] == "balanced"


@pytest.mark.parametrize("shape", [{"synchronises": False}, {"micro_batches": 4}])
def test_a_partly_hidden_delay_gains_only_its_exposed_part(shape):
    job = Job(input_ms=on_rank(1, 20, 2), **shape)
    cause = top_cause(merged(job))
    assert cause["ranks"] == [1]
    assert cause["predicted_gain_s"] == pytest.approx(gain_of_mending(job, input_ms=Job.input_ms), rel=0.1)
    assert cause["predicted_gain_s"] < 0.6 * (cause["time_s"] - cause["others_s"])


@WITH_AND_WITHOUT_RANGES
def test_a_slow_gpu_is_one_cause(has_ranges):
    job = Job(gpu_slowdown=on_rank(3, 1.2, 1), has_ranges=has_ranges)
    result = merged(job)
    (cause,) = result["causes"]
    assert (cause["ranks"], cause["thread_blocks_ratio"]) == ([3], 1)
    assert cause["time_s"] / cause["others_s"] == pytest.approx(1.2, rel=0.02)
    assert cause["predicted_gain_s"] == pytest.approx(gain_of_mending(job, gpu_slowdown=Job.gpu_slowdown), rel=0.1)
    assert "points to a slow GPU" in headline(result)[0]


@WITH_AND_WITHOUT_RANGES
def test_a_larger_batch_is_told_from_a_slow_gpu(has_ranges):
    job = Job(data=on_rank(3, 1.5, 1), has_ranges=has_ranges)
    (cause,) = merged(job)["causes"]
    assert (cause["ranks"], cause["thread_blocks_ratio"], cause["remedy"]) == ([3], 1.5, "rebalance")
    assert cause["rebalanced_gain_s"] == pytest.approx(gain_of_mending(job, data=lambda *_: 1.125), rel=0.1)
    assert "batches of the same size" in cause["advice"]
    assert "pipeline" not in cause["advice"]


def test_more_thread_blocks_on_a_rank_that_sends_tensors_may_be_more_layers():
    job = Job(steps=8, data=on_rank(3, 1.5, 1), after_each_step=patterns.nccl_halo)
    assert "move layers" in top_cause(merged(job))["advice"]


@WITH_AND_WITHOUT_RANGES
def test_batches_of_random_sizes_are_a_cause_and_not_noise(has_ranges):
    def size(rank, step):
        return random.Random(100 * rank + step).uniform(0.5, 1.5)

    job = Job(data=size, has_ranges=has_ranges)
    (cause,) = merged(job)["causes"]
    assert (cause["ranks"], cause["pattern"], cause["on_gpu"]) == ([0, 1, 2, 3], "moving", True)
    even_gain_s = gain_of_mending(job, data=lambda _, step: sum(size(rank, step) for rank in range(4)) / 4)
    assert cause["rebalanced_gain_s"] == pytest.approx(even_gain_s, rel=0.15)


@pytest.mark.parametrize("ranks", [2, 8])
def test_a_pause_that_moves_from_rank_to_rank_points_to_the_garbage_collector(ranks):
    cause = top_cause(merged(Job(ranks=ranks, steps=19, input_ms=lambda rank, step: 60 if step % 9 == rank + 1 else 2)))
    assert (cause["ranks"], cause["pattern"]) == (list(range(ranks)), "moving")
    assert "garbage collector" in cause["advice"]


@pytest.mark.parametrize("when", ["before", "after"])
@WITH_AND_WITHOUT_RANGES
def test_a_simulation_that_also_trains_a_model_is_judged_by_its_time_steps(when, has_ranges):
    def simulation(rank):
        for _ in range(100):
            rank.work((60 if rank.number == 1 else 40) * MS)
            yield from patterns.allreduce(rank)

    result = merged(Job(steps=4, has_ranges=has_ranges, **{when: simulation}))
    assert result["training"] is None
    assert result["main_loop"]["iterations"] == pytest.approx(100, abs=1)
    assert top_cause(result)["ranks"] == [1]


def test_the_steps_that_warm_up_a_cuda_graph_are_not_the_loop():
    def replays(rank):
        for _ in range(100):
            rank.work((20 if rank.number == 1 else 2) * MS)
            for _ in range(10):
                rank.launch("gemm", MS)
            yield from patterns.nccl_without_sync(rank)
            yield from rank.synchronize()

    result = merged(Job(steps=3, after=replays))
    assert result["main_loop"]["iterations"] >= 100
    assert top_cause(result)["ranks"] == [1]


def test_a_halo_exchange_between_the_steps_is_no_pipeline():
    training = merged(Job(steps=6, after_each_step=patterns.large_halo_then_allreduce))["training"]
    assert training["parallelism"] == "data"


@WITH_AND_WITHOUT_RANGES
def test_the_layers_of_two_steps_are_no_loop(has_ranges):
    assert merged(Job(steps=2, input_ms=on_rank(2, 20, 2), has_ranges=has_ranges))["main_loop"] is None


@pytest.mark.parametrize("synchronises", [False, True])
@WITH_AND_WITHOUT_RANGES
def test_choosing_the_main_loop_keeps_all_its_steps(synchronises, has_ranges):
    job = Job(steps=8, input_ms=on_rank(2, 30, 2), synchronises=synchronises, has_ranges=has_ranges)
    result = merged(job, region="main-loop")
    assert result["main_loop"]["iterations"] == 7
    assert top_cause(result)["ranks"] == [2]


def test_a_part_of_each_step_gets_no_table_of_whole_steps():
    assert merged(Job(steps=8, has_ranges=True), region="Optimizer.step#AdamW.step")["training"] is None


def test_a_rank_without_events_is_not_the_most_useful():
    traces, _ = Job(steps=8).run()
    traces[0] = dataclasses.replace(traces[0], events=Events())
    assert result_of(traces).to_dict()["efficiency"]["load_balance"] == pytest.approx(3 / 4, abs=0.02)
