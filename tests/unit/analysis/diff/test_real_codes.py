"""What `diff` makes of programs without NVTX ranges, of long start-ups and of captures."""

import random

import pytest

import mpiprof as api
from tests.helpers.comparisons import altered, changed, diff_of_repeats, failed, loop, off_core, printed
from tests.helpers.studies import run_of
from tests.simulated_runs import run_program
from tests.simulation import patterns

MS = 1e6


def shared_out(first_rank_share):
    """Return a run of two ranks that share the work of two functions."""

    def work_ms(size, rank):
        share = first_rank_share if rank == 0 else 1 - first_rank_share
        return {"forces": 24 * share, "lists": 8 * share, "output": 1}

    return run_of(2, work_ms)


def test_a_rebalanced_program_is_compared_by_function_and_with_the_gain_of_even_work():
    before = shared_out(0.75)
    after = shared_out(0.5)
    comparison = api.diff(before, after)
    forces = comparison.to_dict()["functions"][0]
    assert (forces["name"], forces["verdict"]) == ("forces", "faster")
    times_s = [forces[key] for key in ("a_s", "b_s", "a_mean_s", "b_mean_s")]
    assert times_s == pytest.approx([0.36, 0.24, 0.24, 0.24], rel=0.02)
    assert "output" not in changed(comparison)

    text = printed(comparison)
    assert "Both main loops have 20 steps." in text
    assert "the same work is shared more evenly" in text
    assert "In A, rank 0 was late in forces (solver.c:10). B no longer shows that." in text
    assert "Predicted gain of even work: 160 ms. Achieved: 160 ms." in text
    assert "'forces'" in failed(api.diff(after, before), "function-slower=40%")[0]
    assert changed(diff_of_repeats([before] * 3, [after] * 3))["forces"] == "faster"


def test_one_ranks_extra_work_that_has_gone_is_not_called_shared_out():
    before, after = (
        run_of(8, lambda size, rank, ms=ms: {"solve": 10, "load": ms if rank == 2 else 1}) for ms in (20, 1)
    )
    text = printed(api.diff(before, after))
    assert "The largest change is in load" in text
    assert "shared more evenly" not in text
    assert "Predicted gain" in text


def test_a_new_function_is_named():
    before = run_of(2, lambda size, rank: {"solve": 10})
    after = run_of(2, lambda size, rank: {"solve": 10, "log_all": 5})
    assert "log_all, which is new, and takes 100 ms on its slowest rank." in printed(api.diff(before, after))


def after_start_up(start_up_s, step_ms):
    def program(rank):
        rank.work(start_up_s * 1e9)
        yield from rank.collective("MPI_Barrier")
        for _ in range(20):
            rank.work(step_ms * MS)
            yield from patterns.allreduce(rank)

    return run_program(2, program)


def test_a_long_start_up_does_not_hide_a_change_in_the_main_loop():
    slow = after_start_up(7, 100)
    fast = after_start_up(7.2, 40)
    comparison = api.diff(slow, fast)
    assert (comparison.verdict, comparison.to_dict()["basis"]) == ("faster", "main loop")
    assert printed(comparison).startswith("B's main loop is faster: 800 ms against A's 2.00 s")
    assert "B's main loop takes 2.00 s" in failed(api.diff(fast, slow), "slower=100%")[0]


def test_work_that_only_moved_out_of_the_loop_is_no_gain():
    comparison = api.diff(after_start_up(7, 100), after_start_up(8.2, 40))
    assert comparison.verdict == "within-noise"
    assert "B's steps are faster" in printed(comparison)


def test_captures_of_different_lengths_are_judged_by_their_steps():
    def capture(steps, step_ms):
        return altered(loop([step_ms * MS] * steps), "timeline", began_mid_run=True)

    assert api.diff(capture(10, 5), capture(30, 5)).verdict == "within-noise"
    assert not failed(api.diff(capture(10, 5), capture(30, 5)), "slower")
    assert printed(api.diff(capture(10, 5), capture(30, 3))).startswith("B's step is faster")


def test_one_step_more_is_no_other_work_and_keeps_the_pattern_of_both_runs():
    lengths = [(8 if step % 3 == 0 else 2) * MS for step in range(60)]
    comparison = api.diff(loop(lengths), loop([2 * MS, *(0.8 * length for length in lengths)]))
    assert comparison.verdict == "faster"
    assert "same work" not in str(comparison.warnings)


def test_a_disturbed_run_is_not_called_slower():
    quiet = loop([5 * MS] * 40)
    comparison = api.diff(quiet, off_core(loop([10 * MS] * 40), 0.5))
    assert comparison.to_dict()["undecided"]
    assert "In B, other processes kept a rank off its core for 50%" in comparison.warnings[-1]
    assert api.diff(off_core(quiet, 0.5), off_core(loop([10 * MS] * 40), 0.5)).verdict == "slower"


def test_stalls_in_the_faster_run_do_not_hide_its_gain():
    chance = random.Random(2)
    steady = loop([10 * MS * chance.lognormvariate(0, 0.02) for _ in range(200)])
    restless = [6 * MS * chance.choice([1, 1.2, 1.2]) for _ in range(200)]
    restless[50] += 100 * MS
    assert api.diff(steady, loop(restless)).verdict == "faster"


def test_a_trace_of_pytorchs_profiler_is_compared_by_its_steps(recording):
    trace = api.merge(recording("kineto-loader"))
    comparison = api.diff(trace, trace)
    assert comparison.verdict == "within-noise"
    assert comparison.to_dict()["per_iteration"]["a_count"] == trace.to_dict()["main_loop"]["iterations"]
    assert "In A, rank 2 was late in the data loader. In B it causes" in printed(comparison)
