"""One rank's records, as columns."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from mpiprof.columnar.arrays import find, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.otf2.decode import ATTRIBUTES, EVENTS, LOST, POSITION_BITS, field_names
from mpiprof.readers.otf2.definitions import Definitions, Process
from mpiprof.trace import otf2_extras


def location_of(places: Array) -> Array:
    """Return the location of the record at each place, as an index into the process's locations."""
    return places >> POSITION_BITS


class Records:
    """The records of all locations of one rank."""

    def __init__(self, decoded: dict[str, Any], process: Process, definitions: Definitions) -> None:
        self.process = process
        self.definitions = definitions
        self.has_lost_some = decoded[LOST] > 0
        self._decoded = decoded
        self._threads = np.array(
            [location.facts.get("thread", index) for index, location in enumerate(process.locations)], np.int32
        )

    def of(self, kind: str) -> Any:
        """Return the records of one kind. They have the arrays `place` and `time`, and those in `decode.EVENTS`."""
        names = field_names(EVENTS[kind])
        place, tick, *fields = self._columns(kind, 2 + len(names))
        return SimpleNamespace(
            place=place, time=self.definitions.time_ns(tick), **dict(zip(names, fields, strict=True))
        )

    def _columns(self, kind: str, count: int) -> Array:
        return np.frombuffer(self._decoded[kind], np.int64).reshape(-1, count).T

    def thread_at(self, places: Array) -> Array:
        return self._threads[location_of(places)]

    def is_on_gpu(self, places: Array) -> Array:
        return np.array([location.on_gpu for location in self.process.locations], bool)[location_of(places)]

    def is_in_table(self, places: Array, table: str | None) -> Array:
        """Return whether each record is on a location that mpiprof's export keeps for this table, or for None."""
        holds_table = [location.facts.get("table") == table for location in self.process.locations]
        return np.array(holds_table, bool)[location_of(places)]

    def attribute(self, name: str, places: Array, default: Any) -> Array:
        """Return an attribute of mpiprof's export for the records at these places. The default may be an array."""
        place, number, value = self._columns(ATTRIBUTES, 3)
        is_wanted = number == self.definitions.attribute_numbers.get(otf2_extras.ATTRIBUTE_PREFIX + name, -1)
        row = find(place[is_wanted], places)
        return np.where(row >= 0, pick(value[is_wanted], row), default)
