"""Find the program that a command line is really about, behind the wrappers that only start it."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

SHELLS = ("bash", "sh", "zsh", "dash")
# These start the program that is among their arguments.
WRAPPERS = ("env", "numactl", "taskset", "nice", "time", "stdbuf", "timeout")
# These do too, but first set up a Python environment, in which they look for the program.
ENVIRONMENT_RUNNERS = ("uv", "conda", "mamba", "micromamba", "pixi", "poetry", "pipenv", "pdm", "hatch")
TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")

_RUNS_MODULES = re.compile(r"python[\d.]*t?|torchrun")
_MODULE_FLAGS = ("-m", "--module")
_MODULE_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)*")


def program_name(command: Sequence[str]) -> str:
    """Return the name by which a user would call a command: that of its Python script or module, or of its program."""
    words = list(command)
    if Path(words[0]).name in SHELLS and "-c" in words[:-1]:
        shell_code, *arguments = words[words.index("-c") + 1 :]
        only_passes_on = "$@" in shell_code
        words = [words[0], *(arguments if only_passes_on else shell_code.split())]
    script = next((word for word in words if word.endswith(".py")), None)
    if script:
        return Path(script).stem
    return _module_in(words) or Path(_behind_wrappers(words)).stem


def _module_in(words: Sequence[str]) -> str | None:
    """Return the last part of the name of the module that Python or torchrun is to run."""
    if not any(_RUNS_MODULES.fullmatch(Path(word).name) for word in words):
        return None
    for flag, word in itertools.pairwise(words):
        if flag in _MODULE_FLAGS and _MODULE_NAME.fullmatch(word) and word not in TORCHRUN_MODULES:
            return word.rpartition(".")[2]
    return None


def _behind_wrappers(words: Sequence[str]) -> str:
    """Return the first program among the words that is no wrapper, or else the last of the wrappers."""
    program = words[0]
    for word in words[1:]:
        if not _is_wrapper(program):
            break
        if shutil.which(word) or (word.endswith(".sh") and os.path.isfile(word)):
            program = word
    return program


def _is_wrapper(program: str) -> bool:
    """Whether a program may only start another. A shell script may, as one that binds a rank to its GPU does."""
    return Path(program).name in (*WRAPPERS, *ENVIRONMENT_RUNNERS, *SHELLS, "torchrun") or program.endswith(".sh")
