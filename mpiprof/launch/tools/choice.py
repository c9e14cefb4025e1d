"""The list of tools, and the choice among them."""

from mpiprof.config.profile import SANITIZER_CHECKS, SHARED_KEYS, flag_of
from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError, did_you_mean
from mpiprof.launch.request import AUTO, Request
from mpiprof.launch.survey import Survey
from mpiprof.launch.tools.base import Tool, Wraps
from mpiprof.launch.tools.builtin import RECORDER
from mpiprof.launch.tools.ncu import NCU
from mpiprof.launch.tools.none import NO_TOOL
from mpiprof.launch.tools.nsys import NSYS
from mpiprof.launch.tools.sanitizer import SANITIZER
from mpiprof.launch.tools.site_defined import SiteDefinedTool

# The first is the default.
TOOLS: list[Tool] = [NSYS, RECORDER, NO_TOOL, NCU, SANITIZER]


def tools_of(site: Site) -> dict[str, Tool]:
    """Return mpiprof's tools and the site's, by name. A site's tool takes the place of mpiprof's of the same name."""
    tools = {tool.name: tool for tool in TOOLS}
    for name, table in site.tools.items():
        tools[name] = SiteDefinedTool(name, table, replaces=tools.get(name))
    return tools


def requested_tool(request: Request) -> Tool | None:
    """Return the tool that the flags name or imply, or None if they leave the choice open."""
    tools = tools_of(request.site)
    if request.tool != AUTO:
        if request.tool not in tools:
            raise _unknown_tool(request.tool, [AUTO, *tools])
        return tools[request.tool]
    # Some flags suit both nsys and the built-in recorder, so by themselves they leave the choice open.
    if request.profile.keys() <= SHARED_KEYS and not request.debugging.stops_ranks:
        return None
    if request.profile:
        first_key = next(iter(request.profile))
        return tools[_owner_of(first_key).name]
    if request.debugging.stops_ranks:
        return NO_TOOL  # cuda-gdb and the GPU's dumps do not work beside a profiler
    return None


def choose_tool(request: Request, survey: Survey, for_another_machine: bool) -> Tool:
    """Choose a tool where the flags leave that open."""
    default = TOOLS[0]
    if for_another_machine:
        return default  # a dry run can learn nothing here about the cluster's tools
    return default.substitute(request, survey) or default


def check_flags(tool: Tool, request: Request) -> None:
    """Refuse flags that do not go with this tool. This looks for no program."""
    for key in request.profile:
        if not tool.takes_option(key):
            raise MpiprofError(f"{flag_of(key)} is an option of {_owner_of(key)}, but the tool is {tool}.")
    if request.profiled_ranks is not None and tool.wraps is not Wraps.RANK:
        raise MpiprofError(f"--profile-ranks needs a tool that wraps each rank, and {tool.name} does not.")
    if request.debugging.flag and tool.wraps is Wraps.LAUNCHER:
        raise MpiprofError(
            f"{request.debugging.flag} needs mpiprof's supervisor on each rank, and {tool.name} wraps the launcher."
        )
    if request.step and tool.wraps is Wraps.LAUNCHER:
        raise MpiprofError(f"{tool.name} wraps the launcher, and `mpiprof run` comes after that. Use `mpiprof submit`.")
    tool.check_options(request)


def _owner_of(key: str) -> Tool:
    """Return the first tool that takes this key of the [profile] table."""
    return next(tool for tool in TOOLS if tool.takes_option(key))


def _unknown_tool(name: str, known: list[str]) -> MpiprofError:
    hint = f" Write --tool sanitizer --check {name}." if name in SANITIZER_CHECKS else did_you_mean(name, known)
    return MpiprofError(
        f"There is no tool '{name}'.{hint} The tools are: {', '.join(known)}. "
        "A site can define more, as [tools.NAME] in site.toml."
    )
