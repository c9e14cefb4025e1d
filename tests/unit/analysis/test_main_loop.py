"""The main loop of programs without NVTX ranges, and what is judged on it."""

import dataclasses
import random

import numpy as np
import pytest

from mpiprof.analysis.loop.chosen_part import ChosenPart
from mpiprof.analysis.loop.main_loop import _edges_of_filling_range
from mpiprof.analysis.pipeline import analyse
from mpiprof.errors import MpiprofError
from mpiprof.reports.answer import answer_paragraphs
from mpiprof.results.result import merged_run_of
from mpiprof.trace.events import Role, Spans
from mpiprof.trace.joining import merge_rank_traces
from tests.simulated_runs import result_of, run_program
from tests.simulation import patterns
from tests.simulation.cases import Case
from tests.simulation.machine import Machine

MS = 1e6


def loop_of(program, size=2):
    return run_program(size, program).to_dict()["main_loop"]


def analysed(program, **part):
    machine = Machine(2)
    machine.run(program)
    return analyse(merge_rank_traces(machine.processes(), 2), ChosenPart(**part))


@pytest.mark.parametrize("pattern", patterns.ON_HOST + patterns.ON_GPU)
def test_the_steps_of_every_pattern_are_counted(pattern):
    case = Case(pattern, iterations=23, noise=1 * MS, nvtx=False)
    assert result_of(case.processes()).to_dict()["main_loop"]["iterations"] == 23


def test_like_exchanges_and_occasional_tasks_do_not_change_the_count():
    def molecular_dynamics(rank):
        for step in range(200):
            rank.work(0.05 * MS)
            if step % 20 == 0:
                for _ in range(3):
                    yield from patterns.allreduce(rank)
                rank.work(6 * MS)
            for work_ms in (0.01, 0.01, 2, 0.01):
                rank.work(work_ms * MS)
                yield from patterns.ring(rank)

    assert loop_of(molecular_dynamics)["iterations"] == 200


@pytest.mark.parametrize("quiet_steps", [range(100, 200), range(80), range(60, 150)])
def test_steps_are_counted_while_some_of_their_calls_drop_out(quiet_steps):
    """As in LAMMPS, which skips an exchange while no atom is near that face of the box."""

    def program(rank):
        for step in range(200):
            rank.work(2 * MS)
            if step not in quiet_steps:
                yield from rank.collective("MPI_Barrier")
            for name in ("MPI_Allreduce", "MPI_Barrier", "MPI_Allgather"):
                yield from rank.collective(name)

    assert loop_of(program)["iterations"] == 200


def test_two_phases_with_the_same_call_are_one_step():
    def program(rank):
        for _ in range(30):
            for work_ms in (2, 6):
                rank.work(work_ms * MS)
                yield from patterns.allreduce(rank)

    assert loop_of(program)["iterations"] == 30


def test_time_steps_are_counted_and_not_the_iterations_of_their_solver():
    def program(rank):
        chance = random.Random(1)
        for _ in range(12):
            for field in range(8):
                rank.work((1 + field) * 0.3 * MS)
                yield from rank.collective("MPI_Bcast" if field else "MPI_Barrier", root=0 if field else -1)
            for _ in range(chance.randint(40, 90)):
                rank.work(0.5 * MS)
                yield from patterns.allreduce(rank)

    assert loop_of(program)["iterations"] == 12


def test_a_few_calls_at_the_end_are_no_loop_and_the_end_is_no_start_up():
    def program(rank):
        yield from rank.collective("MPI_Barrier")
        rank.work(1000 * MS)
        yield from patterns.allreduce(rank)
        rank.work(700 * MS * (rank.number == 0))
        yield from rank.collective("MPI_Barrier")
        for _ in range(8):
            yield from rank.collective("MPI_Reduce", root=0)

    result = run_program(2, program)
    assert result.to_dict()["main_loop"] is None
    assert [(cause.ranks, cause.pattern, cause.phase) for cause in result.causes] == [([0], "once", None)]


def with_one_off_costs(extra_ms):
    def program(rank):
        rank.work(900 * MS * (rank.number == 0))
        yield from rank.collective("MPI_Bcast", root=0)
        for _ in range(10):
            rank.work((10 + extra_ms * rank.number) * MS)
            yield from patterns.allreduce(rank)
        rank.work(300 * MS * (rank.number == 1))

    return program


def test_a_cause_in_a_short_loop_leads_larger_one_off_costs():
    result = run_program(2, with_one_off_costs(5))
    assert result.to_dict()["main_loop"] == pytest.approx(
        {"iterations": 10, "start_s": 0.9, "elapsed_s": 0.15, "wait_share": 1 / 6, "transfer_share": 0}, abs=0.002
    )
    assert [(cause.ranks, cause.phase) for cause in result.causes] == [([1], "main loop")]
    assert [(cause.ranks, cause.phase) for cause in result.minor_causes] == [([0], "start-up"), ([1], "tear-down")]


def test_a_balanced_loop_does_not_hide_a_long_start_up():
    result = run_program(2, with_one_off_costs(0))
    verdict, start_up, tear_down = answer_paragraphs(merged_run_of(result))
    assert result.verdict == "balanced" and verdict.startswith("The main loop (10 steps, 100 ms) is balanced")
    assert start_up.startswith("Rank 0 is late at start-up") and tear_down.startswith("Rank 1 is late after the main")


