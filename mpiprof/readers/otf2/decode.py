"""A program that decodes an archive with Score-P's OTF2 library, and pickles the records to its standard output.

It runs in a process of its own for two reasons. The library aborts on some damaged files, which must cost one rank and
not the merge. And the library calls Python for each record, so only processes can read in parallel.

    decode.py ANCHOR definitions      writes one dictionary
    decode.py ANCHOR events           reads a pickled list with each rank's locations, and writes one for each rank
"""

import ctypes
import os
import pickle
import sys
from array import array
from collections.abc import Callable
from ctypes import c_char_p, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

# The fields of the records that mpiprof uses, in the order of the library's callbacks. "name:8" has 8 bits.
DEFINITIONS = {
    "ClockProperties": "ticks_per_s:64 first_tick:64 length:64 date_ns:64",
    "String": "number:32 text:text",
    "Attribute": "number:32 name:32 description:32 type:8",
    "SystemTreeNode": "number:32 name:32 class_name:32 parent:32",
    "LocationGroup": "number:32 name:32 type:8 node:32 creator:32",
    "LocationGroupProperty": "number:32 name:32 type:8 value:64",
    "Location": "number:64 name:32 type:8 event_count:64 group:32",
    "LocationProperty": "number:64 name:32 type:8 value:64",
    "Region": "number:32 name:32 symbol:32 description:32 role:8 paradigm:8 flags:32 file:32 line:32 last_line:32",
    "Group": "number:32 name:32 type:8 paradigm:8 flags:32 member_count:32 members:list",
    "Comm": "number:32 name:32 group:32 parent:32 flags:32",
    "InterComm": "number:32 name:32 group:32 other_group:32 parent:32 flags:32",
    "RmaWin": "number:32 name:32 comm:32 flags:32",
    "IoHandle": "number:32 name:32 file:32 paradigm:8 flags:32 comm:32 parent:32",
    "SourceCodeLocation": "number:32 file:32 line:32",
    "CallingContext": "number:32 region:32 source:32 parent:32",
    "CallingContextProperty": "number:32 name:32 type:8 value:64",
}
_MESSAGE = "peer:32 comm:32 tag:32 size:64"
_COLLECTIVE = "operation:8 comm:32 peer:32 sent:64 received:64"
EVENTS = {
    "Enter": "region:32",
    "Leave": "region:32",
    "CallingContextEnter": "context:32",
    "CallingContextLeave": "context:32",
    "CallingContextSample": "context:32",
    "MeasurementOnOff": "mode:8",
    "BufferFlush": "last_tick:64",
    "ProgramBegin": "name:32",
    "MpiSend": _MESSAGE,
    "MpiRecv": _MESSAGE,
    "MpiIsend": f"{_MESSAGE} request:64",
    "MpiIsendComplete": "request:64",
    "MpiIrecvRequest": "request:64",
    "MpiIrecv": f"{_MESSAGE} request:64",
    "MpiRequestCancelled": "request:64",
    "MpiProbe": "peer:32 comm:32 tag:32 message:64",
    "MpiCollectiveEnd": _COLLECTIVE,
    "NonBlockingCollectiveRequest": "request:64",
    "NonBlockingCollectiveComplete": f"{_COLLECTIVE} request:64",
    "RmaCollectiveEnd": "operation:8 level:32 window:32",
    "RmaPut": "window:32 peer:32 size:64 request:64",
    "RmaGet": "window:32 peer:32 size:64 request:64",
    "RmaOpCompleteBlocking": "window:32 request:64",
    "IoCreateHandle": "handle:32",
    "IoDestroyHandle": "handle:32",
    "IoOperationBegin": "handle:32 mode:8 flags:32 size:64",
}
ATTRIBUTES = "Attributes"  # the rows of this kind are a record's place, an attribute's number, and its value
LOST = "Lost"  # in place of rows: how many records the rank has fewer than the definitions say

# A record's *place* orders a rank's records: the index of its location, and below that its position there.
POSITION_BITS = 40
_C_TYPES: dict[str, Any] = {
    "8": c_uint8,
    "32": c_uint32,
    "64": c_uint64,
    "text": c_char_p,
    "list": ctypes.POINTER(c_uint64),
}
_GO_ON = 0  # what a callback returns


def field_names(fields: str) -> list[str]:
    """Return the names in an entry of DEFINITIONS or EVENTS."""
    return [field.partition(":")[0] for field in fields.split()]


