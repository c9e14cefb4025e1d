"""Real crashes' CPU cores, and real GPU dumps. The driver that writes those is a stand-in here."""

import os
import resource
from dataclasses import replace
from pathlib import Path

import pytest

from mpiprof.debug.absent_dumps import why_no_cpu_core
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import read_manifest
from mpiprof.run.rank_status import CoreFacts
from tests.helpers.cluster import wait_until
from tests.helpers.debugging import Terminal, line_of, log_of, on
from tests.helpers.needs import need, need_programs
from tests.helpers.paths import PROGRAMS

CUDA_GDB = Path(os.environ.get("MPIPROF_TEST_CUDA_GDB", "/no/such/folder"))
NULL_DEREFERENCE = "Warp Illegal Address in kernel export_samples at bugs.cu:18"


def sole_group(mpiprof):
    """Give the one group of `cores`. Where this machine's kernel writes no core, `cores` must say why."""
    result = mpiprof.json("cores")
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if "/" in pattern or resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        assert result["groups"] or any(word in result["absent"][0]["summary"] for word in ("core_pattern", "ulimit"))
    need("a kernel that writes cores", result["groups"])
    (group,) = result["groups"]
    return group


@on("slurm", in_soak=["hydra", "openmpi"])
def test_a_segfault_in_c_that_a_wrapper_swallows(job):
    line = line_of("faults.c", "segfault")
    done = job.run("segfault", "--on-exception", "core", wrapper=["bash", "-c", '"$@"; true', "wrapper"], status=139)
    assert "mpiprof cores reports/" in done.stderr
    group = sole_group(job.mpiprof)
    assert (group["summary"], group["files"]) == (f"rank 1: SIGSEGV in main at {line}", ["faults.1.core"])
    assert "There are dumps of rank 1" in job.mpiprof.error("cores", "--open", "0")
    terminal = Terminal(job.mpiprof, "cores", "--open", "1")
    assert line in terminal.read_until("(gdb) ")
    terminal.quit()


@on("hydra", in_soak=["slurm"])
def test_a_segfault_in_python(job):
    job.run("python-segfault", "--on-exception", "core", "-o", "reports/a b", status=139)
    (run_folder,) = (job.mpiprof.folder / "reports/a b").iterdir()
    run_folder.rename(job.mpiprof.folder / "reports/moved")
    group = sole_group(job.mpiprof)
    assert (group["ranks"], group["exception"]) == ([1], "SIGSEGV")
    assert f"{Path(group['file']).name}:{group['line']}" == line_of("faults.py", "memset")


@on("hydra")
def test_an_absent_core_is_explained(job):
    job.mpiprof.site('scheduler = "local"\nsetup = ["ulimit -H -S -c 0"]')
    job.run("segfault", "--on-exception", "core", status=139)
    printed = " ".join(job.mpiprof("cores").stdout.split())
    assert printed.startswith("rank 1 left no dump: the host crashed with SIGSEGV, but")

    folder = RunFolder(job.mpiprof.runs[0])
    status = folder.rank_statuses()[1]
    manifest = read_manifest(folder.path)
    assert "ulimit -c" in printed or status.core.pattern.startswith("|")
    piped = CoreFacts("|/usr/lib/systemd/systemd-coredump %P", "unlimited", 77, None, False)
    assert "coredumpctl gdb 77" in why_no_cpu_core(replace(status, core=piped), manifest)
    assert "'/cores/%e'" in why_no_cpu_core(replace(status, core=replace(piped, pattern="/cores/%e")), manifest)
    assert "--no-cpu-core" in why_no_cpu_core(status, replace(manifest, cpu_core=False))
    assert "did not crash" in why_no_cpu_core(replace(status, program_exit=1), manifest)


def test_gpu_dumps_are_finished_and_grouped(slurm, recording):
    recorded = recording("gpu-debugger")
    options = ("-n", "2", "-N", "2", "--on-exception", "core", "--no-cpu-core")
    done = slurm("submit", *options, "--", PROGRAMS / "gpu_driver.py", recorded, "null", status=1)
    assert "had a GPU exception" in done.stderr  # though the program has not noticed
    dumps = RunFolder(slurm.runs[0]).dumps("nvcudmp")
    assert [path.read_bytes() for path in dumps.values()] == [(recorded / "null.nvcudmp").read_bytes()] * 2
    assert slurm("cores").stdout == f"ranks 0-1: {NULL_DEREFERENCE}\n"

    need("cuda-gdb in MPIPROF_TEST_CUDA_GDB", (CUDA_GDB / "cuda-gdb").exists())
    slurm.env["PATH"] += f"{os.pathsep}{CUDA_GDB}"
    dumps[0].write_bytes(dumps[0].read_bytes()[:100_000])
    assert [group["summary"] for group in slurm.json("cores")["groups"]] == [
        f"rank 1: {NULL_DEREFERENCE}",  # its thread is at line 20 by then
        "rank 0: the GPU dump is damaged, or was cut short",
    ]
    terminal = Terminal(slurm, "cores", "--open", "1")
    assert "(bugs.cu:18)" in terminal.read_until("(cuda-gdb) ")
    terminal.quit()


def test_a_dump_on_demand(mpiprof, recording):
    need_programs("c++filt")  # for the kernel's name
    options = ("-n", "2", "--on-exception", "core", "--no-cpu-core", "--detach")
    mpiprof("submit", *options, "--", PROGRAMS / "gpu_driver.py", recording("gpu-debugger"), "spin")
    wait_until(lambda: log_of(mpiprof).count("launched") == 2, "the kernels")
    assert "No rank has failed so far" in mpiprof.error("cores")
    assert mpiprof("cores", "--now").stdout == "ranks 0-1: running in kernel spin at t.cu:9\n"
    assert mpiprof.processes() == []


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--on-exception core", ["skip_global_memory,", "skip_constbank_memory\n", "LIGHTWEIGHT_COREDUMP=1"]),
        ("--on-exception core --full-core --no-cpu-core", ["FLAGS=skip_abort\n", "CPU_COREDUMP_ON_EXCEPTION=0"]),
        (
            "--on-exception wait --launch-blocking --wait-for-attach 0,2-3 --timeout 2m",
            ["WAITS_ON_EXCEPTION=1", "CUDA_LAUNCH_BLOCKING=1", "timeout_s=120"],
        ),
    ],
)
def test_the_script(mpiprof, options, settings):
    script = mpiprof("submit", "jacobi", "--scheduler", "slurm", "--dry-run", *options.split()).stdout
    assert "with the tool none" in script
    assert all(setting in script for setting in settings)
    (mpiprof.folder / "job.sh").write_text(script)
    assert mpiprof.shell(need_programs("shellcheck"), "job.sh").stdout == ""
