"""NVTX ranges in Python. Rank 1 takes longer to assemble."""

import time

import nvtx
from mpi4py import MPI

comm = MPI.COMM_WORLD
for _ in range(10):
    with nvtx.annotate("assemble"):
        time.sleep(0.040 if comm.rank == 1 else 0.002)
    comm.allreduce(0.0)
