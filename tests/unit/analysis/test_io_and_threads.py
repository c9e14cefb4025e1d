"""File I/O is told from work and from waiting, and idle workers from helper threads."""

import dataclasses
import html

import numpy as np
import pytest
from rich.console import Console

from mpiprof import show
from mpiprof.reports.answer import headline
from mpiprof.reports.html.lane_steps import Doing
from mpiprof.reports.next_steps import next_steps
from mpiprof.reports.text.merged_run import print_report
from mpiprof.results.gates import CannotBeChecked
from mpiprof.results.merge_gates import MERGE_RULES
from mpiprof.results.result import merged_run_of
from mpiprof.trace.call_paths import Frame, Owner
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Samples
from tests.helpers.sampled_programs import sampled_traces
from tests.simulated_runs import result_of
from tests.simulation.machine import Machine

MS = 1_000_000
COMPLETE = Coverage(sees_probes=True, sees_failed_polls=True, sees_all_waits=True)
WRITE = "MPI_File_write_at_all"


def answer(result):
    return " ".join(headline(result.to_dict()))


def writers(late_ns=0, write_ns=30 * MS, size=3_000_000, call=WRITE, coverage=COMPLETE):
    """Two ranks whose only calls are ten collective writes, for which rank 1 may be late."""

    def program(rank):
        for _ in range(10):
            rank.work(10 * MS + late_ns * rank.number)
            yield from rank.collective(call)
            start, end, *rest = rank.calls[-1]
            rank.calls[-1] = (start, end + write_ns, *rest)
            rank.work(write_ns)

    machine = Machine(2)
    machine.run(program)
    traces = []
    for trace in machine.processes():
        calls = trace.events.calls
        calls = calls.but(bytes_written=size * (calls.name == trace.events.names.add(call)).astype(np.int64))
        events = dataclasses.replace(trace.events, calls=calls)
        traces.append(dataclasses.replace(trace, events=events, coverage=coverage))
    return result_of(traces)


def test_a_run_of_file_calls_is_io_bound_with_bytes_and_a_rate():
    result = writers()
    io = result.to_dict()["io"]
    assert result.verdict == "balanced"
    assert (io["bytes_read"], io["bytes_written"], io["bound"]) == (0, 60_000_000, True)
    assert (io["total_s"], io["share"], io["gb_per_s"]) == pytest.approx((0.6, 0.75, 0.2), rel=0.01)
    assert answer(result).startswith(f"The run is I/O-bound: file I/O takes 75% of it, most in {WRITE}.")
    assert "wrote 60 MB at 0.2 GB/s" in answer(result)
    assert "is balanced" not in answer(result)
    assert MERGE_RULES["io-above"].test(merged_run_of(result), 0.5)

    console = Console(record=True, width=80)
    print_report(merged_run_of(result), console)
    assert "#####ooooooooooooooo" in console.export_text()


def test_the_page_shows_the_io_in_a_section_and_in_the_timeline():
    page = html.unescape(show(writers())._repr_html_())
    assert "File I/O 75% (600 ms over all ranks); MPI-IO wrote 60 MB at 0.2 GB/s." in page
    assert f'[{Doing.FILE_IO:d},"{WRITE}"]' in page


def test_waiting_for_a_late_writer_is_not_io():
    result = writers(late_ns=70 * MS, write_ns=MS)
    io = result.to_dict()["io"]
    assert result.causes[0].ranks == [1]
    assert (io["wait_s"], io["total_s"]) == pytest.approx((0.7, 0.02), rel=0.05)
    assert not io["bound"]


def test_small_writes_get_their_own_advice():
    assert "the mean one is only 4 kB" in answer(writers(size=4000))


def test_unknown_figures_are_null():
    io = writers(coverage=Coverage()).to_dict()["io"]
    assert (io["bytes_written"], io["gb_per_s"], io["ordinary_s"]) == (None, None, None)
    # The data of a split collective moves while the rank does other things.
    assert writers(call=f"{WRITE}_begin").to_dict()["io"]["gb_per_s"] is None

    without_io = writers(call="MPI_Allreduce", size=0)
    assert without_io.to_dict()["io"] is None
    with pytest.raises(CannotBeChecked):
        MERGE_RULES["io-above"].test(merged_run_of(without_io), 0.5)


def checkpoints(writing_ranks):
    def program(rank, code):
        for _ in range(20):
            code.work(10 * MS, "advect")
            with code.inside("usleep", owner=Owner.SYSTEM):
                code.work(5 * MS, asleep=True)
            if rank.number in writing_ranks:
                with code.inside("checkpoint"), code.inside("fsync", owner=Owner.SYSTEM):
                    code.work(15 * MS, asleep=True)
            yield from rank.collective("MPI_Allreduce")

    return result_of(sampled_traces(4, program))


