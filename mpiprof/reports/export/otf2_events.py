"""Write the records of one OTF2 location, with mpiprof's own attributes."""

from collections.abc import Mapping
from typing import Any

from mpiprof.reports.export.otf2_definitions import Definitions

# The attributes of one record, by the name of a column. A text is a name, and `site` is a call path.
Attributes = Mapping[str, int | str]


class EventWriter:
    """Writes one location at a time, so that only one chunk of events is in memory."""

    def __init__(self, archive: Any, definitions: Definitions) -> None:
        self._otf2 = definitions.otf2
        self._archive = archive
        self._definitions = definitions
        self._attribute_list = self._otf2.AttributeList_New()  # writing a record empties it
        self._location = -1
        self._writer = None
        self._count = 0
        self.last_time = 0

    def turn_to(self, location: int) -> None:
        """Write to this location from now on. A location cannot be turned to again once it has been left."""
        if location == self._location:
            return
        self._close_location()
        self._location = location
        self._count = 0
        self._writer = self._otf2.Archive_GetEvtWriter(self._archive, location)
        # Readers look for each location's file of definitions, though ours are empty.
        self._otf2.Archive_CloseDefWriter(self._archive, self._otf2.Archive_GetDefWriter(self._archive, location))

    def write(self, kind: str, time: int, *fields: Any, attributes: Attributes | None = None) -> None:
        """Write a record of one of OTF2's kinds, such as "Enter"."""
        for column, value in (attributes or {}).items():
            self._add_attribute(column, value)
        getattr(self._otf2, f"EvtWriter_{kind}")(self._writer, self._attribute_list, time, *fields)
        self._count += 1
        self.last_time = max(self.last_time, time)

    def _add_attribute(self, column: str, value: int | str) -> None:
        otf2 = self._otf2
        definitions = self._definitions
        if isinstance(value, str):
            attribute = definitions.attribute(column, otf2.TYPE_STRING)
            otf2.AttributeList_AddStringRef(self._attribute_list, attribute, definitions.string(value))
        elif column == "site":
            attribute = definitions.attribute(column, otf2.TYPE_CALLING_CONTEXT)
            otf2.AttributeList_AddCallingContextRef(self._attribute_list, attribute, definitions.context(value))
        else:
            otf2.AttributeList_AddInt64(self._attribute_list, definitions.attribute(column, otf2.TYPE_INT64), value)

    def _close_location(self) -> None:
        if self._writer is not None:
            self._definitions.set_event_count(self._location, self._count)
            self._otf2.Archive_CloseEvtWriter(self._archive, self._writer)
            self._writer = None

    def close(self) -> None:
        self._close_location()
        self._otf2.AttributeList_Delete(self._attribute_list)
