"""Four ranks use NCCL in one of several ways, and one rank is late by 60 ms in each of 10 steps.

torchrun --nproc-per-node 4 nccl_groups.py split|lazy|pipeline|graph|every [FOLDER FOR torch.profiler's TRACES]
"""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
# NCCL refuses several ranks on one GPU, unless it takes them to be on different hosts.
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

mode = sys.argv[1]
torch.cuda.set_device(0)
dist.init_process_group("nccl", device_id=None if mode == "lazy" else torch.device("cuda", 0))
x = torch.ones(1024, device="cuda")
y = torch.ones(1024, device="cuda")
blocks = torch.ones(4 * 1024, device="cuda")


def prepare():
    if rank == 3:
        time.sleep(0.06)


if mode in ("split", "lazy"):
    row = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
    column = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]

    def communicate():
        dist.all_reduce(x, group=row)
        dist.broadcast(y, src=rank % 2 + 2, group=column)
        dist.all_reduce(y, group=column, async_op=True).wait()
        dist.all_reduce(x)

elif mode == "pipeline":

    def communicate():
        if rank < 3:
            dist.recv(x, rank + 1)
        if rank > 0:
            dist.send(x, rank - 1)
        ring = [dist.P2POp(dist.isend, x, (rank + 1) % 4), dist.P2POp(dist.irecv, y, (rank - 1) % 4)]
        for request in dist.batch_isend_irecv(ring):
            request.wait()

elif mode == "every":

    def communicate():
        dist.all_gather_into_tensor(blocks, x)
        dist.reduce_scatter_tensor(x, blocks)
        dist.all_to_all_single(torch.empty_like(blocks), blocks)
        dist.reduce(x, 1)
        dist.gather(x, list(blocks.chunk(4)) if rank == 1 else None, 1)
        dist.scatter(x, list(blocks.chunk(4)) if rank == 1 else None, 1)
        dist.barrier()

elif mode == "graph":
    row = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]

    def captured():
        x.mul_(0.1)
        dist.all_reduce(x, group=row)
        dist.all_gather_into_tensor(blocks, x)

    captured()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        captured()
    communicate = graph.replay

communicate()
torch.cuda.synchronize()
profiler = contextlib.nullcontext()
if len(sys.argv) > 2:
    profiler = torch.profiler.profile(on_trace_ready=torch.profiler.tensorboard_trace_handler(sys.argv[2]))
with profiler:
    dist.barrier()
    for _ in range(10):
        with torch.profiler.record_function("prepare"), torch.cuda.nvtx.range("prepare"):
            prepare()
        communicate()
        torch.cuda.synchronize()
if mode == "graph":
    graph.reset()  # NCCL cannot destroy a communicator that a graph still uses
dist.destroy_process_group()
