"""Write a run as a small archive that is safe to send."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import PACK_SUFFIX, is_pack
from mpiprof.ingest.loaded_run import LoadedRun
from mpiprof.ingest.pack_file import identify_pack, write_pack
from mpiprof.ingest.reading import load_run
from mpiprof.ingest.source_lines import read_excerpts
from mpiprof.results.source import Excerpt
from mpiprof.safe_files import check_file, written_whole
from mpiprof.workflows.merge import PathLike, as_paths

_LONGEST_STEM = 200  # leaves room for the suffix within a file system's limit
_MOST_FILES_NAMED = 10


def pack(
    path: PathLike | Sequence[PathLike], output: PathLike | None = None, *, run: str | None = None, source: bool = False
) -> Path:
    """Write a run as one small file that merges to the same result, and holds no environment variables.

    `path` and `run` are as for `merge`. The file is NAME.mpiprof.zip in the current folder, unless `output` names it.
    With `source`, the pack also holds the program's source around each sampled line, for the HTML report.
    """
    target = None if output is None else Path(output)
    return pack_and_tell(as_paths(path), target, run, source, warn=lambda _: None)


def pack_and_tell(
    paths: list[Path], output: Path | None, run: str | None, source: bool, warn: Callable[[str], None]
) -> Path:
    """Do what `pack` does, and pass each of the run's warnings to `warn`."""
    if output:
        check_file(output, is_pack)  # before the run is read, which can take long
    loaded_run = load_run(paths, run)
    target = output or _default_path(loaded_run)

    def may_be_replaced(existing: Path) -> bool:
        return is_pack(existing) and (output is not None or _holds_run(existing, loaded_run))

    check_file(target, may_be_replaced)
    if os.path.realpath(target) == os.path.realpath(loaded_run.folder):
        raise MpiprofError(f"'{target}' is a pack already.")
    portable_warnings = [_without_path(warning, loaded_run) for warning in loaded_run.warnings]
    excerpts = _source_of(loaded_run) if source else []
    with written_whole(target) as draft:
        write_pack(replace(loaded_run, warnings=portable_warnings, excerpts=excerpts), draft)

    notes = loaded_run.note_on_choice() if run is None else []
    if source:
        notes.append(_about_source(excerpts))
    for note in notes + loaded_run.warnings:
        warn(note)
    return target


def _source_of(run: LoadedRun) -> list[Excerpt]:
    """Return the source around all sampled lines. Which of them a page shows depends on the part that is merged."""
    # The ranks of a run mostly share one table of call paths.
    tables = {id(rank_trace.events.call_paths): rank_trace.events.call_paths for rank_trace in run.rank_traces}
    frames = (frame for paths in tables.values() for frame in paths.frames)
    return run.excerpts or read_excerpts(frames, run.started_s)


def _about_source(excerpts: list[Excerpt]) -> str:
    files = sorted({excerpt.file for excerpt in excerpts if excerpt.lines})
    if not files:
        return "The pack holds no source: no sampled file is on this machine as it was during the run."
    more = f" and {len(files) - _MOST_FILES_NAMED} more files" if len(files) > _MOST_FILES_NAMED else ""
    return f"The pack holds lines of source from {', '.join(files[:_MOST_FILES_NAMED])}{more}."


def _default_path(run: LoadedRun) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", run.name).strip(".-")
    return Path(stem[:_LONGEST_STEM] + PACK_SUFFIX)


def _holds_run(existing_pack: Path, run: LoadedRun) -> bool:
    """Whether a pack is of this run. Folders often share a name, and a pack may be all that is left of its run."""
    return identify_pack(existing_pack).started_s == run.started_s


def _without_path(text: str, run: LoadedRun) -> str:
    """Put the run's name in place of its folder's path, which names the user and means nothing on another machine."""
    return re.sub(rf"(?<!\S){re.escape(run.folder)}(?=/)", lambda _: run.name, text)
