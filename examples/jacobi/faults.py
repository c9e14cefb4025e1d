"""What is planted for the tools to find. Without its flag, none of it does anything."""

import argparse
import ctypes
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import nvtx
from devices import Device, Sweep
from mpi4py import MPI

STALL_S = 0.005
ROWS_PER_TINY_KERNEL = 16
# 400 bytes. cudaMalloc aligns to more, so what follows the samples is never another allocation.
SAMPLES = 100
BUG_KERNELS = {
    "off-by-one": "sample_row",
    "null-dereference": "export_samples",
    "race": "measure_asymmetry",
    "uninitialised": "accumulate_samples",
    "barrier": "measure_slope",
}
_UNUSED_TAG = 99


class Faults:
    def __init__(self, comm: MPI.Comm, device: Device, options: argparse.Namespace) -> None:
        self.comm, self.device, self.options = comm, device, options
        self.delay_s = options.delay_ms / 1000 if comm.rank == options.slow_rank else 0
        self.planted: list[Callable[[Any], None]] = []
        if options.fault == "blocking-transfer":
            self.planted.append(self.take_snapshot)
        if options.fault == "host-stall":
            self.planted.append(self.write_log)
        if options.bug and comm.rank == options.bug_rank:
            self.planted.append(self.bug(options.bug))

    def delay(self) -> None:
        if self.delay_s:
            time.sleep(self.delay_s)

    def strike(self, band: Any) -> None:
        for fault in self.planted:
            fault(band)

    def spoil(self, sweep: Sweep) -> Sweep:
        def in_strips(old: Any, new: Any, rows: range, with_norm: bool, stream: Any) -> None:
            for start in range(0, len(rows), ROWS_PER_TINY_KERNEL):
                sweep(old, new, rows[start : start + ROWS_PER_TINY_KERNEL], with_norm, stream)

        return in_strips if self.options.fault == "tiny-kernels" else sweep

    def take_snapshot(self, band: Any) -> None:
        """The whole band goes to pageable host memory, and no kernel runs meanwhile."""
        with nvtx.annotate("snapshot"):
            self.device.to_host(band)

    def write_log(self, band: Any) -> None:
        """The host waits, as for a slow file system, and has queued nothing for the GPU."""
        self.device.wait(self.device.stream)
        with nvtx.annotate("write log"):
            time.sleep(STALL_S)

    def bug(self, name: str) -> Callable[[Any], None]:
        if name == "deadlock":
            return self.await_go_ahead
        return self.monitor(name) if self.device.is_gpu else self.export_samples

    def await_go_ahead(self, band: Any) -> None:
        neighbour = (self.comm.rank + 1) % self.comm.size
        self.comm.Recv(np.zeros(1), neighbour, _UNUSED_TAG)  # BUG deadlock: it never sends, but waits in the norm

    def export_samples(self, band: Any) -> None:
        ctypes.memmove(0, band.ctypes.data, band.itemsize)  # BUG null-dereference: on the host, a segmentation fault

    def monitor(self, bug: str) -> Callable[[Any], None]:
        import cupy
        import kernels

        kernel = kernels.module("bugs.cu", self.options.debug).get_function(BUG_KERNELS[bug])
        samples = np.uintp(0) if bug == "null-dereference" else cupy.empty(SAMPLES, np.float32)

        def launch(band: Any) -> None:
            arguments = (band[1], np.int32(band.shape[1]), samples, np.int32(SAMPLES))
            kernel((1,), (128,), arguments, stream=self.device.stream)

        return launch
