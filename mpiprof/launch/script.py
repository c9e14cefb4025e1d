"""Write a plan as a bash script."""

import contextlib
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from mpiprof.config.site import seconds_in
from mpiprof.errors import MpiprofError
from mpiprof.launch import shell
from mpiprof.launch.plan import Plan
from mpiprof.launch.request import Request
from mpiprof.launch.schedulers.local import LOCAL
from mpiprof.launch.tools.base import Endings, ToolPlan, Window, Wraps
from mpiprof.run.folder import RunFolder
from mpiprof.run.user_cache import make_private_folder, user_folder

_TEMPLATE_FOLDER = Path(__file__).with_name("templates")


def _bytecode_cache() -> jinja2.BytecodeCache | None:
    """Return a place for compiled templates. Compiling would take a fifth of the time in which a rank may start."""
    folder = user_folder() / "templates"
    try:
        make_private_folder(folder)
    except OSError:
        return None
    return _OptionalCache(str(folder))


class _OptionalCache(jinja2.FileSystemBytecodeCache):
    """A cache whose folder may be read-only or full."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def _template(name: str | Path) -> jinja2.Template:
    """Load a template of launch/templates by its name, or a tool's by its path."""
    path = _TEMPLATE_FOLDER / name
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(path.parent),
        bytecode_cache=_bytecode_cache(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        # Bash has ${#name}, which would open a Jinja comment.
        comment_start_string="{##",
    )
    templates.filters.update(
        quote=lambda word: shlex.quote(str(word)), words=shlex.join, filled=shell.with_placeholders
    )
    return templates.get_template(path.name)


def render_script(plan: Plan) -> str:
    """Return the text of job.sh."""
    request = plan.request
    return _template("job.sh.j2").render(
        **_shared_names(plan),
        interpreter=" ".join(shell.interpreter(request.site)),
        directives=plan.scheduler.directives(request, plan.nodes),
        environment=shell.environment_lines(request.site, request.job.env),
        wraps_launcher=plan.tool.wraps is Wraps.LAUNCHER,
        launch_line=_launch_line(plan),
        stdin=_stdin(request),
        own_time_limit_s=_own_time_limit_s(plan),
    )


def render_prefixed_rank(plan: Plan) -> str:
    """Return the script that a rank of `mpiprof run` becomes."""
    return _template("prefixed_rank.sh.j2").render(**_shared_names(plan))


def render_step_script(plan: Plan, first_pid: int, claims: Sequence[Path]) -> str:
    """Return the job.sh of `mpiprof run`. `claims` are this run's and the next one's, or none for a lone process."""
    claim, next_claim = claims or ("", "")
    names = {"first_pid": first_pid, "claim": claim, "next_claim": next_claim}
    return _template("step.sh.j2").render(**_plain_names(plan), **names)


def _plain_names(plan: Plan) -> dict[str, Any]:
    """Return what all templates can use."""
    request = plan.request
    return {"plan": plan, "site": request.site, "job": request.job, "debugging": plan.debugging, "tool": plan.tool}


def _shared_names(plan: Plan) -> dict[str, Any]:
    """Return what the templates that start a program can use."""
    request = plan.request
    tool = plan.tool
    return {
        **_plain_names(plan),
        "whole_run": Window(),
        "command": _command(request),
        "tool_macros": tool_macros(tool, request, plan.launcher.rank_variable),
        "wraps_ranks": tool.wraps is Wraps.RANK,
        "preloads": tool.endings is not Endings.FOR_DEBUGGING or tool.libraries or plan.debugging.looks_at_ranks,
        "is_profiled": _rank_test(request.profiled_ranks) if request.profiled_ranks else "true",
        "is_held_at_start": _rank_test(plan.debugging.held_ranks or ()),
    }


def tool_macros(tool: ToolPlan, request: Request, rank_variable: str) -> jinja2.environment.TemplateModule:
    """Load the macros of a tool's template. `ToolPlan` describes the macros, and the names that they may use."""
    template = _template(tool.template.absolute()) if tool.template else jinja2.Template("")
    variables = {"tool": tool, "settings": tool.settings, "request": request, "rank_variable": rank_variable}
    return template.make_module(variables | {"command": _command(request)})


def _stdin(request: Request) -> str:
    """Return the path of the program's input as bash. Input that the run folder keeps moves with that folder."""
    if request.job.stdin == str(RunFolder(request.run_folder).stdin):
        return '"$_first/stdin"'
    return shlex.quote(request.job.stdin or "/dev/null")


def _own_time_limit_s(plan: Plan) -> int | None:
    """Return the time limit of a job that no queue has. A site's limit counts only if it is meant for such jobs."""
    request = plan.request
    limit = request.time_limit if request.site.scheduler == plan.scheduler.name == LOCAL.name else request.job.time
    if not limit or plan.scheduler.queues() or math.isinf(seconds_in(limit)):
        return None
    return int(seconds_in(limit))


def _command(request: Request) -> str:
    """Return a rank's command as bash. Where the ranks' commands may differ, each has its own in an array."""
    return '"${program_words[@]}"' if request.step or request.programs else shlex.join(request.commands[0])


def _launch_line(plan: Plan) -> str:
    """Return the launcher's line. Unless the tool wraps the launcher, `launch_ranks` adds what the ranks run."""
    request = plan.request
    launchers = [plan.launcher.line, *plan.launcher.later_programs]
    commands: Sequence[Sequence[str]] = [()] * len(launchers)
    if plan.tool.wraps is Wraps.LAUNCHER:
        commands = request.commands
        if len(commands) != len(launchers):
            raise MpiprofError(f"Under {plan.tool.name}, only mpirun can start several programs.")
    container = shlex.join(request.site.container)
    parts = [
        " ".join(filter(None, [launcher, container, plan.launcher.on_each_node, shlex.join(command)]))
        for launcher, command in zip(launchers, commands, strict=True)
    ]
    return " : ".join(parts)


def _rank_test(ranges: tuple[range, ...]) -> str:
    """Return a bash command that succeeds if $rank is in one of the ranges."""
    conditions = []
    for ranks in ranges:
        if len(ranks) == 1:
            conditions.append(f"rank == {ranks[0]}")
        else:
            conditions.append(f"(rank >= {ranks[0]} && rank <= {ranks[-1]})")
    return f"(( {' || '.join(conditions)} ))"
