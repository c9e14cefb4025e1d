"""Inject hundreds of faults into jobs on the test cluster, which kills as proctrack/cgroup does.

    source .ci/activate
    python -m benchmarks.fault_soak [--faults 300] [--seed 1] [--at-once 4] [--only NUMBER...]

It needs Slurm, nsys, MPICH, Open MPI and gcc, and root to mount the disks that fill up.
A case that fails keeps its folder.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tests.helpers import cluster
from tests.helpers.cluster_faults import DISK_FAULTS, FAULTS, Case, Trial
from tests.helpers.command_line import Mpiprof
from tests.helpers.needs import OPEN_MPI, PATH
from tests.helpers.paths import PROGRAMS

# Open MPI 5 spans two nodes only if their host names differ, and the test cluster's do not. Debian's 4.1 does.
OPEN_MPI_4 = shutil.which("mpicc.openmpi")
SLOW_REPORTS_S = (2, 5, 20, 20, 130)  # the last is longer than a rank waits for silent peers


def draw_case(seed: int, number: int) -> Case:
    """Return a case, which is the same for the same seed and number. The faults and the plugins take turns."""
    chance = random.Random(f"{seed}.{number}")
    turn, place = divmod(number, len(FAULTS))
    fault = FAULTS[place]
    plugin = ("pmix", "pmi2")[turn % 2]
    tools = ["nsys", "nsys", "builtin", "ncu"]
    if fault in (*DISK_FAULTS, "slow-report", "time-limit"):
        tools = ["nsys"]  # only nsys keeps its data outside the run folder, and writes them when it is told to stop
    nodes = chance.choice([1, 2, 2]) if plugin == "pmi2" or OPEN_MPI_4 else 1
    ranks = chance.choice([2, 2, 3]) if plugin == "pmi2" or nodes == 2 else 2  # Open MPI 5 wants a core for each
    return Case(
        fault=fault,
        plugin=plugin,
        command=chance.choice(["submit", "run"]),
        tool=chance.choice(tools),
        ranks=ranks,
        nodes=nodes,
        victim=chance.randrange(ranks),
        step=chance.randrange(1, 12),
        slow_s=chance.choice(SLOW_REPORTS_S) if fault == "slow-report" else 0,
        is_cancelled=chance.random() < 0.5,
    )


def build_programs(folder: Path) -> dict[tuple[str, int], Path]:
    """Compile victim.c, and return the builds by plugin and number of nodes."""
    mpich = shutil.which("mpicc", path=PATH)
    compilers = {("pmi2", 1): mpich, ("pmi2", 2): mpich, ("pmix", 1): OPEN_MPI / "bin/mpicc", ("pmix", 2): OPEN_MPI_4}
    programs = {}
    for (plugin, nodes), compiler in compilers.items():
        if compiler:
            programs[plugin, nodes] = folder / f"victim-{plugin}-{nodes}"
            command = [compiler, "-g", PROGRAMS / "victim.c", "-o", programs[plugin, nodes]]
            subprocess.run(command, check=True, env=os.environ | {"OMPI_CC": "gcc"})
    return programs


def try_case(case: Case, folder: Path, program: Path, slurm_conf: Path) -> tuple[str | None, float]:
    """Return what went wrong, if anything, and the seconds that the case took."""
    began = time.monotonic()
    folder.mkdir()
    Mpiprof.traces_cuda = False
    try:
        Trial(cluster.log_in(Mpiprof(folder), slurm_conf), program, case).run()
    except Exception:
        return traceback.format_exc(limit=-2), time.monotonic() - began
    shutil.rmtree(folder)
    return None, time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="repeat these cases")
    options = parser.parse_args()

    work = Path(tempfile.mkdtemp(prefix="soak-"))
    programs = build_programs(work)
    cases = {number: draw_case(options.seed, number) for number in options.only or range(options.faults)}
    failed: Counter[str] = Counter()
    with cluster.slurm_cluster(PATH) as slurm_conf, ProcessPoolExecutor(options.at_once) as pool:
        numbers = {
            pool.submit(try_case, case, work / str(number), programs[case.plugin, case.nodes], slurm_conf): number
            for number, case in cases.items()
        }
        for trial in as_completed(numbers):
            number = numbers[trial]
            problem, seconds = trial.result()
            print(f"{'FAILED' if problem else 'ok':6} {number:3} {seconds:4.0f} s  {cases[number]}", flush=True)
            if problem:
                print(f"{problem}Its files: {work / str(number)}", flush=True)
                failed[cases[number].fault] += 1

    print(f"\n{'fault':15} tried  failed")
    for fault, tried in Counter(case.fault for case in cases.values()).items():
        print(f"{fault:15} {tried:5}  {failed[fault]:6}")
    if not failed:
        shutil.rmtree(work)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
