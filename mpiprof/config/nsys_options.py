"""What nsys collects: the [profile] table of a site or job, and the flags of the same names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mpiprof.config import toml_file
from mpiprof.config.toml_file import line, one_of, switch, whole_number, words

DEFAULT_TRACE = ("cuda", "nvtx", "mpi", "osrt")


@dataclass(frozen=True)
class NsysOptions:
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

    @classmethod
    def of(cls, *layers: Mapping[str, Any]) -> "NsysOptions":
        """Later layers override earlier ones, and add to their arguments."""
        values = {key: value for layer in layers for key, value in layer.items()}
        values["nsys_args"] = tuple(word for layer in layers for word in layer.get("nsys_args", ()))
        return cls(**values)


def _trace_set(value: Any) -> tuple[str, ...]:
    names = re.findall(r"[^,\s]+", " ".join(words(value)).lower())
    if not names:
        raise ValueError('must name what to trace, such as "cuda,nvtx,mpi" or "default,cublas"')
    return tuple(dict.fromkeys(api for name in names for api in (DEFAULT_TRACE if name == "default" else (name,))))


_CHECKS: dict[str, toml_file.Check] = {
    "trace": _trace_set,
    "capture": line,
    "graph_trace": one_of("node", "graph"),
    "nsys_args": words,
    **dict.fromkeys(("delay", "duration"), whole_number),
    **dict.fromkeys(("sample", "gpu_metrics", "memory_usage", "page_faults", "stats"), switch),
}
profile_table = toml_file.table_of(_CHECKS)
