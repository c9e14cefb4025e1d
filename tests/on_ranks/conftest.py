import os

import devices
import exchanges
import pytest
from mpi4py import MPI
from options import EXCHANGES, complete, gpu_only_flags, parse_options
from solver import Solver

DEVICE = os.environ.get("JACOBI_TEST_DEVICE", "cpu")


def pytest_generate_tests(metafunc):
    """`exchange` stands for each one that this device and this MPI can run."""
    if "exchange" in metafunc.fixturenames:
        if DEVICE == "cpu":
            names = [name for name in EXCHANGES if not gpu_only_flags(parse_options(["--exchange", name]))]
        else:
            names = [name for name in EXCHANGES if name != "mpi" or exchanges.mpi_is_cuda_aware()]
        metafunc.parametrize("exchange", names)


@pytest.fixture(scope="session")
def device():
    return devices.choose(parse_options(["--device", DEVICE]))


@pytest.fixture
def make_solver(device):
    made = []

    def make(flags):
        options = parse_options(flags.split())
        complete(options, MPI.COMM_WORLD.size, device.default_size)
        made.append(Solver(MPI.COMM_WORLD, device, options))
        return made[-1]

    yield make
    for solver in made:
        solver.exchange.close()
    made.clear()
