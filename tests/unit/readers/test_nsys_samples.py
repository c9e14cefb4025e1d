"""nsys's samples, in real exports."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import mpiprof as api
from mpiprof.readers.nsys.host import sampling_period
from mpiprof.trace.call_paths import Owner
from mpiprof.trace.sampling import ModuleSymbols, Sampling
from tests.helpers.packs import all_bytes
from tests.helpers.paths import ROOT
from tests.helpers.samples import line_of, places, samples_in, seconds, trace_of, usual_path


@pytest.mark.parametrize("off_the_core", [0, 0.6, 0.85])
def test_a_sample_stands_for_the_same_time_however_much_its_rank_waits(off_the_core):
    random = np.random.default_rng(1)
    period_ns = 2e6
    steps = random.normal(period_ns, 2e3, (2, 300))  # two threads, with 300 samples each
    steps[random.random(steps.shape) < off_the_core] += 9e6
    times = steps.cumsum(axis=1).ravel()
    assert sampling_period(times, thread=np.repeat([7, 8], 300)) == pytest.approx(period_ns, rel=0.01)


def edit(export, script):
    with closing(sqlite3.connect(export)) as database:
        database.executescript(script)


@pytest.mark.parametrize("name", ["cpu-sampled", "cpu-python"])
def test_the_main_threads_samples_and_time_off_the_core_add_up_to_its_time(recording, name):
    events = trace_of(recording(name)).events
    main_thread = events.calls.thread[0]
    samples, off_core = (table[table.thread == main_thread] for table in (events.samples, events.off_core))
    lifetime_s = (samples.end.max() - samples.start.min()) / 1e9
    assert seconds(samples) + seconds(off_core) == pytest.approx(lifetime_s, rel=0.02)


def test_a_report_made_by_hand_names_functions_without_its_binary(recording):
    trace = trace_of(recording("cpu-sampled"))
    assert trace.modules == {"sampled": ModuleSymbols.ABSENT}
    assert [(rank.sampling, rank.has_scheduling) for rank in trace.ranks] == [(Sampling.SAMPLED, True)] * 2
    assert seconds(samples_in(trace, "update", 1)) / seconds(samples_in(trace, "update")) == pytest.approx(3, rel=0.15)

    asleep = samples_in(trace, "wait_for_input")
    assert asleep.blocked.all() and seconds(asleep) == pytest.approx(0.2, rel=0.05)
    assert [frame.function for frame in usual_path(trace, asleep)] == ["main", "wait_for_input", "usleep"]
    # Only one sample in four has a backtrace, and yet all of the polling is below the call.
    polling = samples_in(trace, "sched_yield")
    assert all(len(trace.events.call_paths.frames_of(path)) > 1 for path in polling.path)
    assert usual_path(trace, polling)[1].function == "MPI_Barrier"
    assert not any(frame.function.startswith(("[", "0x")) for frame in trace.events.call_paths.frames if frame.function)


def test_python_samples_have_lines_and_the_native_calls_below_them(recording):
    trace = trace_of(recording("cpu-python"))
    computing = usual_path(trace, samples_in(trace, "load_chunk"))
    assert places(computing)[1:] == [("load_chunk", line_of("sampled.py", "the Python line"))]

    _, line, *native = usual_path(trace, samples_in(trace, "compress"))
    assert (line.file, line.line) == ("sampled.py", line_of("sampled.py", "the native line"))
    assert ("deflate", Owner.LIBRARY) in [(frame.function, frame.owner) for frame in native]

    asleep = samples_in(trace, "wait_for_input")
    assert seconds(asleep[asleep.blocked]) == pytest.approx(0.3, rel=0.1)
    assert len(samples_in(trace, "_PyEval_EvalFrameDefault")) == 0


NO_SAMPLES = "DROP TABLE COMPOSITE_EVENTS; UPDATE NVTX_EVENTS SET jsonText = NULL;"
ASKED = """CREATE TABLE META_DATA_CAPTURE (name, value);
    INSERT INTO META_DATA_CAPTURE VALUES ('LINUX_PERF_OPTIONS:COLLECT_IP_BACKTRACE_SAMPLES', 'true');"""
PARANOID = "UPDATE TARGET_INFO_SYSTEM_ENV SET name = 'LinuxParanoidLevel', value = '4' WHERE name = 'CpuCores';"


@pytest.mark.parametrize(
    ("script", "sampling"),
    [
        ("UPDATE NVTX_EVENTS SET jsonText = NULL", Sampling.NO_PYTHON_FRAMES),
        (NO_SAMPLES, Sampling.NOT_ASKED),
        (NO_SAMPLES + ASKED, Sampling.NONE_RECORDED),
        (NO_SAMPLES + ASKED + "DROP TABLE SCHED_EVENTS", Sampling.NOT_ALLOWED),
        (NO_SAMPLES + PARANOID, Sampling.NOT_ALLOWED),
    ],
)
def test_a_rank_says_why_it_has_no_samples(recording, script, sampling):
    folder = recording("cpu-python")
    edit(folder / "sampled.0.sqlite", script)
    assert trace_of(folder).ranks[0].sampling is sampling


def test_events_that_nsys_lost_are_a_warning(recording):
    folder = recording("cpu-sampled")
    text = "Error when processing events: Source ID=\n[QuadDCommon::tag_message*] = Cannot find string\n"
    edit(folder / "sampled.1.sqlite", f"CREATE TABLE DIAGNOSTIC_EVENT AS SELECT '{text}' AS text")
    (warning,) = trace_of(folder).warnings
    assert warning.startswith('Rank 1: nsys failed to process some of its events ("Cannot find string")')
    assert "--nvtx-domain-exclude=TSL" in warning


@pytest.mark.parametrize("name", ["cpu-sampled", "cpu-python"])
def test_the_cache_and_a_pack_keep_the_call_paths_and_a_pack_has_no_folder(recording, tmp_path, name):
    folder = recording(name)
    first = trace_of(folder)
    pack = api.pack(folder, tmp_path / "run.zip")
    for again in (trace_of(folder), trace_of(pack)):
        assert again.events.call_paths.frames == first.events.call_paths.frames
        assert (again.events.samples.path == first.events.samples.path).all()
        assert (again.ranks, again.modules) == (first.ranks, first.modules)
    assert b"/absent" not in all_bytes(pack)


def test_the_samples_of_an_old_pack_become_paths_of_one_frame():
    trace = trace_of(ROOT / "tests/fixtures/pack-1-samples.mpiprof.zip")
    assert places(usual_path(trace, trace.events.samples)) == [("update", None)]
    assert trace.ranks[0].sampling is Sampling.SAMPLED