@pytest.mark.parametrize(
    ("part", "elapsed_s", "calls"),
    [({"region": "main-loop"}, 0.15, 20), ({"from_s": 0.905, "to_s": 0.965}, 0.06, 8), ({"from_s": 1.0}, 0.35, 8)],
)
def test_a_chosen_part_of_the_run(part, elapsed_s, calls):
    summary = analysed(with_one_off_costs(5), **part)
    assert summary.elapsed_s == pytest.approx(elapsed_s, abs=0.001)
    assert [(row.name, row.calls) for row in summary.operations if row.name != "MPI_Finalize"] == [
        ("MPI_Allreduce", calls)
    ]


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"from_s": 5}, "The run lasts 1.35 s"),
        ({"from_s": 1, "to_s": 0.5}, "later than --from"),
        ({"from_s": -1}, "from 0 up"),
        ({"to_s": "2s"}, "in seconds"),
    ],
)
def test_a_span_outside_the_run_is_refused(part, words):
    with pytest.raises(MpiprofError, match=words):
        analysed(with_one_off_costs(5), **part)


def test_a_run_without_a_loop_has_no_region_main_loop():
    with pytest.raises(MpiprofError, match="No main loop was found"):
        analysed(patterns.allreduce, region="main-loop")


@pytest.mark.parametrize("pattern", patterns.ON_HOST)
def test_the_gain_of_even_work_is_that_of_running_with_even_work(pattern):
    def timed(work_ms):
        def program(rank):
            for _ in range(20):
                rank.work(work_ms[rank.number] * MS)
                yield from pattern(rank)

        return program

    uneven = run_program(4, timed([4, 13, 11, 4]))
    gain_s = uneven.elapsed_s - run_program(4, timed([8] * 4)).elapsed_s
    assert uneven.to_dict()["what_if"]["rebalanced_gain_s"] == pytest.approx(gain_s, rel=0.06)


def test_the_gain_of_an_ideal_network_is_that_of_running_with_empty_messages():
    def sending(size):
        def program(rank):
            for _ in range(20):
                rank.work((4 + rank.number) * MS)
                yield from rank.collective("MPI_Allreduce", size=size)

        return run_program(3, program)

    large = sending(50_000_000)
    gain_s = large.elapsed_s - sending(0).elapsed_s
    assert large.to_dict()["what_if"]["ideal_network_gain_s"] == pytest.approx(gain_s, rel=0.01)


def test_a_capture_that_cuts_calls_off_at_its_ends_still_has_a_gain():
    def program(rank):
        for _ in range(14):
            rank.work((30 if rank.number == 1 else 10) * MS)
            yield from patterns.allreduce(rank)

    def cut(trace, first_call, last_call):
        events = trace.events
        kept = (events.transfers.posted >= first_call) & (events.transfers.posted <= last_call)
        transfers = events.transfers[kept]
        transfers = transfers.but(posted=transfers.posted - first_call, done=transfers.done - first_call)
        events = dataclasses.replace(events, calls=events.calls[first_call : last_call + 1], transfers=transfers)
        return dataclasses.replace(trace, events=events, cut_short=True)

    machine = Machine(2)
    machine.run(program)
    early, late = machine.processes()
    result = result_of([cut(early, 1, 14), cut(late, 2, 13)])
    assert result.operations["unmatched_s"].sum() > 0.04 * 2 * result.elapsed_s
    assert result.causes[0].predicted_gain_s == pytest.approx(11 * 0.02, rel=0.1)


def test_a_message_that_moves_only_inside_calls_is_waiting():
    def program(rank):
        other = 1 - rank.number
        for _ in range(20):
            send = rank.part(Role.SEND, other, "MPI_Isend", size=100_000)
            receive = rank.part(Role.RECEIVE, other, "MPI_Irecv", size=100_000)
            yield from rank.call("MPI_Irecv", [receive])
            yield from rank.call("MPI_Isend", [send])
            rank.work((12 if rank.number else 4) * MS)
            yield from rank.call("MPI_Waitall", [], [send, receive])
            if rank.number == 0:  # the message arrives only once rank 1 has entered its own MPI_Waitall
                start, end, *rest = rank.calls[-1]
                rank.calls[-1] = (start, start + 8_010_000, *rest)
                rank.work(start + 8_010_000 - end)
            yield from patterns.allreduce(rank)

    result = run_program(2, program)
    waitall = result.operations.set_index("name").loc["MPI_Waitall"]
    assert waitall["wait_s"] == pytest.approx(0.16, rel=0.01) and np.isclose(waitall["transfer_s"], 0, atol=0.001)
    assert result.to_dict()["what_if"]["rebalanced_gain_s"] == pytest.approx(0.08, rel=0.02)


@pytest.mark.parametrize(("first_gap_ns", "steps"), [(300_000, 10), (900_000_000, 9)])
def test_only_a_long_pause_cuts_a_range_off_from_the_loop(first_gap_ns, steps):
    step_ns = 200_000_000
    starts = np.cumsum([0, step_ns + first_gap_ns, *8 * [step_ns + 5000]])
    ranges = Spans.of(start=starts, end=starts + step_ns, name=np.zeros(10, np.int32))
    assert len(_edges_of_filling_range(ranges, least_length=0)) - 1 == steps
