"""Slurm as a scheduler: what a job asks for, and how far the job is."""

import os
import shlex
import subprocess
import time
from collections.abc import Iterable

from mpiprof.config.site import Site, seconds_in
from mpiprof.launch import slurm_facts
from mpiprof.launch.checks import Check, slurm_checks
from mpiprof.launch.environment import Environment
from mpiprof.launch.launchers.srun import srun_launcher
from mpiprof.launch.request import Request
from mpiprof.launch.schedulers.base import JobState, Phase, Scheduler
from mpiprof.launch.schedulers.local import LOCAL
from mpiprof.launch.schedulers.slurm_commands import FORGOTTEN, ask_about, sbatch, sbatch_path, scancel
from mpiprof.launch.survey import Survey
from mpiprof.run.folder import JobFacts, RunFolder
from mpiprof.run.manifest import read_manifest

_COMPLETING_S = 2
_WAITING_STATES = {"PENDING", "CONFIGURING"}
_ENDED_STATES = {
    FORGOTTEN,
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
# These variables of sbatch's override the site's keys, as they override any script's #SBATCH lines.
_KEYS_BY_VARIABLE = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_GPUS_PER_NODE": "gpus_per_node",
    "SBATCH_TIMELIMIT": "time",
}


class Slurm(Scheduler):
    """Submits the script with sbatch. Inside an allocation it runs the script at once, and srun starts a step."""

    name = "slurm"
    title = "Slurm"
    submit_program = "sbatch"
    has_job_steps = True
    own_launcher = staticmethod(srun_launcher)

    def is_configured(self, environment: Environment) -> bool:
        return slurm_facts.is_configured(environment)

    def queues(self) -> bool:
        return not slurm_facts.in_allocation()

    def check(self, request: Request, survey: Survey) -> None:
        limit = request.time_limit
        timeout_s = request.debugging.timeout_s
        if timeout_s and limit and timeout_s >= seconds_in(limit):
            survey.messages.notify(f"Slurm's time limit ({limit}) comes before --timeout, so no stacks will be taken.")
        if self.queues():
            _tell_of_overridden_keys(request, survey)

    def directives(self, request: Request, nodes: int | None) -> list[str]:
        site = request.site
        options = {
            "job-name": request.job.name,
            **slurm_facts.layout(site, request.ranks, nodes),
            # Not --gpus-per-task: that binds, and binding can break CUDA IPC.
            "gpus-per-node": _gpus_per_node(site),
            "time": request.time_limit,
            "account": site.account,
            "partition": site.partition,
            "reservation": site.reservation,
            "qos": site.qos,
        }
        arguments = [f"--{name}={shlex.quote(str(value))}" for name, value in options.items() if value is not None]
        arguments.append("--no-requeue")
        if site.sbatch_args:
            arguments.append(shlex.join(site.sbatch_args))
        return [f"#SBATCH {argument}" for argument in arguments]

    def start(self, folder: RunFolder, site: Site, environment: Environment) -> None:
        if not self.queues():
            LOCAL.start(folder, site, environment)
            return
        arguments = []
        # On the command line, these override SBATCH_TIMELIMIT and SBATCH_EXPORT.
        if limit := read_manifest(folder.path).time:
            arguments.append(f"--time={limit}")
        if not any(argument.startswith("--export") for argument in site.sbatch_args):
            arguments.append("--export=ALL")  # the program and the tools were found in this environment
        job, cluster = sbatch(folder, arguments, environment)
        folder.note_submission(slurm_job=job, cluster=cluster)

    def recognises(self, facts: JobFacts) -> bool:
        # A script in the user's own allocation is a plain process. Only another host needs Slurm to learn of it.
        is_local_process = facts.pid and facts.is_on_this_host
        return bool(facts.slurm_job or (facts.allocation and not is_local_process))

    def state(self, folder: RunFolder, facts: JobFacts) -> JobState:
        script_has_ended = facts.exit_status is not None
        if script_has_ended and not folder.was_signalled():
            return JobState(Phase.ENDED)  # Slurm has not ended the job, so it has nothing to add
        job = facts.slurm_job or facts.allocation
        entry = ask_about(job, facts.cluster)
        if script_has_ended and entry and entry.ending == "COMPLETING":
            time.sleep(_COMPLETING_S)  # that state hides whether the job was cancelled, preempted or requeued
            entry = ask_about(job, facts.cluster)
        if entry is None:
            return JobState(Phase.ENDED) if script_has_ended else JobState(Phase.UNKNOWN, "Slurm does not answer")
        if facts.started_s is not None and entry.is_requeued_after(facts.restarts):
            return JobState(Phase.ENDED, "REQUEUED")  # the next try gets a run folder of its own
        if script_has_ended or entry.state in _ENDED_STATES:
            return JobState(Phase.ENDED, entry.ending)
        if entry.state in _WAITING_STATES:
            return JobState(Phase.PENDING, entry.reason)
        return JobState(Phase.RUNNING)

    def cancel(self, folder: RunFolder, facts: JobFacts) -> None:
        if facts.slurm_job is None:
            LOCAL.cancel(folder, facts)  # the allocation is the user's own, and must stay
            return
        scancel(facts, facts.slurm_job)

    def interrupt(self, folder: RunFolder, facts: JobFacts) -> None:
        if facts.slurm_job is None:
            LOCAL.interrupt(folder, facts)
        else:
            scancel(facts, facts.slurm_job, "--batch", "--signal=TERM")

    def job_label(self, facts: JobFacts) -> str | None:
        return f"Slurm job {facts.slurm_job}" if facts.slurm_job else None

    def check_script(self, script: str, environment: Environment) -> Check:
        command = [sbatch_path(environment), "--test-only"]
        done = subprocess.run(command, input=script, capture_output=True, text=True, errors="replace")
        refusal = " ".join(done.stderr.split())
        if done.returncode and refusal:
            fix = "Correct account, partition, qos and the node's size in site.toml."
            return Check(self.title, "failed", refusal, fix)
        return Check(self.title, "ok", "it would accept the site's jobs")

    def check_settings(self, environment: Environment) -> Iterable[Check]:
        return slurm_checks(slurm_facts.settings(environment) | slurm_facts.cgroup_settings(environment))


SLURM = Slurm()


def _tell_of_overridden_keys(request: Request, survey: Survey) -> None:
    for variable, key in _KEYS_BY_VARIABLE.items():
        in_site = getattr(request.site, key)
        overriding = os.environ.get(variable)
        is_overridden_anyway = key == "time" and request.job.time
        if in_site and overriding and overriding != str(in_site) and not is_overridden_anyway:
            survey.messages.notify(f"{variable}={overriding} overrides the site's {key} ({in_site}).")


def _gpus_per_node(site: Site) -> str | int | None:
    return f"{site.gpu_type}:{site.gpus_per_node}" if site.gpu_type and site.gpus_per_node else site.gpus_per_node
