"""Merge folders as users keep them: with several runs, several forms of a report, and broken or partial files."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from mpiprof import MpiprofError, merge
from tests.helpers.answers import ranks, top_cause
from tests.helpers.exports import edit

NVTX_RANGE = 59  # the eventType of a pushed range


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: b"not a database", "it is not a SQLite file"),
        (lambda content: content[:30000], "it is damaged or cut short"),
    ],
    ids=["empty", "other content", "cut short"],
)
def test_a_broken_report_is_named_and_the_rest_is_merged(recording, damage, reason):
    folder = recording("cpu-waitall")
    (folder / "app.0.sqlite").unlink()
    broken = folder / "app.3.sqlite"
    broken.write_bytes(damage(broken.read_bytes()))
    result = merge(folder)
    assert ranks(result) == ([1, 2], [0, 3], ["app.3.sqlite"])
    assert result.causes[0].ranks == [1]
    assert result.causes[0].predicted_gain_s is None
    assert "partial" in result.warnings[0]
    assert result.to_dict()["ranks"]["unreadable"][0]["reason"].startswith(reason)


@pytest.mark.parametrize("lost", [[1], [0, 1, 3]])
def test_without_the_culprits_report_its_victims_are_not_blamed(recording, lost):
    folder = recording("cpu-waitall")
    for rank in lost:
        (folder / f"app.{rank}.sqlite").unlink()
    result = merge(folder)
    assert (result.verdict, result.causes, result.minor_causes) == ("unknown", [], [])


@pytest.mark.parametrize("names", ["{run}_8908_rank{rank}", "report{number}", "host_{pid}"])
def test_runs_in_one_folder_are_never_mixed(recording, tmp_path, names):
    both = tmp_path / "both"
    both.mkdir()
    for order, run in enumerate(("cpu-even", "cpu-waitall")):
        for rank, path in enumerate(sorted(recording(run).iterdir())):
            number = 4 * order + 3 - rank  # distinct in all files, and not the rank
            path.rename(both / (names.format(run=run, rank=rank, number=number, pid=7000 + number) + ".sqlite"))
    newest = merge(both).to_dict()
    (other,) = newest["run"]["other_runs"]
    older = merge(both, run=other).to_dict()
    assert {newest["verdict"], older["verdict"]} == {"balanced", "imbalanced"}
    assert newest["ranks"]["found"] == older["ranks"]["found"] == [0, 1, 2, 3]
    assert other in newest["warnings"][0]
    with pytest.raises(MpiprofError, match="no run 'nothing'"):
        merge(both, run="nothing")


def test_two_half_runs_do_not_make_a_whole_one(recording, tmp_path):
    files = sorted(recording("cpu-even").iterdir())[:2] + sorted(recording("cpu-waitall").iterdir())[2:]
    (tmp_path / "both").mkdir()
    for path in files:
        path.rename(tmp_path / "both" / path.name)
    assert len(ranks(merge(tmp_path / "both"))[0]) == 2


def test_files_given_one_by_one_with_any_names_are_not_changed(recording, mpiprof):
    folder = recording("cpu-waitall")
    files = [
        path.rename(folder / name)
        for path, name in zip(sorted(folder.iterdir()), ["a b.db", "é?#%20", "c", "d.out"], strict=True)
    ]
    before = {path: hashlib.sha256(path.read_bytes()).digest() for path in files}
    folder.chmod(0o555)
    result = mpiprof.json("merge", *reversed(files))
    assert result["ranks"]["found"] == [0, 1, 2, 3]
    assert top_cause(result)["ranks"] == [1]
    assert {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()} == before
    folder.chmod(0o755)


def test_a_report_and_its_export_count_once(recording):
    folder = recording("cpu-waitall")
    for suffix in (".nsys-rep", ".qdstrm"):
        (folder / f"app.0{suffix}").write_bytes(b"never opened")
    assert ranks(merge(folder)) == ([0, 1, 2, 3], [], [])


def test_a_copy_of_one_rank_in_a_run_folder_is_left_out(recording):
    folder = recording("format-1")
    shutil.copy(folder / "jacobi.1.mpiprof", folder / "jacobi.1 copy.mpiprof")
    result = merge(folder)
    assert ranks(result) == ([0, 1], [], [])
    assert any("left out" in warning for warning in result.warnings)


def test_a_damaged_manifest_loses_nothing_and_a_newer_one_is_refused(recording):
    folder = recording("format-1")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text("{")
    assert merge(folder).causes[0].ranks == [1]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(MpiprofError, match="newer mpiprof"):
        merge(folder)


@pytest.mark.parametrize(("suffix", "reason"), [(".nsys-rep", "nsys is not found"), (".qdstrm", "QdstrmImporter")])
def test_what_needs_nsys_is_explained_without_it(recording, mpiprof, suffix, reason):
    folder = recording("cpu-waitall")
    (folder / "app.3.sqlite").rename(folder / f"app.3{suffix}")
    mpiprof.hide("nsys")
    assert reason in mpiprof.json("merge", folder)["ranks"]["unreadable"][0]["reason"]


@pytest.mark.parametrize(
    ("name", "culprit", "table"), [("cpu-anysource", 3, "MPI_P2P_EVENTS"), ("gpu-kernel", 1, "MPI_COLLECTIVES_EVENTS")]
)
def test_a_run_whose_waiting_ranks_lack_their_calls_is_not_balanced(recording, name, culprit, table):
    folder = recording(name)
    for rank, path in enumerate(sorted(folder.iterdir())):
        if rank != culprit:
            edit(path, f"DROP TABLE {table}")
    result = merge(folder).to_dict()
    assert result["verdict"] == "unknown"
    assert "lacks calls that other ranks made with" in result["reason"]


def test_the_layout_of_nsys_2022_is_read(recording):
    """MPI calls are NVTX ranges, and the rank is only in a thread's name."""
    folder = recording("cpu-one-report")
    moved = "INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, textId, domainId)"
    moved += f" SELECT start, end, {NVTX_RANGE}, globalTid, textId, 1"
    tables = ("MPI_COLLECTIVES_EVENTS", "MPI_OTHER_EVENTS")
    edit(folder / "all.sqlite", "".join(f"{moved} FROM {table}; DROP TABLE {table};" for table in tables))
    edit(folder / "all.sqlite", "DROP TABLE MPI_RANKS; DROP TABLE MPI_COMMUNICATORS")
    result = merge(folder)
    assert (result.causes[0].ranks, result.causes[0].region) == ([3], "prepare")
    assert any("name no communicator" in warning for warning in result.warnings)


