"""mpiprof's own OTF2 export, merged again."""

import pytest

import mpiprof as api
from tests.helpers.needs import in_soak
from tests.simulated_runs import result_of, with_communicators
from tests.simulation.cases import Case

RECORDINGS = ["cpu-sampled", "cpu-groups", "gpu-mpi-overlap", "gpu-nccl-delay"]
MORE_RECORDINGS = ["cpu-anysource", "cpu-python", "cpu-thread", "cpu-two-hosts", "gpu-host", "gpu-jacobi", "gpu-skew"]


def merged_again(result, folder):
    api.export(result, otf2=folder / "export")
    return api.merge(folder / "export", cache=False).to_dict()


def causes(result):
    keys = ("ranks", "region", "kernel", "code", "os_call", "pattern")
    return [([cause.get(key) for key in keys], round(cause["wait_caused_s"], 4)) for cause in result["causes"]]


@pytest.mark.parametrize("name", [*RECORDINGS, *map(in_soak, MORE_RECORDINGS)])
def test_the_export_of_a_real_run_merges_to_the_same_causes(recording, tmp_path, name):
    original = api.merge(recording(name))
    before = original.to_dict()
    after = merged_again(original, tmp_path)
    assert (after["verdict"], causes(after)) == (before["verdict"], causes(before))
    assert after["hotspots"] == before["hotspots"]
    assert after["efficiency"]["parallel"] == pytest.approx(before["efficiency"]["parallel"], rel=1e-3)


def test_a_rank_that_was_missing_stays_missing(tmp_path):
    processes = Case().processes()
    after = merged_again(result_of(processes[:1] + processes[2:], expected=4), tmp_path)
    assert (after["ranks"]["found"], after["ranks"]["missing"]) == ([0, 2, 3], [1])


def test_an_export_is_never_newer_than_its_run(recording, tmp_path):
    api.export(api.merge(recording("cpu-ring")), otf2=tmp_path / "export")
    assert api.merge([recording("cpu-ring"), tmp_path / "export"]).to_dict()["run"]["other_runs"] == ["export"]


def test_ten_thousand_communicators_are_exported(tmp_path):
    original = result_of([with_communicators(process, 10_000) for process in Case().processes()])
    assert merged_again(original, tmp_path)["verdict"] == original.verdict
