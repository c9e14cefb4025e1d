"""faults.py FAULT: as faults.c."""

import contextlib
import ctypes
import sys
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
value = bytearray(4)
for _ in range(50):
    time.sleep(0.001)
    world.Allreduce(MPI.IN_PLACE, [value, MPI.INT])
time.sleep(0.1)
ctypes.CDLL(None).prctl(29, ctypes.c_ulong(5_000_000))  # PR_SET_TIMERSLACK
if world.rank == 1:
    if sys.argv[1] == "abort":
        world.Abort(7)
    if sys.argv[1] == "raise":
        raise ValueError("a bad cell")
    if sys.argv[1] == "exit":
        sys.exit(3)
    if sys.argv[1] == "caught-exit":
        with contextlib.suppress(SystemExit):
            sys.exit(3)
        time.sleep(7)
    if sys.argv[1] == "segfault":
        ctypes.memset(0, 0, 1)
    if sys.argv[1] == "deadlock":
        print("rank 1 is ready")
        world.Recv(value, 0)
    for cell in (6, 7) if sys.argv[1] == "breakpoint" else ():
        breakpoint()
        print("cell", cell)
world.Barrier()
