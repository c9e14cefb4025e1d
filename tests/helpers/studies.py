"""What the tests of scaling studies share."""

import dataclasses
import io

from rich.console import Console

import mpiprof as api
from mpiprof.reports.text.scaling_text import print_scaling
from mpiprof.results.study import scaled_runs_of
from tests.helpers.sampled_runs import frame, sampled_ranks
from tests.simulated_runs import result_of

PERIOD_NS = 250_000


def run_of(size, work_ms, cores=None, **options):
    """Return the result of a sampled run. `work_ms(size, rank)` gives a step's milliseconds in each function."""

    def work_of(rank):
        return [((frame(name),), milliseconds) for name, milliseconds in work_ms(size, rank).items()]

    traces = sampled_ranks(size, work_of, period_ns=PERIOD_NS, **options)
    return result_of([dataclasses.replace(trace, cores=cores) for trace in traces])


def study_of(work_ms, sizes=(1, 2, 4, 8), weak=None, **options):
    return api.scaling([run_of(size, work_ms, **options) for size in sizes], weak=weak)


def amdahl(size, rank):
    """All ranks repeat a fifth of the work."""
    return {"solve": 32 / size, "setup": 8}


def printed(study):
    """Return the text that `scaling` prints, on one line."""
    console = Console(file=io.StringIO(), width=80)
    print_scaling(scaled_runs_of(study), console)
    text = console.file.getvalue()
    assert max(map(len, text.splitlines())) <= 80
    return " ".join(text.split())
