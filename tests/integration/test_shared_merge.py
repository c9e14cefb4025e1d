"""A merge that the ranks of a real MPI job share gives exactly the result of a serial one."""

import json
import sys

import pytest

from benchmarks import generated
from benchmarks.commands import ROOT
from mpiprof.errors import ExitStatus
from tests.helpers.needs import need_programs

FIXTURES = ROOT / "tests/fixtures"
# These take different paths: wildcards, groups, captures from mid-run, samples, NCCL, and a training loop.
CASES = ("cpu-anysource", "cpu-groups", "cpu-sampled", "gpu-nccl-overlap", "train-gc")
INTERRUPTING = """
import os, signal, sys
from pathlib import Path
from mpiprof import cli
from mpiprof.analysis.delay import delay_costs
from mpiprof.workflows import timeline

Path(f"{os.getpid()}.pid").touch()
timeline.LEAST_SHARED_EVENTS = 0
usual = delay_costs.for_elements
to_all = sys.argv[1] == "all ranks"

def interrupt(*arguments):
    for pid in [int(path.stem) for path in Path().glob("*.pid")] if to_all else [os.getpid()]:
        os.kill(pid, signal.SIGINT)
    delay_costs.for_elements = usual
    return usual(*arguments)

delay_costs.for_elements = interrupt
cli.main(["merge", "run"])
"""


def mpirun(mpiprof, ranks, *arguments):
    mpiprof.env["PYTHONPATH"] = str(ROOT)
    return mpiprof.shell(need_programs("mpirun"), "-n", str(ranks), sys.executable, *arguments)


def test_real_and_simulated_runs_give_the_same_figures_and_charts(mpiprof, recording):
    outcomes = json.loads(mpirun(mpiprof, 4, "-m", "tests.helpers.shared_merges", *map(recording, CASES)).stdout)
    assert len(outcomes) > len(CASES)
    assert {name: failure for name, failure in outcomes.items() if failure} == {}


def test_spread_columns_behave_like_arrays(mpiprof):
    assert mpirun(mpiprof, 3, "-m", "tests.helpers.spread_columns").stdout == "done\n"


def test_the_exports_are_the_same_and_no_column_is_fetched_whole_for_the_answer(mpiprof):
    generated.generate(mpiprof.folder / "run", ranks=12, events=6000)
    as_if_large = (
        "from mpiprof import cli; from mpiprof.columnar import parallel; from mpiprof.workflows import timeline;"
        "parallel.CHUNK_ROWS = 2000; timeline.LEAST_SHARED_EVENTS = 0; cli.main()"
    )
    merge = ("-c", as_if_large, "-v", "merge", "run", "--details")
    alone = mpiprof.shell(sys.executable, *merge, "--perfetto=alone.pftrace")
    shared = mpirun(mpiprof, 3, *merge, "--perfetto=shared.pftrace", "--csv=tables")
    assert shared.stdout == alone.stdout
    assert (mpiprof.folder / "shared.pftrace").read_bytes() == (mpiprof.folder / "alone.pftrace").read_bytes()
    # The tables are written after the answer, and before the trace, which needs all events.
    for_answer, for_trace = shared.stderr.split("csv files")
    assert "Fetching all" not in for_answer
    assert "Fetching all" in for_trace


@pytest.mark.parametrize("interrupted", ["all ranks", "one worker"])
def test_ctrl_c_ends_all_ranks(mpiprof, interrupted):
    """The signal comes when a worker begins to charge waits, while the others still have to answer it."""
    generated.generate(mpiprof.folder / "run", ranks=6, events=2000)
    (mpiprof.folder / "interrupting.py").write_text(INTERRUPTING)
    launcher = (need_programs("mpirun"), "-n", "3", sys.executable, "interrupting.py", interrupted)
    done = mpiprof.shell(*launcher, status=ExitStatus.INTERRUPTED)
    assert done.stdout == ""
    assert "Traceback" not in done.stderr
