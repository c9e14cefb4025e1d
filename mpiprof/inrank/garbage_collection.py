"""Mark a PyTorch program's full garbage collections for nsys.

A collection strikes whichever line happens to allocate, and holds the GIL, so Python's samples blame that line.
"""

from __future__ import annotations

import functools
import gc
import threading
from types import ModuleType
from typing import Any

RANGE_NAME = "mpiprof: garbage collection"  # the reader of nsys's reports knows this name
_OLDEST_GENERATION = 2  # the younger ones are collected in well under a millisecond


def install(torch: ModuleType) -> None:
    """Mark each collection from now on, with the NVTX that PyTorch brings along."""
    gc.callbacks.append(functools.partial(_mark, torch.cuda))


def _mark(cuda: Any, phase: str, info: dict[str, Any]) -> None:
    if info["generation"] < _OLDEST_GENERATION or threading.get_ident() != threading.main_thread().ident:
        return
    if not cuda.is_initialized():  # a build without CUDA has no NVTX either
        return
    if phase == "start":
        cuda.nvtx.range_push(RANGE_NAME)
    else:
        cuda.nvtx.range_pop()
