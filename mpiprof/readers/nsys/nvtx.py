"""Read the NVTX ranges, and sort them by who made them: the program, MPI, NCCL or mpiprof."""

import re
from dataclasses import dataclass

import numpy as np

from mpiprof.columnar.arrays import for_each_value, group_count, group_min
from mpiprof.columnar.table import Array
from mpiprof.readers.nsys.columns import Columns, only_columns, rows_where
from mpiprof.readers.nsys.session import Session, process_of
from mpiprof.readers.samples import garbage_collection
from mpiprof.trace.events import Names

# The values of the column eventType.
_MARK = 34
_THREAD_NAME = 39
_PUSH_POP_RANGE = 59
_START_END_RANGE = 60
_DOMAIN_CREATED = 75

_RANGE_COLUMNS = ("start", "end", "process", "thread", "name", "open")
_MARK_COLUMNS = ("start", "process", "thread", "jsonText", "jsonText_code")
STEPS_RANGE = "mpiprof steps"  # from inrank/step_capture.py
_RANGES_OF_RANKS = (STEPS_RANGE, "mpiprof gloo")  # the second is from inrank/gloo_calls.py
_LIBRARY_DOMAIN = re.compile(
    r"MPI|NCCL|mpiprof|UCX|UCP|NVSHMEM|OpenSHMEM|CCCL|CUB|Thrust|cu(BLAS|DNN|FFT|SOLVER|SPARSE|File|TENSOR).*"
    r"|GIL Trace|Python.*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Nvtx:
    """The NVTX ranges of all processes."""

    program: Columns  # those in no library's domain
    of_ranks: Columns  # mpiprof's own in a PyTorch program, which only show the rank's process and thread
    mpi: Columns
    nccl: Columns
    probes: Columns  # mpiprof's marks around mpi4py's probes
    collections: Columns  # mpiprof's marks around Python's garbage collections
    payload_marks: Columns  # those with JSON, such as the stacks of --python-sampling
    rank_of_process: dict[int, int]  # from thread names such as "MPI Rank 3"


def read_nvtx(session: Session) -> Nvtx:
    """Read NVTX_EVENTS. The domain says who made a range, since a program may call its own range MPI_Allreduce."""
    names = session.names
    rows = session.read_events("NVTX_EVENTS", "textId", "eventType domainId", "text jsonText")
    # An event has either the id of a registered string, or a text of its own.
    own_name = _names_of_texts(rows.pop("text"), rows["text_code"], names)
    rows["name"] = np.where(rows["name"] >= 0, rows["name"], own_name)
    domain = _domain_names(rows)
    is_range = (rows["eventType"] == _PUSH_POP_RANGE) | (rows["eventType"] == _START_END_RANGE)

    def ranges_in(wanted_domain: str) -> Columns:
        return rows_where(rows, is_range & names.map(lambda name: name == wanted_domain).take(domain))

    is_payload_mark = (rows["eventType"] == _MARK) & (rows["jsonText_code"] > 0)
    is_library = names.map(lambda name: bool(_LIBRARY_DOMAIN.fullmatch(name)))
    is_collection = names.map(lambda name: name == garbage_collection.RANGE_NAME).take(rows["name"])
    is_ours = names.map(lambda name: name in _RANGES_OF_RANKS).take(rows["name"])
    is_programs = ~is_library.take(domain) & ~is_collection & ~is_ours
    return Nvtx(
        program=rows_where(only_columns(rows, _RANGE_COLUMNS), is_range & is_programs),
        of_ranks=rows_where(only_columns(rows, _RANGE_COLUMNS), is_range & is_ours),
        collections=rows_where(only_columns(rows, _RANGE_COLUMNS), is_range & is_collection),
        mpi=ranges_in("MPI"),
        nccl=ranges_in("NCCL"),
        probes=ranges_in("mpiprof"),
        payload_marks=rows_where(only_columns(rows, _MARK_COLUMNS), is_payload_mark),
        rank_of_process=_ranks_in_thread_names(session, rows),
    )


def _names_of_texts(texts: Array, codes: Array, names: Names) -> Array:
    """Add a column's texts to the names, and return each row's name.

    The texts are added in the order in which they first occur, so that all forms of an export give the same numbers.
    """
    rows = len(codes)
    first_row_of_code = group_min(codes, np.arange(rows), group_count(codes), empty=rows)
    name_of_code = np.full(len(first_row_of_code), -1, np.int32)
    for row in np.sort(first_row_of_code[first_row_of_code < rows]).tolist():
        name_of_code[codes[row]] = names.add(texts[row] or "unnamed range")
    return name_of_code.take(codes)


def _domain_names(rows: Columns) -> Array:
    """Return the name of each row's domain, or -1 for the default domain."""
    domain_key = rows["process"] << 16 | rows["domainId"] & 0xFFFF  # each process numbers its own domains
    creates_domain = rows["eventType"] == _DOMAIN_CREATED
    name_of_key = dict(zip(domain_key[creates_domain].tolist(), rows["name"][creates_domain].tolist(), strict=True))
    return for_each_value(domain_key, lambda key: name_of_key.get(key, -1), np.int64)


def _ranks_in_thread_names(session: Session, nvtx_rows: Columns) -> dict[int, int]:
    """Return the rank of each process that has a thread named like "MPI Rank 3". Old exports have no other record."""
    threads = session.export.read("ThreadNames", "nameId globalTid")
    names_a_thread = nvtx_rows["eventType"] == _THREAD_NAME
    thread_names = [
        *zip(process_of(threads["globalTid"]).tolist(), session.name_of(threads["nameId"]), strict=True),
        *zip(nvtx_rows["process"][names_a_thread].tolist(), nvtx_rows["name"][names_a_thread], strict=True),
    ]
    rank_of_process: dict[int, int] = {}
    for process, name in thread_names:
        if name >= 0 and (match := re.fullmatch(r"MPI Rank (\d{1,9})", session.names[name])):
            # Some versions name a thread "MPI Rank 0" in every process, so any other number says more.
            rank_of_process[process] = max(int(match[1]), rank_of_process.get(process, 0))
    return rank_of_process
