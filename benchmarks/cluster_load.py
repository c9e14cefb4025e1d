"""Count what a job that only sleeps asks of Slurm's controller and of the shared file system.

    python -m benchmarks.cluster_load [SECONDS [RANKS...]]

Each job runs on the test cluster's two nodes, while `submit` waits for it. A look-up is an open, a stat or a listing
under the output folder. Those of the job's start and end are counted apart from those in between.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.helpers import cluster
from tests.helpers.command_line import Mpiprof
from tests.helpers.needs import PATH

EDGE_S = 10  # after the program's start and before its end


def measure(folder: Path, slurm_conf: Path, seconds: int, ranks: int) -> str:
    """Run one job, and return its row of the table."""
    folder.mkdir()
    slurm = cluster.log_in(Mpiprof(folder), slurm_conf)
    look_ups = cluster.like_nfs(slurm)
    slurm.put_in_front("squeue", f'echo >>{folder}/questions; exec "$real" "$@"')
    program = ["bash", "-c", f"date +%s >began; exec sleep {seconds}"]
    submit = slurm.start("submit", "-n", ranks, "-N", 2, "--time", 60, "--profile-ranks", 0, "--", *program)
    submit.communicate()
    began_s = int((folder / "began").read_text())
    times_s = [int(line.split()[0]) - began_s for line in look_ups.read_text().splitlines()]
    between = sum(EDGE_S <= time_s < seconds - EDGE_S for time_s in times_s)
    questions = len((folder / "questions").read_text())
    return f"{ranks:5}  {questions:12}  {len(times_s):15}  {between / (seconds - 2 * EDGE_S):22.1f}"


def main(seconds: str = "600", *ranks: str) -> None:
    Mpiprof.traces_cuda = False
    with tempfile.TemporaryDirectory() as work, cluster.slurm_cluster(PATH) as slurm_conf, ThreadPoolExecutor() as pool:
        rows = pool.map(
            lambda count: measure(Path(work, count), slurm_conf, int(seconds), int(count)), ranks or ("2", "32")
        )
        print("ranks  squeue calls  look-ups in all  a second, in between", *rows, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
