"""Collect the definitions of an OTF2 archive while its events are written, and write them last.

The package's own registry of definitions is not used, since it searches all groups for each new communicator.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mpiprof.trace import otf2_extras
from mpiprof.trace.call_paths import NO_PATH, CallPaths

UNDEFINED = 2**32 - 1  # as the number of a definition
_LONGEST_NAME = 10_000

# A definition must come after those that it refers to.
_ORDER = (
    *("String", "Attribute", "SystemTreeNode", "LocationGroup", "Location", "Region", "Group", "Comm"),
    *("SourceCodeLocation", "CallingContext", "InterruptGenerator"),
)


class Definitions:
    """Gives each distinct definition its number. `otf2` is the low-level module of Score-P's package."""

    def __init__(self, otf2: Any, paths: CallPaths) -> None:
        self.otf2 = otf2
        self._rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._properties: list[tuple[str, int, int]] = []
        self._paths = paths
        self._context_of_path = {NO_PATH: UNDEFINED}
        self.string("")

    def add(self, kind: str, *fields: Any) -> int:
        """Add a definition with the fields of OTF2's function that writes it, and return its number."""
        self._rows[kind].append(fields)
        return len(self._rows[kind]) - 1

    def once(self, kind: str, *fields: Any) -> int:
        """Like `add`, but return the earlier definition if there is an equal one."""
        key = (kind, *(getattr(field, "value", field) for field in fields))
        if key not in self._numbers:
            self._numbers[key] = self.add(kind, *fields)
        return self._numbers[key]

    def string(self, text: str) -> int:
        """Define a name. OTF2 stores short C strings in UTF-8."""
        return self.once("String", text[:_LONGEST_NAME].replace("\0", "?").encode(errors="replace").decode())

    def region(self, name: str, role: Any, paradigm: Any, file: str | None = None) -> int:
        text = self.string(name)
        source = self.string(file) if file else UNDEFINED
        return self.once(
            "Region", text, text, self.string(""), role, paradigm, self.otf2.REGION_FLAG_NONE, source, 0, 0
        )

    def mpi_group(self, group_type: Any, members: Sequence[int]) -> int:
        otf2 = self.otf2
        return self.once("Group", self.string(""), group_type, otf2.PARADIGM_MPI, otf2.GROUP_FLAG_NONE, tuple(members))

    def attribute(self, column: str, value_type: Any) -> int:
        return self.once("Attribute", self.string(otf2_extras.ATTRIBUTE_PREFIX + column), self.string(""), value_type)

    def context(self, path: int) -> int:
        """Define the calling context of a call path, and those of its callers."""
        known, missing = self._paths.beyond(self._context_of_path, path)
        context = self._context_of_path[known]
        for path in missing:
            frame = self._paths.frames[path]
            name = frame.function or f"unnamed code of {frame.module or 'the program'}"
            region = self.region(name, self.otf2.REGION_ROLE_FUNCTION, self.otf2.PARADIGM_SAMPLING, frame.file)
            source = UNDEFINED
            if frame.file and frame.line:
                source = self.once("SourceCodeLocation", self.string(frame.file), frame.line)
            context = self._context_of_path[path] = self.add("CallingContext", region, source, context)
            function = frame.function and frame.function[:_LONGEST_NAME]
            self.note("CallingContext", context, [function, frame.module, frame.file, frame.line, int(frame.owner)])
        return context

    def note(self, kind: str, number: int, facts: Any) -> None:
        """Give a definition a property with mpiprof's facts about it."""
        text = json.dumps(facts, default=lambda numpy_number: numpy_number.item())
        self._properties.append((kind, number, self.once("String", text)))

    def set_event_count(self, location: int, count: int) -> None:
        name, location_type, _, group = self._rows["Location"][location]
        self._rows["Location"][location] = (name, location_type, count, group)

    def write(self, writer: Any) -> None:
        otf2 = self.otf2
        facts_name = self.string(otf2_extras.FACTS)
        for kind in _ORDER:
            write_one = getattr(otf2, f"GlobalDefWriter_Write{kind}")
            for number, fields in enumerate(self._rows[kind]):
                write_one(writer, number, *fields)
        for kind, number, text in self._properties:
            write_property = getattr(otf2, f"GlobalDefWriter_Write{kind}Property")
            write_property(writer, number, facts_name, otf2.TYPE_STRING, otf2.AttributeValue(stringRef=text))
