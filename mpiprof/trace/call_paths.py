"""The call paths of samples, stored as a tree in which each path is its caller's path and one more frame."""

import os
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mpiprof.columnar.table import Array

NO_PATH = -1
OPENMP_RUNTIME = "OpenMP runtime"  # as a frame's module, where a tool does not name the library


class Owner(IntEnum):
    """Whose code a frame is, which says whether the user can act on it. Packs store the numbers."""

    PROGRAM = 0  # the application, with the libraries that make it up, such as liblammps or PETSc
    LIBRARY = 1  # kernels that a program only calls: BLAS, FFTW, CUDA's, and installed Python packages
    SYSTEM = 2  # libc, libm, language and OpenMP runtimes, Python and its standard library, the kernel, the profiler
    COMMUNICATION = 3  # MPI, NCCL, mpi4py and what lies below them


class CodeAddress(NamedTuple):
    """Where a native frame was in its process's memory."""

    binary: str | None  # the path of the program or library, if the tool knows it
    address: int  # inside the instruction; for a caller's frame, inside the call


@dataclass(frozen=True, slots=True)
class Frame:
    """One line of one function. An inlined function has a frame of its own. What is not known is None."""

    function: str | None  # demangled and without its arguments, such as LAMMPS_NS::PairLJCut::compute
    module: str | None  # the file name of the program or library, or the name of a Python module
    file: str | None = None  # the source file's name, without its folder
    line: int | None = None
    owner: Owner = Owner.PROGRAM
    # Only between a reader and the resolver, which replaces the frame. No Trace and no pack has an address.
    unresolved: CodeAddress | None = None
    # Where the file was, if it is the program's own. It names the user, so no pack has it.
    folder: str | None = field(default=None, compare=False)


def source_frame(function: str | None, module: str | None, source: str, line: int | None, owner: Owner) -> Frame:
    """Return the frame of a line in the source file with this path."""
    folder, file = os.path.split(source)
    return Frame(function, module, file, line, owner, folder=folder if folder and owner is Owner.PROGRAM else None)


class CallPaths:
    """Numbers for call paths. A path's number is always above that of its caller's path."""

    def __init__(self) -> None:
        self.callers: list[int] = []  # for each path: the path without its innermost frame, or NO_PATH
        self.frames: list[Frame] = []  # for each path: its innermost frame
        self._numbers: dict[tuple[int, Frame], int] = {}

    def __len__(self) -> int:
        return len(self.frames)

    def extend(self, caller: int, frame: Frame) -> int:
        """Return the number of the path that leads from the caller's path to this frame."""
        number = self._numbers.setdefault((caller, frame), len(self.frames))
        if number == len(self.frames):
            self.callers.append(caller)
            self.frames.append(frame)
        return number

    def add(self, frames: Iterable[Frame]) -> int:
        """Return the number of the path with these frames, the outermost first."""
        path = NO_PATH
        for frame in frames:
            path = self.extend(path, frame)
        return path

    def frames_of(self, path: int) -> list[Frame]:
        """Return a path's frames, the outermost first."""
        frames = []
        while path != NO_PATH:
            frames.append(self.frames[path])
            path = self.callers[path]
        return frames[::-1]

    def beyond(self, known: Container[int], path: int) -> tuple[int, list[int]]:
        """Return the longest known part of a path, and the paths that lead from there to the whole, in that order."""
        missing = []
        while path not in known:
            missing.append(path)
            path = self.callers[path]
        return path, missing[::-1]

    def extend_unless_repeated(self, caller: int, frame: Frame) -> int:
        """Extend a path, but count a row of nameless frames in one module as one: nothing tells them apart."""
        is_nameless = frame.function is None and frame.unresolved is None
        if is_nameless and caller != NO_PATH and self.frames[caller] == frame:
            return caller
        return self.extend(caller, frame)


class PathCopier:
    """Copies paths from one CallPaths to another, each only once. Paths that nobody asks for stay behind.

    `replace` gives the frames that take a frame's place in the copy, the outermost first.
    """

    def __init__(
        self, source: CallPaths, target: CallPaths, replace: Callable[[Frame], Sequence[Frame]] | None = None
    ) -> None:
        self._source = source
        self.target = target
        self._replace = replace
        self._copies = {NO_PATH: NO_PATH}

    def copy(self, path: int) -> int:
        """Return the number that a path of the source has in the target."""
        known, missing = self._source.beyond(self._copies, path)
        copied = self._copies[known]
        for path in missing:
            frame = self._source.frames[path]
            if self._replace is None:
                copied = self.target.extend(copied, frame)
            else:
                for replacement in self._replace(frame):
                    copied = self.target.extend_unless_repeated(copied, replacement)
            self._copies[path] = copied
        return copied

    def copy_column(self, paths: Array) -> Array:
        """Copy a column of paths. New paths are numbered as they first occur, whatever their numbers were."""
        distinct, first_rows, places = np.unique(paths, return_index=True, return_inverse=True)
        order = np.argsort(first_rows)
        copies = np.empty(len(distinct), np.int32)
        copies[order] = [self.copy(path) for path in distinct[order].tolist()]
        return copies[places]
