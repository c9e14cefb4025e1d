"""Merge runs twice, alone and shared: mpirun -n 4 python -m tests.helpers.shared_merges [--all-patterns] FOLDER...

This merges the folders and some simulated runs. It prints a JSON object, with what went wrong or null for each.
"""

import json
import sys
import traceback
from functools import partial

from mpiprof import merge
from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.columnar import excerpts, parallel, remote_workers, scratch_files
from mpiprof.columnar.shared import peers
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.ingest.over_mpi import shared_over_ranks
from mpiprof.workflows import timeline
from tests.helpers.figures import figures_and_charts
from tests.simulated_runs import result_of
from tests.simulation import patterns
from tests.simulation.cases import Case

CLOCKS = ((0, 0), (7_000_000, 30e-6), (-20_000_000, 0))
ALL_PATTERNS = patterns.ON_HOST + patterns.ON_GPU
PATTERNS = (patterns.ring, patterns.ON_GPU[0])
CHUNKS = 5  # more than there are workers, and no multiple of their number


def simulated(pattern):
    return partial(result_of, Case(pattern, size=6, per_host=2, noise=1e6, clocks=CLOCKS).processes())


def outcome_of(make_result):
    """Return None if a shared merge gives exactly the result of a serial one, and else what is wrong."""
    with parallel.using(parallel.Workers(threads=1)):
        parallel.CHUNK_ROWS = 250_000
        events = analysed_trace_of(make_result()).trace.events
        parallel.CHUNK_ROWS = (len(events.calls) + len(events.ranges) + len(events.gpu_ops)) // CHUNKS + 1
        expected = figures_and_charts(make_result())
    try:
        result = make_result()
        assert is_spread(analysed_trace_of(result).timeline.bounds), "the timeline is not on the workers"
        for alone, shared in zip(expected, figures_and_charts(result), strict=True):
            assert alone == shared, f"{alone} alone, but {shared} shared"
    except Exception:
        return traceback.format_exc()
    return None


def main():
    is_thorough = "--all-patterns" in sys.argv
    folders = [argument for argument in sys.argv[1:] if not argument.startswith("--")]
    # A small run must take all the paths that a large one takes.
    scratch_files.SPILL_FROM_BYTES = 2000
    scratch_files.BLOCK_BYTES = 1000
    remote_workers.LEND_FROM_ROWS = 100
    excerpts.BLOCK_ROWS = 2
    peers._LONGEST_NAP_S = 5e-4  # so little is computed that the test would mostly be naps
    timeline.LEAST_SHARED_EVENTS = 0
    with shared_over_ranks(wanted=True) as is_leader:
        if is_leader:
            cases = {pattern.__name__: simulated(pattern) for pattern in (ALL_PATTERNS if is_thorough else PATTERNS)}
            cases |= {folder: partial(merge, folder, cache=False) for folder in folders}
            print(json.dumps({name: outcome_of(make_result) for name, make_result in cases.items()}))


if __name__ == "__main__":
    main()
