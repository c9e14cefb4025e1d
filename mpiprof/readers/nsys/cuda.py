"""Read the kernels and copies, and the CUDA calls in which the host can wait for them."""

import numpy as np

from mpiprof.columnar.arrays import find, for_each_value, once_for_each, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.cuda_calls import CudaEvents, cuda_events, stream_number
from mpiprof.readers.nsys.columns import Columns, concat_rows, rows_where
from mpiprof.readers.nsys.graph_nodes import Origins, origins_of
from mpiprof.readers.nsys.session import Session, pid_of, process_of, spans
from mpiprof.trace.events import Calls, GpuKind, GpuOps, Route, Spans
from mpiprof.trace.kernel_names import function_name, is_generic, is_nccl_kernel

WHOLE_GRAPH = "CUDA graph"  # the name of a graph that is traced as one operation
_OP_COLUMNS = (
    "globalPid deviceId contextId streamId correlationId graphNodeId gridX gridY gridZ bytes copyKind srcKind dstKind"
)
# The tables whose rows have no names, with the name and the kind that we give them.
_UNNAMED_OPS = (
    ("CUPTI_ACTIVITY_KIND_MEMCPY", "memcpy", GpuKind.COPY),
    ("CUPTI_ACTIVITY_KIND_MEMSET", "memset", GpuKind.COPY),
    ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", WHOLE_GRAPH, GpuKind.KERNEL),
)

# CUPTI's values of copyKind.
_COPIES_FROM_HOST = (1, 3)
_COPIES_TO_HOST = (2, 4)
_PEER_COPY = 10
_MIGRATIONS = (11, 12, 13)
_PAGEABLE_MEMORY = 0  # as srcKind or dstKind


class Cuda:
    """The CUDA rows of all processes. `ops` holds the operations on the GPU, with their GpuKind as `kind`."""

    def __init__(self, session: Session) -> None:
        self._names = session.names
        self.ops = _read_ops(session)
        self._api_calls = session.read_events("CUPTI_ACTIVITY_KIND_RUNTIME", "nameId", "correlationId")
        self._nodes = session.read_events("CUDA_GRAPH_NODE_EVENTS", "nameId", "graphNodeId originalGraphNodeId")
        self._gpus = session.export.read("TARGET_INFO_GPU", "id smCount", "uuid")  # all that are visible
        self._devices = session.export.read("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId", "uuid")  # by process

    def of_process(self, process: int, mpi_calls: Calls) -> CudaEvents:
        """Return the process's operations, its calls that can wait for them, and its allocations."""
        if len(self.ops["start"]) == len(self._api_calls["start"]) == 0:
            return CudaEvents(GpuOps.of(), Spans.of(), Spans.of())
        api_calls = rows_where(self._api_calls, self._api_calls["process"] == process)
        ops = self._ops_of_process(process, api_calls)
        return cuda_events(ops, spans(api_calls), mpi_calls, self._names)

    def was_missed(self, process: int) -> bool:
        """Whether the process had opened a GPU, and yet has no calls into CUDA."""
        has_opened_gpu = (self._devices["pid"] == pid_of(process)).any()
        return bool(has_opened_gpu and not (self._api_calls["process"] == process).any())

    def origins(self, process: int, ops: GpuOps) -> Origins:
        """Return where the program asked for each of the operations that `of_process` gave."""
        launches = Origins(ops.thread, ops.launch)
        nodes = rows_where(self._nodes, self._nodes["process"] == process)
        if len(nodes["start"]) == 0:
            return launches
        return origins_of(launches, self._op_rows(process)["graphNodeId"], nodes)

    def _op_rows(self, process: int) -> Columns:
        ops = rows_where(self.ops, (self.ops["process"] == process) & ~self.ops["open"])
        return rows_where(ops, np.argsort(ops["start"], kind="stable"))

    def _ops_of_process(self, process: int, api_calls: Columns) -> GpuOps:
        ops = self._op_rows(process)
        launcher = find(api_calls["correlationId"], ops["correlationId"])
        launch_time = np.minimum(pick(api_calls["start"], launcher), ops["start"])
        return GpuOps.of(
            thread=pick(api_calls["thread"], launcher),
            start=ops["start"],
            end=ops["end"],
            name=ops["name"],
            kind=ops["kind"],
            device=for_each_value(ops["deviceId"], lambda device: self._uuid(process, device)),
            stream=stream_number(ops["contextId"], ops["streamId"]),
            launch=np.where(launcher >= 0, launch_time, ops["start"]),
            size=np.where(ops["gridX"] > 0, ops["gridX"] * ops["gridY"] * ops["gridZ"], ops["bytes"]),
            route=_routes(ops),
            to_host=np.isin(ops["copyKind"], _COPIES_TO_HOST),
            sms=for_each_value(ops["deviceId"], lambda device: self._multiprocessors(process, device)),
        )

    def _device_rows(self, process: int, device: int) -> Columns:
        """Return the rows that say which GPU a process means by a device number. Not every export has them."""
        devices = self._devices
        return rows_where(devices, (devices["pid"] == pid_of(process)) & (devices["cudaId"] == device))

    def _multiprocessors(self, process: int, device: int) -> int:
        """Return how many multiprocessors the device has. If it could be any of the GPUs, assume the smallest."""
        gpu_ids = self._device_rows(process, device)["gpuId"]
        counts = self._gpus["smCount"]
        if len(gpu_ids):
            counts = counts[np.isin(self._gpus["id"], gpu_ids)]
        return int(counts.min()) if len(counts) else -1

    def _uuid(self, process: int, device: int) -> int:
        """Return the device's UUID as a name, or -1.

        Under GPU binding every rank's device is number 0, so only the UUID tells the GPUs apart.
        """
        rows = self._device_rows(process, device)
        gpus = self._gpus
        uuids = [*rows["uuid"], *gpus["uuid"][np.isin(gpus["id"], rows["gpuId"])]]
        if len(gpus["uuid"]) == 1:
            uuids.append(gpus["uuid"][0])
        return next((self._names.add(uuid) for uuid in uuids if uuid), -1)


