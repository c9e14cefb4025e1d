"""Places in device and host code, in the spellings of three generations of the tool."""

import re
from typing import NamedTuple

from mpiprof.trace.kernel_names import function_name


class Frame(NamedTuple):
    function: str = ""
    file: str = ""
    line: int | None = None
    module: str = ""


_PC = "0x[0-9a-f]+"
_FILE_FIRST = re.compile(r"(?P<file>[^:]+):(?P<line>\d{1,9}):(?P<function>.*)")
_FILE_LAST = re.compile(r"(?P<function>.*) in (?P<file>[^:]+):(?P<line>\d{1,9})")
_CLONE = re.compile(r"\[clone (.*?)\] ")


def device_frame(text: str) -> Frame:
    """`f(int)+0x90 in a.cu:6` since CUDA 12.3 or so, and `0x90 in a.cu:6:f(int)` before."""
    text = re.sub(rf"^{_PC}( in |$)|[+:]{_PC}(?= in |$)| \[{_PC}\]$", "", _CLONE.sub("", text.strip()))
    return _with_place(text)


def host_frame(text: str) -> Frame:
    """`f in a.c:6 [0x90] in lib.so`, or `a.c:6:f [0x90]` with the module on the next line, or cuda-memcheck's."""
    text, module = text.strip(), ""
    if found := re.search(rf" ?\[{_PC}\](?: in (.*))?$", text):
        text, module = text[: found.start()], found[1] or ""
    oldest = re.fullmatch(rf"(\S*/\S+|\S+\.so[.\d]*)(?: \((.*) \+ {_PC}\))?", text)
    if oldest and not module and not _FILE_FIRST.fullmatch(text):
        return Frame(oldest[2] or "", module=oldest[1])
    return _with_place(text)._replace(module=module)


def _with_place(text: str) -> Frame:
    if found := _FILE_LAST.fullmatch(text) or _FILE_FIRST.fullmatch(text):
        return Frame(function_name(found["function"]), found["file"].strip(), int(found["line"]))
    return Frame(function_name(text))
