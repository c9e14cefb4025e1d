"""Archives with Score-P's records, whose right answers are known from how they are written."""

import shutil

import numpy as np
import otf2
import pytest
from otf2 import CollectiveOp, MeasurementMode, Paradigm, RegionRole

import mpiprof as api
from mpiprof.columnar import compiled
from mpiprof.readers.otf2 import archive as archive_reading
from tests.helpers.needs import in_soak
from tests.helpers.otf2_archives import NO_ROOT, late_in_solve, score_p_archive


def merged(folder, **options):
    return api.merge(folder, cache=False, **options).to_dict()


def operations(result):
    return {row["name"]: row for row in result["operations"]}


def late(result):
    cause = result["causes"][0]
    return cause["ranks"], cause["code"]["function"]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("otf2") / "scorep-run"
    with score_p_archive(folder, ranks_per_host=2) as archive:
        late_in_solve(archive)
    return folder


def test_the_late_function_is_named_with_its_exact_times(uneven):
    result = merged(uneven)
    assert result["run"]["name"] == "scorep-run"
    assert result["warnings"] == []
    cause = result["causes"][0]
    assert late(result) == ([2], "solve")
    assert (cause["code"]["file"], cause["code"]["line"], cause["code"]["path"]) == ("app.c", 50, ["main", "solve"])
    assert (cause["time_s"], cause["others_s"], cause["wait_caused_s"]) == pytest.approx((0.3, 0.1, 0.6), rel=1e-3)
    assert result["main_loop"]["iterations"] == 10
    assert result["instrumented"]
    assert result["hotspots"][0]["mean_s"] == pytest.approx(0.15)
    assert operations(result)["MPI_Allreduce"]["mean_bytes"] == 8


def test_any_part_of_an_archive_and_its_pack_give_the_same_result(uneven, tmp_path):
    api.pack(uneven, tmp_path / "run.mpiprof.zip")
    for path in (uneven / "traces.otf2", uneven / "traces", uneven.parent, tmp_path / "run.mpiprof.zip"):
        assert late(merged(path)) == ([2], "solve")


def test_an_excess_in_many_callees_is_their_callers_and_a_function_can_be_the_region(tmp_path):
    with score_p_archive(tmp_path) as archive:
        for _ in range(10):
            for number, rank in enumerate(archive.ranks):
                rank.work("integrate", 5)
                rank.call("MPI_Comm_rank")
                with rank.inside(archive.function("forces")):
                    for term in range(8):
                        rank.work(f"term{term}", 2 if number == 1 else 1)
            archive.collective()
    result = merged(tmp_path)
    assert late(result) == ([1], "forces")
    assert "MPI_Comm_rank" not in operations(result)
    assert merged(tmp_path, region="forces")["elapsed_s"] == pytest.approx(0.16)


def test_requests_are_paired_on_a_communicator_that_is_numbered_backwards(tmp_path):
    with score_p_archive(tmp_path) as archive:
        pair = archive.comm("pair", [3, 1])
        sender, receiver = archive.ranks[3], archive.ranks[1]
        for _ in range(10):  # each step has the same request numbers
            receiver.call("MPI_Irecv", ("mpi_irecv_request", 1))
            receiver.call("MPI_Irecv", ("mpi_irecv_request", 2))
            receiver.call("MPI_Wait", ("mpi_request_cancelled", 2))
            sender.work("pack", 20)
            sent = sender.now
            sender.call("MPI_Isend", ("mpi_isend", 1, pair, 7, 800, 1))
            sender.call("MPI_Wait", ("mpi_isend_complete", 1))
            receiver.call("MPI_Waitall", ("mpi_irecv", 0, pair, 7, 800, 1), until=sent)
            for rank in archive.ranks:
                rank.call("MPI_Iallreduce", ("non_blocking_collective_request", 1))
            done = ("non_blocking_collective_complete", CollectiveOp.ALLREDUCE, archive.world, NO_ROOT, 32, 32, 1)
            last = sender.now
            for rank in archive.ranks:
                rank.call("MPI_Wait", done, until=last)
    result = merged(tmp_path)
    assert late(result) == ([3], "pack")
    waits = {row["name"]: row["wait_s"] for row in result["wait_states"]}
    assert (waits["late sender"], waits["wait at N-to-N"]) == pytest.approx((0.2, 0.4), rel=1e-2)
    assert not any(row["mpi_unmatched_s"] for row in result["per_rank"])


