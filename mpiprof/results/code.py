"""What samples say about a run's code."""

from dataclasses import dataclass

from mpiprof.wording import shortened


@dataclass(frozen=True)
class Code:
    """The place in the source where an excess is spent. What is not known is None."""

    function: str | None  # the deepest function that holds most of the excess and that the user can act on
    file: str | None
    line: int | None  # the function's line with the most excess
    module: str | None
    path: list[str]  # from the outermost function to the deepest that holds most of the excess
    library_calls: list[str]  # what the function calls outside the program, where that holds much of the excess
    samples: int  # taken in the function on the late ranks
    certain: bool  # there are enough samples to rule out chance


def code_text(code: Code) -> str:
    """Name a place in the source, as in "solve (heat.c:40)"."""
    where = f"{code.file}:{code.line}" if code.file and code.line else code.file or code.module
    if code.function is None:
        return f"unnamed code of {where or 'the program'}"
    if code.function == "<module>":
        return f"the top level of the script ({where})" if where else "the top level of the script"
    function = shortened(code.function)
    return f"{function} ({where})" if where else function
