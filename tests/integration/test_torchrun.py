"""PyTorch jobs on CPUs, with the real torchrun and gloo."""

import re
from pathlib import Path

import pytest

from tests.helpers.cluster import wait_until
from tests.helpers.needs import in_soak
from tests.helpers.paths import PROGRAMS
from tests.helpers.training import EXAMPLE, FAULTS, calls_of, check_slow_loader, line_of, torchrun

SLOW_LOADER = (EXAMPLE, "--fault=loader", "--delay-ms=100", "--width=32")


@pytest.fixture(autouse=True)
def no_processes_are_left(mpiprof):
    mpiprof.env["CUDA_VISIBLE_DEVICES"] = ""
    yield
    if mpiprof.processes():
        mpiprof("cancel", "--all", status=None)
        pytest.fail("processes were left running")


@pytest.mark.parametrize("tool", ["nsys", in_soak("builtin")])
def test_a_capture_of_steps_names_the_straggler_and_ends_the_job(mpiprof, request, tool):
    if tool == "nsys":
        request.getfixturevalue("nsys")
    (mpiprof.folder / "site.toml").unlink()
    command = torchrun(mpiprof, "--nproc-per-node", "2", *SLOW_LOADER, "--steps=2000")
    options = ["--scheduler=local", f"--tool={tool}", "--skip-steps=3", "--capture-steps=12", "--then-stop"]
    result = mpiprof.json("submit", "-n", "2", *options, "--", *command)
    assert calls_of(result, "gloo:all_reduce") == 2 * 12
    check_slow_loader(result, rank=1)
    assert result["causes"][0]["nvtx_range"] is None
    assert not result["cut_short"]
    assert "hang" not in result


def test_the_recorder_matches_each_call_and_changes_no_result(mpiprof):
    command = torchrun(mpiprof, "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3")
    alone = mpiprof.shell(*command, PROGRAMS / "torch_calls.py").stdout
    done = mpiprof("submit", "--format=json", "--tool=builtin", "--", *command, PROGRAMS / "torch_calls.py")
    digests = [sorted(re.findall(r"digest \d [\da-f]{64}", output)) for output in (alone, done.stderr)]
    assert len(digests[0]) == 3
    assert digests[0] == digests[1]

    result = done.json()
    operations = {row["name"]: row for row in result["operations"]}
    assert all(row["unmatched_s"] == 0 for row in operations.values())
    # Three models make four steps each. A backward pass under no_sync() does not count.
    assert operations["gloo:all_reduce"]["calls"] == 3 * 3 * 4
    assert operations["gloo:reduce_scatter"]["calls"] == 3 * 4  # a functional collective, as DTensor makes them
    assert operations["gloo:recv"]["calls"] == 2 * 4
    assert operations["gloo:recv"]["wait_s"] > 0.02 * 4
    assert result["clocks"]["violations"] == 0
    assert not result["cut_short"]


def test_two_nodes_under_slurm_and_a_skipped_collective(slurm):
    python = Path(torchrun(slurm)[0]).with_name("python")
    slurm.env["PYTHONPATH"] += f":{PROGRAMS}"
    command = [python, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2", "-m", "torch_faults"]
    done = slurm("submit", "--format=json", "--tool=builtin", "--", *command, "skip", "2", status=1)
    result = done.json()
    assert result["run"]["name"].startswith("torch_faults-")
    assert result["ranks"]["found"] == [0, 1, 2, 3]
    hosts = [re.search("host=(.*)", path.read_text())[1] for path in sorted(slurm.runs[0].glob("logs/rank.?.status"))]
    assert hosts == ["n1", "n1", "n2", "n2"]

    assert [(row["ranks"], row["reason"]) for row in result["hang"]["suspects"]] == [([3], "behind")]
    (waiting,) = result["hang"]["waiting"]
    assert (waiting["ranks"], waiting["operation"], waiting["sequence"]) == ([0, 1, 2], "all_reduce", 11)
    assert waiting["line"] == line_of(FAULTS, "dist.all_reduce(values)")
    assert re.search(r"Error: The job waits for rank 3\. Rank [012] gave up first", done.stderr)
    assert "Root Cause" not in done.stderr  # torchrun's would name a victim


@pytest.mark.soak
def test_the_reports_survive_a_killed_rank(mpiprof, nsys):
    result = mpiprof.json("submit", "--", *torchrun(mpiprof, "--nproc-per-node=3", FAULTS, "crash"), status=None)
    assert result["ranks"]["found"] == [0, 1, 2]
    assert result["hang"]["suspect_ranks"] == [2]


def test_stacks_asks_the_flight_recorder(mpiprof):
    mpiprof("submit", "--detach", "--tool=none", "--", *torchrun(mpiprof, "--nproc-per-node=2", FAULTS, "sleep"))
    (run,) = mpiprof.runs
    wait_until(lambda: "asleep" in (run / "job.log").read_text(), "rank 1 to fall asleep")
    stacks = mpiprof.json("stacks", "--watch=2")
    # Two ranks have no majority, so only the flight recorder can tell which of them is the odd one.
    assert stacks["odd_ranks"] == stacks["hang"]["suspect_ranks"] == [1]
    assert stacks["hang"]["waiting"][0]["waited_s"] >= 2
    assert [group["call"] for group in stacks["groups"] if group["ranks"] == [0]] == ["all_reduce"]
    assert list(run.glob("nccl_trace_*")) == []  # the job may yet go on

    mpiprof("cancel")
    assert "The job waits for rank 1." in mpiprof("status", "--wait", status=None).stdout


@pytest.mark.soak
def test_the_old_launch_module_gives_the_script_its_local_rank(mpiprof):
    python = Path(torchrun(mpiprof)[0]).with_name("python")
    (mpiprof.folder / "app.py").write_text("import sys; print('got', sys.argv[1:])")
    command = [python, "-m", "torch.distributed.launch", "--nproc_per_node=2", "app.py", "two words"]
    printed = mpiprof("submit", "--tool=none", "--", *command).stderr
    assert all(f"got ['--local-rank={rank}', 'two words']" in printed for rank in (0, 1))


@pytest.mark.soak
def test_a_sites_line_with_torchrun_on_two_nodes(slurm):
    (path,) = torchrun(slurm)
    node = f"{path} --nnodes {{nodes}} --nproc-per-node {{ranks_per_node}} --master-addr 127.0.0.1 --node-rank"
    slurm.site(f"""launch = '''srun -N {{nodes}} bash -c 'exec {node} $SLURM_NODEID --no-python "$@"' bash'''""")
    done = slurm("submit", "-n", "4", "--nodes=2", "--tool=none", "--", Path(path).with_name("python"), FAULTS, "none")
    assert all(f"rank {rank} of 4 is done" in done.stderr for rank in range(4))
