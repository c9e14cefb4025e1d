"""What the reader makes of the events in torch.profiler's traces."""

import json

import pytest

import mpiprof as api
from mpiprof.trace.call_paths import Owner
from mpiprof.trace.events import GpuKind, Route
from tests.helpers.answers import operations, top_cause
from tests.helpers.exported_traces import read_perfetto
from tests.helpers.kineto_traces import AUTOGRAD, MAIN, TraceWriter, listed
from tests.helpers.packs import facts

NODE = "autograd::engine::evaluate_function: MmBackward0"
GLOO_THREAD = 102


def transfers(rank_trace):
    """Return the operation, the peer and the size of each transfer."""
    rows = rank_trace.events.transfers
    names = [rank_trace.events.names[name] for name in rows.operation]
    return list(zip(names, rows.peer.tolist(), rows.size.tolist(), strict=True))


def test_a_real_slow_data_loader_is_named(recording, tmp_path):
    folder = recording("kineto-loader")
    result = api.merge(folder)
    summary = result.to_dict()
    cause = top_cause(summary)
    assert cause["ranks"] == [2]
    assert "DataLoader" in cause["region"]
    assert 1.03 < cause["predicted_gain_s"] < 1.4  # 11 steps took 1.613 s, and 0.396 s without the fault
    assert (operations(summary)["ncclAllReduce"]["calls"], operations(summary)["ncclAllReduce"]["mean_bytes"]) == (
        44,
        4 * 104970,
    )
    assert facts(api.pack(folder, tmp_path / "run.mpiprof.zip")) == facts(folder)
    assert read_perfetto(result, tmp_path)


def test_the_backward_pass_is_one_range_inside_its_step(tmp_path):
    trace = TraceWriter()
    for step, at in enumerate((0, 1000)):
        trace.add("user_annotation", f"ProfilerStep#{step}", at, at + 1000)
        trace.add("cpu_op", "aten::mm", at + 10, at + 90)
        trace.add("cpu_op", NODE, at + 100, at + 200, AUTOGRAD)
        trace.add("user_annotation", "FSDP::pre_backward", at + 110, at + 120, AUTOGRAD)
        trace.launch("void gemm<float>(float*)", at + 150, at + 160, at + 170, AUTOGRAD)
        trace.add("cpu_op", NODE, at + 210, at + 300, AUTOGRAD)
        trace.add("user_annotation", "Optimizer.step#SGD.step", at + 400, at + 500)
    rank_trace = trace.read(tmp_path)
    assert listed(rank_trace, "ranges")[4:] == [
        ("ProfilerStep", 1000, 2000),
        ("backward", 1100, 1300),
        ("FSDP::pre_backward", 1110, 1120),
        ("Optimizer.step#SGD.step", 1400, 1500),
    ]
    assert {*rank_trace.events.ranges.thread, *rank_trace.events.gpu_ops.thread} == {MAIN}


def test_copies_and_waits_are_as_from_nsys(tmp_path):
    trace = TraceWriter(deviceProperties=[{"id": 0, "numSms": 132}])
    trace.launch("void gemm<float>(float*)", 0, 5, 9, arguments={"grid": [4, 2, 1]})
    trace.launch("Memcpy HtoD (Pageable -> Device)", 10, 15, 19, category="gpu_memcpy", arguments={"bytes": 64})
    trace.launch("Memcpy DtoH (Device -> Pinned)", 20, 25, 29, category="gpu_memcpy", arguments={"bytes": 4})
    trace.add("cuda_runtime", "cudaStreamSynchronize", 22, 30)
    trace.add("cuda_runtime", "cudaMalloc", 31, 32)
    rank_trace = trace.read(tmp_path)
    ops = rank_trace.events.gpu_ops
    assert listed(rank_trace, "gpu_ops") == [("gemm", 5, 9), ("memcpy", 15, 19), ("memcpy", 25, 29)]
    assert ops.kind.tolist() == [GpuKind.KERNEL, GpuKind.COPY, GpuKind.COPY]
    assert ops.route.tolist() == [Route.ON_DEVICE, Route.PAGEABLE, Route.PINNED]
    assert (ops.to_host.tolist(), ops.size.tolist(), ops.sms[0]) == ([False, False, True], [8, 64, 4], 132)
    assert (ops.start - ops.launch).tolist() == [5000] * 3
    assert listed(rank_trace, "cuda_waits") == [("cudaStreamSynchronize", 22, 30)]
    assert listed(rank_trace, "cuda_allocations") == [("cudaMalloc", 31, 32)]


def test_the_layout_of_pytorch_1_is_read(tmp_path):
    trace = TraceWriter()
    trace.add("Operator", "ProfilerStep#5", 0, 100, "100")
    trace.add("Operator", "nccl:all_to_all", 10, 20, "100", {"Input Dims": [[384]], "Input type": ["long"]})
    trace.add("Runtime", "cudaLaunchKernel", 12, 14, "100", {"correlation": 7})
    trace.add(
        "Kernel", "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWork*)", 30, 40, "stream 84", {"correlation": 7}
    )
    trace.events.append({"ph": "X", "name": "no category", "pid": "Spans", "tid": "PyTorch", "ts": 0, "dur": 1})
    rank_trace = trace.read(tmp_path)
    assert listed(rank_trace, "ranges") == [("ProfilerStep", 0, 100)]
    assert listed(rank_trace, "calls") == [("ncclAlltoAll", 30, 40)]


