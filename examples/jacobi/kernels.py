"""Compile the .cu files, and launch a sweep."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cupy
import numpy as np

FOLDER = Path(__file__).resolve().parent
# On an H200, fewer rows for each thread load too many twice, and smaller blocks queue at the norm's atomic.
ROWS = 8
THREADS = 256
_MOST_BLOCKS_DOWN = 65535  # CUDA's limit on gridDim.y


@dataclass(frozen=True)
class Kernel:
    file: str
    name: str
    block: tuple[int, int] = (THREADS, 1)
    columns: int = 4 * THREADS  # that one block covers
    rows: int = ROWS
    shared_bytes: int = 0


SWEEPS = {
    "tuned": Kernel("jacobi.cu", "jacobi_kernel"),
    "uncoalesced": Kernel("slow_kernels.cu", "jacobi_uncoalesced", block=(32, 8), columns=8, rows=32),
    "atomics": Kernel("slow_kernels.cu", "jacobi_atomics"),
    "low-occupancy": Kernel("slow_kernels.cu", "jacobi_low_occupancy", (32, 1), 4 * 32, shared_bytes=47 * 1024),
}


@functools.cache
def module(file: str, debug: bool) -> Any:
    # Given the text itself, CuPy would compile it under a temporary name, and the tools would show that.
    # CuPy's cache does not look into included files, so their digest goes into the text.
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(FOLDER.glob("*.cu")))).hexdigest()
    options = (f"--include-path={FOLDER}", f"-DROWS={ROWS}", "--device-debug" if debug else "--generate-line-info")
    compiled = cupy.RawModule(code=f'#include "{file}"\n// {digest}\n', options=options)
    compiled.compile()
    return compiled


class Sweep:
    def __init__(self, name: str, debug: bool, squares: Any) -> None:
        self.kernel, self.squares = SWEEPS[name], squares
        self.function = module(self.kernel.file, debug).get_function(self.kernel.name)

    def __call__(self, old: Any, new: Any, rows: range, with_norm: bool, stream: Any) -> None:
        """Queue the relaxation of these rows. It has not finished on return."""
        kernel, nx, pitch = self.kernel, old.shape[1], old.strides[0] // old.itemsize
        squares = self.squares if with_norm else np.uintp(0)
        most = _MOST_BLOCKS_DOWN * kernel.rows
        for first in range(rows.start, rows.stop, most):
            last = min(first + most, rows.stop)
            grid = (-(-nx // kernel.columns), -(-(last - first) // kernel.rows))
            arguments = (old, new, squares, np.int32(nx), np.int32(pitch), np.int32(first), np.int32(last))
            self.function(grid, kernel.block, arguments, shared_mem=kernel.shared_bytes, stream=stream)
