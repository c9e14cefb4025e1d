"""The [profile] table of a site or job, and the flags of the same names. Each tool takes its own keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from mpiprof.config import toml_file
from mpiprof.config.toml_file import count, line, one_of, switch, whole_number, words

DEFAULT_TRACE = ("cuda", "nvtx", "mpi", "osrt")


@dataclass(frozen=True)
class _Options:
    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> Self:
        """Later layers override earlier ones, and add to their arguments."""
        values = {}
        for key in (item.name for item in fields(cls)):
            if given := [layer[key] for layer in layers if key in layer]:
                values[key] = sum(given, ()) if key.endswith("_args") else given[-1]
        return cls(**values)


@dataclass(frozen=True)
class NsysOptions(_Options):
    trace: tuple[str, ...] = DEFAULT_TRACE
    sample: bool = False
    capture: str | None = None  # an NVTX range, or cudaProfilerApi
    delay: int = 0
    duration: int = 0
    gpu_metrics: bool = False
    memory_usage: bool = False
    page_faults: bool = False
    graph_trace: str | None = None
    stats: bool = False
    nsys_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class NcuOptions(_Options):
    kernel: str | None = None  # a regular expression
    launch_skip: int | None = None
    launch_count: int | None = None
    metric_set: str = "full"
    clock_control: str | None = None
    ncu_time_limit: int = 600  # seconds
    ncu_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class SanitizerOptions(_Options):
    check: str = "memcheck"
    leaks: bool = False
    sanitizer_args: tuple[str, ...] = ()


TOOL_OF_KEY = {
    item.name: tool
    for tool, options in (("nsys", NsysOptions), ("ncu", NcuOptions), ("sanitizer", SanitizerOptions))
    for item in fields(options)
}


def _trace_set(value: Any) -> tuple[str, ...]:
    names = re.findall(r"[^,\s]+", " ".join(words(value)).lower())
    if not names:
        raise ValueError('must name what to trace, such as "cuda,nvtx,mpi" or "default,cublas"')
    return tuple(dict.fromkeys(api for name in names for api in (DEFAULT_TRACE if name == "default" else (name,))))


def _kernel_filter(value: Any) -> str:
    pattern = line(value).removeprefix("regex:")  # as ncu spells it
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"must be a name or a regular expression ({error.msg})") from None
    return pattern


_CHECKS: dict[str, toml_file.Check] = {
    "trace": _trace_set,
    "graph_trace": one_of("node", "graph"),
    "kernel": _kernel_filter,
    "launch_count": count,
    "clock_control": one_of("base", "boost", "force-boost", "none"),
    "check": one_of("memcheck", "racecheck", "initcheck", "synccheck"),
    **dict.fromkeys(("capture", "metric_set"), line),
    **dict.fromkeys(("nsys_args", "ncu_args", "sanitizer_args"), words),
    **dict.fromkeys(("delay", "duration", "launch_skip", "ncu_time_limit"), whole_number),
    **dict.fromkeys(("sample", "gpu_metrics", "memory_usage", "page_faults", "stats", "leaks"), switch),
}
profile_table = toml_file.table_of(_CHECKS)
