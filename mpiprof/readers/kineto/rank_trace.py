"""Turn one file into the trace of its rank."""

import re
from dataclasses import replace
from pathlib import Path

from mpiprof.columnar.arrays import distinct, shifted
from mpiprof.readers import UnreadableReport
from mpiprof.readers.kineto.cuda import gpu_rows, read_cuda
from mpiprof.readers.kineto.gloo import read_gloo
from mpiprof.readers.kineto.groups import Groups
from mpiprof.readers.kineto.host import find_main_thread, program_ranges, with_annotations_apart, with_autograd_on
from mpiprof.readers.kineto.nccl import read_nccl
from mpiprof.readers.kineto.python_calls import python_samples
from mpiprof.readers.kineto.rows import Category, TraceRows, read_rows
from mpiprof.trace.call_paths import CallPaths
from mpiprof.trace.communicators import UNNAMED_NCCL, is_unnamed
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import Calls, Events, Names, RankTrace, Transfers
from mpiprof.trace.sampling import Sampling

COVERAGE = Coverage(
    # torch.distributed has no probes, and every one of its operations is recorded.
    sees_probes=True,
    sees_failed_polls=True,
    sees_all_waits=True,
    advice_if_no_calls=(
        "torch.profiler shows NCCL only with ProfilerActivity.CUDA among its activities, and gloo only with "
        "ProfilerActivity.CPU. It does not show MPI."
    ),
)
_NO_KERNELS = (
    "It has NCCL's calls, but not the kernels in which they wait. Add ProfilerActivity.CUDA to the activities."
)
# tensorboard_trace_handler names a file after the host, the pid and the time.
_HANDLERS_FILE_NAME = re.compile(r"(?P<host>.+)_(?P<pid>\d+)\.\d+\.pt\.trace\.json")


def read_rank_trace(path: Path) -> RankTrace:
    """Read a trace of torch.profiler's, or raise UnreadableReport."""
    trace = with_annotations_apart(read_rows(path))
    if not any(len(rows) for category, rows in trace.tables.items() if category is not Category.CAPTURE):
        raise UnreadableReport("it holds no events of PyTorch's. The profiler's schedule may have had no active step")
    main_thread = find_main_thread(trace)
    trace = with_autograd_on(main_thread, trace)
    info = trace.document.distributed
    host = _host(trace, path)

    names = Names()
    paths = CallPaths()
    groups = Groups(info)
    on_gpu = gpu_rows(trace)
    cuda = read_cuda(trace, on_gpu, host, names)
    gloo = read_gloo(trace, main_thread, groups, names)
    nccl_calls, nccl_transfers = read_nccl(trace, on_gpu, cuda.ops, groups, names)
    nccl_call = shifted(nccl_transfers.posted, len(gloo.calls))
    events = Events(
        names=names,
        calls=Calls.concat([gloo.calls, nccl_calls]),
        transfers=Transfers.concat([gloo.transfers, nccl_transfers.but(posted=nccl_call, done=nccl_call)]),
        ranges=program_ranges(trace, main_thread, names),
        gpu_ops=cuda.ops,
        cuda_waits=cuda.waits,
        cuda_allocations=cuda.allocations,
        samples=python_samples(trace, main_thread, paths, names),
        call_paths=paths,
    )
    lost_data = _NO_KERNELS if len(cuda.ops) == 0 and _calls_nccl(trace) else cuda.lost_data
    base_ns = trace.document.base_time_ns
    tables = [rows for rows in trace.tables.values() if len(rows)]
    first_time = min(int(rows.start[0]) for rows in tables)
    last_time = max(int(rows.end.max()) for rows in tables)
    return RankTrace(
        file=path.name,
        host=host,
        events=events.with_times(lambda _, times: times + base_ns),
        comms=tuple(groups.memberships),
        rank=info.rank,
        world_size=info.world_size,
        session=(base_ns + first_time, base_ns + last_time),
        notes=gloo.notes,
        coverage=replace(COVERAGE, why_no_groups=_why_no_groups(groups, events.transfers), lost_data=lost_data),
        pid=trace.pid,
        sampling=Sampling.SAMPLED if len(events.samples) else Sampling.NOT_ASKED,
    )


def _calls_nccl(trace: TraceRows) -> bool:
    return bool(trace.named(trace.tables[Category.ANNOTATION], lambda name: name.startswith("nccl:")).any())


def _why_no_groups(groups: Groups, transfers: Transfers) -> str:
    keys = [groups.memberships[comm].key for comm in distinct(transfers.comm).tolist()]
    if UNNAMED_NCCL in keys:
        return "Older versions of PyTorch do not record a kernel's process group, and none does inside a CUDA graph."
    if any(map(is_unnamed, keys)):
        return "PyTorch does not record the process group of gloo's operations."
    return ""


def _host(trace: TraceRows, path: Path) -> str:
    """Return the name of the rank's host. If nothing gives it, the rank counts as alone on a host and its clock."""
    if trace.document.host:
        return trace.document.host
    file_name = _HANDLERS_FILE_NAME.match(path.name)
    if file_name and int(file_name["pid"]) == trace.pid:
        return file_name["host"]
    rank = trace.document.distributed.rank
    return f"host of {path.name}" if rank is None else f"host of rank {rank}"
