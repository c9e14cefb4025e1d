"""The flags of nsys, ncu and compute-sanitizer. Each is also a key of the [profile] table."""

from collections.abc import Callable
from typing import Any

import click
from click import option

from mpiprof.cli.duration import Duration

Command = Callable[..., Any]
_WHOLE_NUMBER = click.IntRange(min=0)
_COUNT = click.IntRange(min=1)
_TIME = Duration(may_be_zero=True)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Combine several of click's options into one decorator, in this order."""

    def decorate(command: Command) -> Command:
        for add_option in reversed(options):
            command = add_option(command)
        return command

    return decorate


nsys_options = together(
    option("--trace", metavar="LIST", help="nsys: what to trace. 'default' is cuda,nvtx,mpi,osrt."),
    option("--sample/--no-sample", default=None, help="Sample call stacks, to name functions. Default: on."),
    option("--fill-in/--no-fill-in", default=None, help="nsys: record the MPI calls that it misses. Default: on."),
    option("--capture", metavar="RANGE", help="nsys: only the first NVTX range of this name, or cudaProfilerApi."),
    option("--delay", type=_TIME, metavar="T", help="Start to collect after 90 (seconds), 10m or 2h."),
    option("--duration", type=_TIME, metavar="T", help="Collect for this long. The program runs on."),
    option("--paused/--no-paused", default=None, help="Collect nothing until `mpiprof collect start`."),
    option("--capture-steps", type=_COUNT, metavar="N", help="PyTorch: collect only N steps, after the warm-up."),
    option("--skip-steps", type=_COUNT, metavar="N", help="PyTorch: the steps of that warm-up. Default: 10."),
    option("--then-stop/--no-then-stop", default=None, help="PyTorch: end the job after the captured steps."),
    option("--gpu-metrics/--no-gpu-metrics", default=None, help="nsys: sample the GPUs' counters."),
    option("--memory-usage/--no-memory-usage", default=None, help="nsys: track the GPU's memory. Costly."),
    option("--page-faults/--no-page-faults", default=None, help="nsys: those of unified memory. Costly."),
    option("--graph-trace", type=click.Choice(["node", "graph"]), help="nsys: CUDA graphs by kernel, or whole."),
    option("--stats/--no-stats", default=None, help="nsys: also write its own statistics for each rank."),
    option("--nsys-arg", "nsys_args", multiple=True, metavar="ARG", help="Passed to nsys profile. Repeat for more."),
)
# These are also flags of `drill`, which selects the launches itself.
ncu_collection_options = together(
    option("--metric-set", metavar="NAME", help="ncu: basic, detailed, roofline or full. Default: full."),
    option("--clock-control", metavar="MODE", help="ncu: base, boost, or none to leave the GPU's clocks alone."),
    option(
        "--ncu-time-limit",
        type=_TIME,
        metavar="T",
        help="ncu: stop the job after this. Default: 10m. 0: never.",
    ),
    option("--ncu-arg", "ncu_args", multiple=True, metavar="ARG", help="Passed to ncu. Repeat for more."),
)
ncu_options = together(
    option("--kernel", metavar="REGEX", help="ncu: only kernels whose names have this. Default: all but NCCL's."),
    option("--launch-skip", type=_WHOLE_NUMBER, metavar="N", help="ncu: pass over so many of their launches."),
    option("--launch-count", type=_COUNT, metavar="N", help="ncu: so many. Default: 3 of each."),
    ncu_collection_options,
)
sanitizer_options = together(
    option("--check", metavar="NAME", help="sanitizer: memcheck (the default), racecheck, initcheck or synccheck."),
    option("--leaks/--no-leaks", default=None, help="sanitizer: with memcheck, also GPU memory that is never freed."),
    option("--sanitizer-arg", "sanitizer_args", multiple=True, metavar="ARG", help="Passed on. Repeat for more."),
)


def take_profile(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the tools' flags from `options`, and return those that were given."""
    from mpiprof.config.profile import PROFILE_KEYS

    profile = {}
    for key in PROFILE_KEYS:
        value = options.pop(key, None)
        # Click gives a flag that may be repeated as a tuple, where TOML would give a list.
        if isinstance(value, tuple):
            value = list(value) or None
        if value is not None:
            profile[key] = value
    return profile
