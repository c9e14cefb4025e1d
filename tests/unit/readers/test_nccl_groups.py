"""NCCL's communicators in real traces of programs/nccl_groups.py, whole and edited to be those of other versions.

In `split`, ranks 0-1 and 2-3 reduce in rows. Ranks 2 and 3 then broadcast to ranks 0 and 1, in columns. Rank 3 is late.
"""

import json
import sqlite3
from contextlib import closing

import pytest

from mpiprof import merge, pack
from mpiprof.readers.interface import ReadContext
from mpiprof.readers.nsys.reader import NsysReader
from mpiprof.trace import operations as operation_names
from tests.helpers.answers import operations, ranks, top_cause
from tests.helpers.exports import edit
from tests.helpers.packs import facts

COMM_ID = "NCCL communicator ID"


@pytest.fixture
def groups(recording):
    return recording("gpu-groups")


def edit_payloads(folder, change):
    """Replace the payload of each of NCCL's calls by change(rank, the call's name, its payload or {})."""
    query = "SELECT e.rowid, value, jsonText FROM NVTX_EVENTS e JOIN StringIds ON id = textId WHERE value LIKE 'nccl%'"
    for rank, path in enumerate(sorted(folder.iterdir())):
        with closing(sqlite3.connect(path)) as database, database:
            for row, name, text in database.execute(f"{query} ORDER BY start").fetchall():
                payload = change(rank, name, json.loads(text or "{}"))
                new_text = json.dumps(payload) if payload else None
                database.execute("UPDATE NVTX_EVENTS SET jsonText = ? WHERE rowid = ?", (new_text, row))


def waits(folder):
    """Return how long the ranks wait in each operation and in each way."""
    result = merge(folder, cache=False).to_dict()
    return {row["name"]: row["wait_s"] for row in result["operations"] + result["wait_states"]}


def test_groups_that_were_made_before_the_capture(groups):
    whole = waits(groups / "split")
    assert whole["ncclBroadcast"] > 0.6  # rank 3 is 60 ms late in each of 10 steps
    edit_payloads(groups / "split", lambda rank, name, payload: {} if name.startswith("ncclComm") else payload)
    assert waits(groups / "split") == whole


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_split_gives_its_parents_size_and_rank(groups, is_reversed, tmp_path):
    folder = groups / "split"
    whole = waits(folder)

    def destruction_as_split(rank, name, payload):
        if name == "ncclCommDestroy" and payload["No. of ranks"] == 2:
            key = -rank if is_reversed else 0
            return payload | {"No. of ranks": 4, "Rank": rank, "Color": 5, "Key": key}
        if name == "ncclBroadcast" and is_reversed:
            return payload | {"Root": 0}
        return payload

    edit_payloads(folder, destruction_as_split)
    assert waits(folder) == whole
    assert facts(pack(folder, tmp_path / "split.mpiprof.zip")) == facts(folder)


@pytest.mark.parametrize(
    ("keeps_sizes", "cause"), [(True, "NCCL before 2.25 does not say"), (False, "export the .nsys-rep again")]
)
def test_without_ids_the_times_give_the_groups(groups, keeps_sizes, cause):
    folder = groups / "split"
    edit_payloads(
        folder, lambda rank, name, payload: {k: v for k, v in payload.items() if keeps_sizes and k != COMM_ID}
    )
    result = merge(folder).to_dict()
    assert top_cause(result)["ranks"] == [3]
    assert any(cause in warning for warning in result["warnings"])
    assert not any("different runs" in warning for warning in result["warnings"])


def test_an_export_without_payloads_is_made_again_from_its_report(groups):
    folder = groups / "split"
    reader = NsysReader()
    forms = [reader.recognise(folder / name) for name in ("groups.0.sqlite", "groups.0.nsys-rep")]
    assert "NCCL" not in reader.doubt(forms[0], forms, ReadContext()).why
    edit_payloads(folder, lambda rank, name, payload: {})
    assert "lacks the details of NCCL's calls" in reader.doubt(forms[0], forms, ReadContext()).why
    assert reader.doubt(forms[0], forms[:1], ReadContext()) is None


