"""Which entries of the event cache are used, and which are kept."""

import os
import time

from mpiprof.ingest import event_cache
from mpiprof.readers.registry import recognise_report


def test_another_reader_does_not_use_an_entry(tmp_path, monkeypatch):
    (tmp_path / "r.nsys-rep").touch()
    report = recognise_report(tmp_path / "r.nsys-rep")
    cache = event_cache.Cache(tmp_path / "cache", in_run=False)
    cache.entry(report, converter="/one/nsys").write([])
    assert cache.entry(report, converter="/one/nsys").read() == []
    assert cache.entry(report, converter=None).read() == []
    assert cache.entry(report, converter="/other/nsys").read() is None
    monkeypatch.setattr(event_cache, "code_version", lambda _: "newer")
    assert cache.entry(report, converter="/one/nsys").read() is None


def test_the_users_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    ages = {"new.events": 0, "old.events": 100, "older.events": 200, "a.events-draft": 10, "b.events-draft": 10**5}
    for name, age in (ages | {"theirs.txt": 10**6}).items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (0, time.time() - age))
    monkeypatch.setattr(event_cache, "MOST_BYTES", 150)
    event_cache.Cache(tmp_path, in_run=False).tidy(used_since=time.time() - 50)
    assert sorted(os.listdir(tmp_path)) == ["a.events-draft", "new.events", "old.events", "theirs.txt"]
