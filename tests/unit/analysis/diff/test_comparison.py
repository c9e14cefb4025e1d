"""Comparing runs, and failing a CI job on the result."""

import dataclasses
import random

import pytest

import mpiprof as api
from mpiprof.results.gates import parse_conditions
from mpiprof.results.merge_gates import MERGE_RULES
from tests.helpers.comparisons import changed, diff_of_repeats, failed, loop, printed
from tests.simulated_runs import result_of, run_program
from tests.simulation import patterns
from tests.simulation.cases import Case, random_case


def run(case, fixed=False):
    """Return the result of a simulated case. `fixed` takes its fault out."""
    return result_of(case.simulate(fixed)[0].processes(case.per_host, case.clocks))


@pytest.mark.parametrize("case", [case for case in map(random_case, range(40)) if case.size <= 6][:10])
def test_the_same_program_twice_has_not_changed(case):
    comparison = api.diff(run(case), run(dataclasses.replace(case, seed=case.seed + 1000)))
    assert comparison.verdict == "within-noise"
    assert changed(comparison) == {}


@pytest.mark.parametrize("fault", ["steady", "every fifth", "moving"])
@pytest.mark.parametrize("pattern", [patterns.allreduce, patterns.nccl_without_sync])
def test_a_fix_is_found_and_set_beside_its_prediction(fault, pattern):
    case = Case(pattern=pattern, fault=fault, iterations=50, noise=0.5e6)
    before = run(case)
    after = run(dataclasses.replace(case, seed=1), fixed=True)
    comparison = api.diff(before, after)
    assert comparison.verdict == "faster"
    assert changed(comparison)["solve_kernel" if case.on_gpu else "solve"] == "faster"
    assert not {"assemble", "update", "update_kernel"} & set(changed(comparison))
    (prediction,) = comparison.predictions.itertuples()
    assert prediction.achieved_gain_s == pytest.approx(0.25, rel=0.05)
    assert prediction.wait_caused_in_b_s == 0
    assert prediction.predicted_gain_s == pytest.approx(prediction.achieved_gain_s, rel=0.1)
    assert not failed(comparison, "slower", "region-slower", "operation-slower", "efficiency-drop", "new-cause")
    worse = api.diff(after, before)
    assert len(failed(worse, "slower=40%", "operation-slower", "new-cause")) == 3
    assert not failed(worse, "slower=60%")


def test_a_cause_is_new_if_a_had_only_a_trace_of_it():
    slight, same, large = (run(Case(excess=excess)) for excess in (0.4e6, 4e6, 5e6))
    assert slight.minor_causes
    assert failed(api.diff(slight, large), "new-cause")
    assert not failed(api.diff(same, large), "new-cause")


def test_one_change_counts_on_a_quiet_machine_and_not_on_a_noisy_one():
    chance = random.Random(1)
    for scatter, verdict in ((0.01, "slower"), (0.15, "within-noise")):
        a, b = (loop([mean * chance.lognormvariate(0, scatter) for _ in range(200)]) for mean in (10e6, 11.5e6))
        assert api.diff(a, b).verdict == verdict
        assert api.diff(a, b, noise=0.2).verdict == "within-noise"


def test_the_scatter_of_a_short_run_does_not_hide_a_large_gain():
    chance = random.Random(0)
    steady = loop([80e6] * 20)
    short = loop([chance.choice([1e6, 10e6, 10e6]) for _ in range(20)])
    assert (api.diff(steady, short).verdict, api.diff(short, steady).verdict) == ("faster", "slower")
    assert "which could hide a large one" in printed(api.diff(short, loop([7e6] * 20)))


def test_a_pattern_of_both_runs_is_no_noise_but_one_stall_is():
    growing = [1e6 * (1 + step) for step in range(40)]
    assert api.diff(loop(growing), loop([1.2 * length for length in growing])).verdict == "slower"
    assert api.diff(loop([2e6] * 40), loop([2e6] * 20 + [60e6] + [2e6] * 19)).verdict == "within-noise"
    assert api.diff(loop([2e6] * 40), loop([2e6] * 20 + [5e9] + [2e6] * 19)).verdict == "slower"


@pytest.mark.parametrize("slow", [range(50, 100), range(70, 100), range(33, 48), range(12)])
def test_a_change_in_one_phase_counts_unless_the_iterations_scatter(slow):
    chance = random.Random(1)

    def with_phase(factor, scatter):
        """Return a run in which the `slow` iterations take `factor` times as long."""
        lengths = [10e6 * factor if step in slow else 10e6 for step in range(100)]
        return loop([length * chance.lognormvariate(0, scatter) for length in lengths])

    a = with_phase(1, 0.02)
    b = with_phase(3, 0.02)
    there = api.diff(a, b).to_dict()
    back = api.diff(b, a).to_dict()
    assert (there["verdict"], back["verdict"]) == ("slower", "faster")
    assert there["regions"][0]["verdict"] == "slower"
    assert there["elapsed"]["noise_s"] == pytest.approx(back["elapsed"]["noise_s"])
    assert api.diff(with_phase(1, 0.3), with_phase(2, 0.3)).verdict == "within-noise"


