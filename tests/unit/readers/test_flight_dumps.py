"""The files of PyTorch's flight recorder, as they are found and as they are damaged."""

import json
import os
import pickle

import pytest

from tests.helpers.flight_dumps import Job


@pytest.fixture
def job():
    """Ranks 0-2 wait for rank 3."""
    job = Job(4).warm_up()
    job.call([0, 1, 2])
    return job


@pytest.fixture
def folder(job, tmp_path):
    return job.write(tmp_path / "dumps")


class Command:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_with_more_than_plain_data_is_refused(mpiprof, job, folder, tmp_path):
    (folder / "trace_3").write_bytes(pickle.dumps(job.dump(3) | {"more": Command(tmp_path / "made")}))
    result = mpiprof.json("merge", folder)
    (unreadable,) = result["ranks"]["unreadable"]
    assert unreadable["file"] == "trace_3"
    assert "more than plain data" in unreadable["reason"]
    assert "more than plain data" in mpiprof.error("merge", folder / "trace_3")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: pickle.dumps({"version": "2.10", "entries": [{"profiling_name": 3}]}), "no flight-recorder"),
    ],
)
def test_a_damaged_dump_is_named_and_the_others_are_read(mpiprof, folder, damage, reason):
    (folder / "trace_1").write_bytes(damage((folder / "trace_1").read_bytes()))
    result = mpiprof.json("merge", folder)
    assert [row["file"] for row in result["ranks"]["unreadable"] if reason in row["reason"]] == ["trace_1"]
    assert [(row["ranks"], row["reason"]) for row in result["hang"]["suspects"]] == [([3], "behind"), ([1], "absent")]


def test_json_with_names_that_have_other_numbers(mpiprof, job, tmp_path):
    for rank in range(4):
        (tmp_path / f"job77_node{rank // 2}_rank{rank}.json").write_text(json.dumps(job.dump(rank), sort_keys=True))
    assert mpiprof.json("merge", tmp_path)["hang"]["suspect_ranks"] == [3]


def test_the_users_line_is_taken_from_the_stack(mpiprof, job, tmp_path):
    job.entries[0][-1]["frames"] = [
        {"name": "all_reduce", "filename": "/env/lib/python3.12/site-packages/torch/distributed/c10d.py", "line": 9},
        {"name": "step", "filename": "/project/train.py", "line": 27},
    ]
    (waiting,) = mpiprof.json("merge", job.write(tmp_path / "dumps"))["hang"]["waiting"]
    assert (waiting["file"], waiting["line"]) == ("train.py", 27)


def test_a_dump_that_an_earlier_run_has_left_does_not_blame_the_others(mpiprof, folder):
    earlier = Job(4).warm_up(calls=50)
    for entry in earlier.entries[3]:
        entry["time_created_ns"] -= 3600 * 10**9
    earlier.write(folder, without=[0, 1, 2])
    result = mpiprof.json("merge", folder)
    assert result["hang"]["suspect_ranks"] == [3]
    assert "The dumps of rank 3 are from an earlier run, and are left out." in result["warnings"]


def test_of_two_sets_in_one_folder_the_newer_is_read(mpiprof, folder):
    for rank in range(4):
        path = folder / f"older_{rank}"
        path.write_bytes(pickle.dumps(Job(4).warm_up().dump(rank)))
        os.utime(path, (0, 0))
    result = mpiprof.json("merge", folder)
    assert result["hang"]["suspect_ranks"] == [3]
    assert "several flight-recorder dumps" in result["warnings"][0]
