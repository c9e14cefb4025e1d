"""A rank whose nsys report is lost is rebuilt from the MPI calls that were recorded beside nsys."""

import shutil

import pytest

from tests.helpers.answers import operations

pytestmark = pytest.mark.usefixtures("nsys")


def lose_report(run, rank):
    next(run.glob(f"*.{rank}.nsys-rep")).unlink()
    for export in run.glob(f"*.{rank}_pqtdir"):
        shutil.rmtree(export)


def test_the_late_rank_is_found_without_its_report(mpiprof, build):
    whole = mpiprof.json("submit", "-n", 3, "--", build("patterns.c"), "halo", 1, 40, 10)
    assert mpiprof.json("merge", *mpiprof.runs[0].glob("*.[01].nsys-rep"))["ranks"]["missing"] == [2]
    lose_report(mpiprof.runs[0], 1)
    rebuilt = mpiprof.json("merge")
    assert (rebuilt["ranks"]["found"], rebuilt["ranks"]["missing"]) == ([0, 1, 2], [])
    assert any(warning.startswith("Rank 1: nsys left no usable report") for warning in rebuilt["warnings"])
    assert operations(rebuilt)["MPI_Waitall"]["calls"] == operations(whole)["MPI_Waitall"]["calls"]
    assert rebuilt["causes"][0]["ranks"] == [1]
    assert rebuilt["causes"][0]["wait_caused_s"] == pytest.approx(whole["causes"][0]["wait_caused_s"], rel=0.05)

    mpiprof("pack", "--output", "run.mpiprof.zip")
    assert mpiprof.json("merge", "run.mpiprof.zip")["causes"] == rebuilt["causes"]


def test_beside_ranks_with_nvtx_ranges_the_rank_stays_missing(mpiprof):
    mpiprof("submit", "-n", 2, "jacobi", "--", "--device", "cpu", "-nx", 64, "-ny", 64, "-niter", 10)
    lose_report(mpiprof.runs[0], 1)
    partial = mpiprof.json("merge")
    assert partial["ranks"]["missing"] == [1]
    (advice,) = (warning.partition("are kept: ")[2] for warning in partial["warnings"] if "are kept: " in warning)
    mpiprof.put_on_path()
    assert mpiprof.line(f"{advice} --format json").json()["ranks"]["found"] == [0, 1]