def test_a_large_change_within_the_noise_passes_no_gate():
    steady = loop([20e6] * 40)
    stalled = loop([20e6] * 20 + [1e9] + [20e6] * 19)
    comparison = api.diff(steady, stalled)
    assert printed(comparison).startswith("Undecided: B takes 1.78 s")
    assert ["cannot be checked" in text for text in failed(comparison, "slower=10%", "region-slower")] == [True] * 2
    assert not failed(comparison, "slower=200%", "operation-slower")
    assert not failed(api.diff(stalled, steady), "slower")
    assert not failed(api.diff(steady, stalled, noise=0.6), "slower")


def test_fewer_iterations_are_pointed_out():
    comparison = api.diff(loop([5e6] * 60), loop([5e6] * 25))
    assert "A has 60 steps and B 25" in comparison.warnings[-1]
    assert comparison.to_dict()["per_iteration"]["verdict"] == "within-noise"


def test_a_range_that_no_longer_fills_its_iterations_marks_as_many():
    def with_rest(rest):
        def program(rank):
            for _ in range(20):
                with rank.range("step"):
                    rank.work(5e6)
                rank.work(rest)
                yield from patterns.allreduce(rank)

        return run_program(2, program)

    assert "steps and B" not in str(api.diff(with_rest(0), with_rest(3e6)).warnings)


def test_without_iterations_only_a_large_change_counts():
    assert [api.diff(loop([1e9]), loop([length])).verdict for length in (1.3e9, 4e9)] == ["within-noise", "slower"]


def test_different_rank_counts_give_the_scaling():
    small = loop([8e6] * 20, size=2)
    large = loop([2.5e6] * 20, size=8)
    for comparison, speed_up in ((api.diff(small, large), 3.2), (api.diff(large, small), 1 / 3.2)):
        scaling = comparison.to_dict()["scaling"]
        assert (scaling["speed_up"], scaling["strong_efficiency"]) == pytest.approx((speed_up, 0.8), rel=0.01)
        assert failed(comparison, "strong-scaling-below=85%")
        assert not failed(comparison, "strong-scaling-below=75%")
    assert "From 2 to 8 ranks the speed-up is 3.19. Scaling efficiency: 80% if" in printed(api.diff(large, small))
    assert "cannot be checked" in failed(api.diff(small, small), "weak-scaling-below=1%")[0]


def test_repeats_measure_what_one_run_cannot_show():
    """Each run is steady, but at a speed of its own."""

    def runs(*iteration_ms):
        return [loop([length * 1e6] * 8) for length in iteration_ms]

    a = runs(10, 12, 11, 9.5)
    same = runs(12, 10, 11.5, 10.5)
    slower = runs(15, 16, 14.5, 15.5)
    assert api.diff(a[0], same[0]).verdict == "slower"
    assert diff_of_repeats(a, same).verdict == "within-noise"
    assert changed(diff_of_repeats(a, slower)) == {"step": "slower"}


def test_a_run_that_died_is_not_faster_and_passes_no_gate(recording):
    died = api.merge(recording("cpu-aborted"))
    comparison = api.diff(recording("cpu-waitall"), died)
    assert comparison.verdict == "unknown"
    assert set(changed(comparison).values()) == {"unknown"}
    assert "cannot be checked" in failed(comparison, "slower")[0]
    assert len(failed(died, "partial", "elapsed-above=60min", "imbalanced", "wait-above=100%")) == 4


def test_the_limits_of_merge():
    result = run(Case())  # 300 ms, of which the mean rank waits for a quarter
    met = "imbalanced,wait-above=20%,efficiency-below=80%,load-balance-below=80%,elapsed-above=250ms,transfer-above=0%"
    assert len(failed(result, met)) == 6
    assert not failed(
        result, "transfer-bound", "partial", "wait-above=30%", "efficiency-below=70%", "elapsed-above=.4s"
    )


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("wait-above", "wait-above=10%"),
        ("wait-above=0.1", "unit"),
        ("elapsed-above=5%", "2.5s"),
        ("imbalance", "Did you mean 'imbalanced'"),
        ("partial=1", "no limit"),
        ("wait-above=nan%", "unit"),
    ],
)
def test_a_wrong_condition_is_explained(text, advice):
    with pytest.raises(api.MpiprofError, match=advice):
        parse_conditions([text], MERGE_RULES)


def test_a_program_that_failed_after_finalizing_is_not_faster(recording):
    folder = recording("format-1")
    whole = api.merge(folder)
    with (folder / "logs/rank.0.status").open("a") as status:
        status.write("program=1\n")
    assert "the program failed on rank 0" in api.diff(whole, folder).to_dict()["reason"]
    assert "cannot be checked" in failed(api.merge(folder), "elapsed-above=60min")[0]


def test_runs_of_ncu_and_of_the_sanitizer(recording):
    ncu = recording("ncu")
    sanitizer = recording("sanitizer")
    tuned = api.diff(ncu / "jacobi-uncoalesced", ncu / "jacobi-tuned")
    assert tuned.verdict == "faster"
    assert "and is memory-bound" in printed(tuned)
    assert failed(api.diff(ncu / "jacobi-tuned", ncu / "jacobi-uncoalesced"), "kernel-slower=50%")
    mended = api.diff(sanitizer / "memcheck-bad-write", sanitizer / "memcheck-clean")
    assert mended.verdict == "better"
    assert "Gone: Invalid __global__ write" in printed(mended)
    assert failed(api.diff(sanitizer / "memcheck-clean", sanitizer / "memcheck-bad-write"), "new-finding")
    with pytest.raises(api.MpiprofError, match="same --tool"):
        api.diff(ncu / "jacobi-tuned", sanitizer / "memcheck-clean")
