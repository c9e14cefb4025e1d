"""ncu and compute-sanitizer really find what the Jacobi example plants."""

import csv
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from options import KERNELS

from mpiprof.config.job import load_job
from tests import test_gpu
from tests.conftest import Mpiprof, need_programs
from tests.test_jacobi import JACOBI, assert_deadlocks, planted_line

pytestmark = test_gpu.pytestmark

METRICS = {
    "sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "bytes": "smsp__sass_data_bytes_mem_global_op_st.sum",
    "atomics": "l1tex__t_sectors_pipe_lsu_mem_global_op_red.sum",
    "atomic_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_red.sum",
    "occupancy": "sm__maximum_warps_per_active_cycle_pct",
    "blocks_by_shared_memory": "launch__occupancy_limit_shared_mem",
    "blocks_by_registers": "launch__occupancy_limit_registers",
}
FOUND_BY = {
    "off-by-one": ("memcheck", "Invalid __global__ write of size 4"),
    "null-dereference": ("memcheck", "Invalid __global__ write of size 4"),
    "race": ("racecheck", "Race reported between Write access"),
    "uninitialised": ("initcheck", "Uninitialized __global__ memory read"),
    "barrier": ("synccheck", "Barrier error detected"),
}


def job(name, *flags):
    return load_job(name, flags, sys.executable).command


def side_by_side(tmp_path_factory, ranks, commands):
    """Each rank's log, for each command. Starting up takes most of the time, and nothing here is timed."""

    def logs(mpiprof, command):
        mpiprof("submit", "--tool", "none", "-n", ranks, "--", *command, status=None)
        return [(mpiprof.runs[0] / f"logs/rank.{rank}.log").read_text() for rank in range(ranks)]

    folders = [Mpiprof(tmp_path_factory.mktemp(name)) for name in commands]
    for mpiprof in folders:
        mpiprof.env |= {"LC_ALL": "C", "OMPI_MCA_hwloc_base_binding_policy": "none"}
    with ThreadPoolExecutor(6) as pool:
        return dict(zip(commands, pool.map(logs, folders, commands.values()), strict=True))


@pytest.fixture(scope="module")
def counters(tmp_path_factory):
    ncu = [need_programs("ncu"), "--clock-control", "none", "--kernel-name", "regex:jacobi", "--launch-count", "1"]
    ncu += ["--csv", "--page", "raw", "--print-units", "base", "--metrics", ",".join(METRICS.values())]
    jobs = {kernel: job("jacobi" if kernel == "tuned" else f"jacobi-{kernel}", "-niter", "1") for kernel in KERNELS}
    found = {}
    for kernel, (log,) in side_by_side(
        tmp_path_factory, 1, {k: (*ncu, *command) for k, command in jobs.items()}
    ).items():
        rows = list(csv.DictReader(line for line in log.splitlines() if line.startswith('"')))
        assert rows, log
        found[kernel] = {name: float(rows[-1][metric].replace(",", "")) for name, metric in METRICS.items()}
    return found


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_slow_kernel_has_its_own_pattern_and_no_other(counters, kernel):
    own = counters[kernel]
    patterns = {
        "uncoalesced": 32 * own["sectors"] > 2 * own["bytes"],
        "atomics": own["atomics"] > 16 * own["atomic_requests"],  # a warp's threads take turns
        "low-occupancy": own["occupancy"] < 25 and own["blocks_by_shared_memory"] < own["blocks_by_registers"],
    }
    assert {name for name, shown in patterns.items() if shown} == {kernel} - {"tuned"}, own


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    # CUDA-aware MPI probes pointers with calls that are meant to fail.
    sanitizer = (need_programs("compute-sanitizer"), "--report-api-errors", "no", "--tool")
    commands = {bug: (*sanitizer, tool, *job(f"jacobi-{bug}")) for bug, (tool, _) in FOUND_BY.items()}
    commands["debug"] = (*sanitizer, "memcheck", *job("jacobi-off-by-one", "-G", "--bug-rank", "0"))
    odd = ("-nx", "1025", "-ny", "37", "-niter", "3", "--verify")
    commands["correct"] = (*sanitizer, "memcheck", *job("jacobi-mpi-overlap", *odd))
    return side_by_side(tmp_path_factory, 2, commands)


@pytest.mark.parametrize("bug", FOUND_BY)
def test_the_sanitizer_finds_each_bug_on_its_rank_and_line(sanitized, bug):
    innocent, guilty = sanitized[bug]
    place = rf"in (\S*/)?bugs\.cu:({planted_line('bugs.cu', bug)})\b"
    assert re.search(rf"{FOUND_BY[bug][1]}.*(\n.*)? {place}", guilty), guilty
    assert ".cu:" not in innocent


def test_a_debug_build_names_the_line_too(sanitized):
    guilty, innocent = sanitized["debug"]
    assert f"bugs.cu:{planted_line('bugs.cu', 'off-by-one')}\n" in guilty and ".cu:" not in innocent


def test_the_solver_itself_is_clean(sanitized):
    assert "Verified" in sanitized["correct"][0]
    assert all("ERROR SUMMARY: 0 errors" in log for log in sanitized["correct"])
    for bug in ("race", "uninitialised"):  # the other tools end the job at the first error
        assert re.search(r"SUMMARY: 0 (errors|hazards)", sanitized[bug][0])


def test_without_a_tool_only_the_null_dereference_shows(tmp_path_factory):
    logs = side_by_side(tmp_path_factory, 2, {bug: job(f"jacobi-{bug}", "--verify") for bug in FOUND_BY})
    assert "illegal memory access" in logs.pop("null-dereference")[1]
    assert [bug for bug, (first, _) in logs.items() if "Verified" not in first] == []


def test_the_deadlock_holds_the_hosts(mpiprof):
    assert_deadlocks(mpiprof, "--device", "gpu")


def test_a_grid_that_does_not_fit_is_explained(mpiprof):
    printed = mpiprof.shell(sys.executable, JACOBI, "-nx", "4000000", "-ny", "400000", status=1).stderr
    assert "out of memory: the GPU has no room for 400000 x 4000000 points" in printed and "Traceback" not in printed
