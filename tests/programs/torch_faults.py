"""Ranks of a PyTorch job make ten steps, and the last rank goes wrong in the sixth.

    torchrun --nproc-per-node 3 torch_faults.py FAULT [TIMEOUT_S]

FAULT is none, skip (an all-reduce), sleep, swap (a barrier for the all-reduce) or crash. With a GPU it uses NCCL.
"""

import datetime
import os
import signal
import sys
import time

rank = int(os.environ["RANK"])
# NCCL refuses several ranks on one GPU, unless it takes them to be on different hosts.
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

fault = sys.argv[1]
device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
values = torch.ones(1024, device=device)
dist.all_reduce(values)
if len(sys.argv) > 2:
    # Only now, since a busy machine may take longer than this to start the ranks.
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=float(sys.argv[2])))

for step in range(10):
    goes_wrong = step == 5 and rank == dist.get_world_size() - 1
    if goes_wrong and fault == "skip":
        continue
    if goes_wrong and fault == "sleep":
        print("asleep", flush=True)
        time.sleep(600)
    if goes_wrong and fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if goes_wrong and fault == "swap":
        dist.barrier()
    dist.all_reduce(values)
    values.fill_(values[0].item() / dist.get_world_size())
if fault == "skip" and rank == dist.get_world_size() - 1:
    time.sleep(600)  # as if it went on to evaluate the model
print(f"rank {rank} of {dist.get_world_size()} is done: {sys.argv[1:]}")
dist.destroy_process_group()
