"""An archive's definitions: its clock, its ranks with their locations, and its communicators."""

import json
from collections import defaultdict, namedtuple
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from mpiprof.columnar.table import Array
from mpiprof.readers import UnreadableReport
from mpiprof.readers.otf2.decode import DEFINITIONS, field_names
from mpiprof.trace import otf2_extras

UNDEFINED = 2**32 - 1  # as the number of a definition
MPI_PARADIGM = 4
EZTRACE_FINALIZE = "EZTrace finalize"  # a region, and the only sign of that tool in its archives
_UNDEFINED_DATE = 2**64 - 1
_SECOND_NS = 1_000_000_000

# OTF2's numbers for the types of locations, location groups and groups.
_GPU_STREAM = 2
_METRIC_SOURCE = 3
_PROCESS = 1
_ALL_RANKS_GROUP = 4  # its members are the ranks' main locations
_COMMUNICATOR_GROUP = 5  # its members are places in the former
_SELF_GROUP = 6
_WORLD_NUMBERING_FLAG = 1  # the records name a peer by its rank in the world, and not in the communicator


class Writer(Enum):
    """The tool that wrote an archive, as far as that changes how it is read."""

    SCORE_P = auto()
    EZTRACE = auto()
    MPIPROF = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Location:
    """A thread or a GPU stream."""

    number: int
    event_count: int
    on_gpu: bool
    facts: dict[str, Any]  # only mpiprof's export has any


@dataclass(frozen=True)
class Process:
    """A rank. Its first location is its main thread."""

    rank: int
    host: str
    facts: dict[str, Any]  # only mpiprof's export has any
    locations: list[Location] = field(default_factory=list)


@dataclass(frozen=True)
class Communicator:
    """One of MPI's communicators. The two groups of an intercommunicator are numbered as one, the first group first."""

    local_ranks: dict[int, int]  # by rank in the world. It is empty for MPI_COMM_SELF, which all ranks have
    first_group_size: int | None = None  # only for an intercommunicator
    has_world_numbering: bool = False


