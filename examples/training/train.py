"""Train a small network with DistributedDataParallel, with faults that can be switched on.

    torchrun --nproc-per-node 4 train.py --fault loader

It uses a GPU for each rank and NCCL where there are enough GPUs, and otherwise the CPUs and gloo. The script has no
NVTX ranges, and knows nothing of mpiprof.
"""

import argparse
import datetime
import gc
import io
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

FAULTS = {
    "none": "all ranks have the same work",
    "loader": "one rank reads its samples from a slow disk",
    "checkpoint": "one rank saves a checkpoint in every fifth step",
    "gc": "the ranks take turns to collect garbage",
    "batch": "one rank has larger batches",
    "hang": "one rank runs out of batches before the others do",
}
FEATURES = 256
CLASSES = 10


class Samples:
    """A data set of random features, whose class is the place of the largest among the first ten."""

    def __init__(self, count: int, seed: int, read_s: float) -> None:
        self.features = torch.randn(count, FEATURES, generator=torch.Generator().manual_seed(seed))
        self.read_s = read_s

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        features = self.read_sample(index)
        return features, int(features[:CLASSES].argmax())

    def read_sample(self, index: int) -> torch.Tensor:
        if self.read_s:
            time.sleep(self.read_s)  # stands for the disk
        return self.features[index]


def save_checkpoint(model: nn.Module, write_s: float) -> None:
    torch.save(model.state_dict(), io.BytesIO())
    time.sleep(write_s)  # stands for the shared file system


def collect_garbage() -> None:
    gc.collect()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a small network with DistributedDataParallel.")
    described = "; ".join(f"{name}: {text}" for name, text in FAULTS.items())
    parser.add_argument("--fault", choices=FAULTS, default="none", help=described)
    parser.add_argument("--rank", type=int, default=1, help="the rank that has the fault (default: 1)")
    parser.add_argument("--delay-ms", type=float, default=60, help="what a slow disk adds to a mean step (default: 60)")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch", type=int, default=32, help="samples in a step, on each rank")
    parser.add_argument("--width", type=int, default=512, help="of the hidden layers")
    parser.add_argument("--workers", type=int, default=0, help="processes that load each rank's samples")
    parser.add_argument("--timeout", type=float, default=60, help="seconds until a collective gives up (default: 60)")
    parser.add_argument("--share-gpu", action="store_true", help="put all ranks on one GPU, with NCCL")
    return parser.parse_args()


def choose_device(shares_gpu: bool) -> torch.device:
    if shares_gpu:
        # NCCL refuses several ranks on one GPU, unless it takes them to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        return torch.device("cuda", 0)
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    return torch.device("cpu")


def join_ranks(device: torch.device, timeout_s: float) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=datetime.timedelta(seconds=timeout_s))


def make_loader(options: argparse.Namespace, own_fault: str) -> DataLoader:
    batch = options.batch * (16 if own_fault == "batch" else 1)
    steps = options.steps - (1 if own_fault == "hang" else 0)
    read_s = options.delay_ms / 1000 / batch if own_fault == "loader" else 0
    samples = Samples(steps * batch, seed=dist.get_rank(), read_s=read_s)
    return DataLoader(samples, batch, num_workers=options.workers)


def make_model(width: int) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(FEATURES, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, CLASSES)
    )


def main() -> None:
    options = parse_arguments()
    device = choose_device(options.share_gpu)
    join_ranks(device, options.timeout)
    rank = dist.get_rank()
    own_fault = options.fault if rank == options.rank else "none"
    loader = make_loader(options, own_fault)
    model = DistributedDataParallel(make_model(options.width).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    dist.barrier()
    began = time.perf_counter()
    for step, (features, labels) in enumerate(loader):
        loss = nn.functional.cross_entropy(model(features.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if own_fault == "checkpoint" and step % 5 == 4:
            save_checkpoint(model, write_s=5 * options.delay_ms / 1000)
        if options.fault == "gc" and step % dist.get_world_size() == rank:
            collect_garbage()
    dist.barrier()
    if rank == 0:
        print(f"{options.steps} steps in {time.perf_counter() - began:.2f} s, with a last loss of {loss.item()!r}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
