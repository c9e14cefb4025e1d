"""The kernels that wait for other ranks. ncu replays a kernel on one rank alone, so it never gets past one of these."""

import re
from collections.abc import Mapping

from mpiprof.wording import ranks_phrase, shortened

# How their names begin: NCCL's, NVSHMEM's transfers, and NVSHMEM's collectives, which have no prefix.
# ncu gets this pattern too, where a colon would end it.
WAITING_KERNELS = "nccl|nvshmem|(alltoall|barrier|broadcast|fcollect|rdxn|reducescatter|sync)(_all)?_on_stream_kernel"
# What shows that a user's --kernel asks for them.
NAMES_A_WAITING_KERNEL = re.compile("nccl|nvshmem|_on_stream|fcollect|rdxn")

# ncu's line for a launch, which ends in the number of passes once ncu is done with it.
_LAUNCH = re.compile(r'^==PROF== Profiling "(?P<kernel>[^"]*)"(?P<progress>.*)', re.MULTILINE)
_RAISE_THE_LIMIT = "To raise it: --ncu-time-limit SECONDS"


def waits_for_ranks(kernel: str) -> bool:
    return re.match(WAITING_KERNELS, kernel) is not None


def explain_time_limit(logs: Mapping[int, str]) -> str:
    """Say why ncu may have reached its time limit, from the end of its log on each rank."""
    opening = "ncu's time limit stopped the job"
    unfinished = {rank: kernel for rank, log in logs.items() if (kernel := _unfinished_kernel(log))}
    if stuck := {rank: kernel for rank, kernel in unfinished.items() if waits_for_ranks(kernel)}:
        kernel = stuck[min(stuck)]
        library = "NCCL" if kernel.startswith("nccl") else "NVSHMEM"
        return (
            f"{opening}. On {ranks_phrase(stuck)} it was stuck in {library}'s kernel {shortened(kernel)}. That kernel "
            "waits for other ranks, which do not take part when ncu replays it, so a longer limit will not help. "
            "Leave it out of --kernel, and see its time with --tool nsys."
        )
    if unfinished:
        rank = min(unfinished)
        return (
            f"{opening} while it measured {shortened(unfinished[rank])} on rank {rank}. {_RAISE_THE_LIMIT}. If that "
            "kernel waits for other ranks, as with NVSHMEM's device calls, leave it out with --kernel instead."
        )
    return f"{opening}. {_RAISE_THE_LIMIT}"


def _unfinished_kernel(log: str) -> str | None:
    launches = _LAUNCH.findall(log)
    if not launches:
        return None
    kernel, progress = launches[-1]
    return None if " pass" in progress else kernel
