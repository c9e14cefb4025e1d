"""Read call paths as a user would: which of a path's functions can they act on?"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.training.pytorch import trainer_package
from mpiprof.columnar.table import Array
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame, Owner

# These are parts of the function that they are written in.
_PYTHON_EXPRESSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>", "<lambda>")


class Function(NamedTuple):
    """A function, whatever line it is at. The name is None for the unnamed code of a stripped module."""

    name: str | None
    module: str | None

    @classmethod
    def of(cls, frame: Frame) -> "Function":
        return cls(frame.function, frame.module)


class CallTree:
    """A trace's call paths, with what the analysis asks of each."""

    def __init__(self, paths: CallPaths) -> None:
        self._paths = paths
        self._actionable: dict[int, list[Frame]] = {}
        # These have a value for each path, and then one for NO_PATH.
        self.in_communication = _in_communication(paths)
        self.has_program_function = _has_frame(paths, _is_program_function)
        self.in_python = _has_frame(paths, _is_python)

    def __len__(self) -> int:
        return len(self._paths)

    def frames(self, path: int) -> list[Frame]:
        """Return a path's frames, the outermost first, without the runtime's frames that start the program."""
        frames = self._paths.frames_of(path)
        first = next((place for place, frame in enumerate(frames) if frame.owner is Owner.PROGRAM), 0)
        # A stripped program's entry point is the program's, and comes before the C library's frames.
        if frames[first:] and frames[first].function in (None, "_start"):
            later = range(first + 1, len(frames))
            first = next((place for place in later if frames[place].owner is Owner.PROGRAM), first)
        return frames[first:]

    def actionable(self, path: int) -> list[Frame]:
        """Return the frames of a path that can be named as a cause, the outermost first.

        They are the program's own functions, and not `memcpy` or the interpreter. A path that has none offers the
        nearest thing: the program's unnamed code, a library's functions, or the innermost function of all.
        """
        if path not in self._actionable:
            self._actionable[path] = _actionable(self.frames(path))
        return self._actionable[path]

    def library_call(self, path: int) -> str | None:
        """Return the function by which a path leaves the program's own code for good, or else that library."""
        call = None
        for frame in reversed(self.frames(path)):
            if frame.owner is Owner.PROGRAM:
                return call
            call = frame.function or frame.module or call
        return None

    def own_frame(self, path: int) -> Frame | None:
        """Return the frame whose own time a sample is. Time in the system's functions belongs to their caller."""
        frames = self.frames(path)
        for frame in reversed(frames):
            if frame.owner in (Owner.PROGRAM, Owner.LIBRARY) and frame.function and not _is_part_of_caller(frame):
                return frame
        actionable = self.actionable(path)
        return actionable[-1] if actionable else None


def _actionable(frames: list[Frame]) -> list[Frame]:
    of_program = [frame for frame in frames if frame.owner is Owner.PROGRAM]
    named = [frame for frame in of_program if frame.function]
    if named:
        named += _frames_of_trainer(frames)
        return [frame for frame in named if not _is_part_of_caller(frame)] or named
    if of_program:
        return of_program[-1:]
    of_libraries = [frame for frame in frames if frame.owner is Owner.LIBRARY]
    named = [frame for frame in of_libraries if frame.function]
    return named or of_libraries[-1:] or [frame for frame in frames if frame.function][-1:]


def _frames_of_trainer(frames: list[Frame]) -> list[Frame]:
    """Return the frames of a library that runs the training loop, if the program's last frame calls one.

    All that a script then does is on its one line `trainer.train()`, which would tell nothing.
    """
    last_own = max(place for place, frame in enumerate(frames) if frame.owner is Owner.PROGRAM)
    called = frames[last_own + 1 :]
    package = trainer_package(called[0]) if called else None
    if package is None:
        return []
    return [frame for frame in called if _is_python(frame) and (frame.module or "").partition(".")[0] == package]


def _is_part_of_caller(frame: Frame) -> bool:
    """Whether a frame is a Python expression or a C++ lambda, whose name tells the user nothing."""
    name = frame.function or ""
    return name.endswith(_PYTHON_EXPRESSIONS) or name == "operator()" or "{lambda" in name


def _in_communication(paths: CallPaths) -> Array:
    """Mark the paths that have entered MPI or NCCL since their last frame of the program's own.

    mpi4py can also be what starts the program, and MPI can call the program back.
    """
    inside = [False] * (len(paths) + 1)
    for path, (caller, frame) in enumerate(zip(paths.callers, paths.frames, strict=True)):
        if frame.owner is Owner.COMMUNICATION:
            inside[path] = True
        elif frame.owner is not Owner.PROGRAM and caller != NO_PATH:
            inside[path] = inside[caller]
    return np.array(inside)


def _has_frame(paths: CallPaths, is_wanted: Callable[[Frame], bool]) -> Array:
    """Mark the paths in which any frame is a wanted one."""
    has_frame = [False] * (len(paths) + 1)
    for path, (caller, frame) in enumerate(zip(paths.callers, paths.frames, strict=True)):
        has_frame[path] = has_frame[caller] or is_wanted(frame)
    return np.array(has_frame)


def _is_program_function(frame: Frame) -> bool:
    return frame.owner is Owner.PROGRAM and frame.function is not None


def _is_python(frame: Frame) -> bool:
    return frame.file is not None and frame.file.endswith(".py")
