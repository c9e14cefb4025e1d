"""Nsight Systems."""

from mpiprof.config.site import Site
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Nsys
from mpiprof.run.nsys_export import export_options

_CURRENT_EXPORT_HELP = "parquetdir --tables --include-json"


def find_nsys(site: Site, environment: Environment) -> str | None:
    return environment.which(site.nsys or "nsys")


def plan_nsys(site: Site, environment: Environment, mpi: str | None, export_on_node: bool) -> Nsys:
    path = find_nsys(site, environment)
    arguments = ["--trace=cuda,nvtx,mpi,osrt"]
    if mpi:
        arguments.append(f"--mpi-impl={mpi}")  # its own guess fails, and then the program does not start
    arguments += ["--sample=none", "--cpuctxsw=none"]
    # By default a graph is one opaque event, and its kernels are not seen.
    if not path or "--cuda-graph-trace" in environment.output(path, "profile", "--help"):
        arguments.append("--cuda-graph-trace=node")
    export, suffix = export_options(environment.output(path, "export", "--help") if path else _CURRENT_EXPORT_HELP)
    return Nsys(path or site.nsys or "nsys", tuple(arguments), export if export_on_node else None, suffix)
