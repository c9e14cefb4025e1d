"""The runs of `mpiprof run`, whose ranks the user's own launcher has started."""

import socket

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment
from mpiprof.launch.schedulers.base import JobState, Phase, Scheduler
from mpiprof.launch.schedulers.local import LOCAL, script_is_running, start_in_background, terminate_script
from mpiprof.launch.schedulers.slurm import SLURM
from mpiprof.launch.schedulers.slurm_commands import scancel, step_is_running
from mpiprof.run.folder import JobFacts, RunFolder
from mpiprof.run.placement import slurm_step


class Step(Scheduler):
    """Starts only the script that watches the ranks. The ranks may outlive that script, so their state counts too."""

    name = "none"
    title = "The user's launcher"
    submit_program = "bash"

    def queues(self) -> bool:
        return False

    def start(self, folder: RunFolder, site: Site, environment: Environment) -> None:
        variables = environment.variables
        step = slurm_step(variables)
        folder.note_submission(
            prefix="1", allocation=variables.get("SLURM_JOB_ID", ""), step="" if step is None else str(step)
        )
        start_in_background(folder, ["bash"])

    def recognises(self, facts: JobFacts) -> bool:
        return facts.is_prefixed

    def state(self, folder: RunFolder, facts: JobFacts) -> JobState:
        if facts.exit_status is not None:
            return _ended(folder, facts)
        if facts.pid and facts.is_on_this_host and script_is_running(facts.pid):
            return JobState(Phase.RUNNING)
        statuses = folder.rank_statuses().values()
        unfinished = [status for status in statuses if not status.done]
        if statuses and not unfinished:
            return _ended(folder, facts)

        here = [status for status in unfinished if status.host == socket.gethostname()]
        if any(status.supervisor and script_is_running(status.supervisor) for status in here):
            return JobState(Phase.RUNNING)
        if facts.allocation:
            return _state_in_slurm(folder, facts)
        if facts.started_s is None:
            return JobState(Phase.RUNNING) if folder.is_new() else JobState(Phase.ENDED)
        return LOCAL.state(folder, facts) if len(here) == len(unfinished) else _elsewhere(unfinished[0].host)

    def cancel(self, folder: RunFolder, facts: JobFacts) -> None:
        return  # the ranks are there from the start, and follow the board

    def interrupt(self, folder: RunFolder, facts: JobFacts) -> None:
        """Send the ranks SIGTERM, on which they write their reports and pass the signal on."""
        if facts.allocation and facts.step:
            scancel(facts, f"{facts.allocation}.{facts.step}", "--signal=TERM")
            return
        unfinished = [status for status in folder.rank_statuses().values() if not status.done]
        here = [status.supervisor for status in unfinished if status.supervisor and status.host == socket.gethostname()]
        if not here:
            raise MpiprofError(f"Cannot write to {folder.path}.", fix="Send SIGTERM to the ranks' launcher.")
        for supervisor in here:
            terminate_script(supervisor)

    def job_label(self, facts: JobFacts) -> str | None:
        return f"Slurm job {facts.slurm_id}" if facts.allocation else None


STEP = Step()


def _ended(folder: RunFolder, facts: JobFacts) -> JobState:
    """Return the state of a run that has ended. After a signal, Slurm may know why that was sent."""
    state = SLURM.state(folder, facts) if facts.allocation and folder.was_signalled() else None
    return state if state and state.phase is Phase.ENDED else JobState(Phase.ENDED)


def _state_in_slurm(folder: RunFolder, facts: JobFacts) -> JobState:
    state = SLURM.state(folder, facts)
    if state.phase is Phase.RUNNING and facts.step and step_is_running(facts) is False:
        return JobState(Phase.ENDED)
    return state


def _elsewhere(host: str | None) -> JobState:
    return JobState(Phase.UNKNOWN, f"ask on {host}")
