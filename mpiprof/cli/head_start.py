"""Get ready for the merge while `submit` waits, but only when that cannot disturb the program that is measured."""

import contextlib
import importlib
import subprocess
import threading
import time
from collections.abc import Iterator

from mpiprof.cli.tuning import tune_for_merging
from mpiprof.launch.own_python import own_module
from mpiprof.run.folder import RunFolder

_MERGING_MODULES = (
    "mpiprof.workflows.merge",
    "mpiprof.analysis.pipeline",
    "mpiprof.workflows.export",
    "mpiprof.reports.text.merged_run",
)
_TICK_S = 0.1
_TICK_SHARE_OF_WAIT = 0.05  # the longer the job, the less a head start matters


@contextlib.contextmanager
def head_start(folder: RunFolder) -> Iterator[None]:
    """Prepare the merge of this run in the background, during the body of a `with` statement."""
    job_has_ended = threading.Event()
    thread = threading.Thread(target=_prepare, args=[folder, job_has_ended])
    thread.start()
    try:
        yield
    finally:
        job_has_ended.set()
        thread.join()


def _prepare(folder: RunFolder, job_has_ended: threading.Event) -> None:
    began = time.monotonic()
    # Whatever fails here, the merge does again, and then it reports the failure.
    with contextlib.suppress(OSError, ImportError):
        while not job_has_ended.wait(_TICK_S + (time.monotonic() - began) * _TICK_SHARE_OF_WAIT):
            if _runs_elsewhere(folder):
                with _compiling_loops():
                    _import_modules()
                    job_has_ended.wait()
                return
            if _program_has_ended(folder):  # the profiler and the launcher still have to finish
                _import_modules()
                return


def _runs_elsewhere(folder: RunFolder) -> bool:
    facts = folder.job_facts()
    return facts.started_s is not None and not facts.is_on_this_host


def _program_has_ended(folder: RunFolder) -> bool:
    if not folder.has_started(0):  # NFS would remember for a minute that its status was missing
        return False
    if folder.rank_status(0).program_exit is None:  # reading every rank's status at each tick would be costly
        return False
    return all(status.program_exit is not None for status in folder.rank_statuses().values())


def _import_modules() -> None:
    tune_for_merging()
    for module in _MERGING_MODULES:
        importlib.import_module(module)


@contextlib.contextmanager
def _compiling_loops() -> Iterator[None]:
    """Have another process compile the loops. numba keeps each one as it is done, so the process can be cut short."""
    quiet = subprocess.DEVNULL
    command = own_module("mpiprof.workflows.compile_loops")
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            yield
        finally:
            process.terminate()
