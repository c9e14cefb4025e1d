"""The text of the job script."""

from pathlib import Path

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.launch.debugging_flags import Debugging
from mpiprof.launch.launchers.srun import srun
from mpiprof.launch.plan import Plan
from mpiprof.launch.program import Program, ProgramKind
from mpiprof.launch.request import Request
from mpiprof.launch.schedulers.slurm import SLURM
from mpiprof.launch.script import render_script
from mpiprof.launch.tools.base import Endings, ToolPlan, Wraps
from mpiprof.launch.tools.nsys import NsysSettings
from tests.helpers.paths import ROOT


def test_the_whole_script_for_slurm_and_nsys(monkeypatch):
    monkeypatch.delenv("SLURM_STEP_ID", raising=False)
    site = Site(account="a 1", partition="gpu", time="10", gpus_per_node=4, cpus_per_task=8, modules=("CUDA",))
    job = Job("app", ("./app", "in put"), env={"PATH": "/my/bin:$PATH"})
    tool = ToolPlan(
        "nsys",
        Wraps.RANK,
        template=ROOT / "mpiprof/launch/tools/nsys.sh.j2",
        settings=NsysSettings("nsys", ("--trace=mpi",), (), ("--type=sqlite",), ".sqlite"),
        has_profiler=True,
        endings=Endings.ALWAYS,
    )
    plan = Plan(
        request=Request(site, job, ranks=8, run_folder=Path("/project/reports/app-1")),
        program=Program(ProgramKind.COMPILED, linked=("libmpi.so.40",)),
        mpi="openmpi",
        scheduler=SLURM,
        nodes=2,
        launcher=srun(site, ranks=8, nodes=2, plugin="pmix"),
        tool=tool,
        debugging=Debugging(),
        directory=Path("/project"),
        package=Path("/mpiprof"),
    )
    assert render_script(plan) == (ROOT / "tests/fixtures/slurm-nsys.sh").read_text()


def test_a_dry_run_needs_neither_slurm_nor_nsys(mpiprof):
    mpiprof.hide("nsys", "sbatch", "srun", "scontrol")
    script = mpiprof("submit", "jacobi", "--ranks", "8", "--scheduler", "slurm", "--dry-run").stdout
    assert "#SBATCH --ntasks=8" in script
    assert "nsys profile" in script
    assert "jacobi.%q{SLURM_PROCID}" in script