def test_ordinary_io_counts_and_a_sleep_does_not():
    result = checkpoints(range(4))
    assert result.to_dict()["io"]["ordinary_s"] == pytest.approx(4 * 0.3, rel=0.05)
    assert "Flush less often" in answer(result)


def test_a_rank_that_writes_alone_is_the_cause():
    result = checkpoints([0])
    assert result.causes[0].ranks == [0]
    assert "file I/O on rank 0" in next_steps(merged_run_of(result))[0].text


def system(function, module):
    return Frame(function, module, owner=Owner.SYSTEM)


MAIN = Frame("main", "app")
LOOP = Frame("relax", "app")
RUNTIMES = {
    "GNU": (system("GOMP_parallel", "libgomp.so.1"), system(None, "libgomp.so.1")),
    "LLVM": (system("__kmpc_fork_call", "libomp.so.5"), system("__kmp_launch_thread", "libomp.so.5")),
    "Intel, static": (system("__kmpc_fork_call", "app"), system("__kmp_launch_thread", "app")),
}
HELPERS = {
    "MPI": [Frame("progress_engine", "libopen-pal.so", owner=Owner.COMMUNICATION)],
    "CUDA": [Frame(None, "libcuda.so.1", owner=Owner.LIBRARY)],
    "BLAS": [Frame(None, "libopenblas.so", owner=Owner.LIBRARY), system("sched_yield", "libc.so.6")],
    "a library's OpenMP pool": [system(None, "libgomp.so.1")],
    "profiler": [system(None, "libToolsInjection64.so")],
}


def threaded(*threads, **facts):
    """One rank, each of whose threads goes through its list of stacks again and again, a millisecond in each."""

    def program(rank, code):
        code.work(200 * MS)
        yield from rank.collective("MPI_Barrier")

    (trace,) = sampled_traces(1, program)
    start = trace.events.samples.start[0] + MS * np.arange(196)
    tables = []
    for thread, stacks in enumerate(threads):
        path = np.resize([trace.events.call_paths.add(stack) for stack in stacks], len(start))
        tables.append(Samples.of(thread=thread, start=start, end=start + MS, path=path))
    samples = Samples.concat(tables)
    events = dataclasses.replace(trace.events, samples=samples[np.argsort(samples.start, kind="stable")])
    return result_of([dataclasses.replace(trace, events=events, **{"cores": 64} | facts)])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_idle_threads_are_split_into_serial_time_and_imbalance(runtime):
    fork, worker = RUNTIMES[runtime]
    main_thread = [[MAIN, Frame("setup", "app")]] * 2 + [[MAIN, fork, LOOP]] * 2
    second_thread = [[worker], [worker, system("sched_yield", "libc.so.6")], [worker, LOOP], [worker]]
    result = threaded(main_thread, second_thread, [HELPERS["MPI"]])
    use = result.to_dict()["threads"]
    assert result.to_dict()["efficiency"]["threads"] == pytest.approx(5 / 8)
    assert (use["serial_share"], use["imbalance_share"]) == pytest.approx((2 / 8, 1 / 8))
    assert (use["most_threads"], use["crowded"]) == (2, [])
    assert answer(result).startswith("The threads of rank 0")
    assert "Run setup in parallel" in answer(result)
    assert "Most of the serial time is in setup." in show(result)._repr_html_()


@pytest.mark.parametrize("helper", HELPERS)
def test_a_helper_thread_is_no_idle_worker(helper):
    result = threaded([[MAIN]], [HELPERS[helper]], bound_cpus=1).to_dict()
    assert result["efficiency"]["threads"] is None
    assert result["threads"] is None


def test_a_main_thread_that_only_waits_for_its_pool_is_no_worker():
    result = threaded([[MAIN, system("pthread_join", "libc.so.6")]], [[LOOP]], [[LOOP]]).to_dict()
    assert result["efficiency"]["threads"] == pytest.approx(1)
    assert (result["threads"]["most_threads"], result["threads"]["serial_share"]) == (2, None)


@pytest.mark.parametrize(("facts", "is_crowded"), [({"bound_cpus": 1}, True), ({"cores": 1}, True), ({}, False)])
def test_more_threads_than_cores(facts, is_crowded):
    fork, worker = RUNTIMES["GNU"]
    text = answer(threaded([[MAIN, fork, LOOP]], [[worker, LOOP]], **facts))
    assert ("Rank 0 runs 2 threads on 1 core" in text) == is_crowded
    assert "useful work" not in text
