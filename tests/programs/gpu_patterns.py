"""GPU programs with a planted fault: gpu_patterns.py PATTERN SLOW_RANK. The ranks may share one GPU."""

import os
import sys
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
# NCCL refuses ranks on one GPU, unless they seem to be on different hosts.
os.environ.update(NCCL_HOSTID=f"host{world.rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

import cupy  # noqa: E402
import nvtx  # noqa: E402
from cupy.cuda import nccl  # noqa: E402

pattern, slow = sys.argv[1], world.rank == int(sys.argv[2])
iterate = cupy.RawKernel(
    """extern "C" __global__ void iterate(float* x, int steps) {
        float value = x[threadIdx.x];
        for (int n = 0; n < steps; n++) value = 0.5f * value + 1.0f;
        x[threadIdx.x] = value;
    }""",
    "iterate",
)
values, total = cupy.zeros(256, "f"), cupy.zeros(256, "f")
stream = cupy.cuda.Stream(non_blocking=True)


def launch(milliseconds):
    iterate((1,), (256,), (values, cupy.int32(milliseconds * 450_000)))


def allreduce():
    comm.allReduce(values.data.ptr, total.data.ptr, 256, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)


def halo():
    nccl.groupStart()
    comm.send(values.data.ptr, 256, nccl.NCCL_FLOAT32, (world.rank + 1) % world.size, stream.ptr)
    comm.recv(total.data.ptr, 256, nccl.NCCL_FLOAT32, (world.rank - 1) % world.size, stream.ptr)
    nccl.groupEnd()


with stream:
    launch(0)
    if pattern != "kernel":
        comm = nccl.NcclCommunicator(world.size, world.bcast(nccl.get_unique_id()), world.rank)
        halo()
        allreduce()
    stream.synchronize()
    if pattern == "graph":
        stream.begin_capture()
        launch(30 if slow else 0.2)
        allreduce()
        graph = stream.end_capture()
    world.Barrier()
    for _ in range(12):
        if pattern == "kernel":  # a long kernel, MPI, and no NVTX
            launch(20 if slow else 0.2)
            stream.synchronize()
            world.Barrier()
        elif pattern == "graph":  # a long kernel and NCCL inside a CUDA graph, with the host running ahead
            with nvtx.annotate("step"):
                graph.launch(stream)
        else:  # a slow host, and grouped NCCL messages
            with nvtx.annotate("read batch"):
                time.sleep(0.06 if slow else 0.001)
            with nvtx.annotate("step"):
                launch(0.2)
                halo()
                allreduce()
                stream.synchronize()
    stream.synchronize()
    if pattern == "graph":
        del graph
