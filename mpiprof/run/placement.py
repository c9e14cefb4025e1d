"""Tell from a process's environment which launcher has started it, as which rank, and in which step."""

import os
import re
import select
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mpiprof.run.rank_variables import RANK_AND_SIZE

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm numbers the batch script and salloc's shell from here on
_MOST_ANCESTORS = 32
_PROXY_PATIENCE_S = 30
_LONGEST_ANSWER = 1024
_HYDRA_PROXY = re.compile(r"\S*pmi_proxy .*--(?:control|upstream)-port (\S+)")

Variables = Mapping[str, str]


@dataclass(frozen=True)
class Placement:
    """One process's place among those that a launcher has started together, which are called a step."""

    launcher: str  # a name in _LAUNCHERS, or none
    rank: int
    size: int | None  # None: the launcher does not tell
    identity: str | None  # the same on all ranks of the step, and different for steps that run at the same time
    mpi: str | None = None  # openmpi or mpich, if the launcher starts only one family
    rank_variable: str | None = None  # the one that has given the rank

    @property
    def is_alone(self) -> bool:
        return self.size == 1


ALONE = Placement("none", rank=0, size=1, identity=None)


@dataclass(frozen=True)
class _Launcher:
    """How to recognise a launcher's ranks."""

    name: str
    rank_variable: str  # a key of RANK_AND_SIZE
    identify: Callable[[Variables], str | None]  # None: this launcher has not started the process
    mpi: str | None = None


def _values_of(first: str, *others: str) -> Callable[[Variables], str | None]:
    """Identify a step by some variables, of which the first must be set."""

    def identify(variables: Variables) -> str | None:
        if first not in variables:
            return None
        return " ".join(variables.get(name, "") for name in (first, *others))

    return identify


def _open_mpi_step(variables: Variables) -> str | None:
    names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports")
    return " ".join(variables.get(name, "") for name in names).strip() or None


def _hydra_step(variables: Variables) -> str | None:
    """MPICH's Hydra exports no id. But on every node, its proxy is told the same address of the mpiexec."""
    if "I_MPI_HYDRA_UUID" in variables:
        return variables["I_MPI_HYDRA_UUID"]
    if "MPI_LOCALRANKID" not in variables:
        return None  # srun's pmi2 and Flux set PMI_RANK too
    matches = map(_HYDRA_PROXY.match, _ancestors_commands())
    return next((match[1] for match in matches if match), None) or _ask_hydras_proxy(variables)


def _ask_hydras_proxy(variables: Variables) -> str | None:
    """Ask for the job's name over PMI, where a container hides the proxy. The question changes nothing there."""
    descriptor = _number(variables, "PMI_FD")
    if descriptor is None:
        return None
    try:
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return None
        os.write(descriptor, b"cmd=get_my_kvsname\n")
        has_answered, _, _ = select.select([descriptor], [], [], _PROXY_PATIENCE_S)
        name = re.search(rb"kvsname=(\S+)", os.read(descriptor, _LONGEST_ANSWER)) if has_answered else None
    except (OSError, ValueError):
        return None
    return os.fsdecode(name[1]) if name else None


def _slurm_step(variables: Variables) -> str | None:
    if slurm_step(variables) is None or "SLURM_PTY_PORT" in variables:
        return None  # under `srun --pty`, only the first task runs what the user types
    return _values_of("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_CLUSTER_NAME")(variables)


# The innermost comes first, because launchers nest: srun starts torchrun, and the daemons of an mpirun.
_LAUNCHERS = (
    _Launcher(
        "torchrun",
        "RANK",
        _values_of("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID"),
    ),
    _Launcher("openmpi", "OMPI_COMM_WORLD_RANK", _open_mpi_step, mpi="openmpi"),
    _Launcher("mvapich", "MV2_COMM_WORLD_RANK", _values_of("MPIRUN_ID", "MPIRUN_HOST"), mpi="mpich"),
    _Launcher("hydra", "PMI_RANK", _hydra_step, mpi="mpich"),
    _Launcher("pals", "PALS_RANKID", _values_of("PALS_APID")),
    _Launcher("flux", "FLUX_TASK_RANK", _values_of("FLUX_JOB_ID", "FLUX_JOB_ID_PATH")),
    _Launcher("srun", "SLURM_PROCID", _slurm_step),
)


def find_placement(variables: Variables, rank_variable: str | None = None) -> Placement:
    """Return this process's place in its step. `rank_variable` is the site's choice of the variable with the rank."""
    if rank_variable and _number(variables, rank_variable) is not None:
        known = find_placement(variables)
        return _placed(known.launcher, rank_variable, variables, known.identity, known.mpi)
    for launcher in _LAUNCHERS:
        if _number(variables, launcher.rank_variable) is None:
            continue
        if identity := launcher.identify(variables):
            return _placed(launcher.name, launcher.rank_variable, variables, identity, launcher.mpi)
        if "MPI_LOCALRANKID" in variables and launcher.name == "hydra":
            break  # any variables of Slurm's are those of Hydra's proxy
    # A batch script has SLURM_PROCID without being a step, and scripts set RANK for their own ends.
    misleading = ["SLURM_PROCID", "RANK"]
    if "SLURM_PTY_PORT" in variables:
        misleading += ["PMI_RANK", "PMIX_RANK"]  # srun's plugin gives these to an interactive shell too
    for name in RANK_AND_SIZE:
        if name not in misleading and _number(variables, name) is not None:
            return _placed("unknown", name, variables, None, None)
    return ALONE


def slurm_step(variables: Variables) -> int | None:
    """Return the number of the step that srun has started, if this process is in one."""
    step = _number(variables, "SLURM_STEP_ID")
    return step if step is not None and step < _FIRST_SPECIAL_STEP else None


def _placed(
    launcher: str, rank_variable: str, variables: Variables, identity: str | None, mpi: str | None
) -> Placement:
    size = _number(variables, RANK_AND_SIZE.get(rank_variable) or "")
    if launcher == "pals":
        size = _number(variables, "PMI_SIZE")
    return Placement(launcher, int(variables[rank_variable]), size, identity, mpi, rank_variable)


def _number(variables: Variables, name: str) -> int | None:
    value = variables.get(name, "")
    return int(value) if value.isascii() and value.isdecimal() else None


def _ancestors_commands() -> Iterator[str]:
    """Yield the command lines of this process's parent, of that one's parent, and so on."""
    pid = os.getppid()
    for _ in range(_MOST_ANCESTORS):
        try:
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
            after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]  # STATE PARENT ...
        except OSError:
            return
        yield os.fsdecode(command).replace("\0", " ")
        pid = int(after_name.split()[1])
