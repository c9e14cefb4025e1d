"""What mpiprof needs from any scheduler."""

import abc
import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch.checks import Check
from mpiprof.launch.environment import Environment
from mpiprof.launch.launchers.base import Launcher
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey
from mpiprof.run.folder import JobFacts, RunFolder

# Makes a launcher for a request and a number of nodes.
MakeLauncher = Callable[[Request, Survey, int | None], Launcher]


class MaybeQueued(MpiprofError):
    """The scheduler did not answer, and may have taken the job all the same."""


class Phase(enum.StrEnum):
    """How far a job is."""

    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class JobState:
    """A job's phase, and what the scheduler says about it."""

    phase: Phase
    # Why the job is pending or unknown. For an ended job, how it ended, in the words that run/outcome.py knows.
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.phase} ({self.detail})" if self.detail else self.phase.value


class Scheduler(abc.ABC):
    """A way to start the job script. A subclass must define the abstract methods, and may override the others."""

    name: str  # for --scheduler, site.toml and the manifest
    title: str  # for messages
    submit_program: str  # `PROGRAM job.sh` runs the job again by hand
    is_one_machine = False  # whether all ranks run where mpiprof runs
    has_job_steps = False  # whether the script can start steps with srun, and so can merge in its allocation
    own_launcher: MakeLauncher | None = None  # None: the ranks are started by mpirun

    # Planning.

    def is_installed(self, environment: Environment) -> bool:
        """Whether this machine has the scheduler's commands."""
        return environment.which(self.submit_program) is not None

    def is_configured(self, environment: Environment) -> bool:
        """Whether `auto` may choose this scheduler."""
        return self.is_installed(environment)

    def queues(self) -> bool:
        """Whether a job that is started now waits for nodes of its own. Inside an allocation, a job does not."""
        return True

    def check(self, request: Request, survey: Survey) -> None:
        """Warn of, or refuse, what this scheduler cannot do of the request."""
        return

    def directives(self, request: Request, nodes: int | None) -> list[str]:
        """Return the whole lines that follow the job script's #! line."""
        return []

    # Starting and watching. `status` and `cancel` know nothing but the run folder.

    @abc.abstractmethod
    def start(self, folder: RunFolder, site: Site, environment: Environment) -> None:
        """Start the folder's script with its output in `folder.log`, and call `folder.note_submission`.

        Raise MpiprofError if the job is refused. The folder is then removed, unless the error is MaybeQueued.
        """

    @abc.abstractmethod
    def recognises(self, facts: JobFacts) -> bool:
        """Whether this is the scheduler to ask about a job. `facts.submission` has what `start` noted."""

    @abc.abstractmethod
    def state(self, folder: RunFolder, facts: JobFacts) -> JobState:
        """Say how far a job is."""

    @abc.abstractmethod
    def cancel(self, folder: RunFolder, facts: JobFacts) -> None:
        """Take back a job whose script has not got past its set-up. Later on, the script stops itself."""

    def interrupt(self, folder: RunFolder, facts: JobFacts) -> None:
        """Have a running job stop itself, where its run folder cannot take the request: send its script SIGTERM."""
        raise MpiprofError(
            f"Cannot write to {folder.path}.", fix=f"Send SIGTERM to process {facts.pid} on {facts.host}."
        )

    def job_label(self, facts: JobFacts) -> str | None:
        """Name a job that mpiprof has put into a queue, as in 'Slurm job 12'."""
        return None

    # For `doctor`.

    def check_script(self, script: str, environment: Environment) -> Check | None:
        """Ask whether the queue would accept a script, without submitting it. None: there is no way to ask."""
        return None

    def check_settings(self, environment: Environment) -> Iterable[Check]:
        """Check whether the scheduler's own settings put the reports at risk."""
        return ()
