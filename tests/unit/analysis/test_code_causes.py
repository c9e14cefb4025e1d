"""Causes in programs without NVTX ranges: the function, the line, and who else is to blame or not."""

import dataclasses

import pytest

from mpiprof.reports.answer import answer_paragraphs
from mpiprof.results.result import merged_run_of
from mpiprof.trace.call_paths import CallPaths, Owner, PathCopier
from mpiprof.trace.sampling import Sampling
from tests.helpers.sampled_programs import sampled_result, sampled_traces
from tests.simulated_runs import result_of
from tests.simulation import patterns

MS = 1e6
STEPS = 40


def answer(result):
    return "\n".join(answer_paragraphs(merged_run_of(result)))


def named(result):
    return [(cause.ranks, cause.code and cause.code.function) for cause in result.causes]


def uneven_forces(rank, code):
    for _ in range(STEPS):
        code.work(5 * MS, "run", "integrate")
        code.work(2 * MS, "run", "forces", line=40)
        code.work((28 if rank.number == 1 else 4) * MS, "run", "forces", line=112)
        yield from patterns.allreduce(rank)


def test_the_function_its_line_and_the_gain_of_even_work():
    result = sampled_result(4, uneven_forces)
    (cause,) = result.causes
    assert (cause.ranks, cause.region, cause.phase, cause.late_steps) == ([1], "forces", "main loop", STEPS)
    assert (cause.code.file, cause.code.line, cause.code.path) == ("forces.c", 112, ["main", "run", "forces"])
    assert (cause.time_s, cause.others_s) == pytest.approx((STEPS * 0.030, STEPS * 0.006), rel=0.05)
    assert cause.predicted_gain_s == pytest.approx(STEPS * 0.024, rel=0.01)
    assert cause.rebalanced_gain_s == pytest.approx(STEPS * 0.018, rel=0.01)
    assert answer(result).startswith("Rank 1 is late in forces (forces.c:112), in each of 40 steps.")
    assert "Even work would save about 720 ms" in answer(result)


def test_one_function_is_one_cause_whatever_calls_surround_it():
    def program(rank, code):
        for _ in range(STEPS):
            for caller, collective in (("coarse", "MPI_Allreduce"), ("fine", "MPI_Barrier")):
                code.work((12 if rank.number == 2 else 3) * MS, caller, "advance")
                yield from rank.collective(collective)

    result = sampled_result(4, program)
    assert named(result) == [([2], "advance")]
    assert result.causes[0].predicted_gain_s == pytest.approx(STEPS * 0.018, rel=0.02)


def test_a_rank_with_more_data_is_told_first_what_even_work_in_all_its_code_would_save():
    def program(rank, code):
        load = 3 if rank.number == 1 else 1
        for _ in range(STEPS):
            code.work(load * 6 * MS, "forces")
            yield from rank.collective("MPI_Allreduce")
            code.work(load * 4 * MS, "neighbours")
            yield from rank.collective("MPI_Barrier")

    lines = answer(sampled_result(4, program)).splitlines()
    assert lines[2].startswith("Even work would save about 360 ms")
    assert lines[3] == "Even work in all the code would save about 600 ms."
    assert lines[4].startswith("Rank 1 is also late in neighbours")


def test_ranks_that_are_slow_by_degrees_share_one_cause():
    def program(rank, code):
        for _ in range(STEPS):
            code.work({1: 30, 2: 26, 5: 21}.get(rank.number, 10) * MS, "equation_of_state")
            yield from patterns.allreduce(rank)

    result = sampled_result(8, program)
    assert named(result) == [([1, 2, 5], "equation_of_state")]
    assert result.causes[0].rebalanced_gain_s == pytest.approx(STEPS * (0.030 - 0.127 / 8), rel=0.02)


def test_equally_late_ranks_in_different_functions_are_told_apart():
    def program(rank, code):
        for _ in range(STEPS):
            code.work((20 if rank.number == 1 else 4) * MS, "chemistry")
            code.work((20 if rank.number == 3 else 4) * MS, "radiation")
            yield from patterns.allreduce(rank)

    assert sorted(named(sampled_result(6, program))) == [([1], "chemistry"), ([3], "radiation")]


def test_an_excess_spread_over_callees_goes_to_their_caller():
    def program(rank, code):
        for _ in range(STEPS):
            code.work(10 * MS, "stress")
            for callee in ("pressure", "energy", "sound_speed"):
                code.work((8 if rank.number == 0 else 2) * MS, "materials", callee)
            yield from patterns.allreduce(rank)

    assert named(sampled_result(4, program)) == [([0], "materials")]


def test_the_caller_of_a_system_function_is_named_and_an_extra_task_is_removed():
    def program(rank, code):
        for step in range(STEPS):
            code.work(10 * MS, "solve")
            if rank.number == 0 and step % 4 == 3:
                with code.inside("checkpoint", line=77), code.inside("memcpy", owner=Owner.SYSTEM):
                    code.work(60 * MS)
            yield from patterns.allreduce(rank)

    result = sampled_result(4, program)
    (cause,) = result.causes
    assert (cause.code.function, cause.code.library_calls, cause.remedy) == ("checkpoint", ["memcpy"], "remove")
    assert "checkpoint (checkpoint.c:77), in 10 of 40 steps" in answer(result)
    assert "Fixing it would save about 600 ms" in answer(result)


def test_a_stripped_program_is_named_by_its_module_and_library_calls():
    def program(rank, code):
        code.stack.clear()
        for _ in range(STEPS):
            with code.inside(None), code.inside("zgemm_", owner=Owner.LIBRARY):
                code.work((20 if rank.number == 0 else 5) * MS)
            yield from patterns.allreduce(rank)

    code = sampled_result(2, program).causes[0].code
    assert (code.function, code.module, code.library_calls) == (None, "app", ["zgemm_"])


