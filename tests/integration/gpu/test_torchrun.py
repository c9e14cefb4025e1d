"""PyTorch jobs with NCCL. Their four ranks share one GPU."""

from tests.helpers.cluster import wait_until
from tests.helpers.needs import NEEDS_GPU
from tests.helpers.training import EXAMPLE, FAULTS, calls_of, check_slow_loader, line_of, torchrun

pytestmark = NEEDS_GPU

# The delay must outlast a step's all-reduce, which is slow while other tests use the GPU too.
SLOW_LOADER = (EXAMPLE, "--share-gpu", "--fault=loader", "--rank=2", "--delay-ms=500")


def test_torchrun_under_nsys(mpiprof, nsys):
    command = torchrun(mpiprof, "--nproc-per-node", "4", *SLOW_LOADER, "--steps=20")
    result = mpiprof.json("submit", "-n", "4", "--", *command)
    assert result["ranks"]["found"] == [0, 1, 2, 3]
    assert all(row["kernel_s"] > 0 for row in result["per_rank"])
    check_slow_loader(result, rank=2)
    assert "hang" not in result


def test_a_capture_of_steps_ends_a_long_job(mpiprof, nsys):
    command = torchrun(mpiprof, "--nproc-per-node", "4", *SLOW_LOADER, "--steps=5000")
    result = mpiprof.json("submit", "--skip-steps=5", "--capture-steps=12", "--then-stop", "--", *command)
    # The model's gradients fill one or two buckets.
    assert calls_of(result, "ncclAllReduce") in (4 * 12, 4 * 24)
    check_slow_loader(result, rank=2)
    assert "hang" not in result
    assert mpiprof.processes() == []


def test_a_skipped_collective_times_out(mpiprof):
    # PyTorch waits four times this long for the dumps before it aborts a rank.
    mpiprof.env["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"] = "1000"
    command = torchrun(mpiprof, "--nproc-per-node", "4", FAULTS, "skip", "4")
    done = mpiprof("submit", "--format=json", "--tool=none", "--", *command, status=None)
    hang = done.json()["hang"]
    assert hang["suspect_ranks"] == [3]
    assert [(row["ranks"], row["operation"], row["sequence"]) for row in hang["waiting"]] == [
        ([0, 1, 2], "all_reduce", 11)
    ]
    assert done.returncode != 0
    assert "Error: The job waits for rank 3. Rank" in done.stderr
    assert "the first to fail" not in done.stderr


def test_stacks_asks_the_flight_recorder(mpiprof):
    mpiprof("submit", "--detach", "--tool=none", "--", *torchrun(mpiprof, "--nproc-per-node", "4", FAULTS, "sleep"))
    try:
        log = mpiprof.runs[0] / "job.log"
        wait_until(lambda: "asleep" in log.read_text(), "rank 3 to fall asleep", seconds=120)
        stacks = mpiprof.json("stacks", "--watch=2")
    finally:
        mpiprof("cancel")
        mpiprof("status", "--wait", status=None)
    assert stacks["odd_ranks"] == stacks["hang"]["suspect_ranks"] == [3]
    (waiting,) = stacks["hang"]["waiting"]
    assert (waiting["ranks"], waiting["line"]) == ([0, 1, 2], line_of(FAULTS, "dist.all_reduce(values)"))
    assert mpiprof.json("merge", mpiprof.runs[0])["hang"]["suspect_ranks"] == [3]
