"""Explain why a run's reports are unusable or absent, and why its ranks never met."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mpiprof.ingest.discovery import Source
from mpiprof.ingest.loading import LoadedReport
from mpiprof.readers.nsys.nvtx import STEPS_RANGE
from mpiprof.results.run import UnreadableFile
from mpiprof.results.verdicts import Reason, ReasonCode
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest, options_in
from mpiprof.trace.events import RankTrace

_MOST_REASONS = 5
_SRUN_PLUGINS: dict[str | None, str] = {"openmpi": '"pmix"', "mpich": '"pmi2"'}


def unreadable_files(reports: Iterable[LoadedReport]) -> list[UnreadableFile]:
    """Return those of the reports that gave no trace, each with the reason."""
    return [UnreadableFile(report.file, report.failure or "") for report in reports if not report.rank_traces]


def about_unreadable(files: Sequence[UnreadableFile]) -> list[str]:
    """Return a sentence for each reason why some files cannot be used."""
    names_by_reason: dict[str, list[str]] = defaultdict(list)
    for unreadable in files:
        names_by_reason[unreadable.reason].append(unreadable.file)
    sentences = []
    for reason, names in names_by_reason.items():
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        sentences.append(f"Cannot use {names[0]}{more}: {reason}.")
    return sentences[:_MOST_REASONS]


def about_core_dumps(folder: RunFolder) -> list[str]:
    """Return a sentence that points to the job's core dumps, if it left any."""
    if folder.dumps("nvcudmp") or folder.dumps("core"):
        return ["The job left core dumps. To read them, give its folder to `mpiprof cores`."]
    return []


def why_nothing_to_merge(source: Source, manifest: Manifest | None, known_causes: Sequence[str]) -> str:
    """Return the message for a run that has no usable report."""
    folder = source.run_folder
    if folder is None:
        return " ".join(["No report can be read.", *known_causes])
    causes = [*known_causes, *about_core_dumps(folder)]
    why = " ".join(causes) if causes else _why_no_report_was_written(folder, manifest)
    return f"The run {folder.path} has no usable report. {why}"


def _why_no_report_was_written(folder: RunFolder, manifest: Manifest | None) -> str:
    if manifest and not manifest.is_merged:
        return f"It ran with --tool {manifest.tool}, which leaves nothing that mpiprof merges."
    exit_status = folder.job_facts().exit_status
    if manifest and manifest.prefix and exit_status != 0:
        return "Give that folder to `mpiprof status`."
    if exit_status is None:
        return "It has not ended yet, or it was killed: give that folder to `mpiprof status`."
    if manifest and exit_status == 0:
        if folder.awaits_collection():
            return "It was paused, and ended before `mpiprof collect start` was given."
        if manifest.tool == "builtin" and manifest.launcher == "torchrun":
            return "The built-in recorder sees gloo, but not NCCL. For a job on GPUs, use --tool nsys."
        if manifest.tool == "builtin":
            return (
                "The program did not import mpi4py, or its Python ignores PYTHONPATH (-E, -I or -S). "
                "A compiled program must call MPI_Init in a shared MPI library, and keep LD_PRELOAD."
            )
        if trigger := _capture_trigger(manifest):
            return f"The program ended before {trigger}, so nsys collected nothing."
    return f"See {folder.log}."


def _capture_trigger(manifest: Manifest) -> str | None:
    """Return what nsys was told to wait for before it collects, or None if it collects from the start."""
    options = options_in(manifest.nsys_args)
    if options.get("--nvtx-capture") == STEPS_RANGE:
        return "a PyTorch optimizer had made the steps of the warm-up (--skip-steps)"
    if "--nvtx-capture" in options:
        return f"an NVTX range '{options['--nvtx-capture']}' began"
    if "--capture-range" in options:
        return "it called cudaProfilerStart"
    if "--delay" in options:
        return f"the delay of {options['--delay']} s was over"
    return None


def separate_worlds(rank_traces: Sequence[RankTrace], expected: int, manifest: Manifest | None) -> Reason | None:
    """Return a reason to give no verdict if each of several ranks had an MPI_COMM_WORLD of its own."""
    if expected < 2 or any(rank_trace.world_size != 1 for rank_trace in rank_traces):
        return None
    plugin = _SRUN_PLUGINS.get(manifest.mpi if manifest else None, '"pmi2" (MPICH) or "pmix" (Open MPI)')
    under_srun = f"give --mpi-plugin, or set mpi_plugin = {plugin} in site.toml, which is srun's --mpi"
    under_mpirun = (
        "use the mpirun of the MPI that the program loads: add --mpi openmpi or --mpi mpich, load its module, "
        "or set `mpirun` in site.toml"
    )
    if manifest and manifest.prefix:
        fix = "Give srun the right --mpi (pmi2 for MPICH, pmix for Open MPI), or use the mpirun of the program's MPI."
    elif manifest is None:
        fix = f"Under srun, {under_srun}. Otherwise {under_mpirun}."
    elif manifest.launcher == "srun":
        fix = f"To mend it, {under_srun}."
    else:
        fix = f"To mend it, {under_mpirun}."
    text = (
        f"The {expected} ranks never met: each is rank 0 in a world of its own, "
        f"because the launcher does not fit the MPI library. {fix}"
    )
    return Reason(ReasonCode.SEPARATE_WORLDS, text)
