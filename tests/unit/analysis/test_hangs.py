"""Who holds up a PyTorch job, by the dumps of its flight recorder."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpiprof import merge
from tests.helpers.flight_dumps import START_NS, Job

ROWS = {"1": [0, 1], "2": [2, 3]}
ROWS_AND_COLUMNS = ROWS | {"3": [0, 2], "4": [1, 3]}


@pytest.fixture(params=[False, True], ids=["all entries", "pending entries"])
def suspects(request, tmp_path):
    """A function that gives a job's suspects with their reasons. Both kinds of dump must give the same."""

    def of(job, without=()):
        hang = merge(job.write(tmp_path, without, only_pending=request.param)).to_dict()["hang"]
        reasons = {rank: row["reason"] for row in hang["suspects"] for rank in row["ranks"]}
        assert hang["suspect_ranks"] == sorted(reasons)
        return reasons

    return of


def test_a_real_skipped_collective(mpiprof, recording):
    folder = recording("flight-recorder")
    hang = mpiprof.json("merge", folder)["hang"]
    assert hang["suspect_ranks"] == [3]
    (waiting,) = hang["waiting"]
    assert waiting.items() >= {"ranks": [0, 1, 2], "operation": "all_reduce", "sequence": 30}.items()
    assert waiting["group"] == "default_pg"

    text = " ".join(mpiprof("merge", folder, "--html", "page.html").stdout.split())
    assert text.startswith("The job waits for rank 3.")
    assert "Ranks 0-2 wait in all_reduce 30 of default_pg." in text
    assert "Who waits for whom" in (mpiprof.folder / "page.html").read_text()
    mpiprof("pack", folder, "--output", "hang.mpiprof.zip")
    assert mpiprof.json("merge", "hang.mpiprof.zip")["hang"] == hang


def test_ranks_that_wait_for_a_victim_do_not_make_it_a_suspect(suspects):
    job = Job(4, ROWS_AND_COLUMNS).warm_up()
    job.call([0, 1], group="1", done=True)
    job.call([2], group="2")
    job.call([0, 2], group="3")
    job.call([1], group="4")
    assert suspects(job) == {3: "behind"}


def test_an_idle_rank_that_nobody_waits_for_is_no_suspect(suspects):
    job = Job(4, ROWS).warm_up()
    job.call([2], group="2")
    assert suspects(job) == {3: "behind"}


def test_a_rank_whose_gpu_has_stopped_has_older_pending_calls(suspects):
    job = Job(4).warm_up()
    job.call([0, 1, 3], done=True)
    job.call([2])
    job.call(range(4))
    assert suspects(job) == {2: "stalled"}


def test_a_root_that_has_left_its_broadcast_does_not_make_the_others_stalled(suspects):
    job = Job(4).warm_up()
    job.call([0], "broadcast", done=True)
    job.call([1, 2], "broadcast")
    assert suspects(job) == {3: "behind"}


def test_a_rank_that_died_inside_a_collective_which_some_finished(suspects):
    job = Job(4).warm_up()
    job.call([0], done=True)
    job.call([0, 1, 2])
    assert suspects(job, without=[3]) == {3: "absent"}


@pytest.mark.parametrize("odd_call", [{"operation": "broadcast"}, {"size": 9}])
def test_another_collective_under_the_same_number(suspects, odd_call):
    job = Job(4).warm_up()
    job.call([0, 2, 3])
    job.call([1], **odd_call)
    assert suspects(job) == {1: "other call"}


def test_two_ranks_that_disagree_are_both_named(suspects):
    job = Job(2).warm_up()
    job.call([0])
    job.call([1], "barrier")
    assert suspects(job) == {0: "other call", 1: "other call"}


def test_an_all_to_all_may_have_uneven_sizes(suspects):
    job = Job(3).warm_up()
    job.call([0], "all_to_all", size=5)
    job.call([1], "all_to_all", size=6)
    assert suspects(job) == {2: "behind"}


def test_a_rank_that_skips_one_groups_call_and_enters_anothers(suspects):
    job = Job(4, {"1": [0, 1, 2, 3]}).warm_up()
    job.call([0, 1, 2], group="1")
    job.call(range(4))
    assert suspects(job) == {3: "deadlock"}


def test_a_deadlock_of_two_leaves_out_those_who_wait_for_it(suspects):
    job = Job(4, ROWS).warm_up()
    job.message(2, "recv", 3, group="2")
    job.message(3, "recv", 2, group="2")
    job.call([0, 1])
    assert suspects(job) == {2: "deadlock", 3: "deadlock"}


def test_a_pipeline_waits_for_its_stuck_stage(suspects):
    job = Job(6, {"1": [1, 3, 5]}).warm_up()
    job.message(1, "recv", 3, group="1")
    job.message(3, "recv", 5, group="1")
    assert suspects(job) == {5: "behind"}


