"""Measure the time, the peak memory and the scratch space of commands. This needs Linux's /proc."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import ROOT

_MEMORY_SAMPLE_INTERVAL_S = 0.1
_LEAST_COMPARED_SCRATCH_MB = 100
_STAT_BLOCK_BYTES = 512
_SHOWN_CHARACTERS = 2000  # of a failed command's output


class Measurement(NamedTuple):
    """What a command cost, and what it printed."""

    seconds: float
    memory_mb: float  # the most that its processes held together
    processor_s: float  # of all its processes
    scratch_mb: float  # the most that its first process had in nameless files
    output: bytes = b""

    def relative_to(self, other: "Measurement") -> str:
        """Say how this compares with another measurement."""
        ratios = [
            f"{self.seconds / other.seconds:.2f}x the time",
            f"{self.processor_s / other.processor_s:.2f}x the processor time",
            f"{self.memory_mb / other.memory_mb:.2f}x the memory",
        ]
        if other.scratch_mb >= _LEAST_COMPARED_SCRATCH_MB:
            ratios.append(f"{self.scratch_mb / other.scratch_mb:.2f}x the scratch space")
        return ", ".join(ratios)


def resident_kb(pid: int) -> int:
    """Return the resident memory of a process and all its descendants, or 0 if the process has ended."""
    try:
        child_lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:
        return 0
    children = [int(child) for child_list in child_lists for child in child_list.split()]
    return resident_pages * os.sysconf("SC_PAGESIZE") // 1024 + sum(resident_kb(child) for child in children)


def scratch_bytes(pid: int) -> int:
    """Return the room that a process's open, nameless files take. Python keeps each mapped file open."""
    bytes_of_file = {}
    with contextlib.suppress(OSError):
        for entry in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # it has been closed meanwhile
                status = entry.stat()
                if status.st_nlink == 0:
                    bytes_of_file[status.st_ino] = status.st_blocks * _STAT_BLOCK_BYTES
    return sum(bytes_of_file.values())


def measure(*command: object, cache: str | None = None) -> Measurement:
    """Run a command, and end the benchmark if it fails. mpiprof's cache is empty, unless `cache` names a folder."""
    has_ended = threading.Event()
    samples_kb = []
    scratch_samples = [0]

    def sample_memory(pid: int) -> None:
        while not has_ended.wait(_MEMORY_SAMPLE_INTERVAL_S):
            samples_kb.append(resident_kb(pid))
            scratch_samples.append(scratch_bytes(pid))

    with tempfile.TemporaryDirectory() as empty_cache, tempfile.TemporaryFile() as output_file:
        # Let Python cache its bytecode, as it does for a user.
        environment = os.environ | {"MPIPROF_CACHE": cache or empty_cache, "PYTHONDONTWRITEBYTECODE": ""}
        arguments = [str(argument) for argument in command]
        began = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=output_file, stderr=subprocess.DEVNULL, env=environment)
        threading.Thread(target=sample_memory, args=[process.pid], daemon=True).start()
        # Unlike Popen.wait, this gives the peak of the largest single process, which the samples may miss.
        _, status, usage = os.wait4(process.pid, 0)
        has_ended.set()
        seconds = time.perf_counter() - began
        process.returncode = status  # so that Popen does not try to wait again
        output_file.seek(0)
        output = output_file.read()
    if status:
        raise SystemExit(f"{command} failed: {output.decode()[-_SHOWN_CHARACTERS:]}")
    return Measurement(
        seconds=seconds,
        memory_mb=max([usage.ru_maxrss, *samples_kb]) / 1024,
        processor_s=usage.ru_utime + usage.ru_stime,
        scratch_mb=max(scratch_samples) / 2**20,
        output=output,
    )


@dataclass(frozen=True)
class Version:
    """The source of mpiprof: the working tree, or a copy of a commit."""

    name: str
    tree: Path

    @classmethod
    def of_commit(cls, commit: str, folder: Path) -> "Version":
        """Copy a commit into the folder, unless it is there from an earlier time, with its compiled loops."""
        name = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=ROOT, text=True).strip()
        tree = folder.absolute() / f"commit-{name}"
        if not tree.exists():
            archive = subprocess.check_output(["git", "archive", name], cwd=ROOT)
            tree.mkdir(parents=True)
            subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        return cls(name, tree)

    @property
    def command(self) -> tuple[str, ...]:
        """The command `mpiprof`, of this version."""
        return ("env", f"PYTHONPATH={self.tree}", sys.executable, "-P", "-m", "mpiprof")


WORKING_TREE = Version("the working tree", ROOT)


def measure_versions(
    tasks: Mapping[str, Callable[[Version], Measurement]],
    other: Version | None,
    turns: int,
    warm_up_turns: int = 1,
    beside: Mapping[str, Callable[[], Measurement]] | None = None,
) -> dict[str, Measurement]:
    """Measure tasks of mpiprof's in turns, and return the medians by the tasks' names.

    If there is an `other` version, it does each task too, right after the working tree, and the ratios are printed.
    `beside` are tasks without mpiprof, which take their turns as well.
    """
    all_tasks = dict(beside or {})
    for name, task in tasks.items():
        all_tasks[name] = partial(task, WORKING_TREE)
        if other:
            all_tasks[f"{name}, by {other.name}"] = partial(task, other)
    medians = dict(zip(all_tasks, measure_in_turns(all_tasks, turns, warm_up_turns), strict=True))
    if other:
        for name in tasks:
            print(f"{name}: {medians[name].relative_to(medians[f'{name}, by {other.name}'])} of {other.name}")
    return medians


def measure_in_turns(
    tasks: Mapping[str, Callable[[], Measurement]], turns: int, warm_up_turns: int = 1
) -> list[Measurement]:
    """Run the tasks in turns, so that all meet the same load. Print and return each task's medians, in order.

    The warm-up turns fill the system's file cache, and do not count.
    """
    counted: dict[str, list[Measurement]] = {name: [] for name in tasks}
    for turn in range(warm_up_turns + turns):
        for name, task in tasks.items():
            measurement = task()
            if turn >= warm_up_turns:
                counted[name].append(measurement._replace(output=b""))

    medians = []
    for name, measurements in counted.items():
        seconds = [measurement.seconds for measurement in measurements]
        memory_mb = [measurement.memory_mb for measurement in measurements]
        processor_s = [measurement.processor_s for measurement in measurements]
        scratch_mb = [measurement.scratch_mb for measurement in measurements]
        median = Measurement(*map(statistics.median, (seconds, memory_mb, processor_s, scratch_mb)))
        print(
            f"{name:48}{median.seconds:8.3f} s ({min(seconds):.3f}-{max(seconds):.3f}) "
            f"{median.processor_s:7.2f} processor s {median.memory_mb:6.0f} MB {median.scratch_mb:6.0f} MB of scratch"
        )
        medians.append(median)
    return medians
