"""These need an NVIDIA GPU, CuPy and nsys: pytest -m gpu"""

import importlib.util
import shutil
import sys

import pytest

from tests.conftest import PROGRAMS, operations, top_cause

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not (importlib.util.find_spec("cupy") and shutil.which("nvidia-smi")), reason="needs an NVIDIA GPU and CuPy"
    ),
]


def test_the_demo_names_the_planted_rank(mpiprof, nsys):
    done = mpiprof("submit", "jacobi", "--ranks", "4", "--", "--slow-rank", "2", "--delay-ms", "20")
    assert "CuPy on" in done.stderr
    result = mpiprof.json("merge", "reports/")
    assert (top_cause(result)["ranks"], top_cause(result)["region"]) == ([2], "compute")
    assert result["kernel_times"][0]["name"] == "jacobi_kernel"


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_the_norms_at_8192(mpiprof, ranks):
    size = ("-nx", "8192", "-ny", "8192", "-niter", "501", "--device", "gpu")
    printed = mpiprof("submit", "jacobi", "-n", ranks, "--tool", "none", "--", *size).stderr
    norms = {int(line.split(",")[0]): float(line.split(",")[1]) for line in printed.splitlines() if line[:1] == " "}
    assert [norms[0], norms[100], norms[500]] == pytest.approx([22.62604, 0.634943, 0.190875], rel=2e-4)


@pytest.mark.parametrize(
    ("pattern", "region", "kernel"),
    [("kernel", "iterate", "iterate"), ("graph", "step", "iterate"), ("host", "read batch", None)],
)
def test_blame_crosses_the_gpu(mpiprof, nsys, pattern, region, kernel):
    result = mpiprof.json("submit", "-n", "3", "--", sys.executable, PROGRAMS / "gpu_patterns.py", pattern, 1)
    assert [top_cause(result)[key] for key in ("ranks", "region", "kernel")] == [[1], region, kernel]
    assert ("ncclAllReduce" in operations(result)) == (pattern != "kernel")
