"""Read what nsys records of a GPU only on request: its metrics, the memory in use, and page faults."""

import re

import numpy as np

from mpiprof.columnar.arrays import group_ids, group_max, group_min, group_sum
from mpiprof.readers.nsys.columns import Columns, rows_where
from mpiprof.readers.nsys.session import Session, process_of
from mpiprof.trace.events import Reading, Readings

# These are patterns, since the labels have changed a little over the versions.
_METRIC_LABELS = {
    Reading.SM_ACTIVE: r"SMs? Active",
    Reading.SM_ISSUE: r"SM Issue",
    Reading.TENSOR_ACTIVE: r"Tensor Active",
    Reading.WARPS_IN_FLIGHT: r"Compute Warps [iI]n Flight",
    Reading.DRAM_READ: r"DRAM Read \w+",
    Reading.DRAM_WRITE: r"DRAM Write \w+",
    Reading.PCIE_RX: r"PCIe RX \w+",
    Reading.PCIE_TX: r"PCIe TX \w+",
}
_MOST_READINGS = 10_000  # of each metric. nsys takes that many samples in a second
_GPU_MASK = 0xFF  # the lowest byte of a metric's typeId is the GPU's number
_DEVICE_MEMORY = (2, 3, 5)  # the values of memKind for plain, array and static memory
_ALLOCATION = 0  # as memoryOperationType


class GpuReadings:
    """The optional GPU tables of all processes."""

    def __init__(self, session: Session) -> None:
        self._export = session.export
        read = session.export.read
        self._memory = read(
            "CUDA_GPU_MEMORY_USAGE_EVENTS", "start globalPid deviceId bytes memKind memoryOperationType"
        )
        self._cpu_faults = read("CUDA_UM_CPU_PAGE_FAULT_EVENTS", "start globalPid")
        self._gpu_faults = read("CUDA_UM_GPU_PAGE_FAULT_EVENTS", "start end globalPid deviceId numberOfPageFaults")

    def of_process(self, process: int, with_metrics: bool) -> Readings:
        """Return a process's readings. The metrics are of all the node's GPUs, so only one process is to take them."""

        def of_this_process(rows: Columns) -> Columns:
            return rows_where(rows, process_of(rows["globalPid"]) == process)

        tables = (
            (self._memory, _memory_changes),
            (self._cpu_faults, _cpu_page_faults),
            (self._gpu_faults, _gpu_page_faults),
        )
        parts = [convert(of_this_process(rows)) for rows, convert in tables if len(rows["start"])]
        if with_metrics:
            parts += self._metrics()
        return Readings.concat(parts)

    def _metrics(self) -> list[Readings]:
        """Return a table for each GPU and each metric that we know."""
        labels = self._export.read("TARGET_INFO_GPU_METRICS", "typeId metricId", "metricName")
        if len(labels["typeId"]) == 0:
            return []
        samples = self._export.read("GPU_METRICS", "timestamp typeId metricId value")
        tables = []
        for type_id, metric_id, label in zip(labels["typeId"], labels["metricId"], labels["metricName"], strict=True):
            kind = _metric_with_label(label)
            if kind is not None:
                series = rows_where(samples, (samples["typeId"] == type_id) & (samples["metricId"] == metric_id))
                tables.append(_averaged(series).but(kind=kind, gpu=type_id & _GPU_MASK))
        return tables


def _metric_with_label(label: str) -> Reading | None:
    for kind, pattern in _METRIC_LABELS.items():
        if re.fullmatch(pattern + r"( \[Throughput %\])?", label):
            return kind
    return None


def _averaged(samples: Columns) -> Readings:
    """Average one metric's neighbouring samples into at most _MOST_READINGS rows, and turn percent into shares."""
    times = samples["timestamp"]
    samples_per_reading = len(times) // _MOST_READINGS + 1
    place_in_time = np.argsort(np.argsort(times))
    reading = group_ids(place_in_time // samples_per_reading)
    sample_counts = np.bincount(reading)
    readings = len(sample_counts)
    return Readings.of(
        start=group_min(reading, times, readings, times.max(initial=0)),
        end=group_max(reading, times, readings, times.min(initial=0)),
        value=group_sum(reading, samples["value"], readings) / np.maximum(sample_counts, 1) / 100,
    )


def _memory_changes(rows: Columns) -> Readings:
    rows = rows_where(rows, np.isin(rows["memKind"], _DEVICE_MEMORY))
    return Readings.of(
        start=rows["start"],
        end=rows["start"],
        kind=Reading.MEMORY_CHANGE,
        gpu=rows["deviceId"],
        value=np.where(rows["memoryOperationType"] == _ALLOCATION, rows["bytes"], -rows["bytes"]),
    )


def _cpu_page_faults(rows: Columns) -> Readings:
    return Readings.of(start=rows["start"], end=rows["start"], kind=Reading.CPU_FAULTS, value=1)


def _gpu_page_faults(rows: Columns) -> Readings:
    return Readings.of(
        start=rows["start"],
        end=np.maximum(rows["start"], rows["end"]),
        kind=Reading.GPU_FAULTS,
        value=np.maximum(rows["numberOfPageFaults"], 1),
    )
