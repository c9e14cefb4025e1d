"""Watch, wait for and cancel a submitted run, from nothing but its folder."""

import codecs
import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mpiprof.launch.schedulers.base import JobState, Phase
from mpiprof.launch.schedulers.choice import scheduler_of
from mpiprof.run.folder import JobFacts, RunFolder

Say = Callable[[str], None]

# The pause between two readings of the job's files grows with the wait. On a laptop each takes a rank's core.
_TICK_S = 0.1
_TICK_SHARE_OF_WAIT = 0.05
_LONGEST_TICK_S = 2
# So does the pause between two questions to the scheduler. Centres ask that squeue is not run in a loop. The job's own
# files show its start and its end at once, so the questions only find a job that has been killed.
_FIRST_PAUSE_S = 2
_PAUSE_SHARE_OF_WAIT = 0.7
_LONGEST_PAUSE_S = 60
_SILENT_S = 15  # ranks that are busy with their reports show life more often than this
_RANKS_TICK_S = 0.5
_NEW_FILES_HIDDEN_S = 75  # NFS may show another node's new files only after a minute
_READ_BYTES = 1 << 20


def state_of(folder: RunFolder) -> JobState:
    """Say whether a run is pending, running or ended."""
    facts = folder.job_facts()
    return scheduler_of(facts).state(folder, facts)


def cancel(folder: RunFolder, facts: JobFacts | None = None) -> None:
    """Ask a run to stop. A job that has started stops itself, once its reports are written.

    `facts` are for a caller that has read them while the folder was still there.
    """
    facts = facts or folder.job_facts()
    scheduler = scheduler_of(facts)
    if facts.started_s is None:
        scheduler.cancel(folder, facts)
    try:
        folder.ask_to_stop()
    except OSError:
        if facts.started_s is not None:
            scheduler.interrupt(folder, facts)


class _Tail:
    """Passes on what is added to a file."""

    def __init__(self, path: Path, write: Callable[[bytes], None]) -> None:
        self._path = path
        self._write = write
        self._bytes_passed = 0

    def catch_up(self) -> None:
        while output := self._read_on():
            self._bytes_passed += len(output)
            self._write(output)
            if len(output) < _READ_BYTES:
                return

    def _read_on(self) -> bytes:
        """The file is opened each time, because only then does NFS ask its server whether the file has grown."""
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            file.seek(self._bytes_passed)
            return file.read(_READ_BYTES)
        return b""


