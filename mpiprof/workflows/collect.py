"""Start and stop the collection of a job that runs."""

import time

from mpiprof.errors import MpiprofError
from mpiprof.launch.jobs import state_of
from mpiprof.launch.schedulers.base import Phase
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest, read_manifest
from mpiprof.run.rank_status import RankStatus

_TOOLS_WITH_A_WINDOW = ("nsys", "builtin")
_PAUSE_S = 0.3
_PAUSE_FOR_EACH_RANK_S = 0.002  # each look reads a file for every rank
_ASK_SCHEDULER_EVERY_S = 60


def start_collection(folder: RunFolder) -> None:
    """Have the ranks of a paused run begin to collect, and wait until they do."""
    manifest = _running(folder)
    if folder.collection_stops():
        raise MpiprofError(f"{folder.path.name} has stopped collecting. A run has only one window.")
    if not folder.awaits_collection():
        raise MpiprofError(
            f"{folder.path.name} is not paused.", fix="To choose the start by hand, begin the run with --paused."
        )
    _ask_and_wait(folder, manifest, "start")


def stop_collection(folder: RunFolder) -> None:
    """Have the ranks write their reports, and wait until they have. The program runs on."""
    manifest = _running(folder)
    if folder.awaits_collection():
        raise MpiprofError(f"{folder.path.name} has not begun to collect.", fix="First run: mpiprof collect start")
    _ask_and_wait(folder, manifest, "stop")


def _running(folder: RunFolder) -> Manifest:
    """Return the manifest of a run whose collection can be started and stopped now."""
    manifest = read_manifest(folder.path)
    name = folder.path.name
    if manifest.tool not in _TOOLS_WITH_A_WINDOW:
        raise MpiprofError(f"{name} has the tool {manifest.tool}. Only nsys and builtin can be started and stopped.")
    state = state_of(folder)
    if state.phase is Phase.ENDED:
        raise MpiprofError(f"{name} has ended.")
    if not folder.rank_statuses():
        raise MpiprofError(f"No rank of {name} has started; the job is {state}.", fix="Try again later.")
    if not folder.board.path.is_dir():
        raise MpiprofError(f"{name} was started by an older mpiprof, which cannot do that.")
    return manifest


def _ask_and_wait(folder: RunFolder, manifest: Manifest, action: str) -> None:
    def has_answered(status: RankStatus) -> bool:
        return status.done or (status.collection_started if action == "start" else status.saved)

    try:
        folder.ask_collection_to(action)
    except OSError as error:
        raise MpiprofError(f"Cannot write to {folder.path}: {error.strerror}.") from None
    next_question = time.monotonic() + _ASK_SCHEDULER_EVERY_S
    while not all(map(has_answered, folder.rank_statuses().values())):
        time.sleep(_PAUSE_S + _PAUSE_FOR_EACH_RANK_S * manifest.ranks)
        if time.monotonic() >= next_question:
            next_question += _ASK_SCHEDULER_EVERY_S
            _running(folder)
