"""A site's own launch line, of which nothing is known but that it starts the ranks."""

import re

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch.launchers.base import Launcher
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey
from mpiprof.run.rank_variables import RANK_AND_SIZE

# An option that gives the number of ranks. The group is the number, or the $ of a shell variable.
_RANK_COUNT = re.compile(r"(?:^|\s)(?:-np?|--np|--ntasks)[=\s]*(\d+|\$)(?=\S*(?:\s|$))")
_NODE_COUNT = re.compile(r"(?:^|\s)(?:-N|--n?nodes)[=\s]*([1-9]\d*)(?=\s|$)")
_STARTS_RANKS = re.compile(r"srun|mpirun|mpiexec|torchrun|\$")  # a shell variable may hold a launcher
_TORCHRUN = re.compile(r"\btorchrun\b|\btorch\.distributed\.run\b")
_FIX = "Make the site's launch line fit its MPI; srun needs the right --mpi."


def site_launcher(request: Request, survey: Survey, nodes: int | None) -> Launcher:
    """Check the site's launch line, and fill in the numbers of ranks and nodes."""
    site = request.site
    messages = survey.messages
    line = site.launch or ""
    command = line.split()[0]
    is_plain_name = command.replace("-", "_").isidentifier()  # not a path, a variable or an assignment
    if is_plain_name and not survey.environment.which(command):
        messages.refuse(f"'{command}', from the launch line of site '{site.name}', is not found.")
    if line.startswith(("salloc ", "sbatch ")) and not _STARTS_RANKS.search(line):
        raise MpiprofError(f"The launch line of site '{site.name}' only allocates. Add srun or mpirun to its end.")

    if starts_torchrun(line):
        line = _with_torchrun_options(line)
    if "{ranks_per_node}" in line:
        ranks_per_node = _ranks_per_node(site, request.ranks, nodes)
        line = line.replace("{ranks_per_node}", str(ranks_per_node)).replace("{ranks}", str(request.ranks))
    else:
        line = _with_ranks(line, site, request.ranks)
    if nodes is None and "{nodes}" in line:
        raise MpiprofError(f"The launch line of site '{site.name}' has {{nodes}}. Add --nodes, or set ranks_per_node.")
    if request.nodes and "{nodes}" not in line:
        messages.notify("The number of nodes is not passed on: the site's launch line has no {nodes}.")
    if request.job.time:
        messages.notify("The time limit is not passed on: the site's launch line has its own.")

    rank_variables = (site.rank_variable,) if site.rank_variable else tuple(RANK_AND_SIZE)
    return Launcher("site", line.replace("{nodes}", str(nodes)), rank_variables, _FIX)


def starts_torchrun(line: str) -> bool:
    return _TORCHRUN.search(line) is not None


def _with_torchrun_options(line: str) -> str:
    """Add what a line that ends with torchrun needs in order to start the ranks' supervisors."""
    if not re.search(r"--nproc", line):
        line += " --nproc_per_node={ranks_per_node}"
    if not re.search(r"--no[-_]python", line):
        line += " --no_python"
    return line


def _ranks_per_node(site: Site, ranks: int, nodes: int | None) -> int:
    """Divide the ranks among the nodes. A number of nodes that stands in the line itself comes first."""
    in_line = _NODE_COUNT.search(site.launch or "")
    nodes = int(in_line[1]) if in_line else nodes or 1
    if ranks % nodes:
        raise MpiprofError(
            f"The launch line of site '{site.name}' has {{ranks_per_node}}, but {nodes} nodes do not divide {ranks}."
        )
    return ranks // nodes


def _with_ranks(line: str, site: Site, ranks: int) -> str:
    """Return the line with the number of ranks in it. Refuse a line that starts another number."""
    if "{ranks}" in line or starts_torchrun(line):  # a count before torchrun is that of the nodes
        return line.replace("{ranks}", str(ranks))
    counts = _RANK_COUNT.findall(line)
    if not counts:
        return f"{line} -n {ranks}"
    if counts[-1] not in ("$", str(ranks)):
        raise MpiprofError(
            f"The launch line of site '{site.name}' starts {counts[-1]} ranks, not {ranks}. "
            "Write {ranks} there in place of the number."
        )
    return line
