"""Real training jobs on one GPU, whose faults are known. tests/fixtures/README.md says what each holds."""

import pytest

import mpiprof
from mpiprof.reports.answer import headline
from tests.helpers.answers import top_cause

PARTS = ("input_s", "forward_s", "backward_s", "optimizer_s", "other_s", "wait_s", "transfer_s")


@pytest.fixture
def merged(recording):
    return lambda name: mpiprof.merge(recording(f"train-{name}")).to_dict()


@pytest.mark.parametrize(
    ("name", "steps", "ranks", "part", "function", "advice"),
    [
        ("loader", 6, [2], "input", "decode", "num_workers"),
        ("fsdp", 4, [1], "input", "decode", "num_workers"),
        ("tensor", 5, [3], "input", "decode", "num_workers"),
        ("pipeline", 6, [2], "forward", "decode", None),
        ("checkpoint", 7, [0], "checkpoint", "save_checkpoint", "async_save"),
        ("gc", 10, [0, 1, 2, 3], "garbage collection", "garbage collection", "gc.disable()"),
        ("logging", 3, [0], None, "log_metrics", ".item()"),
    ],
)
def test_each_fault_is_the_only_cause(merged, name, steps, ranks, part, function, advice):
    result = merged(name)
    (cause,) = result["causes"]
    assert result["main_loop"]["iterations"] == steps
    assert (cause["ranks"], cause["step_part"], cause["code"]["function"]) == (ranks, part, function)
    assert advice in cause["advice"] if advice else cause["advice"] is None
    for step in result["training"]["per_rank"]:
        assert sum(step[key] for key in PARTS) == pytest.approx(result["training"]["step_s"])


def test_the_answer_for_a_slow_loader(merged):
    result = merged("loader")
    first, second, *_ = headline(result)[0].splitlines()
    # Each of a batch's 16 samples takes 8 ms.
    assert first == "Rank 2 is late in the data loader: decode (train.py:27) takes 130 ms of each 155 ms step."
    assert second == "The other GPUs wait for it in ncclAllReduce."
    # The same job took 90 ms for a step once its loader was mended.
    assert top_cause(result)["predicted_gain_s"] / 6 == pytest.approx(0.155 - 0.090, rel=0.15)
    assert result["efficiency"]["load_balance"] < 0.5
    assert max(result["training"]["per_rank"], key=lambda step: step["input_s"])["rank"] == 2


@pytest.mark.parametrize(
    ("name", "parallelism", "advice"),
    [("loader", "data", "bucket_cap_mb"), ("fsdp", "sharded", "shard each block"), ("pipeline", "pipeline", None)],
)
def test_the_advice_on_communication_follows_the_parallelism(merged, name, parallelism, advice):
    result = merged(name)
    assert result["training"]["parallelism"] == parallelism
    fixes = " ".join(finding["fix"] for finding in result["gpu"]["findings"])
    assert "edges" not in fixes
    assert advice is None or advice in fixes


def test_a_capture_that_ends_with_the_hosts_ahead_still_gets_its_gain(merged):
    result = merged("tensor")
    assert top_cause(result)["predicted_gain_s"] > 0.6 * result["main_loop"]["elapsed_s"]


def test_slow_input_on_all_ranks_is_a_finding_and_no_straggler(merged):
    result = merged("all-slow")
    finding = result["gpu"]["findings"][0]
    assert result["causes"] == []
    assert (finding["ranks"], finding["where"]) == ([0, 1, 2, 3], "input")
    assert "in the data loader, in decode (train.py:27)" in finding["evidence"]


def test_round_trips_on_a_shared_gpu_are_counted_and_get_no_gain(merged):
    result = merged("logging")
    read_backs = result["training"]["read_backs"]
    assert (read_backs["ranks"], read_backs["per_step"]) == ([0], 30)  # 29 parameters and the loss
    assert read_backs["code"]["function"] == "log_metrics"
    assert top_cause(result)["predicted_gain_s"] is None


def test_the_text_has_the_table_of_steps(mpiprof, recording):
    printed = mpiprof("merge", recording("train-checkpoint")).stdout
    assert "rank input forward backward optimizer other wait transfer" in " ".join(printed.split())
    assert "Efficiency of the loop" in printed


def test_a_trainer_librarys_own_functions_are_named(merged):
    """The script is one call of Transformers' Trainer, which accumulates two micro-batches in each step."""
    result = merged("trainer")
    assert result["main_loop"]["iterations"] == 3
    assert result["training"]["read_backs"]["code"]["module"].startswith("transformers.")
    assert top_cause(result)["code"]["function"] == "tokenize"


def test_a_host_that_waits_for_its_gpu_in_an_os_call_is_not_working(merged):
    """JAX waits on a futex. Rank 1 sleeps for 80 ms in each of 15 steps."""
    cause = top_cause(merged("jax"))
    assert (cause["ranks"], cause["code"]["function"]) == ([1], "prepare")
    assert cause["predicted_gain_s"] == pytest.approx(15 * 0.08, rel=0.1)


def test_choosing_the_main_loop_keeps_its_first_and_last_step(recording):
    assert mpiprof.merge(recording("train-gc"), region="main-loop").to_dict()["main_loop"]["iterations"] == 10


def test_a_span_that_begins_inside_the_waiting_is_not_balanced(recording):
    """The span is half of a step, for most of which three ranks wait in a collective that they launched before it."""
    result = mpiprof.merge(recording("kineto-loader"), from_s=0.81, to_s=0.89).to_dict()
    assert result["verdict"] == "unknown"
    assert "calls that began outside it" in result["reason"]
