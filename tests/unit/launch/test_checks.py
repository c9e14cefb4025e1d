"""What `doctor` concludes from Slurm's settings and from a node's description."""

import pytest

from mpiprof.launch.checks import node_checks, slurm_checks


@pytest.mark.parametrize("setting", [{"KillWait": "5"}, {"SignalChildrenProcesses": "yes"}])
def test_settings_that_kill_the_profiler_first(setting):
    assert [check.result for check in slurm_checks(setting)] == ["warning"]


def test_a_gpu_node_with_closed_counters_and_a_broken_importer():
    node = {
        "host": "n1",
        "mpi": "Open MPI 4.1",
        "cuda_aware": False,
        "gpus": ["H100"],
        "counters_for_admins_only": True,
        "root": False,
        "paranoid": "4",
        "tools": {"nsys": "2025.3", "ncu": "2025.3"},
        "nsys_wrote": [".qdstrm"],
        "tmpdir": "/tmp",
        "tmpdir_free": 1e8,
    }
    fixes = {check.name: check.fix for check in node_checks(node) if check.result != "ok"}
    assert set(fixes) == {"CUDA-aware MPI", "GPU counters", "nsys", "CPU sampling", "TMPDIR"}
    assert "libdw" in fixes["nsys"]
    assert "NVreg_" in fixes["GPU counters"]
