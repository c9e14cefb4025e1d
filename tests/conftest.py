"""pytest's options and hooks, and the fixtures that any test may use."""

import gc
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers import cluster
from tests.helpers.command_line import Mpiprof
from tests.helpers.needs import PATH, need_open_mpi, need_programs
from tests.helpers.paths import FIXTURES, PROGRAMS

# Python would keep searching the libraries' many objects for cycles.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak", type=int, default=0, metavar="TIMES", help="run all cases, and repeat those of survival")
    parser.addoption("--no-skips", action="store_true", help="fail each test that skips, unless it needs a GPU")


def pytest_configure(config):
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Without a GPU, tracing CUDA records nothing, and is a third of what nsys costs.
    has_gpu = os.path.exists("/dev/nvidiactl")
    Mpiprof.traces_cuda = has_gpu or bool(config.getoption("soak"))


def pytest_generate_tests(metafunc):
    """Give the arguments `repetition` and `time_limit_margin` their values, of which a soak run has more."""
    soak = metafunc.config.getoption("soak")
    if "repetition" in metafunc.fixturenames:
        metafunc.parametrize("repetition", range(soak or 1))
    if "time_limit_margin" in metafunc.fixturenames:
        # With no margin it is Slurm that ends the job, which takes over a minute.
        metafunc.parametrize("time_limit_margin", [35, 0] if soak else [35])


def pytest_collection_modifyitems(config, items):
    """Leave out the cases that are marked `soak`, unless this is a soak run."""
    if not config.getoption("soak"):
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


def _refuse_skip(node, report):
    """Under --no-skips, turn the report of a skipped test or file into a failure."""
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and node.config.getoption("no_skips") and not node.get_closest_marker("gpu"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason}. Under --no-skips only a GPU test may skip."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return _refuse_skip(item, report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _refuse_skip(collector, report)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the merges in the tests' own process out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIPROF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def mpiprof(tmp_path):
    """The command line, in the test's own folder, with the local scheduler."""
    return Mpiprof(tmp_path)


@pytest.fixture
def recording(tmp_path):
    """A function that unpacks an archive of tests/fixtures, and returns the folder."""

    def unpack(name):
        with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian's Python 3.11.2 has none
            archive.extractall(tmp_path)
        return tmp_path / name

    return unpack


@pytest.fixture(scope="session")
def nsys():
    """The path of nsys."""
    return need_programs("nsys")


@pytest.fixture(scope="session")
def slurm_conf():
    """The slurm.conf of a cluster that runs until the last test has ended."""
    need_programs(*cluster.SLURM_PROGRAMS)
    with cluster.slurm_cluster(PATH) as config:
        yield config


@pytest.fixture
def slurm(mpiprof, slurm_conf):
    """The same `mpiprof`, on a login node of the test cluster."""
    return cluster.log_in(mpiprof, slurm_conf)


def _mpi_compiler(source, open_mpi):
    """Return the compiler wrapper for a source file. Only Open MPI has a wrapper for Fortran."""
    if not open_mpi:
        return need_programs("mpicc", "gcc")
    if source.endswith(".f90"):
        need_programs("gfortran")
        return need_open_mpi() / "bin/mpifort"
    need_programs("gcc")
    return need_open_mpi() / "bin/mpicc"


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """A function that compiles a program in tests/programs, once, against the MPI on PATH or against Open MPI."""
    folder = tmp_path_factory.mktemp("programs")

    def compile_once(source, open_mpi=False):
        target = folder / ("openmpi" if open_mpi else "default") / Path(source).stem
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            command = [_mpi_compiler(source, open_mpi), "-O1", "-g", PROGRAMS / source, "-o", target]
            env = os.environ | {"OMPI_CC": "gcc", "OMPI_FC": "gfortran"}
            subprocess.run(command, check=True, env=env, cwd=folder)
        return target

    return compile_once
