"""PyTorch's torchrun, where the user's command begins with it.

torchrun itself runs without the tool. It starts each rank's supervisor in place of the script, and the supervisor
starts the script. So it is mpiprof that ends a job in which a rank has failed, once all reports are written.
"""

import shlex
from dataclasses import replace

from mpiprof.errors import MpiprofError
from mpiprof.launch import slurm_facts
from mpiprof.launch.launchers.base import Launcher
from mpiprof.launch.launchers.site_command import site_launcher, starts_torchrun
from mpiprof.launch.launchers.srun import srun
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey
from mpiprof.launch.torchrun_command import TorchrunCommand

_FIX = "Check torchrun's options."
# mpiprof gives torchrun its own values for these, or builds them into the workers' command.
_REPLACED = ("nnodes", "nproc-per-node", "node-rank", "max-restarts", "module", "no-python", "run-path", "use-env")
_CHOOSES_RENDEZVOUS = ("standalone", "rdzv-backend", "rdzv-endpoint", "master-addr", "master-port", "local-addr")

# The rest is bash. srun starts this on each node, and torchrun takes any option from a variable PET_NAME.
_WITH_NODE_RANK = """bash -c 'PET_NODE_RANK=$SLURM_NODEID exec "$@"' bash"""
# Once mpiprof stops the job, torchrun is told of no failure. It would name whichever rank ended first as the cause.
_QUIET_ONCE_STOPPED = (
    """bash -c '"$@" || { status=$?; ls "$0"/stop.* &>/dev/null || exit $status; }' "$run"/logs/board"""
)
# A node's name in Slurm need not be a host name, so Slurm is asked for the address.
_FIRST_NODE = (
    '"$(scontrol show node "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)" | '
    "sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')\""
)
# Jobs that share a node need different ports. These lie below the ports that Linux hands out by itself.
_PORT = "$((20000 + $$ % 10000))"


def torchrun_launcher(
    torchrun: TorchrunCommand, request: Request, survey: Survey, nodes: int, uses_srun: bool
) -> Launcher:
    """Return a launcher that starts one torchrun on each node."""
    _check(torchrun, request, survey, nodes)
    options = shlex.join(_options(torchrun, request.ranks // nodes, nodes))
    line = ""
    if request.site.launch:
        line = site_launcher(replace(request, ranks=nodes), survey, nodes).line
    elif uses_srun:
        line = _one_task_on_each_node(request, nodes)
        if nodes > 1:
            line += f" {_WITH_NODE_RANK}"
            options += _meeting_at_first_node(torchrun)
    # With underscores, since the older versions know no other spelling.
    on_each_node = f"{shlex.join(torchrun.start)} {options} --no_python {_QUIET_ONCE_STOPPED}"
    return Launcher("torchrun", line, ("RANK",), _FIX, on_each_node=on_each_node)


def _check(torchrun: TorchrunCommand, request: Request, survey: Survey, nodes: int) -> None:
    site = request.site
    if request.ranks % nodes:
        raise MpiprofError(f"torchrun starts as many ranks on each node, so {request.ranks} do not fit on {nodes}.")
    if nodes > 1 and torchrun.has("standalone"):
        raise MpiprofError(f"torchrun's --standalone is for one node, and this job has {nodes}.", fix="Leave it out.")
    if site.launch and starts_torchrun(site.launch):
        raise MpiprofError(
            f"The launch line of site '{site.name}' starts torchrun already.", fix="Leave torchrun out of the command."
        )
    if site.launch and nodes > 1 and not (torchrun.has("rdzv-backend") and torchrun.has("rdzv-endpoint")):
        raise MpiprofError(
            f"Site '{site.name}' has its own launch line, so mpiprof cannot tell torchrun where the nodes meet.",
            fix="Give torchrun --rdzv-backend=c10d and --rdzv-endpoint=HOST:PORT.",
        )
    if torchrun.value("max-restarts") not in (None, "0"):
        survey.messages.notify("--max-restarts is left out: the first failure ends the job, and the reports are kept.")


def _options(torchrun: TorchrunCommand, ranks_per_node: int, nodes: int) -> list[str]:
    options = [*torchrun.words_without(*_REPLACED), f"--nnodes={nodes}", f"--nproc_per_node={ranks_per_node}"]
    if torchrun.is_old_module:
        options.append("--use_env")  # or the supervisor would get the --local-rank that is meant for the script
    if nodes == 1 and not torchrun.has(*_CHOOSES_RENDEZVOUS):
        # By default torchrun takes port 29500, which another job on this node may have.
        options += ["--standalone", "--local_addr=127.0.0.1"]
    return options


def _one_task_on_each_node(request: Request, nodes: int) -> str:
    """Return an srun line whose tasks each get the CPUs and the GPUs of all ranks of a node."""
    cpus = slurm_facts.cpus_on_each_node(request.site, request.ranks // nodes)
    site = replace(request.site, ranks_per_node=1, cpus_per_task=cpus, cpu_bind="none", gpu_bind=None)
    line = srun(site, nodes, nodes, plugin=None).line
    if slurm_facts.in_allocation() and nodes > 1:
        line += " --relative=0"  # the nodes meet at the allocation's first, so that must be among them
    return line


def _meeting_at_first_node(torchrun: TorchrunCommand) -> str:
    """Return the options that tell several nodes where to meet, as far as the user's own options do not."""
    if torchrun.has("rdzv-endpoint"):
        return ""
    if torchrun.value("rdzv-backend") not in (None, "static"):
        return f" --rdzv_endpoint={_FIRST_NODE}:{_PORT}"
    address = "" if torchrun.has("master-addr") else f" --master_addr={_FIRST_NODE}"
    port = "" if torchrun.has("master-port") else f" --master_port={_PORT}"
    return address + port
