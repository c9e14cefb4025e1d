"""The lines that set up a site's environment, for the job script and for probes alike."""

import re
import shlex
from collections.abc import Mapping

from mpiprof.config.site import Site

_VARIABLE = r"\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\}"
_PLACEHOLDER = r"\{(?:run|name|rank)\}"  # the job script has variables of these names


def environment_lines(site: Site, job_env: Mapping[str, str]) -> list[str]:
    lines = []
    if site.modules:
        lines.append(f"module load {shlex.join(site.modules)} || exit")
    lines += site.setup
    lines += [f"export {name}={_with_variables(value)}" for name, value in {**site.env, **job_env}.items()]
    return lines


def _with_variables(value: str, pattern: str = _VARIABLE) -> str:
    """Quoted so that $NAME and ${NAME} are expanded, and nothing else is."""
    parts = re.split(f"({pattern})", value, flags=re.ASCII)
    quoted = (f'"${part.removeprefix("$")}"' if n % 2 else shlex.quote(part) for n, part in enumerate(parts) if part)
    return "".join(quoted) or "''"


def with_placeholders(value: str) -> str:
    return _with_variables(value, f"{_VARIABLE}|{_PLACEHOLDER}")


def interpreter(site: Site) -> list[str]:
    """`module` is a shell function, which only a login shell is sure to have."""
    return ["/bin/bash", "-l"] if site.modules else ["/bin/bash"]
