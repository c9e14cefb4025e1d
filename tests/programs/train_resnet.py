"""Train torchvision's ResNet on made-up images, with one fault. All ranks share one GPU.

torchrun --nproc-per-node 4 train_resnet.py {ddp,fsdp} FAULT LOCK_FILE
"""

import fcntl
import os
import sys
import time

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.utils.data import DataLoader, Dataset
from torchvision.models.resnet import BasicBlock, ResNet

MODE, FAULT, LOCK_FILE = sys.argv[1:]
RANK = int(os.environ["RANK"])
IS_FAULTY = RANK == 2
STEPS = 20 if FAULT == "gc" else 13

# NCCL refuses several ranks on one GPU, unless it takes them for different hosts.
os.environ.update(NCCL_HOSTID=f"rank{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")


def decode(image):
    until = time.perf_counter() + 0.012
    while time.perf_counter() < until:
        image = np.sqrt(image)
    return image


class Images(Dataset):
    def __len__(self):
        return 16 * STEPS

    def __getitem__(self, index):
        image = np.random.default_rng(index).random((3, 64, 64), dtype=np.float32)
        if FAULT == "loader" and IS_FAULTY:
            image = decode(image)
        return image, index % 10


def save_checkpoint():
    torch.save([torch.zeros(300) for _ in range(7000)], "checkpoint.pt")


def log_metrics(loss):
    return [(loss * factor).item() for factor in range(40)]


def remember(history):
    """Keep many small lists for a while, which makes Python collect garbage now and then."""
    history.append([[number] for number in range(40_000)])
    del history[:-12]


def main():
    model = ResNet(BasicBlock, [1, 1, 1, 1])
    model.layer4 = nn.Identity()  # the gradients go through sockets here, so they must be few
    model.fc = nn.Linear(256, 10)
    history = []
    for _ in range(2 * RANK if FAULT == "gc" else 0):
        remember(history)

    # Jobs start up side by side, but take turns on the GPU.
    with open(LOCK_FILE, "w") as lock:
        if RANK == 0:
            fcntl.flock(lock, fcntl.LOCK_EX)
        dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
        train(model.cuda(), history)
    dist.destroy_process_group()


def train(model, history):
    if MODE == "ddp":
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=2)
    else:
        model = FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({BasicBlock}))
    optimizer = torch.optim.AdamW(model.parameters())
    for step, (images, labels) in enumerate(DataLoader(Images(), batch_size=16)):
        images = images.cuda(non_blocking=True)
        labels = labels.cuda(non_blocking=True)
        if FAULT == "batches":
            copies = 12 if IS_FAULTY else 2
            images = nn.functional.interpolate(images.repeat(copies, 1, 1, 1), scale_factor=4)
            labels = labels.repeat(copies)
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if FAULT == "checkpoint" and IS_FAULTY and step % 4 == 3:
            save_checkpoint()
        if FAULT == "logging" and IS_FAULTY:
            log_metrics(loss)
        if FAULT == "item":
            loss.item()
        if FAULT == "gc":
            remember(history)
    torch.cuda.synchronize()


main()
