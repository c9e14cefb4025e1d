"""Turn a dump into a FlightRecord. The quirks of PyTorch's versions and of its back ends end here."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from mpiprof.readers.flight_recorder.dump_file import Dump, Entry, Frame, load_dump
from mpiprof.trace.flight_record import CallState, FlightRecord, GroupRecord, RecordedCall

_FINISHED_CALLS_KEPT = 16  # of each group: enough to compare with what a slower member has pending
_MESSAGE = re.compile(r"(send|recv)(?: (?P<own>\d+)(?:->|<-)(?P<peer>\d+))?")
_END_OF_BATCH = "coalesced"
_NO_DESCRIPTION = ("", "undefined")
_WORLD_NAME = "0"
# To these, all members must give the same amount of data.
_SAME_DATA = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")
_INSTALLED_CODE = re.compile(r"/(site|dist)-packages/|/lib/python[\d.]+t?/|/sitecustomize/")


def read_flight_record(content: bytes, rank: int) -> FlightRecord:
    """Read the content of a rank's dump. A dump does not hold its rank. Raises UnreadableReport."""
    dump = load_dump(content)
    groups = _groups(dump)
    states = _states(dump.entries)
    kept = _worth_keeping(dump.entries, states)
    calls = [_call(entry, state, rank, groups[_group_key(entry)]) for entry, state in kept]
    times = [entry.time_created_ns for entry in dump.entries]
    span_ns = (min(times), max(times)) if any(map(_is_marked_finished, dump.entries)) else None
    finishing_times = [entry.time_discovered_completed_ns or 0 for entry in dump.entries]
    return FlightRecord(
        rank=rank,
        groups=groups,
        calls=tuple(calls),
        span_ns=span_ns,
        last_active_ns=max([0, *times, *finishing_times]),
        goes_back_to_start=not dump.entries or dump.entries[0].record_id == 0,
        asked_at_ns=dump.mpiprof_asked_at_ns,
    )


def _groups(dump: Dump) -> dict[str, GroupRecord]:
    """Return the rank's groups. For gloo, PyTorch lists a single group without a name, so only the entries tell."""
    named = {name: (name, config.desc) for name, config in dump.pg_config.items() if name}
    named |= {_group_key(entry): entry.process_group for entry in dump.entries}
    last_finished = _last_finished(dump)
    return {
        key: GroupRecord(
            description=name if description in _NO_DESCRIPTION else description,
            is_world=name == _WORLD_NAME,
            members=_members(str(dump.pg_config[name].ranks)) if name in dump.pg_config else (),
            last_finished=last_finished.get(key),
        )
        for key, (name, description) in named.items()
    }


def _is_gloo(entry: Entry) -> bool:
    return entry.profiling_name.startswith("gloo:")


def _group_key(entry: Entry) -> str:
    """A group may have both gloo and NCCL. Each numbers its own calls, so they count as two groups."""
    name, _ = entry.process_group
    return f"gloo:{name}" if _is_gloo(entry) else name


