"""Raw data and incomplete exports, made by a real nsys."""

import logging
import os
import shutil
from pathlib import Path

from mpiprof import merge
from tests.helpers.answers import ranks, top_cause
from tests.helpers.exports import edit


def test_a_qdstrm_is_imported(mpiprof, nsys, build):
    """nsys leaves a .qdstrm where its importer is missing, so the test runs a copy of nsys without the importer."""
    alone = mpiprof.folder / "install" / Path(nsys).resolve().parent.name
    shutil.copytree(
        Path(nsys).resolve().parent, alone, symlinks=True, ignore=shutil.ignore_patterns("python", "plugins")
    )
    profile = [alone / "nsys", "profile", "-t", "mpi", "--mpi-impl=mpich", "-s", "none", "-o", "raw.%q{PMI_RANK}"]
    mpiprof.shell("mpirun", "-n", "2", *profile, build("patterns.c"), "allreduce", "1", "20")
    shutil.rmtree(alone)
    before = sorted(mpiprof.folder.glob("raw.*"))
    assert [path.suffix for path in before] == [".qdstrm"] * 2
    assert top_cause(mpiprof.json("merge", *before))["ranks"] == [1]
    assert sorted(mpiprof.folder.glob("raw.*")) == before


def test_an_export_that_lacks_tables_gives_way_to_its_report(mpiprof, nsys, build):
    profile = [nsys, "profile", "-t", "mpi,nvtx", "--mpi-impl=mpich", "-s", "none", "-o", "r.%q{PMI_RANK}"]
    mpiprof.shell("mpirun", "-n", "2", *profile, build("patterns.c"), "allreduce", "1", "20")
    report = mpiprof.folder / "r.0.nsys-rep"
    export = mpiprof.folder / "r.0_pqtdir"
    other = mpiprof.folder / "r.1_pqtdir"  # the other rank's export, which stays whole
    mpiprof.shell(nsys, "export", "--type=parquetdir", f"--output={other}", "r.1.nsys-rep")

    def exported(*options):
        shutil.rmtree(export, ignore_errors=True)
        mpiprof.shell(nsys, "export", "--type=parquetdir", *options, f"--output={export}", report)

    def check(doubt):
        """With its report beside it, the export changes nothing. Alone, it gives a warning."""
        beside = merge([report, export, other])
        assert (beside.causes, beside.warnings) == (whole.causes, whole.warnings)
        assert f"Rank 0: the export {doubt}" in " ".join(merge([export, other]).warnings)

    exported()
    whole = merge([export, other])
    assert whole.causes[0].ranks == [1]
    assert not any("export" in warning for warning in whole.warnings)
    for table in ("DIAGNOSTIC_EVENT", "PROCESSES"):  # back from the end, as an interruption leaves it
        (export / f"{table}.parquet").unlink()
    check("may have been interrupted")
    (export / "NVTX_EVENTS.parquet").unlink()
    assert merge([report, export, other]).causes == whole.causes
    assert ranks(merge([export, other])) == ([1], [0], [export.name])
    exported("--lazy=false", "--tables=StringIds,NVTX_EVENTS,TARGET_INFO_SESSION_START_TIME")  # as nvtx_sum does
    check("may have only some tables")
    exported("--tables=StringIds,ANALYSIS_.*,META_.*,TARGET_INFO_.*,mpi_.*,NVTX_(EVENTS)")  # to nsys, plain brackets
    check("was made with --tables that leave out NVTX_EVENTS")


def test_an_export_is_read_only_if_it_is_the_whole_of_the_report_beside_it(mpiprof, nsys, build, caplog):
    for name, late_rank in (("old", "0"), ("r", "1")):
        profile = [nsys, "profile", "-t", "mpi,nvtx", "--mpi-impl=mpich", "-s", "none", "-o", f"{name}.%q{{PMI_RANK}}"]
        mpiprof.shell("mpirun", "-n", "2", *profile, build("patterns.c"), "allreduce", late_rank, "20")

    def export(name):
        for rank in (0, 1):
            mpiprof.shell(
                nsys, "export", "-t", "sqlite", "-f", "true", "-o", f"r.{rank}.sqlite", f"{name}.{rank}.nsys-rep"
            )

    def merged():
        """Return the result, and the files that were read."""
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "mpiprof.ingest.loading"):
            result = merge(sorted(mpiprof.folder.glob("r.*")), cache=False)
        return result, sorted(record.args[0].name for record in caplog.records if record.msg.startswith("Reading %s"))

    export("r")
    os.utime(mpiprof.folder / "r.0.sqlite", (0, 0))  # the files' times say nothing
    whole, files = merged()
    assert (whole.causes[0].ranks, files) == ([1], ["r.0.sqlite", "r.1.sqlite"])

    edit(mpiprof.folder / "r.0.sqlite", "DROP TABLE MPI_OTHER_EVENTS; VACUUM")
    result, files = merged()
    assert (result.causes, result.warnings, files) == (whole.causes, whole.warnings, ["r.0.nsys-rep", "r.1.sqlite"])
    for rank in (0, 1):
        edit(mpiprof.folder / f"r.{rank}.sqlite", "DROP TABLE MPI_COLLECTIVES_EVENTS; VACUUM")
    assert merged()[0].causes == whole.causes

    export("old")
    result, _ = merged()
    assert result.causes == whole.causes
    assert any("of another run than the .nsys-rep" in warning for warning in result.warnings)
