"""Folders with backups, namesakes, stale exports and conflicting ranks."""

import shutil
import zipfile

import pytest

from mpiprof import MpiprofError, merge, pack
from tests.helpers.answers import ranks
from tests.helpers.exports import edit

WHOLE = ([0, 1, 2, 3], [], [])


@pytest.mark.parametrize(
    "name", ["app.{}.bak.sqlite", "app.{} (1).sqlite", "Copy of {}.sqlite", "backup/app.{}.sqlite"]
)
def test_a_stray_copy_is_no_run(recording, name):
    folder = recording("cpu-waitall")
    (folder / "backup").mkdir()
    for rank in (1, 3):
        shutil.copy(folder / f"app.{rank}.sqlite", folder / name.format(rank))
    result = merge(folder)
    assert ranks(result) == WHOLE
    assert result.to_dict()["run"]["other_runs"] == []
    assert "and 1 more are left out, as a copy" in result.warnings[0]


def test_a_later_runs_backup_is_no_run_but_a_later_run_that_lost_ranks_is(recording):
    folder = recording("cpu-waitall")
    later = shutil.copy(folder / "app.1.sqlite", folder / "app.1.old.sqlite")
    edit(later, "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 3600e9")
    assert ranks(merge(folder)) == WHOLE
    later.rename(folder / "retry.1.sqlite")
    assert ranks(merge(folder))[0] == [1]


def test_a_partial_run_whose_files_have_the_names_and_sizes_of_anothers_is_a_run(recording, tmp_path):
    earlier = shutil.copytree(recording("cpu-waitall"), tmp_path / "runs/earlier")
    later = shutil.copytree(earlier, tmp_path / "runs/later", ignore=shutil.ignore_patterns("app.3.*"))
    for path in later.iterdir():
        edit(path, "UPDATE TARGET_INFO_SESSION_START_TIME SET utcEpochNs = utcEpochNs + 3600000000000")
    assert ranks(merge(tmp_path / "runs"))[0] == [0, 1, 2]


def test_a_run_folder_reads_only_what_its_job_wrote(recording):
    folder = recording("format-1")
    (folder / "jacobi.1.mpiprof").rename(folder / "another.1.mpiprof")
    result = merge(folder)
    assert ranks(result) == ([0], [1], [])
    assert "another.1.mpiprof is left out" in result.warnings[0]


def test_a_report_copied_out_of_a_run_folder_is_no_run(recording, tmp_path):
    folder = shutil.copytree(recording("format-1"), tmp_path / "reports/run")
    shutil.copy(folder / "jacobi.1.mpiprof", folder.parent)
    assert ranks(merge(folder.parent)) == ([0, 1], [], [])


def test_two_tools_files_of_one_name_are_two_runs(recording):
    folder = recording("cpu-waitall")
    for rank in (0, 1):
        shutil.copy(recording("format-1") / f"jacobi.{rank}.mpiprof", folder / f"app.{rank}.mpiprof")
    newest = merge(folder)
    (other,) = newest.to_dict()["run"]["other_runs"]
    assert {len(ranks(result)[0]) for result in (newest, merge(folder, run=other))} == {2, 4}


@pytest.mark.parametrize("places", [("a/out", "b/out"), ("a/x/out", "b/x/out")])
def test_every_run_has_a_name_of_its_own(recording, tmp_path, places):
    folders = [
        shutil.copytree(recording(name), tmp_path / place)
        for name, place in zip(("cpu-even", "cpu-ring"), places, strict=True)
    ]
    run = merge(folders).to_dict()["run"]
    names = [run["name"], *run["other_runs"]]
    assert {merge(folders, run=name).verdict for name in names} == {"balanced", "imbalanced"}
    assert merge(folders, run="out").warnings[0].startswith("2 runs fit 'out'")