@pytest.mark.parametrize("way", ["probe", "recorded probe", "tests", "probes"])
def test_waiting_in_a_probe_or_a_polling_loop_is_no_work(tmp_path, way):
    with score_p_archive(tmp_path, size=2) as archive:
        sender, receiver = archive.ranks
        message = (0, archive.world, 5, 64)
        for _ in range(6):
            sender.work("produce", 0.4)
            sent = sender.now
            sender.call("MPI_Send", ("mpi_send", 1, archive.world, 5, 64))
            if way == "tests":
                receiver.call("MPI_Irecv", ("mpi_irecv_request", 1))
            while way in ("tests", "probes") and receiver.now < sent:
                receiver.call("MPI_Test" if way == "tests" else "MPI_Iprobe")
                receiver.now += 0.001
            if way == "tests":
                receiver.call("MPI_Test", ("mpi_irecv", *message, 1))
                continue
            if way == "probe":
                receiver.call("MPI_Probe", until=sent)
            elif way == "recorded probe":
                receiver.call("MPI_Probe", ("mpi_probe", 0, archive.world, 5, 2**64 - 1), until=sent)
            receiver.call("MPI_Recv", ("mpi_recv", *message))
    assert merged(tmp_path)["per_rank"][1]["mpi_wait_s"] == pytest.approx(0.0024, rel=0.03)


def test_the_sizes_of_collectives_are_those_of_one_ranks_buffer(tmp_path):
    sizes = {  # what Score-P counts for 80 bytes on 4 ranks, with rank 1 as the root
        "MPI_Allreduce": lambda _: (320, 320),
        "MPI_Bcast": lambda rank: (320 if rank == 1 else 0, 80),
        "MPI_Reduce": lambda rank: (0, 240) if rank == 1 else (80, 0),  # in place
        "MPI_Alltoall": lambda _: (80, 80),
        "MPI_Scan": lambda rank: (80 * (4 - rank), 80 * (rank + 1)),
    }
    with score_p_archive(tmp_path) as archive:
        for name, size in sizes.items():
            archive.collective(name, root=1 if name in ("MPI_Bcast", "MPI_Reduce") else NO_ROOT, sizes=size)
    found = operations(merged(tmp_path))
    assert {name: found[name]["mean_bytes"] for name in sizes} == dict.fromkeys(sizes, 80)


def test_time_with_the_measurement_off_is_neither_work_nor_in_the_window(tmp_path):
    def pause(archive, ms):
        for rank in archive.ranks:
            rank.write("measurement_on_off", MeasurementMode.OFF)
            rank.now += ms
            rank.write("measurement_on_off", MeasurementMode.ON)

    with score_p_archive(tmp_path) as archive:
        pause(archive, 5000)
        late_in_solve(archive)
        pause(archive, 40)
        late_in_solve(archive)
        pause(archive, 5000)
    result = merged(tmp_path)
    assert late(result) == ([2], "solve")
    assert result["elapsed_s"] == pytest.approx(0.64, rel=1e-3)
    assert result["per_rank"][0]["useful_s"] == pytest.approx(0.2, rel=1e-3)
    assert sum("measurement was" in warning for warning in result["warnings"]) == 2


def test_a_buffer_flush_is_not_blamed_on_the_program(tmp_path):
    with score_p_archive(tmp_path) as archive:
        for step in range(10):
            for number, rank in enumerate(archive.ranks):
                with rank.inside(archive.function("solve")):
                    if (step, number) == (4, 3):
                        began = rank.tick
                        rank.now += 500
                        archive.writer.event_writer_from_location(rank.location).buffer_flush(began, rank.tick)
                    rank.now += 10
            archive.collective()
    result = merged(tmp_path)
    assert (result["causes"][0]["ranks"], result["causes"][0]["region"]) == ([3], "the tracer's buffer flush")
    assert any(warning.startswith("Rank 3") and "SCOREP_TOTAL_MEMORY" in warning for warning in result["warnings"])


@pytest.mark.parametrize("is_compiled", [False, in_soak(True)])
def test_regions_that_cross_recur_or_are_never_left(tmp_path, monkeypatch, is_compiled):
    monkeypatch.setattr(compiled, "is_long", lambda _: is_compiled)
    with score_p_archive(tmp_path, size=1) as archive:
        (rank,) = archive.ranks
        a, b, mark, stray = map(archive.marked, ("a", "b", "mark", "stray"))
        steps = [("leave", stray), ("enter", a), ("enter", b), ("enter", mark), ("enter", mark), ("leave", a)]
        recursion = [(edge, archive.function("descend")) for edge in ("enter", "leave") for _ in range(3000)]
        for edge, region in [*steps, ("leave", b), *recursion]:
            rank.write(edge, region)
            rank.now += 1
    result = merged(tmp_path)
    assert {row["name"]: round(row["mean_s"] * 1000) for row in result["regions"]} == {"a": 4, "b": 4, "mark": 2}
    assert [row["function"] for row in result["call_tree"][:2]] == ["main", "descend"]
    assert result["call_tree"][1]["mean_s"] == pytest.approx(5.999)
    assert any("'mark' is entered but not left" in warning for warning in result["warnings"])


