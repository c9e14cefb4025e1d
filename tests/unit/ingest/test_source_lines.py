"""Source lines are read only from the files that ran, and reach a pack only on request."""

import os
import time

import pytest

import mpiprof as api
from mpiprof.ingest.loaded_run import LoadedRun
from mpiprof.ingest.source_lines import read_excerpts
from mpiprof.readers import events_file
from mpiprof.results.merged_run import ToolSections
from mpiprof.results.run import Ranks
from mpiprof.trace.call_paths import Frame
from mpiprof.workflows import pack as packing
from tests.helpers.packs import all_bytes
from tests.helpers.sampled_runs import sampled_ranks


def frame_in(path, line):
    return Frame("force", "app", path.name, line, folder=str(path.parent))


def lines_of(path, line, started_s=None):
    return [excerpt.lines for excerpt in read_excerpts([frame_in(path, line)], started_s or time.time())]


def test_lines_are_counted_as_a_compiler_counts_them(tmp_path):
    path = tmp_path / "solver.F90"
    path.write_bytes(b"\xef\xbb\xbfone\r\n\ftwo \xe9\r\nthree")
    assert lines_of(path, 2) == [["one", "\ftwo \N{REPLACEMENT CHARACTER}", "three"]]
    assert lines_of(path, 4) == [[]]
    assert lines_of(path, 2, started_s=time.time() - 60) == [[]]


def test_only_source_files_are_read(tmp_path):
    (tmp_path / "notes").write_text("private\n")
    (tmp_path / "link.c").symlink_to(tmp_path / "notes")
    os.mkfifo(tmp_path / "pipe.c")
    for name in ("notes", "link.c", "pipe.c", "absent.c"):
        assert lines_of(tmp_path / name, 1) == []


@pytest.mark.parametrize("source", [False, True])
def test_a_pack_holds_source_only_on_request_and_never_its_folder(tmp_path, monkeypatch, source):
    path = tmp_path / "private-folder/solver.c"
    path.parent.mkdir()
    path.write_text("".join(f"secret_{number}();\n" for number in range(1, 31)))
    rank_traces = sampled_ranks(2, lambda rank: [((frame_in(path, 12),), 9 if rank else 3)])
    assert b"private-folder" in events_file.encode(rank_traces[0], for_cache=True)
    run = LoadedRun(
        name="run",
        folder=str(tmp_path / "run"),
        started_s=time.time(),
        ranks=Ranks(expected=2, found=[0, 1], missing=[], unreadable=[]),
        rank_traces=rank_traces,
        doubt=None,
        tools=ToolSections(),
        warnings=[],
    )
    monkeypatch.setattr(packing, "load_run", lambda *_: run)
    pack = api.pack(tmp_path, tmp_path / "run.mpiprof.zip", source=source)
    assert b"private-folder" not in all_bytes(pack)
    assert b"secret_30" not in all_bytes(pack)
    assert (b"secret_12" in all_bytes(pack)) is source

    api.export(api.merge(pack), html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ('<mark data-line="12">secret_12();</mark>' in page) is source
    assert ("This pack does not hold the source of solver.c" in page) is not source
