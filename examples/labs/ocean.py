"""Lab 7. The outline of an ocean model. Each rank has a share of the cells, and all ranks need the tide in each step.

Sleeping stands in for the arithmetic, so that eight ranks behave alike on any laptop.
"""

import sys
import time

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
cells = int(sys.argv[1]) if len(sys.argv) > 1 else 160_000
WAVES = 40_000


def move_water() -> None:
    time.sleep(1e-6 * cells / comm.size)


def sum_tides() -> np.ndarray:
    waves = WAVES
    time.sleep(1e-6 * waves)
    return np.array([float(waves)])


comm.Barrier()
for _ in range(8):
    move_water()
    tide = sum_tides()
    comm.Allreduce(MPI.IN_PLACE, tide, op=MPI.MAX)

if comm.rank == 0:
    print(f"{cells} cells on {comm.size} ranks")
