"""For `doctor`: what Slurm's settings, and the facts from one of a site's nodes, mean for profiling there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

NodeFacts = Mapping[str, Any]  # what inrank/describe_node.py prints

BYTES_PER_GB = 1e9
_ENOUGH_TEMPORARY_BYTES = BYTES_PER_GB
_DEFAULT_KILL_WAIT_S = 30
_HIGHEST_PARANOID_FOR_SAMPLING = 2  # of kernel.perf_event_paranoid


@dataclass(frozen=True)
class Check:
    """One line of `doctor`'s report."""

    name: str
    result: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None


def slurm_checks(settings: Mapping[str, str]) -> list[Check]:
    """Check whether this Slurm can kill a profiler before the profiler has written its report."""
    name = "kill settings"
    dangers = []
    kill_wait = settings.get("KillWait", "")
    kill_wait_s = int(kill_wait) if kill_wait.isdecimal() else _DEFAULT_KILL_WAIT_S
    if kill_wait_s < _DEFAULT_KILL_WAIT_S:
        detail = f"KillWait is {kill_wait_s} s: after scancel, nsys may be killed before its report is written."
        fix = "End jobs with `mpiprof cancel`, which waits for the reports."
        dangers.append(Check(name, "warning", detail, fix))
    if settings.get("SignalChildrenProcesses", "").lower() in ("yes", "true", "up", "1"):
        detail = "SignalChildrenProcesses is on: scancel signals nsys itself, and the reports are lost."
        fix = "End jobs with `mpiprof cancel`, and leave stop_margin_s above 0."
        dangers.append(Check(name, "warning", detail, fix))
    return dangers or [Check(name, "ok", f"nsys has {kill_wait_s} s to write its report after scancel")]


def node_checks(node: NodeFacts) -> Iterator[Check]:
    """Check a node's MPI, GPUs, tools and temporary folder."""
    yield _check_mpi(node)
    yield from _check_gpus(node)
    yield _check_nsys(node)
    if node["tools"]["nsys"] and node["paranoid"].lstrip("-").isdecimal():
        yield _check_sampling(node)
    yield _check_other_tools(node)
    yield _check_temporary_folder(node)


def _check_mpi(node: NodeFacts) -> Check:
    if "mpi_error" not in node:
        return Check("MPI", "ok", node["mpi"])
    fix = "In site.toml, add MPI to `modules`, or set `python` to one with mpi4py. On a laptop: pip install mpich"
    return Check("MPI", "failed", f"mpi4py does not load on {node['host']}: {node['mpi_error']}.", fix)


def _check_gpus(node: NodeFacts) -> Iterator[Check]:
    host = node["host"]
    gpus = node["gpus"]
    if gpus:
        yield Check("GPUs", "ok", f"{len(gpus)} x {gpus[0]} on {host}")
        yield _check_cuda_awareness(node)
        yield _check_counters(node)
    else:
        fix = "If the nodes have some, set `gpus_per_node` and `partition` in site.toml, and add --compute-node."
        yield Check("GPUs", "skipped", f"There is none on {host}, so CUDA awareness and counters are not checked.", fix)


def _check_cuda_awareness(node: NodeFacts) -> Check:
    name = "CUDA-aware MPI"
    if node.get("cuda_aware"):
        return Check(name, "ok", "MPI takes device pointers")
    if "cuda_aware" not in node:
        return Check(name, "skipped", "Only a running job can tell.", "Add --compute-node.")
    detail = "This MPI cannot take device pointers." if node["cuda_aware"] is False else "This MPI does not say."
    fix = "Load a CUDA-aware MPI's module. Cray MPICH needs MPICH_GPU_SUPPORT_ENABLED=1 under `env` in site.toml."
    return Check(name, "warning", detail, fix)


def _check_counters(node: NodeFacts) -> Check:
    name = "GPU counters"
    is_restricted = node["counters_for_admins_only"]
    if is_restricted is None:
        return Check(name, "skipped", f"The driver's settings cannot be read on {node['host']}.")
    if is_restricted and not node["root"]:
        detail = f"On {node['host']} only root may read them, so ncu and --gpu-metrics fail with ERR_NVGPUCTRPERM."
        fix = "Ask the centre for a job option that allows it, or to set NVreg_RestrictProfilingToAdminUsers=0."
        return Check(name, "warning", detail, fix)
    return Check(name, "ok", "the driver lets this user read them")


def _check_nsys(node: NodeFacts) -> Check:
    name = "nsys"
    host = node["host"]
    version = node["tools"]["nsys"]
    if version is None:
        detail = f"It is not found on {host}. The built-in recorder can trace MPI, but no GPU work."
        fix = "Add Nsight Systems to `modules` in site.toml, or set `nsys` to its path."
        return Check(name, "warning", detail, fix)
    if ".nsys-rep" in node["nsys_wrote"]:
        return Check(name, "ok", f"{version}, and it writes reports")
    if node["nsys_wrote"]:
        fix = "Its importer lacks a library, most often libdw (elfutils). Load or install that."
        return Check(name, "failed", f"nsys {version} leaves only a raw .qdstrm on {host}.", fix)
    fix = "Load another version of Nsight Systems."
    return Check(name, "failed", f"nsys {version} writes no report on {host}: {node['nsys_said']}", fix)


def _check_sampling(node: NodeFacts) -> Check:
    name = "CPU sampling"
    if int(node["paranoid"]) > _HIGHEST_PARANOID_FOR_SAMPLING and not node["root"]:
        fix = f"Ask the centre to set kernel.perf_event_paranoid to {_HIGHEST_PARANOID_FOR_SAMPLING} or less."
        return Check(name, "warning", f"Sampling is not allowed on {node['host']}.", fix)
    return Check(name, "ok", "the kernel allows it to this user")


def _check_other_tools(node: NodeFacts) -> Check:
    """List the tools that have no check of their own."""
    versions = dict(node["tools"])
    del versions["nsys"]
    present = [f"{name} {version}" for name, version in versions.items() if version]
    absent = [name for name, version in versions.items() if not version]
    parts = []
    if present:
        parts.append(", ".join(present))
    if absent:
        parts.append(f"not found: {', '.join(absent)}")
    return Check("other tools", "ok" if present else "skipped", "; ".join(parts))


def _check_temporary_folder(node: NodeFacts) -> Check:
    name = "TMPDIR"
    where = f"{node['tmpdir']} on {node['host']}"
    fix = "Set TMPDIR under `env` in site.toml to a large local folder."
    if "tmpdir_error" in node:
        return Check(name, "failed", f"Cannot write to {where}: {node['tmpdir_error']}.", fix)
    room = f"{where} has {node['tmpdir_free'] / BYTES_PER_GB:.1f} GB free"
    if node["tmpdir_free"] < _ENOUGH_TEMPORARY_BYTES:
        return Check(name, "warning", f"{room}, and nsys collects every rank's data there.", fix)
    return Check(name, "ok", room)
