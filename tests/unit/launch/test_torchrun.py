"""The launch lines of torchrun commands. A stand-in is enough, since a dry run only looks for it."""

import re
import sys

import pytest

from mpiprof.config.job import name_of_command


@pytest.fixture(autouse=True)
def stand_in(mpiprof):
    """A torchrun whose first lines are as pip writes them for a long path."""
    (mpiprof.folder / "train.py").touch()
    path = mpiprof.folder / "bin/torchrun"
    path.parent.mkdir()
    path.write_text(f"""#!/bin/sh\n'''exec' "{sys.executable}" "$0" "$@"\n' '''\n""")
    path.chmod(0o755)
    mpiprof.env["PATH"] = f"{path.parent}:{mpiprof.env['PATH']}"
    mpiprof.hide("nsys")


def lines(mpiprof, line):
    """Return the launch line and the workers' command of a `submit` line."""
    script = mpiprof("submit", "--dry-run", "--tool=none", *line.split()).stdout
    return re.search("(?m)^launch_ranks (.*)", script)[1], re.search("(?m)^    start (.*)", script)[1]


@pytest.mark.parametrize(
    ("line", "worker"),
    [
        ("-n 4 -- torchrun --nproc-per-node 4 train.py --nnodes 9 -m", "PYTHON train.py --nnodes 9 -m"),
        ("-- torchrun --nnode=1 --nproc_per_node=4 train.py", "PYTHON train.py"),
        ("-n 4 -- torchrun --nproc-per-node gpu -r3 --tee 3 -m pkg.train x", "PYTHON -m pkg.train x"),
        ("-n 4 -- env A=1 torchrun --no-python true x", "true x"),
        (f"-n 4 -- {sys.executable} -u -m torch.distributed.run train.py", "PYTHON train.py"),
        ("-n 4 -- uv run torchrun train.py", "python train.py"),
    ],
)
def test_one_node(mpiprof, line, worker):
    launch, command = lines(mpiprof, line)
    assert "--nnodes=1 --nproc_per_node=4 --standalone --local_addr=127.0.0.1 --no_python bash" in launch
    assert command == worker.replace("PYTHON", sys.executable)


def test_the_users_rendezvous_stays(mpiprof):
    launch, _ = lines(mpiprof, "-n 2 -- torchrun --master-port 1234 --max-restarts 3 train.py")
    assert launch.startswith("torchrun --master-port 1234 --nnodes=1 --nproc_per_node=2 --no_python")


def test_under_slurm_one_task_on_each_node_gets_the_cpus_of_its_ranks(mpiprof):
    mpiprof.site('scheduler = "slurm"\ngpus_per_node = 4\ncpus_per_node = 64\ngpu_bind = "closest"')
    launch, _ = lines(mpiprof, "-n 8 -- torchrun --node-rank 0 train.py")
    assert launch.startswith("srun --ntasks=2 --nodes=2 --ntasks-per-node=1 --cpus-per-task=64 --cpu-bind=none --exp")
    assert "torchrun --nnodes=2 --nproc_per_node=4 --master_addr=" in launch


