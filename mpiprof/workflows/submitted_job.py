"""`mpiprof.submit`: start a job from Python, and follow it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpiprof.config import toml_file
from mpiprof.errors import MpiprofError
from mpiprof.launch import jobs
from mpiprof.launch.debugging_flags import Debugging
from mpiprof.launch.schedulers.base import Phase
from mpiprof.run.folder import RunFolder
from mpiprof.workflows import submit as workflow
from mpiprof.workflows.status import summary_of

if TYPE_CHECKING:
    from mpiprof.results.result import Result

AnyPath = str | os.PathLike[str]

_check_numbers = toml_file.table_of({"ranks": toml_file.count, "nodes": toml_file.count, "timeout": toml_file.duration})


@dataclass(frozen=True)
class JobStatus:
    """Where a job stands, as `mpiprof status` says it."""

    state: str  # pending, running, unknown, completed, failed, profiler failed, cancelled or out of time
    reason: str | None  # a few words on the state, such as why the job is pending
    exit_status: int | None  # None until the job has ended
    message: str | None  # what went wrong

    @property
    def has_ended(self) -> bool:
        return self.exit_status is not None


class Job:
    """A job that `submit` has started. It runs on if Python ends, and `Job(folder)` finds it again."""

    def __init__(self, folder: AnyPath) -> None:
        self.folder = Path(folder).absolute()
        self._run = RunFolder(self.folder)
        if not self._run.is_ours():
            raise MpiprofError(f"'{folder}' is no run folder of mpiprof's.")
        self._follower = jobs.Follower(self._run, notify=lambda _: None, echo=None)

    def __repr__(self) -> str:
        return f"Job({str(self.folder)!r})"

    def status(self) -> JobStatus:
        """Say where the job stands now."""
        if not self.folder.exists():
            raise MpiprofError(f"The run folder {self.folder} has been removed or moved, which stops a job.")
        summary = summary_of(self._run)
        return JobStatus(summary.state.value, summary.reason, summary.exit_status, summary.message)

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Wait until the job has ended. After `timeout` seconds raise TimeoutError, and leave the job running."""
        self._follower.wait(timeout)
        return self.status()

    def cancel(self) -> JobStatus:
        """Stop the job, and wait until its ranks have written their reports. An ended job stays as it is."""
        phase = jobs.state_of(self._run).phase
        if phase is not Phase.ENDED:
            self._follower.cancel()
        return self.status() if phase is Phase.UNKNOWN else self.wait()

    def result(self, timeout: float | None = None, *, region: str | None = None) -> "Result":
        """Wait for the job, and merge its reports. If the job has failed, the result's warnings say so."""
        from mpiprof.workflows.merge import merge

        status = self.wait(timeout)
        try:
            return merge(self.folder, region=region)
        except MpiprofError as error:
            if status.message is None:
                raise
            raise MpiprofError(status.message, fix=str(error)) from None


def submit(
    command: str | Sequence[AnyPath] = (),
    *,
    ranks: int | None = None,
    job: AnyPath | None = None,
    nodes: int | None = None,
    time: str | int | None = None,
    stdin: AnyPath | None = None,
    tool: str = "auto",
    profile_ranks: str | Sequence[int] | None = None,
    timeout: str | float | None = None,
    scheduler: str = "auto",
    site: str | None = None,
    site_file: AnyPath | None = None,
    output: AnyPath = "reports",
    **profile: Any,
) -> Job:
    """Start a job as `mpiprof submit --detach` does, and return at once.

    `command` is a list of words, or a string that is split as a shell would split it. With `job`, it holds more
    arguments for that job's program. The other keywords are the flags of the same names, and the keys of [profile].
    """
    numbers = {"ranks": ranks, "nodes": nodes, "timeout": timeout}
    with toml_file.reported_for("Wrong argument"):
        checked = _check_numbers({name: value for name, value in numbers.items() if value is not None})
        with toml_file.inside("command"):
            words = toml_file.words(command) if isinstance(command, str) else tuple(map(str, command))
    if profile_ranks is not None and not isinstance(profile_ranks, str):
        profile_ranks = ",".join(map(str, profile_ranks))
    options = workflow.Options(
        job=None if job is None else os.fspath(job),
        arguments=words,
        ranks=checked.get("ranks"),
        nodes=checked.get("nodes"),
        time=None if time is None else str(time),
        stdin=None if stdin is None else os.fspath(stdin),
        tool=tool,
        profile={key: list(value) if isinstance(value, tuple) else value for key, value in profile.items()},
        profile_ranks=profile_ranks,
        scheduler=scheduler,
        site=site,
        site_file=None if site_file is None else Path(site_file),
        output=Path(output),
        debugging=Debugging(timeout_s=checked.get("timeout") or None),
    )
    plan, environment = workflow.prepare(options, notify=lambda note: warnings.warn(note, stacklevel=2))
    return Job(workflow.start(plan, environment).path)
