"""Make the kernels and copies of a trace, and the CUDA calls in which the host can wait for them."""

import re

import numpy as np

from mpiprof.columnar.arrays import distinct, find, for_each_value, pick
from mpiprof.readers.cuda_calls import CudaEvents, cuda_events, stream_number
from mpiprof.readers.kineto.rows import Category, Rows, TraceRows
from mpiprof.trace.events import GpuKind, GpuOps, Names, Route, Spans
from mpiprof.trace.kernel_names import is_nccl_kernel, shown_name

# A copy is named like "Memcpy HtoD (Pageable -> Device)". The first pattern that fits gives its route.
_ROUTES = {
    Route.PAGEABLE: re.compile(r"Memcpy (Hto|.toH).*Pageable"),
    Route.PINNED: re.compile(r"Memcpy (Hto|.toH)"),
    Route.PEER: re.compile(r"Memcpy PtoP"),
}
_TO_HOST = re.compile(r"Memcpy [DA]toH")


def gpu_rows(trace: TraceRows) -> Rows:
    """Return the kernels and the copies in the order of their starts, which is the order of `GpuOps`."""
    rows = Rows.concat([trace.tables[Category.KERNEL], trace.tables[Category.COPY]])
    return rows[np.argsort(rows.start, kind="stable")]


def read_cuda(trace: TraceRows, rows: Rows, host: str, names: Names) -> CudaEvents:
    """Return the rank's CUDA events. `rows` are its `gpu_rows`."""
    texts = trace.texts
    api_calls = trace.tables[Category.CUDA_CALL]
    launcher = np.where(rows.correlation >= 0, find(api_calls.correlation, rows.correlation), -1)
    copy_names = set(distinct(trace.tables[Category.COPY].name).tolist())
    name = for_each_value(rows.name, lambda text: names.add(_operation_name(texts[text], text in copy_names)))
    multiprocessors = {device.id: device.multiprocessors for device in trace.document.devices}
    ops = GpuOps.of(
        thread=pick(api_calls.thread, launcher),
        start=rows.start,
        end=rows.end,
        name=name,
        kind=names.map(_kind, np.int8)[name],
        device=for_each_value(rows.device, lambda device: _device_name(trace, host, device, names)),
        stream=stream_number(rows.context, rows.stream),
        launch=np.where(launcher >= 0, np.minimum(pick(api_calls.start, launcher), rows.start), rows.start),
        size=rows.size,
        route=for_each_value(rows.name, lambda text: _route(texts[text])),
        to_host=trace.named(rows, _TO_HOST.match),
        sms=for_each_value(rows.device, lambda device: multiprocessors.get(device, -1)),
    )
    named_calls = api_calls.spans().but(name=for_each_value(api_calls.name, lambda text: names.add(texts[text])))
    return cuda_events(ops, named_calls, Spans.of(), names)


def _operation_name(text: str, is_copy: bool) -> str:
    """Name an operation as the reader of nsys does, so that the two tools' runs can be compared."""
    if is_copy:
        return "memset" if text.startswith("Memset") else "memcpy"
    return shown_name(text)


def _kind(name: str) -> GpuKind:
    if name in ("memcpy", "memset"):
        return GpuKind.COPY
    return GpuKind.NCCL if is_nccl_kernel(name) else GpuKind.KERNEL


def _route(text: str) -> Route:
    return next((route for route, pattern in _ROUTES.items() if pattern.match(text)), Route.ON_DEVICE)


def _device_name(trace: TraceRows, host: str, device: int, names: Names) -> int:
    """Return a name that stands for the GPU's UUID, which the trace lacks, or -1.

    A rank that sees only one GPU calls it number 0, whether it has that GPU to itself or not.
    """
    if len(trace.document.devices) < 2 or device < 0:
        return -1
    return names.add(f"GPU {device} of {host}")
