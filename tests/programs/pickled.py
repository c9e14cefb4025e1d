"""An ordinary mpi4py program: Python objects round a ring on a derived communicator. Rank 1 is slow in 'load'."""

import time

import nvtx
from mpi4py import MPI


@nvtx.annotate()
def load():
    time.sleep(0.06 if MPI.COMM_WORLD.rank == 1 else 0.005)


ring = MPI.COMM_WORLD.Split(0, -MPI.COMM_WORLD.rank)
for step in range(15):
    load()
    request = ring.isend({"step": step}, dest=(ring.rank + 1) % ring.size)
    assert ring.recv(source=(ring.rank - 1) % ring.size) == {"step": step}
    request.wait()
    assert ring.allreduce(1) == ring.size