def test_a_graphs_kernels_are_described_by_its_capture(groups):
    folder = groups / "graph-node"
    result = merge(folder).to_dict()
    gathers = operations(result)["ncclAllGather"]
    assert top_cause(result)["ranks"] == [3]
    assert (gathers["bytes"], gathers["unmatched_s"]) == (4096 * gathers["calls"], 0)
    assert not any("name no communicator" in warning for warning in result["warnings"])

    # Without the capture, each node's group is found by its times.
    described = waits(folder)
    for path in folder.iterdir():
        edit(path, "DROP TABLE CUDA_GRAPH_NODE_EVENTS")
    assert waits(folder) == pytest.approx(described, rel=0.1)


def test_graphs_that_hide_nccl_give_no_verdict(groups):
    result = merge(groups / "graph-whole").to_dict()
    assert result["verdict"] == "unknown"
    assert "--cuda-graph-trace=node" in result["reason"]


@pytest.mark.parametrize("name", ["kineto-split", "kineto-pipeline", "kineto-every"])
def test_pytorchs_records_leave_nothing_unmatched(groups, name):
    result = merge(groups / name).to_dict()
    assert (top_cause(result)["ranks"], top_cause(result)["region"]) == ([3], "prepare")
    assert [row["name"] for row in result["operations"] if row["unmatched_s"]] == []
    # Each tensor, and each rank's block of a larger one, has 1024 floats. A barrier has no size.
    assert {row["mean_bytes"] for row in result["operations"]} - {None} == {4096}


def test_gather_and_scatter_count_all_blocks_but_the_roots(groups):
    rows = operations(merge(groups / "kineto-every").to_dict())
    for name, blocks in (("ncclGather", 3), ("ncclScatter", 3), ("ncclAllGather", 3), ("ncclReduce", 1)):
        most_gb_per_s = blocks * rows[name]["bytes"] / rows[name]["transfer_s"] / 1e9
        # Calls that only wait have no bandwidth.
        assert 0.7 * most_gb_per_s < rows[name]["bus_gb_per_s"] <= 1.001 * most_gb_per_s
    assert operation_names.bus_factor("MPI_Gather", 4) == 0.75


@pytest.mark.parametrize("tables", [["KERNEL"], ["KERNEL", "MEMCPY", "MEMSET", "RUNTIME"]])
def test_a_rank_without_its_kernels_is_named_and_not_counted(recording, tables):
    folder = recording("gpu-nccl-delay")
    edit(folder / "stencil.2.sqlite", "".join(f"DROP TABLE IF EXISTS CUPTI_ACTIVITY_KIND_{name};" for name in tables))
    result = merge(folder)
    assert ranks(result) == ([0, 1, 3], [2], ["stencil.2.sqlite"])
    assert any("rank 2 has no GPU kernels" in warning for warning in result.warnings)
    assert (result.causes[0].ranks, result.causes[0].predicted_gain_s) == ([1], None)


def test_a_rank_of_an_mpi_job_is_set_aside_only_if_it_opened_a_gpu(recording):
    folder = recording("gpu-jacobi")
    path = sorted(folder.iterdir())[1]
    for table in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME"):
        edit(path, f"DROP TABLE IF EXISTS CUPTI_ACTIVITY_KIND_{table}")
    result = merge(folder)
    assert (ranks(result)[1], result.causes[0].ranks) == ([1], [2])

    edit(path, "DROP TABLE TARGET_INFO_CUDA_DEVICE")
    result = merge(folder, cache=False)
    assert ranks(result)[1] == []
    assert any(warning.startswith("Rank 1: no GPU data") for warning in result.warnings)


def test_nsyss_own_errors_are_the_reason_where_kernels_are_lost(recording):
    folder = recording("gpu-nccl-no-mpi")
    messages = [(3, "CUDA injection failed, see /home/user/log.txt"), (2, "No NVTX events collected.")]
    rows = " UNION ".join(f"SELECT {severity} AS severity, '{text}' AS text" for severity, text in messages)
    for path in folder.iterdir():
        edit(path, "DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL; DROP TABLE DIAGNOSTIC_EVENT")
        edit(path, f"CREATE TABLE DIAGNOSTIC_EVENT AS {rows}")
    assert merge(folder).to_dict()["reason"] == (
        "The trace of ranks 0-3 is incomplete. It has calls that launch kernels, but no kernels. "
        'nsys reported "CUDA injection failed, see".'
    )