def test_openmp_constructs_are_lines_of_their_function_and_idle_threads_count(tmp_path):
    with score_p_archive(tmp_path, size=2) as archive:

        def construct(name, role, line):
            where = {"source_file": "app.c", "begin_line_number": line}
            return archive.define.region(f"!$omp {name}", paradigm=Paradigm.OPENMP, region_role=role, **where)

        workers = [archive.thread(rank, "OMP thread 1") for rank in range(2)]
        for _ in range(30):
            for number, (main, worker) in enumerate(zip(archive.ranks, workers, strict=True)):
                length = 10 * (number + 1)
                worker.now = main.now
                with main.inside(archive.function("relax")):
                    for thread, busy in ((main, length), (worker, length / 2)):
                        with thread.inside(construct("parallel", RegionRole.PARALLEL, 40)):
                            with thread.inside(construct("for", RegionRole.LOOP, 42)):
                                thread.now += busy
                            with thread.inside(construct("implicit barrier", RegionRole.IMPLICIT_BARRIER, 48)):
                                thread.now += length - busy
            archive.collective()
    result = merged(tmp_path)
    assert late(result) == ([1], "relax")
    assert result["causes"][0]["code"]["line"] == 42
    assert result["efficiency"]["threads"] == pytest.approx(0.75)


def test_samples_and_unwound_calls_name_the_line(tmp_path):
    with score_p_archive(tmp_path, size=2) as archive:
        define = archive.define

        def context(region, line, parent=None):
            return define.calling_context(region, define.source_code_location("/src/app.c", line), parent)

        main = context(define.region("main", paradigm=Paradigm.SAMPLING), 7)
        solve = context(define.region("_Z5solvei", paradigm=Paradigm.SAMPLING), 21, main)
        barrier = define.calling_context(archive.mpi("MPI_Barrier"), None, main)
        timer = define.interrupt_generator("cycles", otf2.InterruptGeneratorMode.COUNT, period=10**6)
        for _ in range(10):
            for number, rank in enumerate(archive.ranks):
                for _ in range(10 + 20 * number):
                    rank.now += 0.5
                    rank.write("calling_context_sample", solve, 1, timer)
                    rank.now += 0.5
            last = archive.ranks[1].now
            for rank in archive.ranks:
                rank.write("calling_context_enter", barrier, 2)
                rank.now = last + 0.01
                rank.write("mpi_collective_end", CollectiveOp.BARRIER, archive.world, NO_ROOT, 0, 0)
                rank.write("calling_context_leave", barrier)
    result = merged(tmp_path)
    assert late(result) == ([1], "solve")
    assert result["causes"][0]["code"]["line"] == 21
    assert result["hotspots"][0]["max_s"] == pytest.approx(0.3, rel=0.01)
    assert "instrumented" not in result


def test_a_slow_kernel_is_found_behind_the_call_that_waits_for_it(tmp_path):
    with score_p_archive(tmp_path, size=3) as archive:

        def cuda(name, role=RegionRole.WRAPPER):
            return archive.define.region(name, paradigm=Paradigm.CUDA, region_role=role)

        streams = [archive.thread(rank, "CUDA[0:7]", type=otf2.LocationType.ACCELERATOR_STREAM) for rank in range(3)]
        for _ in range(10):
            for number, (host, stream) in enumerate(zip(archive.ranks, streams, strict=True)):
                with host.inside(cuda("cudaLaunchKernel")):
                    host.now += 0.01
                with stream.inside(cuda("COMPUTE IDLE", RegionRole.ARTIFICIAL)):
                    stream.now = host.now
                with stream.inside(cuda("relax(double*, int)", RegionRole.FUNCTION)):
                    stream.now += 30 if number == 1 else 10
                with host.inside(cuda("cudaDeviceSynchronize")):
                    host.now = stream.now + 0.005
            archive.collective()
    result = merged(tmp_path)
    assert (result["causes"][0]["ranks"], result["causes"][0]["kernel"]) == ([1], "relax")
    assert [row["name"] for row in result["kernel_times"]] == ["relax"]


