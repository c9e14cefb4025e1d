"""Make the frames of Python code, and tell whose code each is."""

import functools
import os
import re
from typing import NamedTuple

from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame, Owner, source_frame

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")
_STANDARD_LIBRARY = re.compile(r".*/lib(?:64)?/python\d[^/]*/(.+)")
_FROZEN = re.compile(r"<frozen (.+)>")
_OUR_HOOKS = re.compile(r"/sitecustomize/|/mpiprof/inrank/")
_OUR_EXAMPLES = "mpiprof/bundled/"
# These parts of mpi4py run the program or its tasks, so they are on the stack while it computes.
_MPI4PY_RUNNERS = re.compile(r"mpi4py\.(__main__|run|futures)\b")
_COMMUNICATION = re.compile(r"mpi4py\b|torch\.distributed\.distributed_c10d|cupyx\.distributed\b")
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")
_STATEMENT_LINES = 10  # a comprehension this near to its caller's line is taken to be part of that statement


class PythonLine(NamedTuple):
    """A frame as Python reports it."""

    function: str
    source: str  # a path, or a word in angle brackets
    line: int


def extend_python_path(paths: CallPaths, caller: int, place: PythonLine) -> int:
    """Return the path that leads on to a Python frame. mpiprof's hooks and comprehensions add no frame."""
    frame = _frame(place)
    if frame is None:
        return caller
    if caller != NO_PATH and _is_comprehension_in(frame, paths.frames[caller]):
        return caller
    return paths.extend(caller, frame)


def _is_comprehension_in(frame: Frame, caller: Frame) -> bool:
    if frame.function not in _COMPREHENSIONS or frame.module != caller.module:
        return False
    return abs((frame.line or 0) - (caller.line or 0)) <= _STATEMENT_LINES


@functools.lru_cache(maxsize=1 << 16)
def _frame(place: PythonLine) -> Frame | None:
    if _OUR_HOOKS.search(place.source):
        return None
    if frozen := _FROZEN.fullmatch(place.source):
        return Frame(place.function, frozen[1], owner=Owner.SYSTEM)
    if place.source.startswith("<"):  # generated code, such as a dataclass's __init__
        return Frame(place.function, None, owner=Owner.SYSTEM)
    module, owner = _module_and_owner(place.source)
    line = place.line if place.line > 0 else None
    return source_frame(place.function, module, place.source, line, owner)


def _module_and_owner(source: str) -> tuple[str, Owner]:
    installed = _INSTALLED.fullmatch(source)
    if installed and not installed[1].startswith(_OUR_EXAMPLES):
        module = _dotted(installed[1])
        communicates = _COMMUNICATION.match(module) and not _MPI4PY_RUNNERS.match(module)
        return module, Owner.COMMUNICATION if communicates else Owner.LIBRARY
    standard = _STANDARD_LIBRARY.fullmatch(source)
    if standard and not installed:
        return _dotted(standard[1]), Owner.SYSTEM
    return os.path.basename(_without_suffix(source)), Owner.PROGRAM


def _dotted(relative_path: str) -> str:
    return _without_suffix(relative_path).replace("/", ".")


def _without_suffix(source: str) -> str:
    return source.removesuffix(".py").removesuffix("/__init__")
