"""The user's own arguments for a tool, beside those that mpiprof chooses."""

from collections.abc import Collection, Mapping, Sequence

from mpiprof.errors import MpiprofError


def option_names(arguments: Sequence[str], short: Mapping[str, str]) -> set[str]:
    return {short.get(word[:2], word.partition("=")[0].removeprefix("--")) for word in arguments if word[:1] == "-"}


def refuse_taken(tool: str, passed: set[str], taken: Collection[str]) -> None:
    for name in sorted(passed.intersection(taken)):
        raise MpiprofError(
            f"{tool}'s --{name} cannot be passed on: mpiprof sets it, to name and keep each rank's report."
        )


def joined(chosen: Mapping[str, object], arguments: Sequence[str], short: Mapping[str, str]) -> tuple[str, ...]:
    """NVIDIA's tools refuse an option that is given twice, so the user's stands alone."""
    passed = option_names(arguments, short)
    return (*(f"--{name}={value}" for name, value in chosen.items() if name not in passed), *arguments)


def connections(ranks: int) -> int:
    """Each copy of ncu or the sanitizer on a node takes a port. The sanitizer's default is enough for ten."""
    return 64 + min(ranks, 1024)