@functools.lru_cache(256)  # every rank has the same long list for the world
def _members(ranks: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", ranks)))


def _last_finished(dump: Dump) -> dict[str, int]:
    """Return PyTorch's count of finished calls by the group's name, where its key in `pg_status` can be told."""
    name_of_id = {entry.pg_id: _group_key(entry) for entry in dump.entries}
    # Both ids and plain names count the groups in the order in which they were made.
    if len(dump.pg_config) == len(dump.pg_status) and all(name.isdecimal() for name in dump.pg_config):
        in_order = dict(zip(sorted(dump.pg_status), sorted(dump.pg_config, key=int), strict=True))
        if name_of_id.items() <= in_order.items():
            name_of_id = in_order
    return {
        name_of_id[number]: max(status.last_completed_collective, 0)
        for number, status in dump.pg_status.items()
        if number in name_of_id
    }


def _operation(entry: Entry) -> str:
    return entry.profiling_name.rpartition(":")[2]


def _is_message(entry: Entry) -> bool:
    return _MESSAGE.fullmatch(_operation(entry)) is not None


def _sequence(entry: Entry) -> int:
    return max(entry.p2p_seq_id if _is_message(entry) else entry.collective_seq_id, entry.seq_id)


def _is_marked_finished(entry: Entry) -> bool:
    # gloo never changes the state. NCCL also retires a call that has timed out.
    return entry.retired if _is_gloo(entry) else entry.state == "completed"


def _own_state(entry: Entry) -> CallState:
    if _is_marked_finished(entry):
        return CallState.OVER if _is_gloo(entry) else CallState.FINISHED
    return CallState.STARTED if entry.state == "started" else CallState.QUEUED


def _batch_of(entry: Entry) -> tuple[str, int, int, int]:
    """Return what the operations of one batch share with each other, and with the entry that ends the batch."""
    return _group_key(entry), entry.collective_seq_id, entry.p2p_seq_id, entry.seq_id


def _states(entries: Sequence[Entry]) -> list[CallState]:
    """Return the state of each entry. PyTorch follows a batch only as a whole, so its parts stay 'scheduled'."""
    batch_states = {_batch_of(entry): _own_state(entry) for entry in entries if _operation(entry) == _END_OF_BATCH}
    batch_sizes = Counter(map(_batch_of, entries))
    states = []
    for entry in entries:
        batch = _batch_of(entry)
        if batch in batch_states:
            states.append(batch_states[batch])
        elif batch_sizes[batch] > 1 and _is_message(entry):
            states.append(CallState.FINISHED)  # a dump of pending entries lacks the end of a batch that has finished
        else:
            states.append(_own_state(entry))
    return states


def _worth_keeping(entries: Sequence[Entry], states: Sequence[CallState]) -> list[tuple[Entry, CallState]]:
    """Return the pending entries and each group's last finished ones, but not the entries that only end a batch."""
    has_parts = {_batch_of(entry) for entry in entries if _operation(entry) != _END_OF_BATCH}
    finished: Counter[tuple[str, bool]] = Counter()
    kept = []
    for entry, state in zip(reversed(entries), reversed(states), strict=True):
        if _operation(entry) == _END_OF_BATCH and _batch_of(entry) in has_parts:
            continue
        if state in (CallState.FINISHED, CallState.OVER):
            kind = (_group_key(entry), _is_message(entry))
            finished[kind] += 1
            if finished[kind] > _FINISHED_CALLS_KEPT:
                continue
        kept.append((entry, state))
    return kept[::-1]


def _call(entry: Entry, state: CallState, rank: int, group: GroupRecord) -> RecordedCall:
    operation = _operation(entry)
    message = _MESSAGE.fullmatch(operation)
    frame = _users_frame(entry.frames)
    return RecordedCall(
        group=_group_key(entry),
        sequence=_sequence(entry),
        operation=message[1] if message else operation,
        state=state,
        queued_ns=entry.time_created_ns,
        data=_data(entry) if operation in _SAME_DATA else "",
        is_message=message is not None,
        peer=_peer(message.groupdict(), rank, group.members) if message else None,
        file=PurePath(frame.filename).name if frame else None,
        line=frame.line if frame else None,
    )


def _data(entry: Entry) -> str:
    if not entry.input_sizes:
        return ""
    return " ".join([str(sum(map(math.prod, entry.input_sizes))), *entry.input_dtypes[:1]])


def _peer(numbers: Mapping[str, str | None], rank: int, members: Sequence[int]) -> int | None:
    """Return a message's peer as a rank of the world. The entry numbers both ends within the group."""
    if numbers["own"] is None or numbers["peer"] is None:
        return None
    own = int(numbers["own"])
    peer = int(numbers["peer"])
    if not members:  # older versions leave the world's members out
        return peer if own == rank else None
    is_plausible = max(own, peer) < len(members) and members[own] == rank
    return members[peer] if is_plausible else None


def _users_frame(frames: Sequence[Frame]) -> Frame | None:
    """Return the innermost Python frame that is not of an installed package."""
    in_python = (frame for frame in frames if frame.filename.endswith(".py"))
    return next((frame for frame in in_python if not _INSTALLED_CODE.search(frame.filename)), None)
