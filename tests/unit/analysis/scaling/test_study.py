"""Scaling studies of simulated programs, whose limits are known."""

import pytest

import mpiprof as api
from tests.helpers.comparisons import altered, loop, off_core
from tests.helpers.studies import amdahl, printed, run_of, study_of
from tests.simulated_runs import run_program
from tests.simulation import patterns

MS = 1e6


def test_replicated_work_is_named_although_every_run_is_balanced():
    study = study_of(amdahl)
    assert study.headline == (
        "Work in setup (solver.c:10) stops the scaling, and 2 ranks is the largest size that keeps 70% efficiency."
    )
    assert list(study.runs["speedup"]) == pytest.approx([1, 40 / 24, 40 / 16, 40 / 12], rel=0.01)
    assert list(study.runs["computation_scalability"]) == pytest.approx([1, 40 / 48, 40 / 64, 40 / 96], rel=0.01)
    assert list(study.runs["load_balance"]) == pytest.approx([1] * 4, abs=0.01)
    (limit,) = study.to_dict()["limits"]
    assert (limit["function"], limit["lost_s"]) == ("setup", pytest.approx(20 * 0.007, rel=0.03))
    assert limit["times_s"] == pytest.approx([0.16] * 4, rel=0.03)
    assert study.to_dict()["extrapolation"] is None
    assert "That work does not shrink with more ranks." in printed(study)


def test_work_that_one_rank_does_is_named_and_not_the_call_in_which_the_others_wait():
    study = study_of(lambda size, rank: {"solve": 32 / size, "write_output": 8 * (rank == 0)})
    assert study.headline.startswith("Uneven work in write_output")
    first = study.to_dict()["limits"][0]
    assert (first["function"], first["late_ranks"]) == ("write_output", [0])
    assert (first["lost_s"], first["wait_s"]) == pytest.approx((0.14, 0.14), rel=0.1)
    assert first["share"] > 0.9
    largest = study.to_dict()["runs"][-1]
    assert (largest["load_balance"], largest["computation_scalability"]) == pytest.approx((5 / 12, 1), abs=0.01)


def test_a_function_is_named_rather_than_the_range_around_it():
    study = study_of(amdahl, in_range="step")
    assert set(study.limits["name"]) == {"setup", "step"}
    assert study.headline.startswith("Work in setup")


def test_without_samples_the_innermost_range_is_named():
    def program(rank):
        for _ in range(10):
            with rank.range("step"):
                with rank.range("setup"):
                    rank.work(8 * MS)
                rank.work(32 * MS / rank.size)
                yield from patterns.allreduce(rank)

    study = api.scaling([run_program(size, program) for size in (1, 4)])
    assert study.headline == "Work in 'setup' stops the scaling, and no size above 1 rank keeps 70% efficiency."
    assert list(study.limits["name"]) == ["setup"]
    assert "there are no samples" in study.warnings[0]


def test_pops_factors_tell_transfer_from_serialisation():
    def transfers(rank):
        for _ in range(10):
            rank.work(16 * MS / rank.size)
            yield from rank.collective("MPI_Allreduce", size=10_000_000 * rank.size)

    def takes_turns(rank):
        for step in range(12):
            rank.work(16 * MS * (step % rank.size == rank.number))
            yield from patterns.allreduce(rank)

    slow_network = api.scaling([run_program(size, transfers) for size in (2, 4)])
    assert slow_network.headline.startswith("Communication in MPI_Allreduce stops the scaling")
    assert slow_network.limits["lost_s"][0] == pytest.approx(10 * (0.004 - 0.001), rel=0.02)
    serial = api.scaling([run_program(size, takes_turns) for size in (1, 4)])
    for study, serialisation, transfer in ((slow_network, 1, 0.5), (serial, 0.25, 1)):
        row = study.to_dict()["runs"][-1]
        assert (row["serialisation"], row["transfer"]) == pytest.approx((serialisation, transfer), abs=0.01)
        factors = ("load_balance", "serialisation", "transfer", "computation_scalability")
        assert row["global_efficiency"] == pytest.approx(study.runs[list(factors)].iloc[-1].prod())


def test_a_kernel_that_does_not_shrink_is_named():
    def program(rank):
        for _ in range(10):
            rank.launch("stencil", 32 * MS / rank.size)
            rank.launch("coarse_grid", 8 * MS)
            yield from rank.synchronize()
            yield from patterns.allreduce(rank)

    study = api.scaling([run_program(size, program) for size in (1, 8)])
    assert study.headline.startswith("Work in the kernel coarse_grid stops")
    assert study.limits["lost_s"][0] == pytest.approx(0.07, rel=0.02)


def test_code_that_is_slower_everywhere_blames_no_one_function():
    study = study_of(lambda size, rank: {"forces": 30 / size**0.6, "move": 10 / size**0.6})
    assert study.headline.startswith("Slower computing in all the code stops")
    assert "memory bandwidth" in printed(study)
    assert "No work shrinks" in printed(study_of(lambda size, rank: {"forces": 30, "move": 10}, sizes=(1, 2)))


