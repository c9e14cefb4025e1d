"""What the solver needs of a device, and the choice between cpu.py and gpu.py."""

import argparse
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from cpu import Cpu
from options import UsageError, gpu_only_flags


class Sweep(Protocol):
    def __call__(self, old: Any, new: Any, rows: range, with_norm: bool, stream: Any) -> None:
        """Relax these rows from `old` into `new`, and with `with_norm` add up their squared updates."""


class Device(Protocol):
    is_gpu: bool
    name: str
    place: tuple[str, str]  # the host, and the device on it
    default_size: int
    stream: Any

    @property
    def urgent(self) -> Any:
        """A stream whose work goes ahead of the other's."""

    def band(self, side: np.ndarray, nx: int) -> Any:
        """Rows of zeros, with `side` as their first and last column."""

    def sweep(self, kernel: str, band: Any) -> Sweep:
        """The sweep for bands of this shape."""

    def fetch_squares(self) -> Callable[[], float]:
        """Queue the fetch of the squared updates since the last one. The result waits for it; two can be pending."""

    def host_row(self, nx: int) -> np.ndarray:
        """Host memory to `copy` a row to and from."""

    def copy(self, target: Any, source: Any, stream: Any) -> None:
        """Queue the copy of one row."""

    def to_host(self, rows: Any) -> np.ndarray:
        """Wait for `stream`, and return these rows in host memory."""

    def wait(self, stream: Any) -> None:
        """Block the host until this stream is empty."""

    def order(self, earlier: Any, later: Any) -> None:
        """Make what is queued on `later` from now on wait for what `earlier` holds now."""


def choose(options: argparse.Namespace) -> Device:
    needs_gpu = " and ".join(gpu_only_flags(options))
    if options.device == "cpu":
        if needs_gpu:
            raise UsageError(f"{needs_gpu} cannot run with --device cpu: that takes a GPU")
        return Cpu()
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        why = "no CuPy" if isinstance(error, ModuleNotFoundError) else "no usable GPU"
        if needs_gpu:
            raise UsageError(f"{needs_gpu} can run only on a GPU, but there is {why} ({error})") from None
        return Cpu(f" ({why})")
    from gpu import Gpu

    return Gpu(options.debug)
