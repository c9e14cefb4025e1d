"""Merge a run in its own Slurm allocation, if that is wanted or clearly quicker. job.sh runs this module.

The output goes to logs/merge.log, which a waiting `submit` shows. Whatever goes wrong here, `submit` then merges.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import find_sources
from mpiprof.ingest.event_cache import size_on_disk
from mpiprof.launch import merge_layout, slurm_facts
from mpiprof.launch.merge_layout import MergeLayout, MergeSize
from mpiprof.launch.own_python import own_module
from mpiprof.readers.interface import ReadCost
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import read_manifest

# About how many bytes an event takes in each form of a report.
_EVENT_BYTES = {ReadCost.RAW: 64, ReadCost.PARSED: 100}
_COMPRESSED_EVENT_BYTES = 12
_MOST_REPORTS_MEASURED = 50

_OVERRUN_FACTOR = 3  # a merge that mpiprof chose to run is given up at so many times its estimate
_LONGEST_WAIT_FOR_CORES_S = 30  # other steps may be using the user's own allocation
# These describe the job's ranks, and srun would apply them to the merge's tasks.
_LAYOUT_VARIABLES = (
    "SLURM_CPUS_PER_",
    "SLURM_CPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_GPUS_PER_TASK",
    "SLURM_HINT",
    "SLURM_NPROCS",
    "SLURM_NTASKS",
    "SLURM_TRES_PER_TASK",
    "SRUN_CPUS_PER_TASK",
)


def merge_in_job(run: RunFolder, always: bool, mpi_options: list[str] | None) -> bool:
    """Return whether the run was merged. `mpi_options` are srun's for a shared merge, or None if there can be none."""
    cpus_of_nodes = slurm_facts.cpus_of_nodes(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    waiting_cores = run.cores_of_waiting_merge()
    if not cpus_of_nodes or not (always or waiting_cores) or not read_manifest(run.path).is_merged:
        return False
    size = size_of(run)
    facts = run.job_facts()
    job_s = facts.ended_s - (facts.started_s or facts.ended_s)
    for layout in merge_layout.layouts_to_try(size, cpus_of_nodes, may_share=mpi_options is not None):
        in_job_s = merge_layout.time_in_job_s(size, layout)
        if always:
            _say(f"The job merges its reports {_where(layout)}.")
            limit_s = None
        else:
            outside_s = merge_layout.merge_time_s(size, MergeLayout.one_process(waiting_cores or 1))
            if not merge_layout.is_worth_it(in_job_s, outside_s, job_s):
                return False
            _say(
                f"The job merges its reports {_where(layout)}. That should take about {in_job_s:.0f} s, "
                f"and {outside_s:.0f} s outside the job."
            )
            limit_s = _OVERRUN_FACTOR * in_job_s
        if run_step(run, layout, mpi_options or [], limit_s):
            return True
    return False


def size_of(run: RunFolder) -> MergeSize:
    """Estimate the size of a run's timeline from the files of some of its reports."""
    (source,) = find_sources([run.path])
    if not source.reports:
        return MergeSize(reports=0, events=0)
    sample = [report.forms[0] for report in source.reports[:: len(source.reports) // _MOST_REPORTS_MEASURED + 1]]
    events = sum(size_on_disk(file) / _EVENT_BYTES.get(file.cost, _COMPRESSED_EVENT_BYTES) for file in sample)
    unexported = sum(file.cost >= ReadCost.CONVERTED for file in sample)
    return MergeSize(len(source.reports), events * len(source.reports) / len(sample), unexported / len(sample))


def run_step(run: RunFolder, layout: MergeLayout, mpi_options: list[str], limit_s: float | None) -> bool:
    """Merge in a job step, and return whether that succeeded within the limit."""
    is_shared = layout.tasks > 1
    command = [
        "srun",
        f"--nodes={layout.nodes}",
        f"--ntasks={layout.tasks}",
        f"--ntasks-per-node={layout.tasks_per_node}",
        f"--cpus-per-task={layout.cpus_per_task}",
        *(mpi_options if is_shared else ["--mpi=none"]),
        f"--immediate={_LONGEST_WAIT_FOR_CORES_S}",
        "--job-name=mpiprof-merge",
        "--export=ALL",
        "--kill-on-bad-exit=1",
        "--wait=0",
        *(["--overlap"] if "SLURM_STEP_ID" in os.environ else []),
        *own_module("mpiprof.cli.merge_step"),
        "--mpi" if is_shared else "--no-mpi",
        str(run.path),
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_LAYOUT_VARIABLES)}
    with subprocess.Popen(command, env=environment) as step:
        try:
            step.wait(limit_s)
        except subprocess.TimeoutExpired:
            _say("That takes far longer than expected, so the job gives it up.")
            step.terminate()  # on SIGKILL, srun would leave its tasks running
            return False
    if step.returncode:
        _say("That merge has failed. The reports are not harmed.")
    return step.returncode == 0


def _where(layout: MergeLayout) -> str:
    if layout.tasks == 1:
        return f"in one process, with --cpus-per-task={layout.cpus_per_task}"
    return f"in {layout.tasks} processes"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--always", action="store_true", help="whether or not that is quicker")
    parser.add_argument("--may-share", action="store_true", help="srun can start mpi4py's ranks")
    parser.add_argument("--mpi", help="srun's plugin for that")
    parser.add_argument("run", type=Path)
    options = parser.parse_args()
    mpi_options = [f"--mpi={options.mpi}"] if options.mpi else []
    try:
        merge_in_job(RunFolder(options.run), options.always, mpi_options if options.may_share else None)
    except (MpiprofError, OSError) as error:
        sys.exit(f"The job cannot merge its reports: {error}")


if __name__ == "__main__":
    main()