class _Archive:
    """An open archive.

    The callbacks are plain ctypes functions. The package's own wrappers take several times as long for each record,
    and fail on a name that is not UTF-8.
    """

    def __init__(self, anchor: str) -> None:
        import _otf2

        self._otf2 = _otf2
        self._library = _otf2.Config.conf.lib
        self._callbacks_in_use: list[Any] = []  # ctypes frees a callback that nothing refers to
        self._folder = anchor.removesuffix(".otf2")
        self._reader = _otf2.Reader_Open(anchor)
        _otf2.Reader_SetSerialCollectiveCallbacks(self._reader)

    def _register(self, setter: str, table: Any, leading: list[Any], fields: str, callback: Callable[..., int]) -> None:
        types = [_C_TYPES[field.partition(":")[2]] for field in fields.split()]
        function = ctypes.CFUNCTYPE(ctypes.c_int, *leading, *types)(callback)
        self._callbacks_in_use.append(function)
        getattr(self._library, setter)(table, function)

    def definitions(self) -> dict[str, Any]:
        """Return the rows of each kind of definition, and the name of the program that wrote the archive."""
        otf2 = self._otf2
        rows: dict[str, Any] = {kind: [] for kind in DEFINITIONS}
        table = otf2.GlobalDefReaderCallbacks_New()
        for kind, fields in DEFINITIONS.items():
            setter = f"OTF2_GlobalDefReaderCallbacks_Set{kind}Callback"
            self._register(setter, table, [c_void_p], fields, _definition_keeper(rows[kind], kind))
        reader = otf2.Reader_GetGlobalDefReader(self._reader)
        otf2.Reader_RegisterGlobalDefCallbacks(self._reader, reader, table, None)
        otf2.Reader_ReadAllGlobalDefinitions(self._reader, reader)
        return rows | {"creator": otf2.Reader_GetCreator(self._reader) or ""}

    def prepare(self, locations: list[int], with_attributes: bool) -> None:
        """Get ready to read the events of these locations."""
        otf2 = self._otf2
        for location in locations:
            otf2.Reader_SelectLocation(self._reader, location)
        otf2.Reader_OpenDefFiles(self._reader)
        otf2.Reader_OpenEvtFiles(self._reader)
        self._rows = {kind: array("Q") for kind in (*EVENTS, ATTRIBUTES)}
        self._first_place = 0
        self._has_local_definitions = any(name.endswith(".def") for name in os.listdir(self._folder))
        self._table = otf2.EvtReaderCallbacks_New()
        leading = [c_uint64, c_uint64, c_uint64, c_void_p, c_void_p]
        for kind, fields in EVENTS.items():
            setter = f"OTF2_EvtReaderCallbacks_Set{kind}Callback"
            self._register(setter, self._table, leading, fields, self._event_keeper(kind, with_attributes))

    def _event_keeper(self, kind: str, with_attributes: bool) -> Callable[..., int]:
        add = self._rows[kind].extend

        def keep(_location: int, tick: int, position: int, _user: int, attributes: int, *fields: int) -> int:
            add((self._first_place + position, tick, *fields))
            if with_attributes and attributes:
                self._keep_attributes(self._first_place + position, c_void_p(attributes))
            return _GO_ON

        return keep

    def _keep_attributes(self, place: int, attributes: c_void_p) -> None:
        for index in range(self._library.OTF2_AttributeList_GetNumberOfElements(attributes)):
            number, value_type, value = c_uint32(), c_uint8(), c_uint64()
            outputs = map(ctypes.byref, (number, value_type, value))
            self._library.OTF2_AttributeList_GetAttributeByIndex(attributes, index, *outputs)
            self._rows[ATTRIBUTES].extend((place, number.value, value.value))

    def events(self, locations: list[tuple[int, int]]) -> dict[str, Any]:
        """Return one rank's records of each kind. A location is its number and how many records it should have."""
        lost_count = 0
        for index, (location, expected) in enumerate(locations):
            self._first_place = index << POSITION_BITS
            lost_count += max(expected - self._read_location(location, expected), 0)
        records = {kind: rows.tobytes() for kind, rows in self._rows.items()}
        for rows in self._rows.values():
            del rows[:]
        return {**records, LOST: lost_count}

    def _read_location(self, location: int, expected: int) -> int:
        """Read a location's records, and return how many there were. Damage ends the program."""
        otf2 = self._otf2
        files = os.path.join(self._folder, str(location))
        size = os.path.getsize(f"{files}.evt") if os.path.exists(f"{files}.evt") else 0
        if size == 0:
            if expected:
                sys.exit(f"{location}.evt is missing or empty")
            return 0
        # These definitions map the location's own numbers to the archive's, and correct its clock.
        if os.path.exists(f"{files}.def"):
            definitions = otf2.Reader_GetDefReader(self._reader, location)
            otf2.Reader_ReadAllLocalDefinitions(self._reader, definitions)
            otf2.Reader_CloseDefReader(self._reader, definitions)
        elif self._has_local_definitions:
            sys.exit(f"{location}.def is missing")
        reader = otf2.Reader_GetEvtReader(self._reader, location)
        otf2.Reader_RegisterEvtCallbacks(self._reader, reader, self._table, None)
        # In a file that was cut short, the library can go round in circles. No record is shorter than a byte.
        count = otf2.Reader_ReadLocalEvents(self._reader, reader, size)
        otf2.Reader_CloseEvtReader(self._reader, reader)
        if count == size:
            sys.exit(f"{location}.evt has no end")
        return count


def _definition_keeper(rows: list[tuple[Any, ...]], kind: str) -> Callable[..., int]:
    def keep(_user: int, *fields: Any) -> int:
        if kind == "Group":
            *others, member_count, members = fields
            fields = (*others, member_count, members[:member_count])
        rows.append(fields)
        return _GO_ON

    return keep


def main(anchor: str, task: str) -> None:
    archive = _Archive(anchor)
    if task == "definitions":
        pickle.dump(archive.definitions(), sys.stdout.buffer)
        return
    ranks, with_attributes = pickle.load(sys.stdin.buffer)
    archive.prepare([location for locations in ranks for location, _ in locations], with_attributes)
    for locations in ranks:
        pickle.dump(archive.events(locations), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
