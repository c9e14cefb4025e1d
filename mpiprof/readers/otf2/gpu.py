"""Read the kernels and copies on a rank's GPU streams."""

import numpy as np

from mpiprof.columnar.arrays import find, for_each_value, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.otf2.definitions import Writer
from mpiprof.readers.otf2.records import Records, location_of
from mpiprof.readers.otf2.regions import Regions
from mpiprof.readers.otf2.visits import Visits
from mpiprof.trace import otf2_extras
from mpiprof.trace.events import GpuKind, GpuOps, Names, Spans
from mpiprof.trace.kernel_names import is_nccl_kernel, shown_name


def read_gpu_ops(records: Records, regions: Regions, visits: Visits, api_calls: Spans, names: Names) -> GpuOps:
    """Return an operation for each of these visits, in their order, and then the copies."""
    if records.definitions.writer is Writer.MPIPROF:
        return _exported_ops(records, regions, visits, names)
    name = for_each_value(visits.region, lambda region: names.add(shown_name(regions[region].name)))
    kernels = GpuOps.of(
        start=visits.start,
        end=visits.end,
        name=name,
        kind=np.where(names.map(is_nccl_kernel)[name], GpuKind.NCCL, GpuKind.KERNEL),
        stream=location_of(visits.place),
    )
    launches = api_calls[names.map(lambda text: "LaunchKernel" in text)[api_calls.name]]
    copy_calls = api_calls[names.map(lambda text: "Memcpy" in text)[api_calls.name]]
    return GpuOps.concat([_with_launches(kernels, launches), _with_launches(_copies(records, names), copy_calls)])


def _copies(records: Records, names: Names) -> GpuOps:
    """Score-P records a copy as a one-sided transfer of the stream's: a put to the host, or a get from it."""
    completions = records.of("RmaOpCompleteBlocking")
    tables = []
    for kind in ("RmaGet", "RmaPut"):
        rows = records.of(kind)
        on_gpu = records.is_on_gpu(rows.place)
        place = rows.place[on_gpu]
        start = rows.time[on_gpu]
        completion = find(completions.place, place + 1)
        tables.append(
            GpuOps.of(
                start=start,
                end=np.maximum(pick(completions.time, completion), start),
                name=names.add("memcpy") if len(place) else -1,
                kind=GpuKind.COPY,
                stream=location_of(place),
                size=rows.size[on_gpu],
                to_host=kind == "RmaPut",
            )
        )
    return GpuOps.concat(tables)


def _with_launches(ops: GpuOps, launches: Spans) -> GpuOps:
    """Say when each operation was launched. The archive does not tie it to a call, so only their orders can."""
    if len(launches) != len(ops):
        return ops.but(thread=0, launch=ops.start)
    launches = launches[np.argsort(launches.start, kind="stable")]
    turn: Array = np.argsort(np.argsort(ops.start, kind="stable"))
    return ops.but(thread=launches.thread[turn], launch=np.minimum(launches.start[turn], ops.start))


def _exported_ops(records: Records, regions: Regions, visits: Visits, names: Names) -> GpuOps:
    devices = [location.facts.get("device") for location in records.process.locations]
    ops = GpuOps.of(
        start=visits.start,
        end=visits.end,
        name=for_each_value(visits.region, lambda region: names.add(regions[region].name)),
        device=np.array([names.add(device) if device else -1 for device in devices])[location_of(visits.place)],
    )
    columns = {name: records.attribute(name, visits.place, getattr(ops, name)) for name in otf2_extras.GPU_COLUMNS}
    return ops.but(**columns)
