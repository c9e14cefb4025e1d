"""The job script: what it says, and that the user's text stays text."""

import json
import sys
from pathlib import Path

import pytest

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.launch.launchers.srun import srun
from mpiprof.launch.plan import Nsys, Plan
from mpiprof.launch.program import Program
from mpiprof.launch.script import render_script
from tests.conftest import ROOT, need_programs


def test_the_whole_script_for_slurm_and_nsys():
    site = Site(account="a 1", partition="gpu", time="10", gpus_per_node=4, cpus_per_task=8, modules=("CUDA",))
    plan = Plan(
        site=site,
        job=Job("app", ("./app", "in put"), env={"PATH": "/my/bin:$PATH"}),
        program=Program("compiled"),
        ranks=8,
        nodes=2,
        scheduler="slurm",
        launcher=srun(site, 8, 2, "pmix"),
        tool="nsys",
        nsys=Nsys("nsys", ("--trace=mpi",), ("--type=sqlite",), ".sqlite"),
        mpi="openmpi",
        run_folder=Path("/project/reports/app-1"),
        directory=Path("/project"),
        inrank_source=Path("/mpiprof/inrank"),
    )
    assert render_script(plan) == (ROOT / "tests/fixtures/slurm-nsys.sh").read_text()


def test_a_dry_run_needs_neither_slurm_nor_nsys(mpiprof):
    mpiprof.hide("nsys", "sbatch", "srun", "scontrol")
    script = mpiprof("submit", "jacobi", "--ranks", "8", "--scheduler", "slurm", "--dry-run").stdout
    assert "#SBATCH --ntasks=8" in script and "nsys profile" in script and "jacobi.%q{SLURM_PROCID}" in script


@pytest.mark.parametrize("scheduler", ["slurm", "local"])
@pytest.mark.parametrize("tool", ["nsys", "builtin", "none"])
def test_scripts_pass_shellcheck(mpiprof, scheduler, tool):
    shellcheck = need_programs("shellcheck")
    script = mpiprof.folder / "job.sh"
    script.write_text(mpiprof("submit", "jacobi", "--scheduler", scheduler, "--tool", tool, "--dry-run").stdout)
    assert mpiprof.shell(shellcheck, script).stdout == ""


@pytest.mark.parametrize("where", ["local", "slurm"])
def test_odd_arguments_and_paths_reach_the_program_unchanged(mpiprof, request, nsys, where):
    if where == "slurm":
        request.getfixturevalue("slurm")
    arguments = ["", "a b", "it's", '"', "$(touch pwned)", "`id`", "%q{X} %j", "#", "a\nb", ":", "--", "\\", "é", "*"]
    source = "import json, sys; from mpi4py import MPI; json.dump(sys.argv[1:], open('seen.json', 'w'))"
    output = "out 100%j #$(x)'"
    result = mpiprof.json("submit", "-n", "1", "-o", output, "--", sys.executable, "-c", source, *arguments)
    assert json.loads((mpiprof.folder / "seen.json").read_text()) == arguments
    assert result["ranks"]["found"] == [0] and Path(result["run"]["folder"]).parent.name == output
    assert not (mpiprof.folder / "pwned").exists()


def test_tools_are_looked_for_after_the_sites_set_up(mpiprof, nsys):
    mpiprof.hide("nsys")
    mpiprof.site(f'scheduler = "local"\nsetup = ["PATH=$PATH:{Path(nsys).parent}"]')
    assert f"{nsys} profile" in mpiprof("submit", "jacobi", "--dry-run").stdout
