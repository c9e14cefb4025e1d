"""Where the Jacobi solver's arrays live: NumPy on the CPU, or CuPy on a GPU."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

# Slurm's comes last: under mpirun in an allocation it is set, but wrong.
LOCAL_RANK_VARIABLES = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")


class Cpu:
    default_size = 512

    def __init__(self, why: str = "") -> None:
        self.why = why
        self.update = np.empty((0, 0), np.float32)
        self.row_squares = np.empty(0, np.float32)

    def connect(self) -> str:
        return f"NumPy on the CPU{self.why}"

    def array(self, values: np.ndarray) -> Any:
        self.update = np.empty_like(values[1:-1, 1:-1])
        self.row_squares = np.empty(len(self.update), np.float32)
        return values.copy()

    def relax(self, old: Any, new: Any, with_norm: bool) -> float:
        """One sweep from `old` into `new`. Returns the sum of the squared updates."""
        inner = new[1:-1, 1:-1]
        np.add(old[1:-1, 2:], old[1:-1, :-2], out=inner)
        inner += old[2:, 1:-1]
        inner += old[:-2, 1:-1]
        inner *= np.float32(0.25)
        if not with_norm:
            return 0.0
        np.subtract(inner, old[1:-1, 1:-1], out=self.update)
        # Row by row, then in double precision: one float32 sum of millions of terms loses digits.
        np.einsum("ij,ij->i", self.update, self.update, out=self.row_squares)
        return float(self.row_squares.sum(dtype=np.float64))

    @contextlib.contextmanager
    def buffers(self, send: Any, receive: Any) -> Iterator[tuple[Any, Any]]:
        yield send, receive


class Gpu:
    default_size = 8192
    block = (32, 8)

    def __init__(self) -> None:
        import cupy

        self.cupy = cupy
        local_rank = next((int(os.environ[name]) for name in LOCAL_RANK_VARIABLES if name in os.environ), 0)
        self.number = local_rank % cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.Device(self.number).use()
        self.kernel = cupy.RawKernel(Path(__file__).with_name("jacobi.cu").read_text(), "jacobi_kernel")
        self.kernel.compile()
        self.squares = cupy.zeros(1, np.float64)
        self.cuda_aware = False

    def connect(self) -> str:
        self.cuda_aware = mpi_is_cuda_aware()
        name = self.cupy.cuda.runtime.getDeviceProperties(self.number)["name"].decode()
        path = "CUDA-aware MPI" if self.cuda_aware else "halos staged through the host (MPI is not CUDA-aware)"
        return f"CuPy on {name}, {path}"

    def array(self, values: np.ndarray) -> Any:
        return self.cupy.asarray(values)

    def relax(self, old: Any, new: Any, with_norm: bool) -> float:
        """One sweep from `old` into `new`, finished on return: MPI does not wait for CUDA streams."""
        rows, nx = old.shape
        grid = (-(-nx // self.block[0]), min(-(-rows // self.block[1]), 256))
        self.squares.data.memset_async(0, self.squares.nbytes)
        self.kernel(grid, self.block, (old, new, self.squares, np.int32(nx), np.int32(rows), with_norm))
        return float(self.squares.get()[0])

    @contextlib.contextmanager
    def buffers(self, send: Any, receive: Any) -> Iterator[tuple[Any, Any]]:
        """Two rows in the form that this MPI can take."""
        if self.cuda_aware:
            yield send, receive
        else:
            staged = np.empty(receive.shape, receive.dtype)
            yield send.get(), staged
            receive.set(staged)


Device = Cpu | Gpu


def choose(wanted: str) -> Device:
    if wanted == "cpu":
        return Cpu()
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        why = "no CuPy" if isinstance(error, ModuleNotFoundError) else "no usable GPU"
        if wanted == "gpu":
            raise SystemExit(f"jacobi: error: {why}: {error}") from None
        return Cpu(f" ({why})")
    return Gpu()


def mpi_is_cuda_aware() -> bool:
    """Ask the library, after MPI_Init. Passing a device pointer to one that is not would crash."""
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1" or os.environ.get("MV2_USE_CUDA") == "1":
        return True  # how Cray MPICH and MVAPICH2 are told
    for path in set(re.findall(r"/.*/libmpi(?:ch)?\.so[.\d]*", Path("/proc/self/maps").read_text())):
        query = getattr(ctypes.CDLL(path), "MPIX_Query_cuda_support", None)
        if query is not None:
            return bool(query())
    return False
