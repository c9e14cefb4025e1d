"""Measure how long a user waits for an answer, beyond the work itself. This needs two idle cores.

    python -m benchmarks.time_to_answer submit FOLDER    a short LAMMPS run under each tool, against the bare run
    python -m benchmarks.time_to_answer first FOLDER     the first large merge after an install, against a later one

FOLDER keeps the inputs for the next time. With --against COMMIT, `submit` also times that commit in the same turns.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.large_merges import FEWER_RANKS, MERGE, generated_run
from benchmarks.measuring import Measurement, Version, measure, measure_in_turns, measure_versions
from benchmarks.real_catalogue import CODES, MPIRUN, RANKS
from benchmarks.real_codes import ENVIRONMENT, INPUTS

TOOLS = ("builtin", "nsys")


def measure_submit(folder: Path, other: Version | None, turns: int) -> None:
    """Set the time from `submit` to the answer against that of the bare run."""
    lammps = next(code for code in CODES if code.name == "lammps")
    program = shlex.split(lammps.uneven.command)
    os.environ.update(ENVIRONMENT)

    def submit(tool: str, version: Version) -> Measurement:
        options = ("--scheduler=local", f"--ranks={RANKS}", f"--tool={tool}")
        # Unlike an empty cache, this one keeps the PMPI library, which a user builds once.
        return measure(*version.command, "submit", *options, "--", *program, cache=str(folder / "cache"))

    bare_run = {"bare run": partial(measure, *shlex.split(MPIRUN), *program)}
    submits = {f"submit --tool {tool}": partial(submit, tool) for tool in TOOLS}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        shutil.copytree(INPUTS / lammps.name, scratch, dirs_exist_ok=True)
        medians = measure_versions(submits, other, turns, beside=bare_run)
    for name in submits:
        print(f"{name}: {medians[name].seconds / medians['bare run'].seconds:.2f}x the bare run")


def measure_first_merge(folder: Path, turns: int) -> None:
    """Set merges that find no compiled loops, or those that were compiled ahead, against a later merge."""
    run = generated_run(folder, FEWER_RANKS)

    def first_merge(compile_ahead: bool) -> Measurement:
        with tempfile.TemporaryDirectory() as compiled_loops:
            as_if_new = ("env", f"NUMBA_CACHE_DIR={compiled_loops}")
            if compile_ahead:
                measure(*as_if_new, sys.executable, "-m", "mpiprof.workflows.compile_loops")
            return measure(*as_if_new, *MERGE, run)

    measure(*MERGE, run)
    tasks = {
        "a later merge": partial(measure, *MERGE, run),
        "the first merge": partial(first_merge, compile_ahead=False),
        "the first merge, compiled ahead": partial(first_merge, compile_ahead=True),
    }
    later, first, compiled_ahead = measure_in_turns(tasks, turns, warm_up_turns=0)
    print(f"the first merge: {first.relative_to(later)} of a later one")
    print(f"compiled ahead: {compiled_ahead.relative_to(later)} of a later one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["submit", "first"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", metavar="COMMIT", help="also time this commit")
    parser.add_argument("--turns", type=int, default=3, help="how often each command is timed")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if options.benchmark == "submit":
        measure_submit(folder, Version.of_commit(options.against, folder) if options.against else None, options.turns)
    else:
        measure_first_merge(folder, options.turns)


if __name__ == "__main__":
    main()
