"""Write ranks, times and names as they stand in sentences."""

import re
from collections.abc import Iterable, Iterator

_MOST_PARTS = 12  # of a list of ranks

NAME_WIDTH = 80  # the longest name in a sentence
_TOP_LEVEL = "<module>"  # Python's name for the code outside any function
_LEFT_OUT = "..."
_DEEPEST_ARGUMENTS_KEPT = 3
# The signs in `operator<<` or `operator()` are part of the name, and open no bracket.
_NAME_TOKEN = re.compile(r"operator(?:\(\)|<=>|->\*?|<<?=?|>>?=?|,)|->|::|\w+|.", re.DOTALL)
_NAMESPACE = re.compile(r"(?:\b\w+|<unnamed>)::")


def rank_list(ranks: Iterable[int]) -> str:
    """Write ranks as ranges, such as '0-3,7'. A long list ends in '...'."""
    ranges: list[list[int]] = []  # the first and the last rank of each
    for rank in sorted(set(ranks)):
        if ranges and rank == ranges[-1][1] + 1:
            ranges[-1][1] = rank
        else:
            ranges.append([rank, rank])
    parts = [str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_MOST_PARTS]]
    if len(ranges) > _MOST_PARTS:
        parts.append("...")
    return ",".join(parts)


def ranks_phrase(ranks: Iterable[int]) -> str:
    """Write ranks with their noun: 'rank 2' or 'ranks 0-1,3'."""
    distinct = set(ranks)
    noun = "rank" if len(distinct) == 1 else "ranks"
    return f"{noun} {rank_list(distinct)}"


def sizes_phrase(sizes: Iterable[int]) -> str:
    """Write numbers of ranks with their noun: '1 rank' or '2, 4 and 8 ranks'."""
    *others, last = (f"{size:,}" for size in sizes)
    if others:
        return f"{', '.join(others)} and {last} ranks"
    return "1 rank" if last == "1" else f"{last} ranks"


def duration(seconds: float) -> str:
    """Write a time with about three digits and a unit, such as '1.25 s' or '310 us'."""
    if seconds == 0:
        return "0"
    # Each limit is the least value that rounds up to it, so that 0.9996 s is '1.00 s' and not '1000 ms'.
    if seconds >= 0.9995:
        return f"{_three_digits(seconds)} s"
    if seconds >= 0.9995e-3:
        return f"{_three_digits(seconds * 1e3)} ms"
    return f"{_three_digits(seconds * 1e6)} us"


def _three_digits(value: float) -> str:
    if value >= 99.95:
        return f"{value:.0f}"
    if value >= 9.995:
        return f"{value:.1f}"
    return f"{value:.2f}"


def full_label(function: str | None, module: str | None) -> str:
    """Return a function's whole name, or a description of code that has none."""
    if function is None:
        return f"unnamed code of {module}" if module else "unknown code"
    if function == _TOP_LEVEL and module:
        return f"top level of {module}"
    return function


def shortened(name: str, width: int = NAME_WIDTH) -> str:
    """Shorten the name of a function or kernel for a sentence or a table, to at most `width` characters.

    Only the innermost namespace or class is kept, as in 'PairLJCut::compute'. A name that is still too long loses its
    template arguments, the deepest first. The first argument stays longest, since it often names the real kernel.
    """
    form = name
    for form in _ever_shorter_forms(name):
        if len(form) <= width:
            return form
    return form[: width - len(_LEFT_OUT)] + _LEFT_OUT


def _ever_shorter_forms(name: str) -> Iterator[str]:
    scopes = _split_into_scopes(name)
    yield "::".join(scopes[-2:])

    *outer, function = (_NAMESPACE.sub("", scope) for scope in scopes[-2:])
    yield "::".join([*outer, function])

    owner = "".join(f"{_with_fewer_arguments(scope, depth=0)}::" for scope in outer)
    yield owner + function
    for depth in range(_DEEPEST_ARGUMENTS_KEPT, 0, -1):
        yield owner + _with_fewer_arguments(function, depth)
        yield _with_fewer_arguments(function, depth)


def _tokens_with_depth(name: str) -> Iterator[tuple[str, int]]:
    """Yield the parts of a C++ name, each with how many brackets are open around it."""
    depth = 0
    for token in _NAME_TOKEN.findall(name):
        if token in (">", ")"):
            depth = max(depth - 1, 0)
        yield token, depth
        if token in ("<", "("):
            depth += 1


def _split_into_scopes(name: str) -> list[str]:
    """Split a name at each '::' that is outside all brackets."""
    scopes: list[list[str]] = [[]]
    for token, depth in _tokens_with_depth(name):
        if token == "::" and depth == 0:
            scopes.append([])
        else:
            scopes[-1].append(token)
    return ["".join(tokens) for tokens in scopes]


def _with_fewer_arguments(name: str, depth: int) -> str:
    """Keep only the first argument in each pair of brackets, and no argument that lies deeper than `depth`."""
    kept = []
    skipped_from = None  # the depth of the arguments that are being left out
    for token, token_depth in _tokens_with_depth(name):
        if skipped_from is not None and token_depth >= skipped_from:
            continue
        skipped_from = None
        if token_depth > depth:
            kept.append(_LEFT_OUT)
            skipped_from = token_depth
        elif token == "," and token_depth > 0:
            kept.append(f", {_LEFT_OUT}")
            skipped_from = token_depth
        else:
            kept.append(token)
    return "".join(kept)
