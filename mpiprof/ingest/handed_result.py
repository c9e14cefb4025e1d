"""Pass a merged run from the job that has merged it to the `submit` that waits to print it."""

import contextlib
from dataclasses import replace

from mpiprof.ingest.event_cache import RESULT_SUFFIX, Cache, code_version
from mpiprof.ingest.result_cache import ResultFile
from mpiprof.results.merged_run import MergedRun
from mpiprof.run.folder import RunFolder


def hand_over(folder: RunFolder, merged: MergedRun) -> None:
    """Leave a merged run, without the tables behind it, for `take_over`."""
    timeline = replace(merged.timeline, analysed=None) if merged.timeline else None
    _file_of(folder).write(replace(merged, timeline=timeline))


def take_over(folder: RunFolder) -> MergedRun | None:
    """Return the merged run that the job has left, if any. It is given only once, since the folder may change."""
    file = _file_of(folder)
    merged = file.read(MergedRun)
    with contextlib.suppress(OSError):
        file.path.unlink()
    return merged


def _file_of(folder: RunFolder) -> ResultFile:
    return ResultFile(Cache.of(folder).folder / f"{folder.path.name}{RESULT_SUFFIX}", code_version(("results",)))
