"""The solver's arrays and streams on a GPU, through CuPy."""

import functools
import itertools
import os
import socket
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import kernels
import numpy as np
from cupy.cuda import runtime
from options import UsageError

# Slurm's comes last: under mpirun in an allocation it is set, but wrong.
LOCAL_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "FLUX_TASK_LOCAL_ID",
    "SLURM_LOCALID",
)
_ALIGNMENT = 32  # floats in a cache line


class Gpu:
    is_gpu = True
    default_size = 8192

    def __init__(self, debug: bool) -> None:
        local_rank = next((int(os.environ[name]) for name in LOCAL_RANK_VARIABLES if name in os.environ), 0)
        device = cupy.cuda.Device(local_rank % runtime.getDeviceCount())
        device.use()
        self.name = f"CuPy on {runtime.getDeviceProperties(device.id)['name'].decode()}"
        self.place = (socket.gethostname(), device.pci_bus_id)
        # CuPy's pool rounds sizes up and reuses memory, which hides overruns and
        # uninitialised reads from compute-sanitizer. The loop allocates nothing anyway.
        cupy.cuda.set_allocator(None)
        self.debug = debug
        kernels.module("jacobi.cu", debug)  # now, so that ranks do not wait for each other's compiler later
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._event = cupy.cuda.Event(disable_timing=True)
        self._squares = cupy.zeros(1, np.float64)
        slots = [(cupyx.zeros_pinned(1, np.float64), cupy.cuda.Event(disable_timing=True)) for _ in range(2)]
        self._slots = itertools.cycle(slots)
        runtime.deviceSynchronize()

    @functools.cached_property
    def urgent(self) -> Any:
        if int(cupy.__version__.split(".")[0]) < 14:
            raise UsageError(f"overlapping takes priority streams, which came with CuPy 14. This is {cupy.__version__}")
        return cupy.cuda.Stream(non_blocking=True, priority=-1)

    def band(self, side: np.ndarray, nx: int) -> Any:
        pitch = -(-nx // _ALIGNMENT) * _ALIGNMENT
        try:
            band = cupy.zeros((len(side), pitch), np.float32)[:, :nx]
        except runtime.CUDARuntimeError as error:
            if "cudaErrorMemoryAllocation" not in str(error):
                raise
            raise MemoryError(f"the GPU has no room for {len(side)} x {nx} points") from None
        for column in (0, nx - 1):
            start = band.data.ptr + 4 * column
            runtime.memcpy2D(start, 4 * pitch, side.ctypes.data, 4, 4, len(side), runtime.memcpyHostToDevice)
        runtime.deviceSynchronize()
        return band

    def sweep(self, kernel: str, band: Any) -> kernels.Sweep:
        return kernels.Sweep(kernel, self.debug, self._squares)

    def fetch_squares(self) -> Callable[[], float]:
        on_host, arrived = next(self._slots)
        self.copy(on_host, self._squares, self.stream)
        arrived.record(self.stream)
        self._squares.data.memset_async(0, self._squares.nbytes, self.stream)

        def collect() -> float:
            arrived.synchronize()
            return float(on_host[0])

        return collect

    def host_row(self, nx: int) -> np.ndarray:
        return cupyx.zeros_pinned(nx, np.float32)  # only pinned memory is copied asynchronously

    def copy(self, target: Any, source: Any, stream: Any) -> None:
        runtime.memcpyAsync(_address(target), _address(source), source.nbytes, runtime.memcpyDefault, stream.ptr)

    def to_host(self, rows: Any) -> np.ndarray:
        host = np.empty(rows.shape, rows.dtype)
        width = host.strides[0]
        self.stream.synchronize()
        runtime.memcpy2D(
            host.ctypes.data, width, rows.data.ptr, rows.strides[0], width, len(rows), runtime.memcpyDeviceToHost
        )
        return host

    def wait(self, stream: Any) -> None:
        stream.synchronize()

    def order(self, earlier: Any, later: Any) -> None:
        self._event.record(earlier)
        later.wait_event(self._event)


def _address(array: Any) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
