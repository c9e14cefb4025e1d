"""What a site's settings, and the facts from one of its nodes, mean for profiling there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_ENOUGH_TEMPORARY_BYTES = 1e9
_DEFAULT_KILL_WAIT_S = 30


@dataclass(frozen=True)
class Check:
    name: str
    result: str  # ok, warning, failed or skipped
    detail: str
    fix: str | None = None


def slurm_checks(settings: Mapping[str, str]) -> Iterator[Check]:
    """Whether this Slurm can kill a profiler before it has written its report."""
    name, dangers = "kill settings", []
    kill_wait = int(settings["KillWait"]) if settings.get("KillWait", "").isdecimal() else _DEFAULT_KILL_WAIT_S
    if kill_wait < _DEFAULT_KILL_WAIT_S:
        dangers.append(
            (
                f"KillWait is {kill_wait} s: after scancel, nsys may be killed before its report is written.",
                "End jobs with `mpiprof cancel`, which waits for the reports.",
            )
        )
    if settings.get("SignalChildrenProcesses", "").lower() == "yes":
        dangers.append(
            (
                "SignalChildrenProcesses is on: scancel signals nsys itself, and the reports are lost.",
                "End jobs with `mpiprof cancel`, and leave stop_margin_s above 0.",
            )
        )
    if settings.get("ProctrackType", "").endswith(("cgroup", "cray_aries")):
        dangers.append(
            (
                "Slurm tracks every process of a step. Where it kills a step outright (an error inside MPI, a crash "
                "under --mpi=pmix, no memory left), the profilers die too.",
                "For a program that fails that way, end the capture before the failure, with --duration or --capture.",
            )
        )
    yield from (Check(name, "warning", *danger) for danger in dangers)
    if not dangers:
        yield Check(name, "ok", f"nsys has {kill_wait} s to write its report after scancel")


def node_checks(node: Mapping[str, Any]) -> Iterator[Check]:
    host, gpus = node["host"], node["gpus"]
    if "mpi_error" in node:
        fix = "In site.toml, add MPI to `modules`, or set `python` to one with mpi4py. On a laptop: pip install mpich"
        yield Check("MPI", "failed", f"mpi4py does not load on {host}: {node['mpi_error']}.", fix)
    else:
        yield Check("MPI", "ok", node["mpi"])
    if gpus:
        yield Check("GPUs", "ok", f"{len(gpus)} x {gpus[0]} on {host}")
        yield _cuda_awareness(node)
        yield _counters(node)
    else:
        fix = "If the nodes have some, set `gpus_per_node` and `partition` in site.toml, and add --compute-node."
        yield Check("GPUs", "skipped", f"There is none on {host}, so CUDA awareness and counters are not checked.", fix)
    yield from _tools(node)
    yield _temporary_folder(node)


def _cuda_awareness(node: Mapping[str, Any]) -> Check:
    name = "CUDA-aware MPI"
    if node.get("cuda_aware"):
        return Check(name, "ok", "MPI takes device pointers")
    if "cuda_aware" not in node:
        return Check(name, "skipped", "Only a running job can tell.", "Add --compute-node.")
    detail = "This MPI cannot take device pointers." if node["cuda_aware"] is False else "This MPI does not say."
    fix = "Load a CUDA-aware MPI's module. Cray MPICH needs MPICH_GPU_SUPPORT_ENABLED=1 under `env` in site.toml."
    return Check(name, "warning", detail, fix)


def _counters(node: Mapping[str, Any]) -> Check:
    name, restricted = "GPU counters", node["counters_for_admins_only"]
    if restricted is None:
        return Check(name, "skipped", f"The driver's settings cannot be read on {node['host']}.")
    if restricted and not node["root"]:
        return Check(
            name,
            "warning",
            f"On {node['host']} only root may read them, so ncu and --gpu-metrics fail with ERR_NVGPUCTRPERM.",
            "Ask the centre for a job option that allows it, or to set NVreg_RestrictProfilingToAdminUsers=0.",
        )
    return Check(name, "ok", "the driver lets this user read them")


def _tools(node: Mapping[str, Any]) -> Iterator[Check]:
    versions, host = dict(node["tools"]), node["host"]
    nsys = versions.pop("nsys")
    if nsys is None:
        detail = f"It is not found on {host}. Only mpi4py programs can be traced, and not their GPU work."
        yield Check(
            "nsys", "warning", detail, "Add Nsight Systems to `modules` in site.toml, or set `nsys` to its path."
        )
    elif ".nsys-rep" in node["nsys_wrote"]:
        yield Check("nsys", "ok", f"{nsys}, and it writes reports")
    elif node["nsys_wrote"]:
        fix = "Its importer lacks a library, most often libdw (elfutils). Load or install that."
        yield Check("nsys", "failed", f"nsys {nsys} leaves only a raw .qdstrm on {host}.", fix)
    else:
        fix = "Load another version of Nsight Systems."
        yield Check("nsys", "failed", f"nsys {nsys} writes no report on {host}: {node['nsys_said']}", fix)
    if nsys and node["paranoid"].lstrip("-").isdecimal():
        if int(node["paranoid"]) > 2 and not node["root"]:
            fix = "Ask the centre to set kernel.perf_event_paranoid to 2 or less."
            yield Check("CPU sampling", "warning", f"--sample is not allowed on {host}.", fix)
        else:
            yield Check("CPU sampling", "ok", "the kernel allows it to this user")
    found = [f"{name} {version}" for name, version in versions.items() if version]
    absent = [name for name, version in versions.items() if not version]
    detail = "; ".join(filter(None, [", ".join(found), f"not found: {', '.join(absent)}" * bool(absent)]))
    yield Check("other tools", "ok" if found else "skipped", detail)


def _temporary_folder(node: Mapping[str, Any]) -> Check:
    where, fix = f"{node['tmpdir']} on {node['host']}", "Set TMPDIR under `env` in site.toml to a large local folder."
    if "tmpdir_error" in node:
        return Check("TMPDIR", "failed", f"Cannot write to {where}: {node['tmpdir_error']}.", fix)
    room = f"{where} has {node['tmpdir_free'] / 1e9:.1f} GB free"
    if node["tmpdir_free"] < _ENOUGH_TEMPORARY_BYTES:
        return Check("TMPDIR", "warning", f"{room}, and nsys collects every rank's data there.", fix)
    return Check("TMPDIR", "ok", room)