def test_a_sleep_that_samples_miss_is_not_blamed_on_the_code_beside_it():
    def program(rank, code):
        for _ in range(STEPS):
            code.work(10 * MS, "innocent")
            rank.work(15 * MS * (rank.number == 1))
            yield from patterns.allreduce(rank)

    assert named(sampled_result(4, program)) == [([1], None)]


def test_a_rank_that_lost_its_names_is_not_compared_by_them():
    traces = sampled_traces(4, uneven_forces)
    events = traces[1].events
    nameless = PathCopier(events.call_paths, CallPaths(), lambda frame: [dataclasses.replace(frame, function=None)])
    traces[1] = dataclasses.replace(traces[1], events=events.with_paths_in(nameless))
    assert named(result_of(traces)) == [([1], None)]


def test_without_samples_of_any_other_rank_the_usual_work_is_not_taken_for_excess():
    traces = sampled_traces(2, uneven_forces)
    events = dataclasses.replace(traces[0].events, samples=traces[0].events.samples[:0])
    traces[0] = dataclasses.replace(traces[0], events=events, sampling=Sampling.LOST)
    result = result_of(traces)
    assert named(result) == [([1], None)]
    assert result.causes[0].others_s == pytest.approx(STEPS * 0.011, rel=0.05)
    assert any(warning.startswith("Rank 0 has no samples, since nsys's report is lost") for warning in result.warnings)


def test_one_rank_does_not_take_turns_with_itself():
    def program(rank, code):
        for step in range(STEPS):
            code.work(10 * MS, "solve")
            if step % 8 == 4 * rank.number:
                code.work(100 * MS, ("write_mesh", "read_table")[rank.number])
            yield from patterns.allreduce(rank)

    result = sampled_result(2, program)
    assert sorted(named(result)) == [([0], "write_mesh"), ([1], "read_table")]
    assert [cause.pattern for cause in result.causes] == ["intermittent"] * 2
    assert "turns" not in answer(result)


def test_a_name_from_few_samples_is_called_a_guess():
    def program(rank, code):
        for _ in range(6):
            code.work(0.2 * MS, "solve")
            code.work(1 * MS * (rank.number == 1), "log")
            yield from patterns.allreduce(rank)

    result = sampled_result(2, program)
    assert (result.causes[0].code.function, result.causes[0].code.certain) == ("log", False)
    assert "The function is a guess from" in answer(result)


def test_a_sleep_that_was_sampled_and_not_traced_is_as_uncertain_as_running_code():
    def program(rank, code):
        for _ in range(6):
            code.work(0.2 * MS, "solve")
            code.work(1 * MS * (rank.number == 1), "nap", asleep=True)
            yield from patterns.allreduce(rank)

    code = sampled_result(2, program).causes[0].code
    assert (code.function, code.certain) == ("nap", False)


@pytest.mark.parametrize("places", [4, 60])
def test_a_rank_that_is_slower_everywhere_is_one_cause(places):
    def program(rank, code):
        for _ in range(5):
            for place in range(places):
                with rank.range(f"part {'x' * place}"):
                    code.work((3 if rank.number == 1 else 2) * MS * 60 / places, f"part_{place}")
                yield from rank.collective("MPI_Barrier")

    result = sampled_result(2, program)
    (cause,) = result.causes
    assert (cause.ranks, cause.spread, cause.code) == ([1], "everywhere", None)
    assert cause.predicted_gain_s == pytest.approx(0.3, rel=0.02)
    assert answer(result).startswith("Rank 1 is slower everywhere, in each of 5 steps.")


def test_many_small_delays_add_up_to_a_cause():
    def program(rank, code):
        for _ in range(10):
            for place in range(90):
                with rank.range(f"part {'x' * place}"):
                    code.work((1 + 1.5 * (rank.number == 2 and place % 3 == 0)) * MS, f"part_{place}")
                yield from rank.collective("MPI_Barrier")

    (cause,) = sampled_result(3, program).causes
    assert (cause.ranks, cause.spread) == ([2], "many places")
    assert cause.predicted_gain_s == pytest.approx(0.45, rel=0.05)


@pytest.mark.parametrize(("extra_ms", "blamed"), [(0, []), (10, [([2], "forces")])])
def test_a_lost_core_is_not_the_fault_of_the_code(extra_ms, blamed):
    def program(rank, code):
        for step in range(STEPS):
            code.work((10 + extra_ms * (rank.number == 2)) * MS, "forces")
            if rank.number == 1 and step % 2:
                code.lose_core(16 * MS)
            yield from patterns.allreduce(rank)

    result = sampled_result(4, program)
    assert named(result) == blamed and result.minor_causes == []
    assert result.verdict == ("imbalanced" if blamed else "unknown")
    assert any(warning.startswith("Rank 1 was off its core for") for warning in result.warnings)
    assert result.per_rank["off_core_s"].tolist() == pytest.approx([0, 0.32, 0, 0])


def test_at_most_two_causes_lead_the_answer():
    def program(rank, code):
        for _ in range(STEPS):
            for late, collective in enumerate(("MPI_Allreduce", "MPI_Barrier", "MPI_Alltoall")):
                code.work((12 - late if rank.number == late else 3) * MS, f"phase_{late}")
                yield from rank.collective(collective)

    result = sampled_result(4, program)
    assert named(result) == [([0], "phase_0"), ([1], "phase_1"), ([2], "phase_2")]
    assert "phase_1" in answer(result) and "phase_2" not in answer(result)
