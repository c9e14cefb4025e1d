"""Finding and parsing torch.profiler's files, whole or damaged."""

import gzip
import json
import random

import pytest

from mpiprof import merge
from mpiprof.readers import UnreadableReport
from mpiprof.readers.kineto import stream
from mpiprof.readers.kineto.rank_trace import read_rank_trace
from mpiprof.readers.registry import recognise_report
from tests.helpers.answers import ranks
from tests.helpers.damage import damaged
from tests.helpers.kineto_traces import BASE_NS, TraceWriter, listed

STEPS = 40


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(stream, "PIECE_BYTES", 700)


def some_steps(rank=0, size=1, name="work"):
    trace = TraceWriter(rank, size, host_name="n1")
    for step in range(STEPS):
        trace.add("user_annotation", name, 100 * step, 100 * step + 50)
        trace.launch("fill(float*)", 100 * step + 1, 100 * step + 5, 100 * step + 9, arguments={"occupancy": 0.5})
    return trace


def read(content, folder):
    (folder / "trace.json").write_bytes(content)
    return read_rank_trace(folder / "trace.json")


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
        lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    ],
    ids=["gzip", "windows", "one line", "sorted keys", "events first"],
)
def test_every_spelling_of_a_trace_reads_alike(tmp_path, rewrite):
    plain = some_steps(rank=2, size=4).read(tmp_path)
    other = read(rewrite(some_steps(rank=2, size=4).text()), tmp_path)
    assert recognise_report(tmp_path / "trace.json")
    assert (other.rank, other.world_size, other.host) == (2, 4, "n1")
    assert listed(other, "ranges") == listed(plain, "ranges") == [("work", 100 * n, 100 * n + 50) for n in range(STEPS)]
    assert listed(other, "gpu_ops") == listed(plain, "gpu_ops")


def test_a_piece_is_never_cut_inside_an_event(tmp_path):
    name = 'looks like the end}, {"ph": "X"}, {'
    trace = some_steps(name=name)
    for event in trace.events[::7]:
        event["args"]["nested"] = [{"ph": 1}, {"ph": 2}]
    assert [row[0] for row in listed(trace.read(tmp_path), "ranges")] == [name] * STEPS


@pytest.mark.parametrize(
    ("right", "wrong", "name"),
    [
        (b'"work"', b'"{"device": "cpu"}(1): run"', '{"device": "cpu"}(1): run'),
        (b'"work"', rb'"torch\cuda\x.py"', r"torch\cuda\x.py"),
        (b'"work"', b'"a\x01b\xff"', "a?b\ufffd"),
        (b'"trace.json"', rb'"C:\Users\trace.json"', "work"),
        (b"0.5", b"inf", "work"),
        (b"0.5", b"N/A", "work"),
        (b"0.5", b"", "work"),
    ],
)
def test_kinetos_own_mistakes_are_mended(tmp_path, right, wrong, name):
    rank_trace = read(some_steps().text().encode().replace(right, wrong), tmp_path)
    assert [row[0] for row in listed(rank_trace, "ranges")] == [name] * STEPS
    assert len(rank_trace.events.gpu_ops) == STEPS


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_file_that_is_cut_anywhere_is_called_cut(tmp_path, compress):
    content = compress(some_steps().text().encode())
    for length in [*range(3, 200, 7), *range(200, len(content), 211), len(content) - 1]:
        with pytest.raises(UnreadableReport, match="cut short"):
            read(content[:length], tmp_path)


def test_the_other_ranks_are_merged_without_a_cut_file(tmp_path):
    paths = [some_steps(rank, 3).write(tmp_path) for rank in range(3)]
    paths[1].write_text(paths[1].read_text()[:5000])
    result = merge(tmp_path)
    assert ranks(result) == ([0, 2], [1], ["rank1.json"])
    assert any("Cannot use rank1.json: it is cut short" in warning for warning in result.warnings)


def test_damage_in_a_long_file_is_refused_before_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "MOST_UNPARSED_BYTES", 2000)
    with pytest.raises(UnreadableReport, match="not valid JSON"):
        read(some_steps().text().encode().replace(b'"dur"', b"dur", 1), tmp_path)


def test_random_damage_loses_at_most_that_file(tmp_path):
    some_steps(0, 2).write(tmp_path)
    content = some_steps(1, 2).text().encode()
    chance = random.Random(1)
    for _ in range(15):
        (tmp_path / "rank1.pt.trace.json").write_bytes(damaged(content, chance))
        assert ranks(merge(tmp_path, cache=False))[0]


def test_other_json_is_left_alone(tmp_path):
    for content in ('{"schemaVersion": 2, "layers": []}', '{"traceEvents": []}', "[]"):
        (tmp_path / "other.json").write_text(content)
        assert recognise_report(tmp_path / "other.json") is None
    with pytest.raises(UnreadableReport, match="no events of PyTorch's"):
        TraceWriter().read(tmp_path)


def test_times_keep_their_last_digit(tmp_path):
    new = TraceWriter()
    new.add("user_annotation", "work", 7658210561664.217, 7658210561665.217)
    assert new.read(tmp_path).events.ranges.start.tolist() == [BASE_NS + 7658210561664217]
    old = TraceWriter(baseTimeNanoseconds=0)
    old.add("user_annotation", "work", 1682725898236567, 1682725898236568)
    assert old.read(tmp_path).events.ranges.start.tolist() == [1682725898236567000]


def test_the_host_comes_from_the_handlers_file_name_only(tmp_path):
    trace = TraceWriter(rank=3, size=4)
    trace.add("user_annotation", "work", 0, 1)
    path = trace.write(tmp_path).rename(tmp_path / "gpu_node7_100.1798515237910152125.pt.trace.json")
    assert read_rank_trace(path).host == "gpu_node7"
    # With worker_name=f"rank_{rank}", the name has no host in it.
    assert read_rank_trace(path.rename(tmp_path / "rank_3.1798515237910152125.pt.trace.json")).host == "host of rank 3"
