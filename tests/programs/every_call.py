"""Most of mpi4py, with its results checked, so that tracing is seen to change nothing."""

import pickle
import threading

import numpy as np
import nvtx
from mpi4py import MPI
from mpi4py.util import pkl5

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
left, right = (rank - 1) % size, (rank + 1) % size
mine, theirs, status = np.full(4, rank, "d"), np.zeros(4), MPI.Status()
assert type(world) is MPI.Intracomm and pickle.loads(pickle.dumps(world)) is world

with nvtx.annotate("messages", color="red", domain="mine"):
    world.Sendrecv(mine, right, 1, theirs, left, 1)
    assert theirs[0] == left
    world.Sendrecv(sendbuf=mine, dest=left, sendtag=2, recvbuf=theirs, status=status, recvtag=2)
    assert status.source == right
    world.Sendrecv_replace(theirs, right, 3, left, 3)
    world.Sendrecv(mine, MPI.PROC_NULL, 0, theirs, MPI.PROC_NULL)
    assert world.sendrecv(rank, dest=right, sendtag=4, recvtag=4) == left
    sent = world.Isend([mine, 2, MPI.DOUBLE], np.int64(right), tag=5)
    assert world.Probe(tag=5)
    world.Recv(theirs, source=left, tag=5)
    sent.Wait()
    sent = world.issend("matched", right, 6)
    assert MPI.Message.probe(world, tag=6).recv() == "matched"
    assert sent.wait() is None
    sent = world.isend("polled", right, 7)
    while not world.iprobe(left, 7):
        pass
    assert world.recv(tag=7) == "polled"
    sent.wait()

nvtx.push_range("requests")
requests = [world.Irecv(theirs, tag=8), world.Isend(mine, right, 8)]
MPI.Request.Waitall(requests)
assert MPI.Request.waitall([world.irecv(tag=9), world.isend(rank, right, 9)]) == [left, None]
requests = [world.Irecv(theirs, tag=10), world.Isend(mine, right, 10)]
assert {MPI.Request.Waitany(requests), MPI.Request.Waitany(requests)} == {0, 1}
requests = [world.Irecv(theirs, tag=11), world.Isend(mine, right, 11)]
while MPI.Request.Waitsome(requests) is not None:
    pass
requests = [world.Irecv(theirs, tag=12), world.Isend(mine, right, 12)]
while not MPI.Request.Testall(requests):
    pass
never = world.Irecv(theirs, left, 13)
never.Cancel()
never.Wait()
requests = [world.Recv_init(theirs, left, 14), world.Send_init(mine, right, 14)]
for _ in range(2):
    MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
nvtx.pop_range()

collectives = nvtx.start_range("collectives")
assert world.bcast(rank, root=1) == 1
assert world.gather(rank, 1) == (list(range(size)) if rank == 1 else None)
assert world.allgather(rank) == list(range(size))
world.Reduce(mine, theirs, root=size - 1)
world.Allreduce(MPI.IN_PLACE, theirs)
world.Allgatherv(mine, np.zeros(4 * size))
world.Scan(mine, theirs)
world.Iallreduce(mine, theirs).Wait()
assert theirs[0] == sum(range(size))
nvtx.end_range(collectives)

for _ in range(2):  # the second round reuses the handles
    half, copy, grid = world.Split(rank % 2, -rank), world.Dup(), world.Create_cart([size], [True])
    half.Bcast(theirs, 0)
    copy.Barrier()
    grid.Sendrecv(mine, right, 0, theirs, left)
    for comm in (half, copy, grid):
        comm.Free()
assert pkl5.Intracomm(world).sendrecv(rank, right, source=left) == left
helper = threading.Thread(target=world.Barrier)
helper.start()
helper.join()
try:
    world.Send(mine, "nobody")
except TypeError:
    print(f"rank {rank} is done")
