"""The job step in which a job merges its own reports. `workflows.merge_in_job` has srun start this module."""

import os
import signal
from pathlib import Path

import click

from mpiprof.cli.counter import Counter
from mpiprof.cli.output import warn
from mpiprof.cli.tuning import tune_for_merging
from mpiprof.errors import MpiprofError
from mpiprof.progress import listener, noticer
from mpiprof.run.folder import RunFolder

_LONGEST_MPI_INIT_S = 60  # with a plugin of srun's that does not fit the library, MPI_Init can wait for ever


@click.command()
@click.option("--mpi/--no-mpi", help="Whether the step's tasks share the merge.")
@click.argument("folder", type=click.Path(path_type=Path))
def merge_step(mpi: bool, folder: Path) -> None:
    """Merge a run, and leave in its folder what `submit` would."""
    tune_for_merging()
    listener.set(Counter())
    noticer.set(warn)
    try:
        _merge(RunFolder(folder), is_shared=mpi)
    except MpiprofError as error:
        raise click.ClickException(str(error)) from None


def _merge(folder: RunFolder, is_shared: bool) -> None:
    from mpiprof.columnar import parallel
    from mpiprof.ingest.handed_result import hand_over
    from mpiprof.ingest.over_mpi import shared_over_ranks
    from mpiprof.results.result import merged_run_of
    from mpiprof.workflows.merge import merge
    from mpiprof.workflows.results import save_results

    if os.environ.get("SLURM_PROCID") == "0":
        signal.alarm(_LONGEST_MPI_INIT_S)  # which ends this task, and so the step
    with parallel.on_cores(None), shared_over_ranks(is_shared) as is_leader:
        signal.alarm(0)
        if not is_leader:
            return
        if is_shared and parallel.current().remote is None:
            raise MpiprofError("One task has too few cores to merge alone.")
        result = merge(folder.path)
        save_results(folder, result)
    if folder.cores_of_waiting_merge():
        hand_over(folder, merged_run_of(result))


if __name__ == "__main__":
    merge_step()
