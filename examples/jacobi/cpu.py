"""The solver's arrays on the CPU, through NumPy. Everything has finished when it returns."""

import os
import socket
from collections.abc import Callable

import numpy as np

_QUARTER = np.float32(0.25)


class Sweep:
    def __init__(self, band: np.ndarray, total: np.ndarray) -> None:
        self._update, self._total = np.empty_like(band), total
        self._row_squares, self._row_doubles = np.empty(len(band), np.float32), np.empty(len(band), np.float64)

    def __call__(self, old: np.ndarray, new: np.ndarray, rows: range, with_norm: bool, stream: None) -> None:
        # As one long row: NumPy allocates buffers for slices that are not contiguous.
        nx, flat, inner = old.shape[1], old.reshape(-1), slice(rows.start, rows.stop)
        start, stop = rows.start * nx, rows.stop * nx
        values = new.reshape(-1)[start:stop]
        np.add(flat[start + 1 : stop + 1], flat[start - 1 : stop - 1], out=values)
        values += flat[start + nx : stop + nx]
        values += flat[start - nx : stop - nx]
        values *= _QUARTER
        new[inner, 0], new[inner, -1] = old[inner, 0], old[inner, -1]  # the side columns are fixed
        if with_norm:
            update, squares, doubles = self._update[inner], self._row_squares[inner], self._row_doubles[inner]
            np.subtract(new[inner], old[inner], out=update)
            # Row by row, then in double precision: one float32 sum of millions of terms loses digits.
            np.einsum("ij,ij->i", update, update, out=squares)
            doubles[:] = squares
            self._total[0] += doubles.sum()


class Cpu:
    is_gpu = False
    default_size = 512
    stream = urgent = None

    def __init__(self, why: str = "") -> None:
        self.name = f"NumPy on the CPU{why}"
        self.place = (socket.gethostname(), f"process {os.getpid()}")
        self._squares = np.zeros(1)

    def band(self, side: np.ndarray, nx: int) -> np.ndarray:
        band = np.full((len(side), nx), 0, np.float32)  # unlike zeros(), this takes its page faults now
        band[:, 0] = band[:, -1] = side
        return band

    def sweep(self, kernel: str, band: np.ndarray) -> Sweep:
        return Sweep(band, self._squares)

    def fetch_squares(self) -> Callable[[], float]:
        squares, self._squares[0] = float(self._squares[0]), 0.0
        return lambda: squares

    def host_row(self, nx: int) -> np.ndarray:
        return np.zeros(nx, np.float32)

    def copy(self, target: np.ndarray, source: np.ndarray, stream: None) -> None:
        target[:] = source

    def to_host(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def wait(self, stream: None) -> None:
        pass

    def order(self, earlier: None, later: None) -> None:
        pass
