"""The ways to send a band's first and last rows into its neighbours' halos."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

from devices import Device
from mpi4py import MPI
from options import UsageError


class Exchange:
    name: str
    description: str
    on_host = True  # it knows nothing of streams, so the rows must be ready before it starts

    def __init__(self, comm: MPI.Comm, device: Device, nx: int, overlaps: bool = False) -> None:
        self.comm, self.device, self.nx, self.overlaps = comm, device, nx, overlaps
        self.stream = device.urgent if overlaps else device.stream
        above, below = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
        # This row goes to that rank, while this halo comes from that one.
        self.routes = ((1, above, -1, below), (-2, below, 0, above))

    def post(self, band: Any) -> None:
        """When overlapping: called after the sweep of the edge rows, and before that of the interior."""

    def swap(self, band: Any) -> None:
        """Fill the halos, or queue that on `stream`."""
        raise NotImplementedError

    def close(self) -> None:
        """Release what all ranks must release together."""


class Copy(Exchange):
    """One rank is its own neighbour, and needs no message."""

    name, description, on_host = "copy", "halos copied in place", False

    def swap(self, band: Any) -> None:
        for row, _, halo, _ in self.routes:
            self.device.copy(band[halo], band[row], self.stream)


class Mpi(Exchange):
    name = "mpi"

    def __init__(self, comm: MPI.Comm, device: Device, nx: int, overlaps: bool = False) -> None:
        super().__init__(comm, device, nx, overlaps)
        self.description = "CUDA-aware MPI" if device.is_gpu else "MPI"

    def swap(self, band: Any) -> None:
        for row, dest, halo, source in self.routes:
            self.comm.Sendrecv(self.message(band[row]), dest, 0, self.message(band[halo]), source, 0)

    def message(self, row: Any) -> Any:
        # mpi4py takes a CuPy array as it is, but asking it for its address then takes longer than the message.
        return (MPI.buffer.fromaddress(row.data.ptr, row.nbytes), MPI.FLOAT) if self.device.is_gpu else row


class NonblockingMpi(Exchange):
    """For NumPy. There the host sweeps the interior itself, so it cannot sit in MPI_Sendrecv meanwhile."""

    name, description = "mpi", "non-blocking MPI"

    def post(self, band: Any) -> None:
        self.requests = [self.comm.Irecv(band[halo], source, 0) for _, _, halo, source in self.routes]
        self.requests += [self.comm.Isend(band[row], dest, 0) for row, dest, _, _ in self.routes]

    def swap(self, band: Any) -> None:
        MPI.Request.Waitall(self.requests)


class Staged(Exchange):
    name, description = "staged", "halos staged through the host"

    def __init__(self, comm: MPI.Comm, device: Device, nx: int, overlaps: bool = False) -> None:
        super().__init__(comm, device, nx, overlaps)
        self.buffers = {row: device.host_row(nx) for row in (1, -2, 0, -1)}

    def swap(self, band: Any) -> None:
        for row, _, _, _ in self.routes:
            self.device.copy(self.buffers[row], band[row], self.stream)
        self.device.wait(self.stream)
        for row, dest, halo, source in self.routes:
            self.comm.Sendrecv(self.buffers[row], dest, 0, self.buffers[halo], source, 0)
            self.device.copy(band[halo], self.buffers[halo], self.stream)


class Nccl(Exchange):
    name, description, on_host = "nccl", "NCCL", False

    def __init__(self, comm: MPI.Comm, device: Device, nx: int, overlaps: bool = False) -> None:
        super().__init__(comm, device, nx, overlaps)
        places = comm.allgather(device.place)
        if len(set(places)) < comm.size:
            # NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
            os.environ["NCCL_HOSTID"] = f"jacobi-rank-{comm.rank}"
            if len({host for host, _ in places}) == 1:
                os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
                os.environ.setdefault("NCCL_IB_DISABLE", "1")
            self.description = "NCCL over the network (ranks share a GPU)"
        from cupy.cuda import nccl

        if not nccl.available:
            raise UsageError("CuPy finds no NCCL library. Load its module, or install nvidia-nccl-cu12 or -cu13")
        self.nccl = nccl
        identity = comm.bcast(nccl.get_unique_id() if comm.rank == 0 else None)
        self.ring = nccl.NcclCommunicator(comm.size, identity, comm.rank)

    def swap(self, band: Any) -> None:
        self.nccl.groupStart()
        for row, dest, halo, source in self.routes:
            self.ring.send(band[row].data.ptr, self.nx, self.nccl.NCCL_FLOAT32, dest, self.stream.ptr)
            self.ring.recv(band[halo].data.ptr, self.nx, self.nccl.NCCL_FLOAT32, source, self.stream.ptr)
        self.nccl.groupEnd()

    def close(self) -> None:
        self.ring.destroy()


def choose(wanted: str, comm: MPI.Comm, device: Device, nx: int) -> Exchange:
    overlaps = wanted.endswith("-overlap")
    if wanted.startswith("nccl"):
        return Nccl(comm, device, nx, overlaps)
    if wanted == "staged":
        return Staged(comm, device, nx)
    if wanted == "auto" and comm.size == 1:
        return Copy(comm, device, nx)
    if not device.is_gpu:
        return (NonblockingMpi if overlaps else Mpi)(comm, device, nx, overlaps)
    if mpi_is_cuda_aware():
        return Mpi(comm, device, nx, overlaps)
    if wanted == "mpi":
        raise UsageError("--exchange mpi needs a CUDA-aware MPI, and this one is not. Use --exchange staged")
    exchange = Staged(comm, device, nx, overlaps)
    exchange.description += " (MPI is not CUDA-aware)"
    return exchange


def mpi_is_cuda_aware() -> bool:
    """Ask the library, after MPI_Init. Passing a device pointer to one that is not would crash."""
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1" or os.environ.get("MV2_USE_CUDA") == "1":
        return True  # how Cray MPICH and MVAPICH2 are told
    for path in set(re.findall(r"/.*/libmpi(?:ch)?\.so[.\d]*", Path("/proc/self/maps").read_text())):
        query = getattr(ctypes.CDLL(path), "MPIX_Query_cuda_support", None)
        if query is not None:
            return bool(query())
    return False
