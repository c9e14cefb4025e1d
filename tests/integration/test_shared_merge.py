"""A merge that the ranks of a real MPI job share gives exactly the result of a serial one."""

import json
import sys

from benchmarks import generated
from benchmarks.commands import ROOT
from tests.helpers.needs import need_programs

FIXTURES = ROOT / "tests/fixtures"
# These take different paths: wildcards, groups, captures from mid-run, samples, NCCL, and a training loop.
CASES = ("cpu-anysource", "cpu-groups", "cpu-sampled", "gpu-nccl-overlap", "train-gc")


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
