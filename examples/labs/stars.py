"""Lab 2. The outline of a simulation of a star cluster. Each rank has the stars in one slab of space.

Sleeping stands in for the arithmetic, so that four ranks behave alike on any laptop.
"""

import time

import numpy as np
import nvtx
from mpi4py import MPI

comm = MPI.COMM_WORLD
x = np.random.default_rng(1).beta(12, 20, size=20_000)  # where the stars are, from 0 to 1
edges = np.linspace(0, 1, comm.size + 1)
mine = x[np.digitize(x, edges[1:-1]) == comm.rank]

comm.Barrier()
with nvtx.annotate("solve"):
    for _ in range(10):
        with nvtx.annotate("step"):
            with nvtx.annotate("forces"):
                time.sleep(1.2e-5 * len(mine))
            with nvtx.annotate("move"):
                time.sleep(0.002)
            with nvtx.annotate("census"):
                total = np.array([len(mine)])
                comm.Allreduce(MPI.IN_PLACE, total)

counts = comm.gather(len(mine))
if comm.rank == 0:
    print(f"{total[0]} stars. On each rank: {counts}")
