"""The [profile] table of a site or job, and the flags of the same names. Each tool takes its own keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from mpiprof.config import toml_file
from mpiprof.config.toml_file import count, duration, line, one_of, options, switch, whole_number, words

DEFAULT_TRACE = ("cuda", "nvtx", "mpi", "osrt")
SHARED_KEYS = frozenset({"sample", "delay", "duration", "paused", "capture_steps", "skip_steps", "then_stop"})
SANITIZER_CHECKS = ("memcheck", "racecheck", "initcheck", "synccheck")


@dataclass(frozen=True)
class ToolOptions:
    """One tool's options. Each field of a subclass is a key of the [profile] table."""

    @classmethod
    def key_names(cls) -> list[str]:
        return [option.name for option in fields(cls)]

    @classmethod
    def has_key(cls, key: str) -> bool:
        return key in cls.key_names()

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> Self:
        """Combine several [profile] tables. A later table overrides the earlier ones, but adds to their `*_args`."""
        values: dict[str, Any] = {}
        for layer in layers:
            for key, value in layer.items():
                if not cls.has_key(key):
                    continue
                if key.endswith("_args"):
                    values[key] = values.get(key, ()) + value
                else:
                    values[key] = value
        return cls(**values)


@dataclass(frozen=True)
class NsysOptions(ToolOptions):
    """What nsys collects. The built-in recorder takes those of these options that are in SHARED_KEYS."""

    trace: tuple[str, ...] = DEFAULT_TRACE
    sample: bool = True
    fill_in: bool = True  # the PMPI library records the MPI calls too, since nsys misses some
    capture: str | None = None  # an NVTX range, or cudaProfilerApi
    delay: int = 0  # seconds
    duration: int = 0  # seconds; 0: until the program ends
    paused: bool = False  # collect nothing until `mpiprof collect start`
    capture_steps: int | None = None  # collect only so many steps of a PyTorch optimizer
    skip_steps: int | None = None  # before those
    then_stop: bool = False  # end the job after those
    gpu_metrics: bool = False
    memory_usage: bool = False
    page_faults: bool = False
    graph_trace: str | None = None
    stats: bool = False
    nsys_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class NcuOptions(ToolOptions):
    """Which kernel launches ncu measures, and how."""

    kernel: str | None = None  # a regular expression
    launch_skip: int | None = None
    launch_count: int | None = None
    metric_set: str = "full"
    clock_control: str | None = None
    ncu_time_limit: int = 600  # seconds; 0: no limit
    ncu_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class SanitizerOptions(ToolOptions):
    """What compute-sanitizer looks for."""

    check: str = "memcheck"
    leaks: bool = False
    sanitizer_args: tuple[str, ...] = ()


# Without --tool, the first of these keys that is given as a flag chooses the tool.
PROFILE_KEYS = (*NsysOptions.key_names(), *NcuOptions.key_names(), *SanitizerOptions.key_names())


def flag_of(key: str) -> str:
    """Return the flag that goes with a key. A key that holds a list, such as nsys_args, has a flag for one item."""
    return "--" + key.replace("_", "-").replace("-args", "-arg")


def _trace_set(value: Any) -> tuple[str, ...]:
    """Read the APIs to trace, separated by commas or spaces. The word `default` stands for DEFAULT_TRACE."""
    apis: list[str] = []
    for name in re.findall(r"[^,\s]+", " ".join(words(value)).lower()):
        apis += DEFAULT_TRACE if name == "default" else [name]
    if not apis:
        raise ValueError('must name what to trace, such as "cuda,nvtx,mpi" or "default,cublas"')
    return tuple(dict.fromkeys(apis))


def _kernel_filter(value: Any) -> str:
    pattern = line(value).removeprefix("regex:")  # ncu's own spelling has this prefix
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"must be a name or a regular expression ({error.msg})") from None
    return pattern


_CHECKS: dict[str, toml_file.Check] = {
    "trace": _trace_set,
    "graph_trace": one_of("node", "graph"),
    "kernel": _kernel_filter,
    "launch_skip": whole_number,
    **dict.fromkeys(("launch_count", "capture_steps", "skip_steps"), count),
    "clock_control": one_of("base", "boost", "force-boost", "none"),
    "check": one_of(*SANITIZER_CHECKS),
    **dict.fromkeys(("capture", "metric_set"), line),
    **dict.fromkeys(("nsys_args", "ncu_args", "sanitizer_args"), options),
    **dict.fromkeys(("delay", "duration", "ncu_time_limit"), duration),
    **dict.fromkeys(("sample", "fill_in", "paused", "gpu_metrics", "memory_usage", "page_faults"), switch),
    **dict.fromkeys(("stats", "leaks", "then_stop"), switch),
}
profile_table = toml_file.table_of(_CHECKS)