@pytest.mark.parametrize("name", ["cpu-waitall", "cpu-two-hosts", "cpu-ring"])
def test_captures_that_begin_and_end_at_different_iterations(recording, name):
    folder = recording(name)
    whole = merge(folder).causes[0]
    for rank, path in enumerate(sorted(folder.iterdir())):
        with closing(sqlite3.connect(path)) as database:
            ((init,),) = database.execute("SELECT min(end) FROM MPI_OTHER_EVENTS")
            tables = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE name GLOB 'MPI*EVENTS'")]
        capture_start = init + (rank + 1) * 17_000_000
        capture_end = init + 900_000_000 - rank % 2 * 26_000_000
        outside = f"start NOT BETWEEN {capture_start} AND {capture_end}"
        edit(path, "".join(f"DELETE FROM {table} WHERE {outside};" for table in tables))
        edit(path, f"DELETE FROM NVTX_EVENTS WHERE eventType = {NVTX_RANGE} AND {outside}")
    result = merge(folder)
    assert [(cause.ranks, cause.region) for cause in result.causes] == [(whole.ranks, whole.region)]
    assert any("began mid-run" in warning for warning in result.warnings)
    assert result.to_dict()["began_mid_run"]


def test_a_program_without_nvtx_is_described_by_its_calls(recording):
    folder = recording("cpu-waitall")
    for path in folder.iterdir():
        edit(path, f"DELETE FROM NVTX_EVENTS WHERE eventType = {NVTX_RANGE}")
    (cause,) = merge(folder).causes
    assert (cause.ranks, cause.region) == ([1], "code between MPI_Allreduce and MPI_Irecv")
    assert cause.predicted_gain_s == pytest.approx(0.481, rel=0.05)


def test_only_init_and_finalize_is_no_verdict(recording):
    folder = recording("cpu-even")
    for path in folder.iterdir():
        edit(path, "DROP TABLE MPI_COLLECTIVES_EVENTS; DROP TABLE MPI_COMMUNICATORS")
    result = merge(folder).to_dict()
    assert result["verdict"] == "unknown"
    assert "No communication was traced" in result["reason"]
    assert result["efficiency"]["parallel"] is None


def test_a_region_without_calls_is_not_blamed_on_the_tracing(recording):
    result = merge(recording("cpu-even"), region="compute").to_dict()
    assert result["verdict"] == "unknown"
    assert "in the part of the run that was analysed" in result["reason"]


def test_names_from_a_trace_stay_text(recording, mpiprof):
    folder = recording("cpu-waitall")
    for path in folder.iterdir():
        edit(path, "UPDATE NVTX_EVENTS SET text = '[red]' || char(27) || '[2J' WHERE text = 'assemble'")
    assert mpiprof("merge", folder, "--details").stdout.startswith("Rank 1 is late in '[red]?[2J'")
