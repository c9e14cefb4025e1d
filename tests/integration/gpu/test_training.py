"""Each fault of a real model's training is named, with the default options."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers.answers import top_cause
from tests.helpers.command_line import Mpiprof
from tests.helpers.needs import NEEDS_GPU, need_programs
from tests.helpers.paths import PROGRAMS

pytestmark = NEEDS_GPU
MODES = ("ddp", "fsdp")
FAULTS = ("none", "item", "loader", "checkpoint", "logging", "gc", "batches")
FIRST_PORT = 29610


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The result of each mode and fault. Three jobs run at a time, since most of their time is start-up."""
    need_programs("nsys", "torchrun")
    pytest.importorskip("torchvision")
    lock_file = tmp_path_factory.mktemp("lock") / "gpu"
    jobs = list(itertools.product(MODES, FAULTS))
    folders = [Mpiprof(tmp_path_factory.mktemp("-".join(job))) for job in jobs]

    def submit(number):
        torchrun = [shutil.which("torchrun"), "--master-addr=127.0.0.1", f"--master-port={FIRST_PORT + number}"]
        script = [PROGRAMS / "train_resnet.py", *jobs[number], lock_file]
        return folders[number]("submit", "--format=json", "--", *torchrun, "--nproc-per-node=4", *script, status=None)

    with ThreadPoolExecutor(3) as pool:
        return dict(zip(jobs, pool.map(submit, range(len(jobs))), strict=True))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["none", "item"])
def test_an_even_job_blames_nobody(results, mode, fault):
    result = results[mode, fault].json()
    assert (result["causes"], result["main_loop"]["iterations"]) == ([], 12)
    assert (result["training"]["read_backs"] or {}).get("per_step") == (1 if fault == "item" else None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("fault", "part", "function"),
    [
        ("loader", "input", "decode"),
        ("checkpoint", "checkpoint", "save_checkpoint"),
        ("logging", None, "log_metrics"),
    ],
)
def test_a_late_host_is_named_with_its_line(results, mode, fault, part, function):
    cause = top_cause(results[mode, fault].json())
    assert (cause["ranks"], cause["step_part"], cause["code"]["function"]) == ([2], part, function)


@pytest.mark.parametrize("mode", MODES)
def test_the_garbage_collector_is_named(results, mode):
    cause = top_cause(results[mode, "gc"].json())
    assert (cause["step_part"], cause["pattern"]) == ("garbage collection", "moving")


@pytest.mark.parametrize("mode", MODES)
def test_a_larger_batch_is_named(results, mode):
    cause = top_cause(results[mode, "batches"].json())
    assert (cause["ranks"], cause["on_gpu"]) == ([2], True)
    assert cause["thread_blocks_ratio"] > 3
