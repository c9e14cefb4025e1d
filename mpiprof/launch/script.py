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
_TEMPLATES.filters.update(quote=lambda word: shlex.quote(str(word)), words=shlex.join)


def render_script(plan: Plan) -> str:
    return _TEMPLATES.get_template("job.sh.j2").render(
        plan=plan,
        name=plan.job.name,
        interpreter=" ".join(shell.interpreter(plan.site)),
        directives=slurm.directives(plan) if plan.scheduler == "slurm" else [],
        environment=shell.environment_lines(plan.site, plan.job.env),
    )