def test_the_parts_of_a_finished_batch_are_not_pending(suspects):
    job = Job(3).warm_up()
    for rank in range(3):
        job.batch(rank, [("send", (rank + 1) % 3), ("recv", (rank - 1) % 3)], done=True)
    job.batch(0, [("send", 1), ("recv", 2)])
    job.batch(1, [("send", 2), ("recv", 0)])
    assert suspects(job) == {2: "behind"}


def test_nobody_is_blamed_when_all_are_in_the_call(suspects, mpiprof, tmp_path):
    job = Job(4).warm_up()
    job.call(range(4))
    assert suspects(job) == {}
    assert "TORCH_NCCL_ENABLE_TIMING=1" in mpiprof("merge", tmp_path).stdout


def test_with_timing_the_gpu_that_has_not_started_is_named(suspects):
    job = Job(4).warm_up()
    job.call([0, 1, 3], state="started")
    job.call([2])
    assert suspects(job) == {2: "not started"}


def test_an_absent_rank_that_nobody_waits_for_is_no_suspect(suspects):
    job = Job(4, ROWS).warm_up()
    job.call([2], group="2")
    assert suspects(job, without=[0]) == {3: "behind"}


def test_one_dump_of_many_gives_only_a_guess(mpiprof, tmp_path):
    job = Job(8).warm_up()
    job.call(range(7))
    assert "waits for one or more of ranks 1-7." in mpiprof("merge", job.write(tmp_path / "d", range(1, 8))).stdout


def test_dumps_without_a_pending_call_show_no_hang(mpiprof, tmp_path):
    folder = Job(2).warm_up().write(tmp_path / "dumps")
    assert mpiprof.json("merge", folder)["hang"] == {"suspect_ranks": [], "waiting": [], "suspects": []}
    assert "shows no hang" in mpiprof("merge", folder).stdout


def test_gloo_marks_a_failed_call_like_a_finished_one(tmp_path):
    job = Job(4, backend="gloo").warm_up()
    job.call([0, 1], done=True)
    job.call([2])
    hang = merge(job.write(tmp_path)).to_dict()["hang"]
    assert hang["suspect_ranks"] == [3]
    assert [(row["ranks"], row["sequence"]) for row in hang["waiting"]] == [([0, 1, 2], 4)]


@pytest.mark.parametrize(("after_s", "is_a_hang"), [(0.1, False), (30, True)])
def test_a_job_that_was_stopped_while_it_got_on_does_not_hang(mpiprof, tmp_path, after_s, is_a_hang):
    job = Job(3).warm_up()
    job.call([0, 1])
    folder = job.write(tmp_path / "dumps", mpiprof_asked_at_ns=START_NS + int(after_s * 1e9))
    assert ("The job waits for rank 2" in mpiprof("merge", folder, status=None).stdout) == is_a_hang


def test_a_host_that_is_far_ahead_of_its_gpu_does_not_hang(mpiprof, tmp_path):
    """The calls were queued 10 s ago, and rank 1 has finished one more since rank 0 was dumped."""
    job = Job(2).warm_up()
    job.call([0])
    job.call([1], done=True)
    job.call([0, 1])
    job.entries[1][-2]["time_discovered_completed_ns"] = START_NS + 10 * 10**9
    folder = job.write(tmp_path / "dumps", mpiprof_asked_at_ns=START_NS + 10 * 10**9)
    assert "The job" not in mpiprof("merge", folder, status=None).stdout


@given(stuck=st.integers(0, 7), stuck_at=st.integers(0, 11), lead=st.integers(1, 9), only_pending=st.booleans())
def test_a_host_that_stops_anywhere_in_a_step_is_the_only_suspect(
    tmp_path_factory, stuck, stuck_at, lead, only_pending
):
    """Eight ranks form a cube, and reduce along each axis in turn. Hosts queue some calls ahead of their GPUs."""
    pairs = {(axis, rank): (rank & ~axis, rank | axis) for axis in (1, 2, 4) for rank in range(8)}
    names = {pair: str(number) for number, pair in enumerate(dict.fromkeys(pairs.values()), start=1)}
    job = Job(8, {name: list(pair) for pair, name in names.items()}).warm_up()
    blocked_at = {}
    for turn in range(30):
        axis = (1, 2, 4)[turn % 3]
        if turn == stuck_at:
            blocked_at[stuck] = -lead
        blocked = set(blocked_at)
        for rank in range(8):
            pair = pairs[axis, rank]
            if blocked.intersection(pair):
                blocked_at.setdefault(rank, turn)
            if turn < blocked_at.get(rank, turn) + lead:
                job.call([rank], group=names[pair], done=rank not in blocked_at)
    folder = job.write(tmp_path_factory.mktemp("dumps"), only_pending=only_pending)
    assert merge(folder).to_dict()["hang"]["suspect_ranks"] == [stuck]