class Definitions:
    """All that the ranks' records refer to by number."""

    def __init__(self, decoded: dict[str, Any], written_ns: int) -> None:
        """`written_ns` is when the archive was finished. It dates the run if the archive does not."""
        self._decoded = decoded
        self._strings = {number: (text or b"").decode(errors="replace") for number, text in decoded["String"]}
        self.writer = self._writer()
        self._set_clock(written_ns)
        self.processes = self._processes()
        self.communicators = self._communicators()
        self.attribute_numbers = {self.text(row.name): row.number for row in self.rows("Attribute")}
        self.comm_of_window = {row.number: row.comm for row in self.rows("RmaWin")}
        self.comm_of_file = {row.number: row.comm for row in self.rows("IoHandle")}

    def rows(self, kind: str) -> list[Any]:
        """Return the definitions of one kind, with the fields that `decode.DEFINITIONS` lists."""
        row_type: Any = namedtuple(kind, field_names(DEFINITIONS[kind]))  # type: ignore[misc]
        return list(map(row_type._make, self._decoded[kind]))

    def text(self, number: int) -> str:
        return self._strings.get(number, "")

    def facts(self, kind: str) -> dict[int, Any]:
        """Return what mpiprof's export has noted in one kind of property, by the number of the definition."""
        properties = [row for row in self.rows(kind) if self.text(row.name) == otf2_extras.FACTS]
        return {row.number: json.loads(self.text(row.value & UNDEFINED)) for row in properties}

    def time_ns(self, ticks: Array) -> Array:
        """Convert readings of the archive's clock to nanoseconds since 1970."""
        seconds, rest = divmod(ticks - self._first_tick, self._ticks_per_s)
        return self.session[0] + seconds * _SECOND_NS + (rest * (_SECOND_NS / self._ticks_per_s)).astype("int64")

    def _writer(self) -> Writer:
        creator = self._decoded["creator"]
        if creator.startswith(otf2_extras.CREATOR):
            return Writer.MPIPROF
        if creator.lower().startswith(("score-p", "scorep")):
            return Writer.SCORE_P
        return Writer.EZTRACE if EZTRACE_FINALIZE in self._strings.values() else Writer.OTHER

    def _set_clock(self, written_ns: int) -> None:
        clock = next(iter(self.rows("ClockProperties")), None)
        if clock is None or clock.ticks_per_s == 0:
            raise UnreadableReport("it does not define its clock")
        self._ticks_per_s = clock.ticks_per_s
        self._first_tick = clock.first_tick
        length_ns = clock.length * _SECOND_NS // clock.ticks_per_s
        if self.writer is Writer.MPIPROF:
            began_ns = 0  # so an export never passes for a newer run than the one that it was made from
        elif clock.date_ns != _UNDEFINED_DATE:
            began_ns = clock.date_ns
        else:
            began_ns = max(written_ns - length_ns, 0)
        self.session = (began_ns, began_ns + length_ns)

    def _processes(self) -> list[Process]:
        groups = {group.number: group for group in self.rows("LocationGroup")}
        locations = [row for row in self.rows("Location") if row.type != _METRIC_SOURCE and row.group in groups]
        group_of_location = {row.number: row.group for row in locations}
        main_locations: list[int] = next(
            (row.members for row in self.rows("Group") if (row.type, row.paradigm) == (_ALL_RANKS_GROUP, MPI_PARADIGM)),
            [],
        )
        rank_groups = [group_of_location[number] for number in main_locations]
        rank_groups = rank_groups or sorted(number for number, group in groups.items() if group.type == _PROCESS)

        hosts = self._hosts()
        process_facts = self.facts("LocationGroupProperty")
        process_of_group = {}
        for rank, number in enumerate(rank_groups):
            # EZTrace names no hosts, and each process's clock starts at 0. So each rank's clock must be aligned.
            host = f"process {rank}" if self.writer is Writer.EZTRACE else hosts.get(groups[number].node, "unknown")
            process_of_group[number] = Process(rank, host, process_facts.get(number, {}))

        location_facts = self.facts("LocationProperty")
        is_main = set(main_locations)
        for row in sorted(locations, key=lambda row: (row.number not in is_main, row.type == _GPU_STREAM, row.number)):
            # From OTF2 3.0 on, a GPU's streams have a group of their own, which names the process as its creator.
            process = process_of_group.get(row.group) or process_of_group.get(groups[row.group].creator)
            if process:
                facts = location_facts.get(row.number, {})
                process.locations.append(Location(row.number, row.event_count, row.type == _GPU_STREAM, facts))
        return list(process_of_group.values())

    def _hosts(self) -> dict[int, str]:
        """Name each node of the system tree. On some machines a name, such as "3", is distinct only in its rack."""
        nodes = {node.number: node for node in self.rows("SystemTreeNode")}
        namesakes = defaultdict(list)
        for node in nodes.values():
            namesakes[self.text(node.name)].append(node.number)
        return {
            number: name if len(numbers) == 1 else f"{name} (node {number})"
            for name, numbers in namesakes.items()
            for number in numbers
        }

    def _communicators(self) -> dict[int, Communicator]:
        """Return MPI's communicators. OpenMP's teams and Score-P's own are communicators too, but not of MPI's."""
        groups = {
            row.number: row
            for row in self.rows("Group")
            if row.paradigm == MPI_PARADIGM and row.type in (_COMMUNICATOR_GROUP, _SELF_GROUP)
        }
        of_group = {  # many communicators can have one group
            number: Communicator(_places(group.members), None, bool(group.flags & _WORLD_NUMBERING_FLAG))
            for number, group in groups.items()
        }
        communicators = {row.number: of_group[row.group] for row in self.rows("Comm") if row.group in groups}
        for row in self.rows("InterComm"):
            if row.group in groups and row.other_group in groups:
                first = groups[row.group].members
                communicators[row.number] = Communicator(_places(first + groups[row.other_group].members), len(first))
        return communicators


def _places(members: list[int]) -> dict[int, int]:
    return {member: place for place, member in enumerate(members)}
