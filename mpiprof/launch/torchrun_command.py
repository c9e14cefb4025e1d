"""Read a torchrun command line: torchrun's own options, and the command that each of its workers runs."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mpiprof.config.commands import ENVIRONMENT_RUNNERS, TORCHRUN_MODULES, WRAPPERS
from mpiprof.errors import MpiprofError

_OLD_MODULE = "torch.distributed.launch"  # like torchrun, but it also gives the script a --local-rank
_SHORT_NAMES = {"-m": "module", "-r": "redirects", "-t": "tee", "-h": "help"}
# The options of torchrun 2.13 that take no value. Any other option takes one.
_SWITCHES = ("standalone", "module", "no-python", "run-path", "virtual-local-rank", "use-env", "help")
# The options with a value that mpiprof looks at.
_KNOWN_VALUES = (
    "nnodes",
    "nproc-per-node",
    "node-rank",
    "max-restarts",
    "master-addr",
    "master-port",
    "local-addr",
    "rdzv-backend",
    "rdzv-endpoint",
)
_COUNT = re.compile(r"[1-9]\d{0,8}", re.ASCII)
_COUNTS_DEVICES = re.compile(r"[a-z]+")  # such as gpu, cpu or auto


class Option(NamedTuple):
    """One of torchrun's options."""

    name: str  # in full, with hyphens, and without the two in front
    value: str | None
    words: tuple[str, ...]  # as they were typed


@dataclass(frozen=True)
class TorchrunCommand:
    """A command line that starts torchrun."""

    start: tuple[str, ...]  # up to the options: `torchrun`, or `python -m torch.distributed.run`, after any wrappers
    program: str  # the word among those that names torchrun or its Python
    options: tuple[Option, ...]
    script: tuple[str, ...]  # with its arguments

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)

    def value(self, name: str) -> str | None:
        """Return an option's value. If the option is repeated, the last counts."""
        return {option.name: option.value for option in self.options}.get(name)

    def words_without(self, *names: str) -> list[str]:
        """Return the options as they were typed, apart from the named ones."""
        return [word for option in self.options if option.name not in names for word in option.words]

    @property
    def ranks_per_node(self) -> int | None:
        """The number in --nproc-per-node. None: there is none, or it stands for the number of a node's devices."""
        value = self.value("nproc-per-node")
        if value is None or _COUNTS_DEVICES.fullmatch(value):
            return None
        return _count("--nproc-per-node", value)

    @property
    def nodes(self) -> int | None:
        """The number in --nnodes. Of an elastic range, such as 1:4, the largest counts."""
        value = self.value("nnodes")
        return None if value is None else _count("--nnodes", value.rpartition(":")[2])

    @property
    def is_old_module(self) -> bool:
        return self.start[-1] == _OLD_MODULE

    def worker_command(self, python: str) -> tuple[str, ...]:
        """Return what torchrun would start for each rank, if it ran in this Python."""
        script, *arguments = self.script
        if self.has("no-python"):
            program = [script]
        elif self.has("module"):
            program = [python, "-m", script]
        else:
            program = [python, script]
        if self.is_old_module and not self.has("use-env"):
            # Only the rank knows this number, so a shell puts it in: after the script, and before its arguments.
            count = len(program)
            line = f'exec "${{@:1:{count}}}" "--local-rank=$LOCAL_RANK" "${{@:{count + 1}}}"'
            return ("bash", "-c", line, "bash", *program, *arguments)
        return (*program, *arguments)


def parse_torchrun(command: Sequence[str]) -> TorchrunCommand | None:
    """Take a command apart if it starts torchrun, by itself or behind a wrapper such as `env`."""
    is_wrapped = Path(command[0]).name in (*WRAPPERS, *ENVIRONMENT_RUNNERS)
    for position, word in enumerate(command if is_wrapped else command[:1]):
        length = _length_of_start(command[position:])
        if length:
            end = position + length
            return TorchrunCommand(tuple(command[:end]), word, *_split_options(command[end:]))
    return None


def _length_of_start(words: Sequence[str]) -> int:
    """Return how many of the first words name torchrun, which is 0 if they name something else."""
    name = Path(words[0]).name
    if name == "torchrun":
        return 1
    if not name.startswith("python"):
        return 0
    pythons_options = list(itertools.takewhile(lambda word: word.startswith("-"), words[1:]))
    module_position = 1 + len(pythons_options)
    runs_a_module = pythons_options[-1:] == ["-m"] and module_position < len(words)
    return module_position + 1 if runs_a_module and words[module_position] in TORCHRUN_MODULES else 0


def _split_options(words: Sequence[str]) -> tuple[tuple[Option, ...], tuple[str, ...]]:
    """Return torchrun's options, and the script with its arguments."""
    options = []
    rest = tuple(words)
    while rest and rest[0].startswith("-") and rest[0] != "--":
        option = _first_option(rest)
        options.append(option)
        rest = rest[len(option.words) :]
    if rest[:1] == ("--",):
        rest = rest[1:]
    if not rest:
        raise MpiprofError("The torchrun command names no script.", fix="Write it as: torchrun [OPTIONS] train.py")
    return tuple(options), rest


def _first_option(words: tuple[str, ...]) -> Option:
    """Read the option with which these words begin."""
    flag, equals, value = words[0].partition("=")
    if not flag.startswith("--") and len(flag) > 2:
        flag, equals, value = flag[:2], "=", flag[2:]  # as in -r3
    name = _SHORT_NAMES.get(flag) or _full_name(flag.lstrip("-").replace("_", "-"))
    if equals:
        return Option(name, value, words[:1])
    if name in _SWITCHES or len(words) == 1:
        return Option(name, None, words[:1])
    return Option(name, words[1], words[:2])


def _full_name(name: str) -> str:
    """Complete an abbreviation, such as the common --nnode, as torchrun's parser does."""
    fitting = [known for known in (*_SWITCHES, *_KNOWN_VALUES) if known.startswith(name)]
    return fitting[0] if len(fitting) == 1 else name


def _count(flag: str, value: str) -> int:
    if not _COUNT.fullmatch(value):
        raise MpiprofError(f"torchrun's {flag} must be a number of 1 or more, not {value!r}.")
    return int(value)


def ranks_and_nodes(torchrun: TorchrunCommand, ranks: int | None, nodes: int | None) -> tuple[int | None, int | None]:
    """Complete the numbers that mpiprof was given with those of torchrun's options. Refuse numbers that disagree."""
    if nodes and torchrun.nodes and nodes != torchrun.nodes:
        raise MpiprofError(f"--nodes is {nodes}, but torchrun's --nnodes is {torchrun.nodes}.")
    nodes = nodes or torchrun.nodes
    ranks_per_node = torchrun.ranks_per_node
    if ranks_per_node is None:
        return ranks, nodes
    if ranks is None:
        return ranks_per_node * (nodes or 1), nodes or 1
    nodes = nodes or max(ranks // ranks_per_node, 1)
    if ranks != nodes * ranks_per_node:
        raise MpiprofError(
            f"--ranks is {ranks}, but torchrun would start {nodes * ranks_per_node}: {ranks_per_node} on each node.",
            fix="Leave out either --ranks or --nproc-per-node.",
        )
    return ranks, nodes
