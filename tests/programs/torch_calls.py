"""Three ranks use gloo in each way that the recorder wraps, and print a digest of all that they have computed.

Rank 2 is late by 30 ms before each kind of call.
"""

import hashlib
import time

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.utils.checkpoint import checkpoint

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
results = []


def prepare():
    if rank == 2:
        time.sleep(0.03)


class Network(nn.Module):
    def __init__(self, has_unused):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))
        self.last = nn.Linear(8, 1)
        self.unused = nn.Linear(1, 1) if has_unused else None

    def forward(self, features):
        hidden = self.first(features)
        return self.last(hidden) if self.unused else checkpoint(self.last, hidden, use_reentrant=True)


def train(has_unused=False, hook=None):
    """Make four steps, each of two batches, of which only the second reduces the gradients."""
    model = nn.parallel.DistributedDataParallel(Network(has_unused), find_unused_parameters=has_unused)
    if hook:
        model.register_comm_hook(None, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        with model.no_sync():
            model(torch.randn(4, 8)).sum().backward()
        prepare()
        model(torch.randn(4, 8)).sum().backward()
        optimizer.step()
    results.extend(model.state_dict().values())


def communicate(pair):
    values = torch.randn(3)
    blocks = [torch.empty(3) for _ in range(3)]
    prepare()
    dist.all_gather(blocks, values)
    dist.broadcast(values, src=2)
    dist.reduce(values, dst=0)
    dist.all_to_all_single(blocks[0], values)
    prepare()
    dist.all_gather(blocks, values, async_op=True).wait()
    prepare()
    results.append(functional.reduce_scatter_tensor(values, "sum", 0, dist.group.WORLD) + 1)
    prepare()
    if rank > 0:
        dist.broadcast(values, src=2, group=pair)
    prepare()
    if rank == 2:
        dist.send(values, dst=0)
        dist.isend(values, dst=1, tag=7).wait()
    else:
        dist.recv(values, src=2 if rank == 0 else None, tag=7 * rank)
    dist.barrier()
    results.extend([values, *blocks])


train()
train(has_unused=True)
train(hook=fp16_compress_hook)
later_ranks = dist.new_group([1, 2])
for _ in range(4):
    communicate(later_ranks)
print(f"digest {rank} {hashlib.sha256(repr([tensor.tolist() for tensor in results]).encode()).hexdigest()}")
dist.destroy_process_group()