def test_in_an_allocation_for_one_task_on_each_node(mpiprof):
    mpiprof.site('scheduler = "slurm"')
    mpiprof.env |= {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_CPUS_PER_TASK": "32"}
    mpiprof.env["SLURM_JOB_CPUS_PER_NODE"] = "32(x2)"
    options = "--rdzv-backend c10d --rdzv-endpoint localhost:29500"
    launch, _ = lines(mpiprof, f"-- torchrun --nnodes 2 --nproc-per-node 8 {options} train.py")
    assert "--ntasks=2 --nodes=2 --ntasks-per-node=1 --cpus-per-task=32" in launch
    assert f"torchrun {options} --nnodes=2 --nproc_per_node=8 --no_python" in launch


def test_torchrun_runs_inside_the_sites_container(mpiprof):
    mpiprof.site('scheduler = "slurm"\ncontainer = ["env", "IMAGE=1"]')
    launch, command = lines(mpiprof, "-n 2 -- torchrun train.py")
    assert re.match("srun .* env IMAGE=1 torchrun ", launch)
    assert command == f"{sys.executable} train.py"


@pytest.mark.parametrize(
    ("site_line", "filled"),
    [
        ("env torchrun --nnodes {nodes} --nproc-per-node {ranks_per_node} --no-python", "per-node 4 --no-python <"),
        ("env -n 2 torchrun --nnodes {nodes}", "--nnodes 2 --nproc_per_node=4 --no_python <"),
        ("env torchrun --nnodes=4 --nproc-per-node={ranks_per_node} --no-python", "per-node=2 --no-python <"),
        ("env -N {nodes} --ntasks-per-node {ranks_per_node}", "env -N 2 --ntasks-per-node 4 <"),
    ],
)
def test_a_sites_line_gets_no_count_of_all_ranks(mpiprof, site_line, filled):
    mpiprof.site(f'launch = "{site_line}"')
    assert filled in lines(mpiprof, "-n 8 --nodes 2 -- train.py")[0]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-n 4 -- torchrun --nproc-per-node 3 train.py", "--ranks is 4, but torchrun would start 3"),
        ("--nodes 1 -- torchrun --nnodes 2 --nproc-per-node 2 train.py", "torchrun's --nnodes is 2"),
        ("-n 4 -- torchrun --nproc-per-node 2 train.py", "torchrun on 2 nodes needs Slurm"),
        ("-n 4 -- torchrun --nproc-per-node 0 train.py", "must be a number of 1 or more"),
        ("-n 4 -- torchrun --nproc-per-node 4", "names no script"),
        ("-n 4 -- torchrun absent.py", "'absent.py' is not found"),
        ("-n 4 --skip-steps 3 -- torchrun train.py", "Add --capture-steps N"),
        ("-n 4 --capture-steps 3 --delay 5 -- torchrun train.py", "both say when to collect"),
    ],
)
def test_refusals(mpiprof, line, said):
    assert said in " ".join(mpiprof.error("submit", "--tool=builtin", *line.split()).split())


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["torchrun", "--nproc-per-node", "2", "-m", "pkg.pretrain"], "pretrain"),
        (["python", "-m", "torch.distributed.run", "-m", "finetune"], "finetune"),
        (["env", "A=1", "timeout", "5", "sleep", "true"], "sleep"),
        (["./bind.sh", "sleep", "1"], "sleep"),
        (["bash", "-c", "cd /; exec sleep 1"], "sleep"),
        (["./job.sh", "input.dat"], "job"),
        (["sleep", "-m", "true"], "sleep"),
    ],
)
def test_a_run_is_named_after_its_program_and_not_a_wrapper(command, name):
    assert name_of_command(command) == name


@pytest.mark.parametrize(
    ("given", "size", "prefix"),
    [
        ({}, "2000", "RUN/nccl_trace_rank_"),
        ({"TORCH_FR_BUFFER_SIZE": "0", "TORCH_FR_DUMP_TEMP_FILE": "/mine"}, "0", "/mine"),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "9", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": "/old"}, "9", "/old"),
    ],
)
def test_the_flight_recorder_is_turned_on_unless_the_user_has_set_it(mpiprof, given, size, prefix):
    script = mpiprof("submit", "--dry-run", "--tool=none", "-n", "2", "--", "torchrun", "train.py").stdout
    exports = re.findall(r"export TORCH_.*", script)
    mpiprof.env |= given
    show = "echo $TORCH_NCCL_DUMP_ON_TIMEOUT $TORCH_FR_BUFFER_SIZE $TORCH_FR_DUMP_TEMP_FILE"
    assert mpiprof.line("\n".join(["run=RUN", *exports, show])).stdout.split() == ["1", size, prefix]
