"""A plan as a bash script."""

import shlex

import jinja2

from mpiprof.launch import shell
from mpiprof.launch.plan import Plan
from mpiprof.launch.schedulers import slurm

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mpiprof.launch"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    # Bash has ${#name}, which would open a Jinja comment.
    comment_start_string="{##",
)
_TEMPLATES.filters.update(quote=lambda word: shlex.quote(str(word)), words=shlex.join, filled=shell.with_placeholders)


def render_script(plan: Plan) -> str:
    return _TEMPLATES.get_template("job.sh.j2").render(
        plan=plan,
        interpreter=" ".join(shell.interpreter(plan.site)),
        directives=slurm.directives(plan) if plan.scheduler == "slurm" else [],
        environment=shell.environment_lines(plan.site, plan.job.env),
        wraps_launcher=plan.site_tool is not None and plan.site_tool.wraps == "launcher",
        profiled=_is_among(plan.profiled_ranks) if plan.profiled_ranks else "true",
        debugging=plan.debugging,
        held_at_start=_is_among(plan.debugging.held_ranks or ()),
        stdin=shlex.quote(plan.job.stdin or "/dev/null"),
    )


def _is_among(ranks: tuple[range, ...]) -> str:
    tests = (f"rank == {part[0]}" if len(part) == 1 else f"(rank >= {part[0]} && rank <= {part[-1]})" for part in ranks)
    return f"(( {' || '.join(tests)} ))"
