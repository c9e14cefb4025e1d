"""A window of a long run: by the clock, or by `mpiprof collect`."""

import sys
import time

import pytest

from tests.helpers.answers import operations, top_cause
from tests.helpers.cluster import wait_until
from tests.helpers.debugging import log_of
from tests.helpers.needs import need_programs

STEP_S = 0.02
ENDLESS = """
import time
from mpi4py import MPI

print("runs", flush=True)
while True:
    time.sleep(0.02 if MPI.COMM_WORLD.rank == 1 else 0.005)
    MPI.COMM_WORLD.Barrier()
"""


@pytest.mark.parametrize(("tool", "language"), [("nsys", "C"), ("builtin", "C"), ("builtin", "Python")])
def test_start_and_stop_by_command(mpiprof, build, tool, language):
    if tool == "nsys":
        need_programs("nsys")
    command = [sys.executable, "-c", ENDLESS]
    if language == "C":
        command = ["stdbuf", "-oL", build("coupled.c"), 100_000, 5, 1, 20]
    mpiprof("submit", "-n", 2, "--tool", tool, "--paused", "--detach", "--", *command)
    try:
        wait_until(lambda: log_of(mpiprof).count("runs") == 2, "the program")
        assert "paused" in mpiprof("status").stdout
        assert "has not begun" in mpiprof.error("collect", "stop")
        time.sleep(1)
        began = time.monotonic()
        mpiprof("collect", "start")
        time.sleep(1)
        mpiprof("collect", "stop")
        longest_s = time.monotonic() - began

        result = mpiprof.json("merge")
        assert top_cause(result)["ranks"] == [1]
        assert 1 <= result["elapsed_s"] <= longest_s
        assert operations(result)["MPI_Barrier"]["calls"] <= 2 * longest_s / STEP_S
        assert not [warning for warning in result["warnings"] if "not ended" in warning]
        assert "only one window" in mpiprof.error("collect", "start")
        assert mpiprof.json("status")["runs"][0]["state"] == "running"
    finally:
        mpiprof("cancel")
    assert mpiprof.json("merge")["elapsed_s"] == pytest.approx(result["elapsed_s"], abs=0.1)


def test_the_recorder_keeps_to_delay_and_duration(mpiprof, build):
    options = ("-n", 2, "--tool", "builtin", "--delay", "1s", "--duration", "0.01m")
    result = mpiprof.json("submit", *options, "--", build("coupled.c"), 220, 5, 1, 20)
    assert top_cause(result)["ranks"] == [1]
    assert result["began_mid_run"]
    assert result["cut_short"]
    assert 0 < operations(result)["MPI_Allreduce"]["calls"] < 2 * 150
