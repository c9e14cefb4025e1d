"""Decide scheduler, launcher and tool, and refuse what can be seen to fail before it is queued."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mpiprof import inrank
from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment, site_environment
from mpiprof.launch.launchers import mpirun, srun
from mpiprof.launch.plan import Launcher, Plan
from mpiprof.launch.program import Program, inspect_program
from mpiprof.launch.schedulers import slurm
from mpiprof.launch.tools import nsys

_GET_MPI = (
    "On a cluster, load its MPI module, or list it under `modules` in site.toml. "
    "On a laptop, run: {python} -m pip install mpich"
)
_GET_NSYS = "Load its module, or set `modules` or `nsys` in site.toml."
_FAMILIES = {"openmpi": "Open MPI", "mpich": "MPICH"}


@dataclass(frozen=True)
class Request:
    site: Site
    job: Job
    ranks: int
    nodes: int | None
    scheduler: str
    tool: str
    export_on_node: bool
    run_folder: Path
    dry_run: bool


def make_plan(request: Request, notify: Callable[[str], None]) -> tuple[Plan, Environment]:
    return _Planner(request, notify).plan()


class _Planner:
    def __init__(self, request: Request, notify: Callable[[str], None]) -> None:
        self.request, self.site, self.notify = request, request.site, notify
        try:
            self.environment = site_environment(self.site, request.job.env)
        except MpiprofError as error:
            self.refuse(str(error))
            self.environment = Environment(dict(os.environ))
        self.program: Program = inspect_program(request.job.command, self.environment)

    def refuse(self, reason: str) -> None:
        """A dry run may be for another machine, so there it is only a warning."""
        if not self.request.dry_run:
            raise MpiprofError(reason)
        self.notify(f"This script would not run on this machine. {reason}")

    def plan(self) -> tuple[Plan, Environment]:
        request, program = self.request, self.program
        if program.problem:
            self.refuse(program.problem)
        if program.mpi4py_error == "cannot load MPI library":
            self.refuse("No MPI library is found. " + _GET_MPI.format(python=program.python))
        scheduler = self.choose_scheduler()
        launcher, mpi = self.choose_launcher(scheduler)
        tool = self.choose_tool(scheduler)
        profiler = None
        if tool == "nsys":
            profiler = nsys.plan_nsys(self.site, self.environment, mpi, request.export_on_node)
        plan = Plan(
            site=self.site,
            job=request.job,
            program=program,
            ranks=request.ranks,
            nodes=request.nodes,
            scheduler=scheduler,
            launcher=launcher,
            tool=tool,
            nsys=profiler,
            mpi=mpi,
            run_folder=request.run_folder,
            directory=Path.cwd(),
            inrank_source=Path(inrank.__file__).parent,
        )
        return plan, self.environment

    def choose_scheduler(self) -> str:
        scheduler = self.request.scheduler if self.request.scheduler != "auto" else self.site.scheduler
        if scheduler == "auto":
            scheduler = "slurm" if slurm.is_configured(self.environment) else "local"
        if scheduler == "slurm" and not self.environment.which("sbatch"):
            self.refuse("Slurm's sbatch is not found. To run on this machine, add --scheduler local.")
        if scheduler == "local" and (self.request.nodes or 1) > 1:
            raise MpiprofError(f"--nodes {self.request.nodes} needs Slurm, but this run is local.")
        return scheduler

    def choose_launcher(self, scheduler: str) -> tuple[Launcher, str | None]:
        request, site, mpi = self.request, self.site, self.site.mpi or self.program.mpi
        if scheduler == "slurm" and site.launcher != "mpirun":
            if mpi is None:  # a script hides the program; the loaded MPI is the best guess
                mpi = (mpirun.find_mpirun(site, self.program, self.environment) or (None, None))[1]
            plugin = srun.choose_plugin(site, mpi, self.environment)
            return srun.srun(site, request.ranks, request.nodes, plugin), mpi
        found = mpirun.find_mpirun(site, self.program, self.environment)
        if found is None:
            advice = _GET_MPI.format(python=self.program.python or sys.executable)
            self.refuse(f"No MPI is found: there is no {site.mpirun or 'mpirun'}. {advice}")
        path, family = found or (site.mpirun or "mpirun", mpi or "openmpi")
        if family is None and site.mpi is None:
            self.refuse(f"{path} is neither Open MPI's nor MPICH's. Set `mpi` or `mpirun` in site.toml.")
        elif family and mpi and family != mpi:
            self.refuse(
                f"The program uses {_FAMILIES[mpi]}, but {path} is {_FAMILIES[family]}'s, so each rank would "
                "be alone in its own world. Load the matching MPI, or set `mpirun` in site.toml."
            )
        mpi, local = mpi or family, scheduler == "local"
        if (family or mpi) == "mpich":
            return mpirun.hydra(path, site, request.ranks, local and request.ranks > mpirun.usable_cores()), mpi
        exported = {**site.env, **request.job.env}
        has_ssh = any(map(self.environment.which, ("ssh", "rsh")))
        return mpirun.open_mpi(path, site, request.ranks, local, exported, os.geteuid() == 0, has_ssh), mpi

    def choose_tool(self, scheduler: str) -> str:
        tool, program = self.request.tool, self.program
        has_nsys = nsys.find_nsys(self.site, self.environment) is not None
        # A dry run for a cluster, made elsewhere, can learn nothing here about the cluster's tools.
        elsewhere = scheduler == "slurm" and not self.environment.which("sbatch")
        if tool == "auto":
            tool = "nsys"
            if not has_nsys and not elsewhere and not self.site.nsys and program.kind != "compiled":
                self.notify("nsys is not found, so the built-in recorder traces mpi4py and nvtx.")
                tool = "builtin"
            elif has_nsys and program.hidden_from_nsys:
                self.notify(
                    "This mpi4py calls MPI's large-count functions, which nsys does not see, so the built-in "
                    "recorder traces it. For GPU kernels without MPI, add --tool nsys."
                )
                tool = "builtin"
        if tool == "nsys":
            self.check_nsys(has_nsys)
        if tool == "builtin":
            self.check_recorder()
        return tool

    def check_nsys(self, has_nsys: bool) -> None:
        if not has_nsys:
            compiled = self.program.kind == "compiled"
            other = "The built-in recorder traces only mpi4py programs; --tool none runs without a profiler."
            self.refuse(
                f"{self.site.nsys or 'nsys'} is not found. {_GET_NSYS} "
                + (other if compiled else "Or use --tool builtin.")
            )
        elif self.program.f08_bindings and " " in str(self.request.run_folder):
            self.refuse(
                "To trace mpi_f08 a library is preloaded, whose path can have no space. Choose another --output."
            )
        elif self.program.hidden_from_nsys:
            self.notify(
                "nsys will miss most MPI calls: this mpi4py calls the large-count functions. "
                "The mpi4py wheel and --tool builtin do not have that problem."
            )
        elif self.program.mpi4py_error:
            self.notify(f"{self.program.python} cannot import mpi4py here ({self.program.mpi4py_error}).")

    def check_recorder(self) -> None:
        program = self.program
        if program.kind == "compiled":
            self.refuse(f"The built-in recorder traces only mpi4py programs. This one needs nsys. {_GET_NSYS}")
        elif program.mpi4py_error == "no mpi4py":
            self.refuse(
                f"{program.python} has no mpi4py. Install it there, or run the script with mpiprof's own "
                f"Python, {sys.executable}."
            )
        elif program.kind == "script":
            self.notify("The program is a script: only mpi4py programs that it starts are recorded.")
