"""How a test says what it needs: an optional tool, a GPU, or the time of a soak run.

A test that lacks what it needs is skipped. CI passes --no-skips, so there the test fails.
"""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.helpers.paths import ROOT

# The virtual environment has an MPI, and /usr/sbin has Slurm's daemons.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
OPEN_MPI = Path(os.environ.get("MPIPROF_TEST_OPENMPI", "/no/such/folder"))
# Where .ci/install puts the tools of which the tests need several versions.
TOOLS = Path(os.environ.get("MPIPROF_TEST_TOOLS", ROOT / ".tools"))

_HAS_GPU = importlib.util.find_spec("cupy") and shutil.which("nvidia-smi")
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not _HAS_GPU, reason="needs an NVIDIA GPU and CuPy")]


def in_soak(*values):
    """Return a case for `parametrize` that only tests/soak runs."""
    return pytest.param(*values, marks=pytest.mark.soak)


def need(what, present):
    """Skip the test unless `present` is true. `what` completes the sentence "needs ..."."""
    if not present:
        pytest.skip(f"needs {what}")


def need_programs(*names):
    """Skip the test unless all these programs are found, and return the path of the first."""
    paths = [shutil.which(name, path=PATH) for name in names]
    need(" and ".join(names), all(paths))
    return paths[0]


def need_open_mpi():
    """Return the folder in which Open MPI is installed."""
    need("an Open MPI named in MPIPROF_TEST_OPENMPI", (OPEN_MPI / "bin/mpirun").exists())
    return OPEN_MPI


def need_torchrun():
    """Return the path of PyTorch's torchrun."""
    path = shutil.which("torchrun", path=os.pathsep.join([str(TOOLS / "torch/bin"), PATH]))
    need("PyTorch's torchrun", path)
    return path


def older_nsys(age):
    """Return the path of an older nsys. `age` is 0 for the version before the one on PATH, and -1 for the oldest."""
    paths = [path for path in os.environ.get("MPIPROF_TEST_OLD_NSYS", "").split(os.pathsep) if path]
    need("older versions of nsys in MPIPROF_TEST_OLD_NSYS", len(paths) > max(age, 0))
    return paths[age]


def real_ncu(version):
    """Return the path of the ncu of this version, which comes in one package with nsys."""
    paths = sorted(TOOLS.glob(f"nsys-{version}/nsight-compute*/ncu"))
    need("the versions of ncu that .ci/install gets", paths)
    return paths[0]


def real_sanitizer(version):
    """Return the path of the compute-sanitizer of this version."""
    path = TOOLS / f"sanitizer-{version}/bin/compute-sanitizer"
    need("the sanitizers that .ci/install gets", path.exists())
    return path
