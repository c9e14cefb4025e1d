"""A kernel's name, as each tool spells it differently."""

import re


def function_name(signature: str) -> str:
    """`void grid::fill<float>(T1 *, int)` as `grid::fill<float>`."""
    text = signature.replace("(anonymous namespace)", "<unnamed>").strip()
    depth, start = 0, 0
    for found in re.finditer(r"operator\(\)|[<>( ]", text):
        mark = found[0]
        depth += (mark == "<") - (mark == ">" and depth > 0)
        if depth == 0 and mark == "(" and found.start() > start:
            return text[start : found.start()]
        if depth == 0 and mark == " " and re.fullmatch(r"void|(\w+ )?[\w:]+ ?\*?", text[: found.start()]):
            start = found.end() if "(" in text or text.startswith("void ") else start  # after the return type
    return text[start:]


def short_name(signature: str) -> str:
    """The same as `fill`, which is how nsys lists it and ncu's filters know it."""
    name = function_name(signature)
    while (shorter := re.sub(r"<[^<>]*>", "", name)) != name:
        name = shorter
    return name.rpartition("::")[2] or signature
