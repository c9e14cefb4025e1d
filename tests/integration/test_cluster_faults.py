"""A few of the faults that benchmarks/fault_soak.py injects by the hundred."""

import os

import pytest

from tests.helpers.cluster_faults import Case, Trial
from tests.helpers.needs import in_soak, need

CASES = [
    Case("exit"),
    Case("out-of-memory", command="run", tool="ncu"),
    Case("read-only", plugin="pmi2", nodes=2),
    in_soak(Case("crash", command="run")),
    in_soak(Case("cancel", tool="ncu")),
    in_soak(Case("slow-report", plugin="pmi2", nodes=2, slow_s=130)),
    in_soak(Case("requeue", tool="builtin")),
    in_soak(Case("full", is_cancelled=False)),
    in_soak(Case("vanished", is_cancelled=False)),
    in_soak(Case("tmpdir-removed", plugin="pmi2")),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.fault}-{case.command}-{case.tool}")
def test_nothing_is_lost_hangs_or_is_left(slurm, build, nsys, case):
    need("root, to mount a small disk", case.fault != "full" or os.geteuid() == 0)
    Trial(slurm, build("victim.c", open_mpi=case.plugin == "pmix"), case).run()
