"""Ranks that are held, and the debuggers that are opened on them."""

import re
import stat
from pathlib import Path

from tests.helpers.debugging import Terminal, line_of, log_of, on
from tests.helpers.paths import PROGRAMS

# The debuggers' prompts.
GDB = "(gdb) "
PDB = "(Pdb rank 1) "


def announced(mpiprof, why):
    """Check that the job's output announces rank 1's hold with the command to run, and give the held pid."""
    folder = re.escape(f"reports/{mpiprof.runs[0].name}")
    announcement = re.search(
        rf"rank 1 on \S+ \(pid (\d+)\) is held {why}\.\n.*\n +mpiprof attach {folder} --rank 1", log_of(mpiprof)
    )
    assert announcement, log_of(mpiprof)
    return int(announcement[1])


@on("hydra", "slurm", in_soak=["openmpi"])
def test_a_segfault_in_c(job):
    mpiprof = job.mpiprof
    line = line_of("faults.c", "segfault")
    job.start("segfault", "--on-exception", "wait")
    heading, frame = mpiprof("attach", "--batch").stdout.splitlines()
    assert re.fullmatch(rf"#0 +main \(.*\) at .*/{line}", frame)
    job.wait_for("mpiprof attach")
    assert heading.endswith(f"(pid {announced(mpiprof, 'after SIGSEGV')}) is held after SIGSEGV.")
    assert "rank 1 held" in mpiprof.json("status")["runs"][0]["reason"]
    terminal = Terminal(mpiprof, "attach")
    assert line in terminal.read_until(GDB)
    assert "= 1" in terminal.enter("print rank", GDB)
    terminal.quit()
    assert "Rank 1 was killed by SIGSEGV" in mpiprof("status", "--wait", status=139).stderr


@on("slurm", in_soak=["hydra", "openmpi"])
def test_gdb_from_the_start_and_the_job_runs_to_its_end(job):
    job.start("none", "--wait-for-attach", "2", wrapper=["bash", "-c", '"$@"; exit', "wrapper"])
    terminal = Terminal(job.mpiprof, "attach")
    shown = terminal.read_until(GDB)
    assert "Rank 2 on" in shown
    assert re.search(r"breakpoint 1, main", shown)
    terminal.enter(f"break {line_of('faults.c', 'MPI_Barrier')}", GDB)
    terminal.enter("continue", GDB)
    assert "= 2" in terminal.enter("print rank", GDB)
    terminal.quit()
    assert "rank 1 is ready" in job.mpiprof("status", "--wait").stderr


@on("slurm", in_soak=["hydra"])
def test_pdb_from_the_start_and_at_a_breakpoint(job):
    job.start("python-breakpoint", "--wait-for-attach", "1")
    terminal = Terminal(job.mpiprof, "attach")
    assert "faults.py(1)<module>" in terminal.read_until(PDB)
    terminal.enter("continue", PDB)
    terminal.enter("!cell = 40 + 2", PDB)
    terminal.quit()
    job.wait_for("is held at a breakpoint")  # its second turn
    assert "breakpoint()" in job.mpiprof("attach", "--batch", "--rank", "1").stdout
    assert re.findall(r"cell (\d+)", job.mpiprof("status", "--wait").stderr) == ["42", "7"]


@on("slurm", in_soak=["hydra"])
def test_a_python_exception_is_held_for_its_owner_only(job):
    mpiprof = job.mpiprof
    number = line_of("faults.py", "raise ValueError").split(":")[1]
    job.start("python-raise", "--on-exception", "wait")
    printed = mpiprof("attach", "--batch").stdout
    assert f'faults.py", line {number}' in printed
    assert "ValueError: a bad cell" in printed
    job.wait_for("mpiprof attach")
    pid = announced(mpiprof, "after a Python exception")
    (path,) = re.findall(rf"(/\S+/pdb\.{pid})$", Path("/proc/net/unix").read_text(), re.MULTILINE)
    assert stat.S_IMODE(Path(path).parent.stat().st_mode) == 0o700
    terminal = Terminal(mpiprof, "attach")
    terminal.read_until(PDB)
    assert "another `mpiprof attach` has it" in mpiprof.error("attach", "--batch")
    assert "(1, 3)" in terminal.enter("p world.rank, world.size", PDB)
    terminal.quit()
    assert "Rank 1 ended with exit status 1" in mpiprof("status", "--wait", status=1).stderr


@on("hydra")
def test_holds_end_at_their_limit(job):
    done = job.run("abort", "--wait-for-attach", "0", "--on-exception", "wait", "--hold-limit", "1", status=7)
    assert "is held at start-up" in done.stderr
    assert "is held after MPI_Abort" in done.stderr
    assert done.stderr.count("which is the limit") == 2


def test_attach_takes_the_run_that_still_runs(mpiprof):
    mpiprof("submit", "-n", "1", "--tool", "none", "--detach", "--", "sleep", "100")
    try:
        mpiprof("submit", "-n", "1", "--tool", "none", "--", "true")
        assert "newest that still runs, sleep-" in mpiprof.error("attach")
    finally:
        mpiprof("cancel")


def test_pdb_is_refused_for_a_compiled_program(mpiprof):
    mpiprof("submit", "-n", "1", "--tool", "none", "--detach", "--", "sleep", "100")
    try:
        assert "pdb needs a Python rank" in mpiprof.error("attach", "--rank", "0", "--debugger", "pdb", "--batch")
        assert "pdb needs a Python rank" in mpiprof.error("attach", "--rank", "0", "--debugger", "pdb")
    finally:
        mpiprof("cancel")


def test_the_drivers_message_holds_a_rank(mpiprof, recording):
    program = [PROGRAMS / "gpu_driver.py", recording("gpu-debugger"), "null"]
    done = mpiprof("submit", "-n", "2", "--on-exception", "wait", "--hold-limit", "1", "--", *program, status=1)
    announced(mpiprof, "after a GPU exception")
    assert "Rank 1 had a GPU exception" in done.stderr
    assert mpiprof.processes() == []


def test_the_backtrace_of_a_rank_that_the_driver_holds(mpiprof, recording, tmp_path):
    folder = recording("gpu-debugger")
    debugger = tmp_path / "replaying" / "cuda-gdb"
    debugger.parent.mkdir()
    debugger.write_text(f"#!/bin/sh\ncat '{folder}/aborted.txt'\n")
    debugger.chmod(0o755)
    mpiprof.env["PATH"] = f"{debugger.parent}:{mpiprof.env['PATH']}"
    program = [PROGRAMS / "gpu_driver.py", folder, "null"]
    mpiprof("submit", "-n", "2", "--on-exception", "wait", "--detach", "--", *program)
    try:
        done = mpiprof("attach", "--batch")
    finally:
        mpiprof("cancel", "--all")
    heading, fault, *host = done.stdout.splitlines()
    assert heading.startswith("Rank 1 on")
    assert heading.endswith("is held after a GPU exception.")
    assert fault == "Warp Illegal Address in kernel export_samples at bugs.cu:18"
    assert "gpu_driver.py" in "".join(host)
    assert "It is still held" in done.stderr
