"""Read the lines around sampled places from the program's source files, where those are on this machine."""

import logging
import stat
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mpiprof.results.source import Excerpt
from mpiprof.trace.call_paths import Frame

log = logging.getLogger(__name__)

_LINES_AROUND = 5  # before the sampled line, and after it
_LONGEST_LINE = 300
_MOST_FILE_BYTES = 20_000_000
_CLOCK_SLACK_S = 2  # a run's start is known only to the second, and some file systems round their times
# A run that somebody sent can name any file. Only what is called like source code is read.
_SOURCE_SUFFIXES = frozenset(
    {".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".hip"}
    | {".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp"}
    | {".f", ".for", ".ftn", ".fpp", ".f77", ".f90", ".f95", ".f03", ".f08", ".cuf"}
    | {".py", ".pyx", ".jl", ".rs"}
)


def read_excerpts(frames: Iterable[Frame], run_started_s: float) -> list[Excerpt]:
    """Return an excerpt for each frame whose file can be read. That of a file edited since the run has no lines."""
    frames_by_file: dict[Path, set[Frame]] = defaultdict(set)
    for frame in frames:
        if frame.folder and frame.file and frame.line:
            frames_by_file[Path(frame.folder, frame.file)].add(frame)

    excerpts = []
    for path, frames_in_file in frames_by_file.items():
        lines = _lines_as_they_ran(path, run_started_s)
        if lines is not None:
            excerpts += [_excerpt(frame, lines) for frame in sorted(frames_in_file, key=lambda frame: frame.line or 0)]
    return excerpts


def _lines_as_they_ran(path: Path, run_started_s: float) -> list[str] | None:
    """Return a source file's lines, no lines if it is newer than the run, or None if it cannot be used."""
    try:
        if not path.is_absolute() or path.resolve().suffix.lower() not in _SOURCE_SUFFIXES:
            return None
        facts = path.stat()
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > _MOST_FILE_BYTES:
            return None
        if facts.st_mtime > run_started_s + _CLOCK_SLACK_S:
            return []
        # Unlike `splitlines`, a compiler does not end a line at a form feed.
        return path.read_text(encoding="utf-8-sig", errors="replace").removesuffix("\n").split("\n")
    except (OSError, RuntimeError, ValueError) as error:
        log.debug("No source from %s: %r", path, error)
        return None


def _excerpt(frame: Frame, lines: list[str]) -> Excerpt:
    line = frame.line or 1
    first_line = max(line - _LINES_AROUND, 1)
    # A file that lacks the line is not the one that was compiled.
    around = lines[first_line - 1 : line + _LINES_AROUND] if line <= len(lines) else []
    return Excerpt(frame.function, frame.file or "", line, first_line, [text[:_LONGEST_LINE] for text in around])