def test_a_program_that_scales_has_no_limit():
    study = study_of(lambda size, rank: {"solve": 32 / size})
    assert study.headline.startswith("Nothing stops the scaling yet")
    assert (study.largest_efficient_ranks, study.to_dict()["extrapolation"]) == (8, None)


@pytest.mark.parametrize("sizes", [(1, 4), (1, 2, 4)])
def test_an_extrapolation_is_marked_and_its_range_holds_the_truth(sizes):
    study = study_of(lambda size, rank: {"solve": 38 / size, "setup": 2}, sizes)
    estimate = study.to_dict()["extrapolation"]
    assert estimate["ranks"] == 9  # by Amdahl's law, with a serial share of 5%
    assert 4 <= estimate["least_ranks"] < 9 < (estimate["most_ranks"] or estimate["reach"])
    assert "Extrapolated, not measured: 70% efficiency may hold up to about 9 ranks (range: " in printed(study)


def test_weak_scaling_is_suggested_and_not_assumed():
    def grows(size, rank):
        return {"solve": 16, "gather": size}

    assert "add --weak" in study_of(grows).warnings[0]
    weak = study_of(grows, weak=True)
    assert list(weak.runs["efficiency"]) == pytest.approx([1, 17 / 18, 17 / 20, 17 / 24], rel=0.01)
    assert list(weak.limits["function"]) == ["gather"]
    assert weak.warnings == []
    assert "That work grows with the ranks." in printed(weak)


def test_more_ranks_than_cores_blames_no_code():
    def sliced(size, rank):
        return {"solve": 32 / min(size, 2)}

    study = study_of(sliced, cores=2)
    assert study.headline.startswith("Time slicing spoils the study at 4 and 8 ranks: 4 ranks share 2 cores")
    assert (study.to_dict()["limits_at_ranks"], study.to_dict()["limits"]) == (2, [])
    assert "solve" not in printed(study)

    all_spoiled = study_of(sliced, sizes=(2, 4, 8), cores=2)
    assert (all_spoiled.largest_efficient_ranks, len(all_spoiled.limits)) == (None, 0)
    assert "no code is blamed" in printed(all_spoiled)


def test_the_median_of_the_undisturbed_repeats_stands_for_a_size():
    one = loop([10 * MS] * 10, size=1)
    repeats = [loop([length * MS] * 10) for length in (5, 9, 6)]
    disturbed = off_core(loop([20 * MS] * 10), 0.5)
    study = api.scaling([one, *repeats, disturbed, disturbed])
    row = study.to_dict()["runs"][1]
    assert (row["repeats"], row["elapsed_s"], row["min_s"], row["max_s"]) == pytest.approx((3, 0.06, 0.05, 0.09), 0.01)
    assert any("so the figures are rough" in warning for warning in study.warnings)
    assert "other processes kept a rank off its core for 50%" in api.scaling([one, disturbed]).headline


def test_a_size_that_died_early_does_not_pass_for_a_fast_one():
    died = altered(run_of(4, lambda size, rank: {"solve": 1}), "timeline", cut_short=True)
    whole = [run_of(size, amdahl) for size in (1, 2)]
    study = api.scaling([*whole, died])
    assert list(study.runs["ranks"]) == [1, 2]
    assert study.warnings == ["simulated is left out. The trace of the run stops before the run's end."]
    with pytest.raises(api.MpiprofError, match=r"only runs of 1 rank\.\nsimulated is left out"):
        api.scaling([whole[0], died])


def test_other_numbers_of_steps_are_pointed_out():
    study = api.scaling([loop([8 * MS] * 20, size=2), loop([4 * MS] * 30, size=4)])
    assert "20 steps at 2 ranks and 30 at 4 ranks" in study.warnings[-1]


def test_a_start_up_that_a_longer_run_would_outgrow_is_pointed_out():
    def program(rank):
        rank.work(100 * MS)
        yield from rank.collective("MPI_Barrier")
        for _ in range(20):
            rank.work(40 * MS / rank.size)
            yield from patterns.allreduce(rank)

    study = api.scaling([run_program(size, program) for size in (2, 8)])
    assert "The main loop alone keeps 100% efficiency at 8 ranks" in study.warnings[-1]


def test_many_sizes_fit_the_terminal():
    study = api.scaling([loop([90 * MS / size] * 5, size) for size in range(1, 10)])
    assert printed(study).count("load balance") == 2


def test_ranks_without_the_profiler_are_pointed_out():
    some = altered(run_of(2, amdahl), "ranks", expected=4, not_profiled=[2, 3])
    assert "At 4 ranks, only some ranks had the profiler." in api.scaling([run_of(1, amdahl), some]).warnings[-1]
