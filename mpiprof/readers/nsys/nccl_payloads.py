"""Parse the JSON payloads of NCCL's API calls, which name the communicator, the peer and the size."""

import json
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from mpiprof.columnar.arrays import group_count, group_max
from mpiprof.readers.nsys.columns import Columns
from mpiprof.trace.communicators import UNNAMED_NCCL
from mpiprof.trace.events import Membership

_PARENT_ID = "Parent NCCL communicator ID"
_NO_COLOR = -1  # a rank that gives this to ncclCommSplit joins no group


@dataclass(frozen=True)
class Payload:
    """What the payload of an API call says."""

    comm: Hashable  # the key of its communicator
    peer: int  # or the root, or -1
    size: int  # bytes, or -1
    stated: tuple[Membership, ...]  # what it says about this rank's place in communicators


def parse_payloads(api_calls: Columns) -> dict[int, Payload]:
    """Parse each distinct payload once, and return them by their values in the column `jsonText_code`."""
    codes = api_calls["jsonText_code"]
    row_with_code = group_max(codes, np.arange(len(codes)), group_count(codes))
    return {int(code): _parse_payload(str(api_calls["jsonText"][row_with_code[code]])) for code in np.unique(codes)}


def _parse_payload(text: str) -> Payload:
    numbers = _integers_in_json(text)
    is_left_out = numbers.get("Color") == _NO_COLOR
    comm_id = None if is_left_out else numbers.get("NCCL communicator ID")
    return Payload(
        comm=_comm_key(comm_id),
        peer=numbers.get("Peer rank", numbers.get("Root", -1)),
        size=numbers.get("Message size [bytes]", -1),
        stated=_stated_memberships(numbers, comm_id),
    )


def _stated_memberships(numbers: dict[str, int], comm_id: int | None) -> tuple[Membership, ...]:
    """Return what a call that makes or destroys a communicator says.

    ncclCommSplit and ncclCommShrink give the id of the new communicator, but the size and the rank of its parent.
    """
    if "Rank" not in numbers or "No. of ranks" not in numbers:
        return ()
    rank = numbers["Rank"]
    size = numbers["No. of ranks"]
    if "num_exclude" in numbers:
        return (Membership(_comm_key(comm_id), None, size - numbers["num_exclude"], split_order=(0, rank)),)
    fields = {name.lower(): value for name, value in numbers.items()}  # older versions write "color" and "key"
    if "color" not in fields and _PARENT_ID not in numbers:
        return (Membership(_comm_key(comm_id), rank, size),)
    parent = Membership(_comm_key(numbers.get(_PARENT_ID)), rank, size)
    if fields.get("color") == _NO_COLOR:
        return (parent,)
    return parent, Membership(_comm_key(comm_id), None, None, split_order=(fields.get("key", 0), rank))


def _integers_in_json(text: str) -> dict[str, int]:
    """Return the integer fields of a JSON object, and none for any other text."""
    try:
        content = json.loads(text)
    except ValueError:
        return {}
    if not isinstance(content, dict):
        return {}
    return {key: value for key, value in content.items() if isinstance(value, int)}


def _comm_key(comm_id: int | None) -> Hashable:
    return UNNAMED_NCCL if comm_id is None else ("nccl", comm_id)


def communicators_of(payloads: list[Payload]) -> dict[Hashable, Membership]:
    """Return the communicators by their keys, the unnamed one first."""
    keys = [UNNAMED_NCCL, *(payload.comm for payload in payloads)]
    comms = {key: Membership(key, None, None) for key in keys}
    stated = [comm for payload in payloads for comm in payload.stated if comm.key != UNNAMED_NCCL]
    # ncclCommDestroy states the rank, which ncclCommSplit only implies.
    for comm in sorted(stated, key=lambda comm: comm.local_rank is not None):
        comms[comm.key] = comm
    return comms
