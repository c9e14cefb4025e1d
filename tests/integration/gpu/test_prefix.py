"""`mpiprof run` with the tools that need a GPU."""

import shlex
import sys

import pytest

from tests.helpers.answers import top_cause
from tests.helpers.gpu_diagnoses import assert_finds_jacobi_bug
from tests.helpers.jacobi_example import JACOBI
from tests.helpers.needs import NEEDS_GPU, need_programs

pytestmark = NEEDS_GPU


def run_jacobi(mpiprof, options, arguments, status=0):
    mpiprof.put_on_path()
    program = shlex.join([sys.executable, str(JACOBI), "--device", "gpu"])
    return mpiprof.line(f"mpiexec -n 2 mpiprof run {options} -- {program} {arguments}", status=status)


def test_nsys_sees_the_kernels_and_the_late_rank(mpiprof, nsys):
    run_jacobi(mpiprof, "", "-niter 30 --slow-rank 1 --delay-ms 40")
    result = mpiprof.json("merge")
    assert top_cause(result)["ranks"] == [1]
    assert "jacobi_kernel" in [row["name"] for row in result["kernel_times"]]


def test_ncu_measures_the_kernel_on_each_rank(mpiprof):
    need_programs("ncu")
    run_jacobi(mpiprof, "--tool ncu --clock-control none --kernel jacobi_kernel --launch-count 1", "-niter 2")
    kernels = mpiprof.json("merge")["kernels"]
    assert sorted((row["rank"], row["name"]) for row in kernels) == [(0, "jacobi_kernel"), (1, "jacobi_kernel")]


@pytest.mark.parametrize(("bug", "check"), [("off-by-one", "memcheck"), ("race", "racecheck")])
def test_the_sanitizer_finds_the_bug(mpiprof, bug, check):
    need_programs("compute-sanitizer")
    run_jacobi(mpiprof, f"--tool sanitizer --check {check}", f"--bug {bug} -nx 256 -ny 256 -niter 2", status=None)
    assert_finds_jacobi_bug(mpiprof.json("merge", status=None)["sanitizer"], bug, rank=1)
