"""Recognise a dump, and load it as plain data."""

import io
import pickle
import re
from typing import NoReturn

import msgspec

from mpiprof.readers import UnreadableReport

MOST_BYTES = 256 << 20  # a dump of the usual 2,000 calls has about 1 MB

_USUAL_NAME = re.compile(r"((nccl|comm_lib)_trace_rank|_dump)_\d+")
_PICKLE_START = b"\x80"
_JSON_START = re.compile(rb'\s*\{\s*"(comm_lib_version|entries|nccl_comm_state|nccl_version|pg_config|version)"')
_OWN_KEY = re.compile(rb"pg_config|pg_status|profiling_name|collective_seq_id")


class Frame(msgspec.Struct):
    filename: str = ""
    line: int = 0


class Entry(msgspec.Struct):
    """One queued operation. The fields are PyTorch's."""

    profiling_name: str  # such as "nccl:all_reduce" or "nccl:send 0->1"
    process_group: tuple[str, str]  # its name and its description
    record_id: int = 0  # counts the rank's entries from 0
    pg_id: int = -1  # the group's number on this rank alone
    collective_seq_id: int = -1
    p2p_seq_id: int = -1
    seq_id: int = -1  # PyTorch 2.3 has this in place of those two
    state: str = "scheduled"
    retired: bool = False
    time_created_ns: int = 0
    time_discovered_completed_ns: int | None = None
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    frames: list[Frame] = []  # the innermost first


class GroupConfig(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = "[]"


class GroupStatus(msgspec.Struct):
    last_completed_collective: int = -1


class Dump(msgspec.Struct):
    """The parts of a dump that mpiprof uses."""

    version: str
    entries: list[Entry] = []
    pg_config: dict[str, GroupConfig] = {}  # by the group's name
    pg_status: dict[int, GroupStatus] = {}  # by pg_id
    mpiprof_asked_at_ns: int | None = None  # added by inrank/flight_recorder.py


class _PlainUnpickler(pickle.Unpickler):
    """Loads lists, dicts, strings and numbers. A pickle can run code only through a class or function that it names."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise UnreadableReport(f"it holds more than plain data ({module}.{name}), so it was not loaded")


def is_a_dump(name: str, head: bytes) -> bool:
    """Tell from a file's name or its first bytes whether it is meant to be a dump."""
    if _USUAL_NAME.fullmatch(name):
        return True
    has_form = head.startswith(_PICKLE_START) or _JSON_START.match(head) is not None
    return has_form and _OWN_KEY.search(head) is not None


def load_dump(content: bytes) -> Dump:
    """Return a file's content as a dump, or raise UnreadableReport."""
    if not content:
        raise UnreadableReport("it is empty")
    if len(content) > MOST_BYTES:
        raise UnreadableReport(f"it is larger than the limit of {MOST_BYTES >> 20} MiB for a flight-recorder dump")
    try:
        is_json = content.lstrip().startswith(b"{")
        data = msgspec.json.decode(content) if is_json else _PlainUnpickler(io.BytesIO(content)).load()
    except UnreadableReport:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UnreadableReport(f"it is damaged or cut short ({error})") from None
    try:
        return msgspec.convert(data, Dump, strict=False)  # the JSON has some numbers as strings
    except msgspec.ValidationError as error:
        raise UnreadableReport(f"it is no flight-recorder dump of PyTorch 2.3 or newer ({error})") from None
