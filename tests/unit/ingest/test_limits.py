"""Input beyond mpiprof's limits is refused."""

import pytest

from benchmarks import generated
from mpiprof import MpiprofError, merge
from mpiprof.ingest import limits
from mpiprof.trace import joining


def test_too_many_events_or_rows_are_refused(tmp_path, monkeypatch):
    generated.generate(tmp_path, ranks=4, events=2000)
    monkeypatch.setattr(joining, "MOST_EVENTS", 1000)
    with pytest.raises(MpiprofError, match="over 1,000 events"):
        merge(tmp_path, cache=False)
    monkeypatch.setattr("mpiprof.readers.nsys.export.MOST_ROWS", 100)
    with pytest.raises(MpiprofError, match="table NVTX_EVENTS has over 100 rows"):
        merge(tmp_path, cache=False)


def test_too_many_bytes_are_refused_before_any_is_read(tmp_path):
    for rank in range(6):
        with (tmp_path / f"r.{rank}.nsys-rep").open("wb") as sparse:
            sparse.truncate(10**11)
    with pytest.raises(MpiprofError, match="larger than 500 GB"):
        merge(tmp_path)


@pytest.mark.parametrize(
    ("limit", "allowed", "message"),
    [
        ("MOST_OPEN_RANGES", 4, "open at once"),
        ("MOST_NAMES", 20, "different names"),
        ("MOST_COMMUNICATORS", 9, "commun"),
    ],
)
def test_the_limits_on_nesting_names_and_communicators(recording, monkeypatch, limit, allowed, message):
    folder = recording("cpu-groups")
    monkeypatch.setattr(limits, limit, allowed)
    merge(folder)
    monkeypatch.setattr(limits, limit, 0 if limit == "MOST_NAMES" else 1)
    with pytest.raises(MpiprofError, match=message):
        merge(folder)