def test_a_call_that_never_returned_has_no_length(tmp_path):
    with score_p_archive(tmp_path, finalizes=False) as archive:
        late_in_solve(archive)
        archive.ranks[0].write("enter", archive.mpi("MPI_Recv"))
    result = merged(tmp_path)
    assert result["cut_short"]
    assert any(warning.startswith("Rank 0: still in MPI_Recv") for warning in result["warnings"])


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:200]),
    "noise": lambda path: path.write_bytes(path.read_bytes()[:40] + np.random.default_rng(1).bytes(900)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_location_costs_only_its_rank(uneven, tmp_path, capfd, damage):
    folder = shutil.copytree(uneven, tmp_path / "run")
    DAMAGE[damage](folder / "traces/2.evt")
    result = merged(folder)
    assert result["ranks"]["missing"] == [1]
    assert late(result) == ([2], "solve")
    assert any("files of rank 1 are left out" in warning for warning in result["warnings"])
    assert "OTF2" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("part", "damage", "message"),
    [
        ("traces.otf2", "missing", "only when the program ends"),
        ("traces.def", "missing", "traces.def is missing"),
        ("traces.def", "cut", "damaged or cut short"),
    ],
)
def test_an_archive_without_its_definitions_is_refused(uneven, tmp_path, part, damage, message):
    folder = shutil.copytree(uneven, tmp_path / "run")
    DAMAGE[damage](folder / part)
    with pytest.raises(api.MpiprofError, match=message):
        merged(folder)


def test_too_many_records_are_refused_before_any_is_read(uneven, monkeypatch):
    monkeypatch.setattr(archive_reading, "MOST_RECORDS", 100)
    monkeypatch.setattr(archive_reading, "decode_events", None)
    with pytest.raises(api.MpiprofError, match="mpiprof reads 100"):
        merged(uneven)


def test_a_program_without_mpi_gets_its_profile(tmp_path):
    with otf2.writer.open(str(tmp_path), timer_resolution=1000) as writer:
        node = writer.definitions.system_tree_node("laptop")
        thread = writer.event_writer(
            "Master thread", group=writer.definitions.location_group("Process", system_tree_parent=node)
        )
        main, solve = (writer.definitions.region(name, paradigm=Paradigm.COMPILER) for name in ("main", "solve"))
        for edge, time, region in (
            ("enter", 0, main),
            ("enter", 100, solve),
            ("leave", 900, solve),
            ("leave", 1000, main),
        ):
            getattr(thread, edge)(time, region)
    result = merged(tmp_path)
    assert result["elapsed_s"] == 1
    assert [(row["function"], row["mean_s"]) for row in result["hotspots"]] == [("solve", 0.8), ("main", 0.2)]


def test_a_real_archive_of_eztrace_agrees_with_the_programs_own_timers(recording):
    """Each rank's clock starts at 0, the regions have no paradigm, and two groups have one number."""
    result = merged(recording("eztrace"))
    assert late(result) == ([2], "OpenMP Parallel")
    assert [row["useful_s"] for row in result["per_rank"]] == pytest.approx([0.243, 0.258, 0.666, 0.255], abs=0.002)
    assert operations(result)["MPI_Probe"]["wait_s"] == pytest.approx(0.49, abs=0.02)
    assert operations(result)["MPI_Allreduce"]["mean_bytes"] == 80


def test_file_calls_fences_and_intercommunicators_are_matched(tmp_path):
    with score_p_archive(tmp_path) as archive:
        define = archive.define
        paradigm = define.io_paradigm("MPI-IO", "MPI-IO", otf2.IoParadigmClass.PARALLEL, otf2.IoParadigmFlag.NONE)
        file = define.io_handle(
            "out",
            define.io_regular_file("out", archive.ranks[0].location.group.system_tree_parent),
            paradigm,
            comm=archive.world,
        )
        window = define.rma_win("window", comm=archive.world)
        bridge = archive.intercommunicator([0, 1], [2, 3])
        write = ("io_operation_begin", file, otf2.IoOperationMode.WRITE, otf2.IoOperationFlag.COLLECTIVE, 1000, 1)
        fence = ("rma_collective_end", CollectiveOp.BARRIER, otf2.RmaSyncLevel.PROCESS, window, NO_ROOT, 0, 0)
        for name, record in (("MPI_File_write_all", write), ("MPI_Win_fence", fence)):
            archive.ranks[1].work("prepare", 10)
            last = archive.ranks[1].now
            for rank in archive.ranks:
                rank.call(name, record, until=last)
        archive.ranks[1].work("prepare", 10)
        archive.ranks[1].call("MPI_Send", ("mpi_send", 1, bridge, 0, 8))
        archive.ranks[3].call("MPI_Recv", ("mpi_recv", 1, bridge, 0, 8), until=archive.ranks[1].now)
    result = merged(tmp_path)
    waits = [operations(result)[name]["wait_s"] for name in ("MPI_File_write_all", "MPI_Win_fence", "MPI_Recv")]
    assert waits == pytest.approx([0.03, 0.03, 0.01], rel=1e-2)