def as_old_report(path, launcher):
    """Leave only what an old nsys says of the rank: a thread called "MPI Rank 0", and a variable of the launcher's."""
    edit(
        path,
        f"""
        DROP TABLE MPI_RANKS; DROP TABLE MPI_COMMUNICATORS; DELETE FROM ThreadNames; DELETE FROM META_DATA_CAPTURE;
        UPDATE NVTX_EVENTS SET text = 'MPI Rank 0', textId = NULL WHERE eventType = 39;
        INSERT INTO StringIds VALUES (9999, 'MPI Rank 0');
        INSERT INTO ThreadNames (nameId, globalTid) SELECT DISTINCT 9999, globalTid FROM MPI_OTHER_EVENTS;
        INSERT INTO ThreadNames (nameId, globalTid) VALUES (9999, 77 << 24);
        DELETE FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'DeviceEnvironment';
        INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', '{launcher}');
        """,
    )


@pytest.mark.parametrize(
    ("launcher", "name"), [("PMI_RANK={rank}", "host_70{pid}"), ("A=1", "app.{rank}"), ("SLURM_PROCID=0", "app.{rank}")]
)
def test_a_rank_that_every_process_claims_is_not_believed(recording, launcher, name):
    folder = recording("cpu-waitall")
    for rank, path in enumerate(sorted(folder.iterdir())):
        as_old_report(path, launcher.format(rank=rank))
        path.rename(folder / f"{name.format(rank=rank, pid=9 - rank)}.sqlite")
    result = merge(folder)
    assert ranks(result) == WHOLE
    assert result.to_dict()["run"]["other_runs"] == []
    waits = [row["mpi_s"] for row in result.to_dict()["per_rank"]]
    assert waits.index(min(waits)) == 1


def test_the_ranks_of_one_old_report_are_not_lost_to_one_name(recording):
    folder = recording("cpu-one-report")
    as_old_report(folder / "all.sqlite", "A=1")
    result = merge(folder)
    assert ranks(result) == WHOLE
    assert any("gives the rank" in warning for warning in result.warnings)


def test_an_export_of_another_run_is_never_read_in_silence(recording, mpiprof):
    folder = recording("cpu-waitall")
    uuid = "5f527af2-0dba-4ec9-be86-7b148533f245"
    for rank, report_uuid in enumerate((uuid, uuid.replace("5", "6"))):
        edit(
            folder / f"app.{rank}.sqlite", f"INSERT INTO META_DATA_CAPTURE VALUES ('PROFILING_SESSION_UUID', '{uuid}')"
        )
        (folder / f"app.{rank}.nsys-rep").write_text(f"NVIDIA Tegra Profiler Report {report_uuid}")
    mpiprof.hide("nsys")
    about_exports = [warning for warning in mpiprof.json("merge", folder)["warnings"] if "export" in warning]
    assert about_exports == [
        "Rank 1: the export is of another run than the .nsys-rep beside it, which could not be read."
    ]


@pytest.mark.parametrize(
    ("content", "clause"),
    [
        (b"{", "its JSON breaks off or is wrong at line 1, column 2"),
        (b"\xff", "it is not UTF-8 text"),
        (b"[]", "a value in it is of the wrong kind"),
        (b'{"format": 1}', "it lacks the key name"),
    ],
)
def test_a_damaged_manifest_is_described_in_plain_words(recording, content, clause):
    folder = recording("format-1")
    (folder / "manifest.json").write_bytes(content)
    assert merge(folder).warnings[0] == f"{folder / 'manifest.json'} is damaged ({clause}), and was ignored."


def test_a_damaged_pack_is_described_in_plain_words(recording, tmp_path):
    whole = pack(recording("format-1"), tmp_path / "run.mpiprof.zip")
    with zipfile.ZipFile(whole) as archive:
        archive.extractall(tmp_path / "unpacked")
    whole.write_bytes(whole.read_bytes()[:-100])
    with pytest.raises(MpiprofError, match=r"damaged \(it is cut short, or some of its bytes have changed\)"):
        merge(whole)
    index = tmp_path / "unpacked/pack.json"
    index.write_text(index.read_text().replace('"expected": 2', '"expected": null'))
    with pytest.raises(MpiprofError, match=r"damaged \(ranks.expected has a wrong value\)"):
        merge(index.parent)