def _read_ops(session: Session) -> Columns:
    kernels = session.read_events("CUPTI_ACTIVITY_KIND_KERNEL", "shortName", f"{_OP_COLUMNS} demangledName")
    kernels["name"] = _telling_names(session, kernels["name"], kernels.pop("demangledName"))
    is_nccl = session.names.map(is_nccl_kernel)[kernels["name"]]
    kernels["kind"] = np.where(is_nccl, GpuKind.NCCL, GpuKind.KERNEL)
    tables = [kernels]
    for table, name, kind in _UNNAMED_OPS:
        rows = session.read_events(table, "shortName", _OP_COLUMNS)
        rows["name"] = np.full(len(rows["start"]), session.names.add(name))
        rows["kind"] = np.full(len(rows["start"]), kind)
        tables.append(rows)
    ops = concat_rows(*tables)
    ops["process"] = process_of(ops["globalPid"])  # these tables have no globalTid
    return ops


def _telling_names(session: Session, short_names: Array, signatures: Array) -> Array:
    """Return each kernel's short name, or its full name if the short one is as empty as "Kernel".

    `signatures` are the export's string ids of the demangled names.
    """
    rows = np.flatnonzero(session.names.map(is_generic)[short_names])
    if len(rows) == 0:
        return short_names

    def full_names_of(ids: Array) -> Array:
        return np.array([session.names.add(function_name(text)) if text else -1 for text in session.texts_of(ids)])

    full_names = once_for_each(signatures[rows], full_names_of)
    names = short_names.copy()
    names[rows] = np.where(full_names >= 0, full_names, short_names[rows])
    return names


def _routes(ops: Columns) -> Array:
    """Return each operation's Route."""
    copy_kind = ops["copyKind"]
    involves_host = np.isin(copy_kind, _COPIES_FROM_HOST + _COPIES_TO_HOST)
    is_pageable = (ops["srcKind"] == _PAGEABLE_MEMORY) | (ops["dstKind"] == _PAGEABLE_MEMORY)
    conditions = {  # the first that holds decides
        Route.PAGEABLE: involves_host & is_pageable,
        Route.PINNED: involves_host,
        Route.MIGRATION: np.isin(copy_kind, _MIGRATIONS),
        Route.PEER: copy_kind == _PEER_COPY,
    }
    return np.select(list(conditions.values()), list(conditions), Route.ON_DEVICE)
