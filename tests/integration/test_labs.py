"""The pages of docs/labs are followed as a student would: see tests/helpers/course.py."""

import json
import re
from pathlib import Path

import pytest

from tests.helpers.course import PAGES, first_missing
from tests.helpers.labs import GPU_LABS, LABS, LAMMPS_LAB
from tests.helpers.needs import need_open_mpi, need_programs
from tests.helpers.training import torchrun


def blocks(page, *languages):
    """Return a page's code blocks in these languages."""
    return re.findall(rf"(?ms)^```(?:{'|'.join(languages)})\n(.*?)^```$", (PAGES / page).read_text())


def result_in(folder):
    """Return the result of the newest run in a folder."""
    return json.loads(max(folder.glob("*/result.json"), key=lambda path: path.stat().st_mtime).read_text())


@pytest.fixture
def with_samples(student, tmp_path):
    """Take samples, as mpiprof does for a student. The tests' own site turns them off to save time."""
    (tmp_path / "site.toml").write_text('scheduler = "local"\n[profile]\ntrace = "nvtx,mpi,osrt"')


def test_lab_1(student, mpiprof, with_samples):
    mpiprof.hide("nsys")
    assert student.follow("1-first-profile.md") == {}
    assert len(list(student.labs.glob("reports/*/report.html"))) == 2
    result = result_in(student.labs / "reports")
    assert min(result["per_rank"], key=lambda row: row["mpi_s"])["rank"] == 2
    assert result["operations"][0]["name"] == "MPI_Allreduce"
    assert result["operations"][0]["stretch"] > 2


def test_lab_2(student, mpiprof, with_samples):
    mpiprof.hide("nsys")
    assert student.follow("2-imbalance.md") == {}
    before = result_in(student.labs / "uneven")
    (forces,) = (row for row in before["regions"] if row["name"] == "forces")
    assert before["efficiency"]["load_balance"] < before["efficiency"]["communication"]
    cause = before["causes"][0]
    assert cause["rebalanced_gain_s"] == pytest.approx(forces["max_s"] - forces["mean_s"], rel=0.2)
    assert cause["predicted_gain_s"] > cause["rebalanced_gain_s"]


def test_lab_7(student, mpiprof, with_samples):
    mpiprof.hide("nsys")
    # After the fix, a step on 8 ranks is so short that a busy machine can spoil it.
    assert student.follow("7-scaling.md", unchecked=["mpiprof scaling shared --per-step"]) == {}
    before, after = (mpiprof.json("scaling", folder, "--per-step")["runs"][-1] for folder in ("ocean", "shared"))
    assert after["computation_scalability"] > 1.5 * before["computation_scalability"]
    assert (student.labs / "ocean.html").exists()


@pytest.mark.parametrize("page", GPU_LABS)
def test_a_lab_with_the_recordings(student, mpiprof, page):
    mpiprof.hide("nsys", "ncu", "compute-sanitizer", "cuda-gdb")
    assert student.follow("README.md") == {}
    failures = {"mpiprof merge overrun": 3, "mpiprof status --wait dry": 1, "mpiprof merge race": 3}
    assert student.follow(page, exactly=True) == (failures if page == "5-bugs.md" else {})


def test_lab_6_with_the_recordings(student, mpiprof):
    mpiprof.hide("nsys")
    assert student.follow("README.md") == {}
    assert student.follow(LAMMPS_LAB, exactly=True) == {}
    flame_graph = json.loads((student.labs / "slab.speedscope.json").read_text())
    frames = [frame["name"] for frame in flame_graph["shared"]["frames"]]
    assert len(flame_graph["profiles"]) == 3
    for name in ("Verlet::run", "PairLJCut::compute", "CommBrick::reverse_comm", "MPI_Send"):
        assert any(name in frame for frame in frames), name


def test_preparing_code(student, mpiprof, nsys, with_samples):
    open_mpi = need_open_mpi()
    need_programs("gcc", "gfortran")
    for name in ("mpicc", "mpifort"):
        (student.bin / name).write_text(f'#!/bin/sh\nOMPI_CC=gcc OMPI_FC=gfortran exec "{open_mpi}/bin/{name}" "$@"\n')
        (student.bin / name).chmod(0o755)
    mpiprof.env["CUDA_HOME"] = str(Path(nsys).resolve().parent / "nvtx")
    mpiprof.env |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"}
    assert student.follow("preparing-code.md") == {}

    samples = "\n".join(path.read_text() for path in (LABS / "prepare").glob("ranges.*"))
    for block in blocks("preparing-code.md", "c", "fortran", "python"):
        assert first_missing([block], samples, exactly=True) is None


def test_the_trainers_site(student, mpiprof, tmp_path):
    (site,) = blocks("trainer.md", "toml")
    (tmp_path / "site.toml").write_text(site)
    script = mpiprof("submit", "jacobi", "--dry-run").stdout
    assert all(f"#SBATCH --{line}\n" in script for line in ("reservation=course-day1", "nodes=1", "gpus-per-node=1"))


@pytest.mark.soak
def test_lab_8(student, mpiprof, with_samples):
    mpiprof.hide("nsys")
    (path,) = torchrun(mpiprof)
    (student.bin / "torchrun").symlink_to(path)
    mpiprof.env["CUDA_VISIBLE_DEVICES"] = ""
    (failed,) = student.follow("8-training.md")
    assert "--fault hang" in failed
