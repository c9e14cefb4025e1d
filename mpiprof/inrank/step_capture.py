"""Collect only some steps of a PyTorch program, after its warm-up. A step ends when the optimizer has stepped."""

from __future__ import annotations

import atexit
import contextlib
import datetime
import os
import sys
import time
import weakref
from types import ModuleType
from typing import Any

from . import imports, nvtx_client, torch_groups
from .scratch_files import create_once, in_scratch

CAPTURE_RANGE = "mpiprof steps"  # the NVTX range for which nsys is told to wait
_MEETING_S = 60  # the longest wait for the other ranks, at the start and the end of the capture
_STOP_S = 1800  # the longest wait for the supervisor to end the program


def install(setting: str) -> None:
    """Set the hook that acts when the program imports PyTorch. `setting` has the steps to skip and to capture."""
    skipped, captured = map(int, setting.split(","))
    imports.after_import("torch", lambda torch: _StepCapture(torch, skipped, captured).watch())


class _StepCapture:
    """Counts one rank's steps, and starts and ends its collection."""

    def __init__(self, torch: ModuleType, skipped: int, captured: int) -> None:
        self._torch = torch
        self._skipped = skipped
        self._captured = captured
        self._steps = 0
        self._counted: weakref.ref[Any] | None = None
        self._range = 0

    def watch(self) -> None:
        if create_once("steps"):  # a data loader's workers may import PyTorch too, in the middle of the capture
            _pause_recorder(True)
        # torch.compile must not trace the hook, or it would compile again for each value of the counter.
        uncompiled = getattr(self._torch, "_disable_dynamo", lambda function: function)
        hook = uncompiled(lambda optimizer, _args, _kwargs: self._after_step(optimizer))  # it takes no bound method
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hook)
        torch_groups.on_joining(lambda _: atexit.register(self._say_if_too_short, os.getpid()))

    def _after_step(self, optimizer: Any) -> None:
        if self._steps >= self._skipped + self._captured or not self._counts(optimizer):
            return
        self._steps += 1
        if self._steps == self._skipped:
            self._begin()
        elif self._steps == self._skipped + self._captured:
            self._end()

    def _counts(self, optimizer: Any) -> bool:
        """Tell whether this call is a step. A program may have several optimizers, so the first stands for all."""
        cuda = self._torch.cuda
        if cuda.is_initialized() and cuda.is_current_stream_capturing():
            return False
        if self._counted is None or self._counted() is None:
            self._counted = weakref.ref(optimizer)
        return self._counted() is optimizer

    def _begin(self) -> None:
        self._await_gpu()
        if nsys := nvtx_client.connect():
            self._range = nsys.start_range(CAPTURE_RANGE)
        # nsys takes longer to start on some ranks, which would then seem late.
        self._meet("begun")
        _pause_recorder(False)

    def _end(self) -> None:
        self._await_gpu()
        _pause_recorder(True)
        # Ending the range keeps a core busy for seconds, which would slow a rank that is still in its last step.
        self._meet("stepped")
        if nsys := nvtx_client.connect():
            nsys.end_range(self._range)
        if "MPIPROF_STOP_FILE" in os.environ:
            self._stop_job()

    def _stop_job(self) -> None:
        """Ask the supervisors to end the job, once no rank collects any more, and wait for that."""
        self._meet("collected")
        with open(os.environ["MPIPROF_STOP_FILE"], "a"):
            pass  # the file's name is the request
        time.sleep(_STOP_S)

    def _await_gpu(self) -> None:
        """Wait for the GPU's work, which runs behind the host's, so that the capture holds whole steps."""
        if self._torch.cuda.is_initialized():
            self._torch.cuda.synchronize()

    def _meet(self, name: str) -> None:
        """Wait for the other ranks. That goes through PyTorch's store, so it adds no collective."""
        distributed = self._torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            return
        with contextlib.suppress(RuntimeError):  # some rank makes no optimizer steps
            store = distributed.distributed_c10d._get_default_store()
            if store.add(f"mpiprof/{name}/count", 1) == distributed.get_world_size():
                store.set(f"mpiprof/{name}", "1")
            store.wait([f"mpiprof/{name}"], datetime.timedelta(seconds=_MEETING_S))

    def _say_if_too_short(self, process: int) -> None:
        if self._steps <= self._skipped and os.getpid() == process:
            print(
                f"mpiprof: the optimizer made {self._steps} steps, and the capture was to begin after {self._skipped}.",
                file=sys.stderr,
            )


def _pause_recorder(is_paused: bool) -> None:
    """Set the flag that the built-in recorder obeys, as the supervisor does in collection.sh."""
    with contextlib.suppress(OSError), open(in_scratch("paused"), "r+b") as flag:
        flag.write(b"1" if is_paused else b"0")
