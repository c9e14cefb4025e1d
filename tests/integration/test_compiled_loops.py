"""The loops that numba compiles for large runs."""

import json
import subprocess
import sys

import numba

from benchmarks import generated
from mpiprof import merge
from mpiprof.analysis.pipeline import analyse
from mpiprof.columnar import compiled, scratch_files
from mpiprof.trace.joining import merge_rank_traces
from mpiprof.workflows.compile_loops import compile_loops
from tests.helpers.paths import ROOT
from tests.simulation import patterns
from tests.simulation.cases import Case


def test_numba_does_not_start_colorama(mpiprof):
    """Where that is installed, it would write a colour code at exit, after the JSON."""
    (mpiprof.folder / "colorama.py").write_text("__version__ = '0.4.6'\ndef __getattr__(name): print(name)")
    mpiprof.env.pop("NUMBA_DISABLE_ERROR_MESSAGE_HIGHLIGHTING", None)
    script = "from mpiprof.columnar import compiled; compiled.expect_long_loops()"
    assert mpiprof.shell(sys.executable, "-c", script).stdout == ""


COUNT_COMPILATIONS = """
import json
from mpiprof.columnar import compiled
from tests.simulated_runs import result_of
from tests.simulation import patterns
from tests.simulation.cases import Case

loops = set()
compile_loop = compiled._compiled

def remember(loop):
    loops.add(loop)
    return compile_loop(loop)

compiled._compiled = remember
compiled.COMPILE_FROM_ROWS = 0
for pattern in (patterns.wildcard_gather, patterns.ON_GPU[0]):
    result_of(Case(pattern).processes())
print(json.dumps({loop.__name__: len(compile_loop(loop).stats.cache_misses) for loop in loops}))
"""


def test_a_second_process_takes_the_compiled_loops_from_the_cache():
    """The loops' NamedTuples are part of the cache's key. A miss would cost every large merge a compilation."""
    command = [sys.executable, "-c", COUNT_COMPILATIONS]
    subprocess.check_output(command, cwd=ROOT)
    compilations = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert {"_take_in_order", "_cut", "charge_waits", "_follow_back", "_move_nodes"} <= set(compilations)
    assert set(compilations.values()) == {0}


def test_compiling_ahead_covers_the_loops_of_real_runs(monkeypatch, recording, tmp_path):
    """numba compiles a loop anew for other types of arguments, and a merge would pause for that."""
    calls = set()

    def noting_types(loop):
        def call(*arguments):
            calls.add((loop.__name__, *map(numba.typeof, arguments)))
            return loop(*arguments)

        return call

    monkeypatch.setattr(compiled, "_compiled", noting_types)
    monkeypatch.setattr(compiled, "expect_long_loops", lambda: None)
    monkeypatch.setattr(compiled, "COMPILE_FROM_ROWS", compiled._COMPILE_FROM_ROWS_ONCE_LOADED)
    compile_loops()
    compiled_ahead = set(calls)

    calls.clear()
    monkeypatch.setattr(compiled, "COMPILE_FROM_ROWS", 0)
    monkeypatch.setattr(scratch_files, "SPILL_FROM_BYTES", 2000)
    monkeypatch.setattr(scratch_files, "BLOCK_BYTES", 1000)
    generated.generate(tmp_path, ranks=8, events=4000)
    for run in (tmp_path, recording("cpu-anysource"), recording("gpu-nccl-overlap")):
        merge(run, cache=False)
    assert calls <= compiled_ahead
    assert "_move_nodes" in {name for name, *_ in calls}


def test_compiled_loops_give_the_same_result(monkeypatch):
    cases = [Case(pattern, noise=1e6) for pattern in (patterns.wildcard_gather, *patterns.ON_GPU)]

    def analyse_all():
        return [analyse(merge_rank_traces(case.processes(), case.size)) for case in cases]

    interpreted = analyse_all()
    monkeypatch.setattr(compiled, "COMPILE_FROM_ROWS", 0)
    assert analyse_all() == interpreted