class Follower:
    """Follows a job to its end. `notify` gets each change of state, and `echo` gets the job's output."""

    def __init__(self, folder: RunFolder, notify: Say, echo: Say | None) -> None:
        self._folder = folder
        self._notify = notify
        self._state: JobState | None = None
        self._facts = folder.job_facts()  # the last that could be read, since the folder may be removed
        self._echo = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._tails = [_Tail(folder.log, self._echo_bytes)] if echo else []

    def _echo_bytes(self, output: bytes) -> None:
        if self._echo:
            self._echo(self._decoder.decode(output))

    def copy_stdout_to(self, write: Callable[[bytes], None]) -> None:
        """Also pass on the program's standard output, of a job that keeps that apart."""
        self._tails.append(_Tail(self._folder.stdout, write))

    def cancel(self) -> None:
        """Ask the job to stop, even if its folder is gone."""
        self._read_facts()
        cancel(self._folder, self._facts)

    def wait(self, timeout_s: float | None = None) -> JobState:
        """Wait until the job has ended. After an interruption, another call goes on where the first one was."""
        began = time.monotonic()
        next_question_s = 0.0
        while True:
            self._read_facts()
            waited_s = time.monotonic() - began
            if waited_s >= next_question_s or self._facts.exit_status is not None:
                next_question_s = waited_s + _pause_s(self._facts, waited_s)
                self._update_state(scheduler_of(self._facts).state(self._folder, self._facts))
            elif self._state and self._state.phase is Phase.PENDING and self._facts.started_s is not None:
                self._update_state(JobState(Phase.RUNNING))
            for tail in self._tails:
                tail.catch_up()
            if self._state and self._state.phase is Phase.ENDED:
                self._wait_for_ranks()
                self._wait_for_files()
                return self._state
            if timeout_s is not None and waited_s >= timeout_s:
                raise TimeoutError(f"{self._folder.path.name} is still {self._state} after {timeout_s:g} s.")
            time.sleep(_tick_s(waited_s))

    def wait_for_merge(self) -> None:
        """Wait while a job that has ended merges its reports, and pass on the messages of that merge."""
        self._read_facts()
        tail = _Tail(self._folder.merge_log, self._echo_bytes)
        began = time.monotonic()
        next_question_s: float = _FIRST_PAUSE_S
        while self._facts.is_merging:
            waited_s = time.monotonic() - began
            if waited_s >= next_question_s:
                next_question_s = waited_s + _pause_s(self._facts, waited_s)
                # Without the exit status, the scheduler says whether the script is still there.
                state = scheduler_of(self._facts).state(self._folder, replace(self._facts, exit_status=None))
                if state.phase is not Phase.RUNNING:
                    break
            tail.catch_up()
            time.sleep(_tick_s(waited_s))
            self._read_facts()
        tail.catch_up()

    def _read_facts(self) -> None:
        facts = self._folder.job_facts()
        if facts.was_submitted and (facts.started_s is not None or self._facts.started_s is None):
            self._facts = facts

    def _update_state(self, state: JobState) -> None:
        if state != self._state and state.phase is not Phase.ENDED:
            label = scheduler_of(self._facts).job_label(self._facts)
            if label:
                self._notify(f"{label}: {state}")
            elif state.phase is not Phase.RUNNING:  # a job without a queue runs at once, which is no news
                self._notify(f"The job is {state}.")
        self._state = state

    def _wait_for_ranks(self) -> None:
        """Wait for the ranks' supervisors, which can outlive a job script that was killed."""
        last_change = time.monotonic()
        last_entries = None
        while self._facts.exit_status is None and time.monotonic() - last_change < _SILENT_S:
            # In a read-only folder the ranks cannot say that they are done.
            if not self._folder.has_busy_ranks() or not os.access(self._folder.path, os.W_OK):
                break
            entries = set(self._folder.board.names())
            if entries != last_entries:
                last_change = time.monotonic()
                last_entries = entries
            time.sleep(_RANKS_TICK_S)
            self._read_facts()

    def _wait_for_files(self) -> None:
        """Wait until this machine sees the files that the job's script has seen at its end."""
        began = time.monotonic()
        has_told = False
        while self._facts.files_seen and _count_files(self._folder) < self._facts.files_seen:
            waited_s = time.monotonic() - began
            is_old_news = time.time() - self._facts.ended_s > _NEW_FILES_HIDDEN_S  # then somebody has removed them
            if waited_s > _NEW_FILES_HIDDEN_S or is_old_news:
                return
            if not has_told and waited_s > _LONGEST_TICK_S:
                self._notify("The job has ended. Waiting for the file system to show all its files.")
                has_told = True
            time.sleep(_tick_s(waited_s))


def _count_files(folder: RunFolder) -> int:
    """Count the ranks' files as `end_job` in support/launch.sh does."""
    with contextlib.suppress(OSError):
        reports = [name for name in os.listdir(folder.path) if not name.startswith(".")]
        return len(reports) + len(list(folder.path.glob("logs/rank.*.status")))
    return 0


def _tick_s(waited_s: float) -> float:
    return min(_TICK_S + waited_s * _TICK_SHARE_OF_WAIT, _LONGEST_TICK_S)


def _pause_s(facts: JobFacts, waited_s: float) -> float:
    """Return how long to wait before the scheduler is asked again."""
    is_queued = scheduler_of(facts).job_label(facts) is not None
    if facts.is_on_this_host and not is_queued:
        return 0  # a look at a process costs nothing
    return min(_FIRST_PAUSE_S + waited_s * _PAUSE_SHARE_OF_WAIT, _LONGEST_PAUSE_S)