def test_python_calls_become_samples_with_owners(tmp_path):
    trace = TraceWriter()
    trace.add("user_annotation", "ProfilerStep#1", 10, 10_000)
    trace.add("python_function", "trace.py(50): <module>", 0, 10_000)
    trace.add("python_function", "torch/utils/data/dataloader.py(720): __next__", 1000, 9000)
    trace.add("python_function", "contextlib.py(78): inner", 1001, 8999)
    trace.add("python_function", "datasets/images.py(27): augment", 2000, 8000)
    trace.add("python_function", "<built-in function sleep>", 3000, 7000)
    events = trace.read(tmp_path).events
    asleep = events.samples[events.samples.blocked]
    assert (events.samples.duration.sum(), asleep.duration.sum()) == (10_000_000, 4_000_000)
    assert [
        (frame.function, frame.file, frame.line, frame.owner) for frame in events.call_paths.frames_of(asleep.path[0])
    ] == [
        ("<module>", "trace.py", None, Owner.PROGRAM),  # its line is only where the profiler was started
        ("__next__", "dataloader.py", 720, Owner.LIBRARY),
        ("inner", "contextlib.py", 78, Owner.SYSTEM),
        ("augment", "images.py", 27, Owner.PROGRAM),
        ("sleep", None, None, Owner.SYSTEM),
    ]


def test_gloos_waits_are_the_quiet_stretches_before_its_ends(tmp_path):
    trace = TraceWriter(size=2)
    trace.add("user_annotation", "ProfilerStep#1", 0, 20_000)
    shapes = {"Input Dims": [[10, 2]], "Input type": ["float"]}
    for queued, finished in ((0, 3000), (4000, 5000), (6000, 12_000), (13_000, 17_500)):
        trace.add("cpu_op", "c10d::allreduce_", queued, queued + 10)
        trace.add("user_annotation", "gloo:all_reduce", queued + 20, finished, GLOO_THREAD, shapes)
    trace.add("cpu_op", "aten::mm", 4020, 5900)  # hides the second
    trace.add("cpu_op", "aten::mm", 6020, 8000)  # hides a part of the third
    trace.add("cpu_op", "aten::mm", 17_000, 19_000)  # begins before gloo's thread has noted the end of the last
    rank_trace = trace.read(tmp_path)
    calls = listed(rank_trace, "calls")
    assert [calls[done] for done in rank_trace.events.transfers.done] == [
        ("gloo:all_reduce", 0, 3000),
        ("gloo:all_reduce", 4999, 5000),
        ("gloo:all_reduce", 8000, 12_000),
        ("gloo:all_reduce", 13_000, 17_000),
    ]
    assert transfers(rank_trace) == [("gloo:all_reduce", -1, 80)] * 4


def test_a_real_job_on_cpus_gets_its_function_and_its_groups(recording):
    result = api.merge(recording("kineto-gloo")).to_dict()
    cause = top_cause(result)
    assert cause["ranks"] == [2]
    assert '"augment"' in json.dumps(cause["code"])
    assert operations(result)["gloo:all_reduce"]["unmatched_s"] == 0
    assert any("by their times (0-1; 0-3; 2-3)" in warning for warning in result["warnings"])
    assert not any("mid-run" in warning for warning in result["warnings"])


@pytest.mark.parametrize("kernels", [0, 10])
def test_a_trace_whose_kernels_stop_is_not_called_balanced(tmp_path, kernels):
    for rank in range(2):
        trace = TraceWriter(rank, 2, host_name="n1")
        for step in range(40):
            trace.launch("gemm()", 1000 * step, 1000 * step + 10, 1000 * step + 980)
            trace.launch("ncclDevKernel_AllReduce_Sum()", 1000 * step + 5, 1000 * step + 981, 1000 * step + 990)
        kept = [event for event in trace.events if event["cat"] != "kernel" or event["ts"] < 1000 * kernels]
        trace.events = kept
        trace.write(tmp_path)
    result = api.merge(tmp_path).to_dict()
    assert result["verdict"] == "unknown"
    assert result["reason"].startswith("The trace of ranks 0-1 is incomplete.")


def test_a_capture_of_the_host_alone_cannot_judge_nccl(tmp_path):
    for rank in range(2):
        trace = TraceWriter(rank, 2, host_name="n1")
        for at in range(0, 20_000, 1000):
            trace.add("user_annotation", "nccl:all_reduce", at, at + 10)
            trace.add("cpu_op", "c10d::barrier", at + 900, at + 905)
            trace.add("user_annotation", "gloo:barrier", at + 906, at + 910, GLOO_THREAD)
        trace.write(tmp_path)
    assert "Add ProfilerActivity.CUDA" in api.merge(tmp_path).to_dict()["reason"]
