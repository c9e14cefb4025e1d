"""A DDP loop on four CPU ranks with two groups of two, traced into the folder given. Rank 2's data set is slow."""

import sys
import time

import torch
import torch.distributed as dist
from torch.profiler import profile, schedule, tensorboard_trace_handler

STEPS = 10


def augment(sample):
    if dist.get_rank() == 2:
        time.sleep(0.1)
    return sample + 1


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2 + STEPS

    def __getitem__(self, index):
        return augment(torch.ones(8))


dist.init_process_group("gloo")
pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][dist.get_rank() // 2]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
handler = tensorboard_trace_handler(sys.argv[1])
with profile(schedule=schedule(wait=0, warmup=2, active=STEPS), on_trace_ready=handler, with_stack=True) as profiler:
    for batch in torch.utils.data.DataLoader(Samples()):
        dist.all_reduce(batch, group=pair)
        model(batch).sum().backward()
        optimizer.step()
        profiler.step()
dist.destroy_process_group()
