"""Which launcher has started a process, by its variables."""

import pytest

from mpiprof.run.placement import ALONE, find_placement

BATCH_SCRIPT = {"SLURM_JOB_ID": "12", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
STEP = BATCH_SCRIPT | {"SLURM_STEP_ID": "0", "SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "5", "WORLD_SIZE": "16"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "16", "PMIX_NAMESPACE": "prterun-n1-77@1"}
INTEL_MPI = {"PMI_RANK": "5", "PMI_SIZE": "16", "I_MPI_HYDRA_UUID": "0b6e"}


@pytest.mark.parametrize(
    "variables",
    [{}, BATCH_SCRIPT, BATCH_SCRIPT | {"SLURM_STEP_ID": "4294967290"}, STEP | {"SLURM_PTY_PORT": "1"}, {"RANK": "2"}],
)
def test_a_process_that_no_launcher_has_started(variables):
    assert find_placement(variables) == ALONE


@pytest.mark.parametrize(
    ("variables", "launcher"), [(TORCHRUN, "torchrun"), (OPEN_MPI, "openmpi"), (INTEL_MPI, "hydra")]
)
def test_the_innermost_launcher_counts(variables, launcher):
    place = find_placement(STEP | variables)
    assert (place.launcher, place.rank, place.size) == (launcher, 5, 16)


def test_srun_whatever_its_plugin_and_the_script_have_set():
    place = find_placement(STEP | {"PMI_RANK": "3", "PMI_SIZE": "4", "PMIX_RANK": "3", "RANK": "0"})
    assert (place.launcher, place.rank, place.size) == ("srun", 3, 4)


def test_each_step_array_task_and_requeue_has_its_own_identity():
    changes = [{}, {"SLURM_STEP_ID": "1"}, {"SLURM_JOB_ID": "13"}, {"SLURM_RESTART_COUNT": "1"}]
    assert len({find_placement(STEP | change).identity for change in changes}) == len(changes)
    assert find_placement(STEP).identity == find_placement(STEP | {"SLURM_PROCID": "1"}).identity


@pytest.mark.parametrize("plugin", [{"PMI_RANK": "0", "PMI_SIZE": "4"}, {"PMIX_RANK": "0"}])
def test_an_interactive_shell_is_alone_whatever_sruns_plugin(plugin):
    assert find_placement(STEP | {"SLURM_PTY_PORT": "1"} | plugin) == ALONE


def test_the_sites_own_variable():
    assert find_placement(STEP | {"MY_RANK": "2"}, "MY_RANK").rank == 2
