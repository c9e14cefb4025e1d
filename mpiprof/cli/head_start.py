"""Get ready for the merge while `submit` waits, but only when that cannot disturb the program that is measured."""

import contextlib
import importlib
import subprocess
import threading
import time
from collections.abc import Callable, Iterator

from mpiprof.cli.tuning import tune_for_merging
from mpiprof.launch.own_python import own_module
from mpiprof.run.folder import RunFolder

_MERGING_MODULES = (
    "mpiprof.workflows.merge",
    "mpiprof.analysis.pipeline",
    "mpiprof.workflows.export",
    "mpiprof.reports.text.merged_run",
    "elftools.elf.elffile",
)
# The first pause between two looks in seconds, and the share of the wait so far that is added to it.
_TICKS = (0.1, 0.05)
_QUICK_TICKS = (0.02, 0.01)  # without Slurm, a job ends about a tenth of a second after its program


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
    def comes_true(condition: Callable[[], bool], first_tick_s: float, tick_share_of_wait: float) -> bool:
        """Wait for a condition, but only until the job ends. The longer the wait, the less a head start matters."""
        began = time.monotonic()
        while not job_has_ended.wait(first_tick_s + (time.monotonic() - began) * tick_share_of_wait):
            if condition():
                return True
        return False

    # Whatever fails here, the merge does again, and then it reports the failure.
    with contextlib.suppress(OSError, ImportError):
        if not comes_true(lambda: folder.job_facts().started_s is not None, *_TICKS):
            return
        facts = folder.job_facts()
        ticks = _TICKS if facts.allocation else _QUICK_TICKS
        if not facts.is_on_this_host:
            with _compiling_loops():
                _import_modules()
                job_has_ended.wait()
        elif comes_true(lambda: _program_has_ended(folder), *ticks):
            _import_modules()  # while the profiler and the launcher finish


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
