"""Write the samples and the OS calls into an OTF2 archive.

They do not nest with a thread's ranges and calls, so each thread gets a further location for each of those tables.
"""

from collections.abc import Iterator

import numpy as np

from mpiprof.columnar.arrays import distinct
from mpiprof.reports.export.otf2_definitions import Definitions
from mpiprof.reports.export.otf2_events import EventWriter
from mpiprof.reports.export.tracks import Tracks
from mpiprof.trace import otf2_extras
from mpiprof.trace.events import Samples, Spans

_WHOLE_STACK_IS_NEW = 0  # as a sample's unwind distance: nothing is known of what the thread did since the last one


def write_samples_and_os_calls(writer: EventWriter, definitions: Definitions, tracks: Tracks) -> None:
    """Write each of the tables that `otf2_extras` gives locations of their own."""
    for table, label in (otf2_extras.SAMPLE_TABLES | otf2_extras.SPAN_TABLES).items():
        for rank, thread, rows in _by_thread(tracks, table):
            name = definitions.string(f"thread {thread}, {label}")
            location = definitions.add("Location", name, definitions.otf2.LOCATION_TYPE_CPU_THREAD, 0, rank)
            definitions.note("Location", location, {"thread": thread, "table": table})
            writer.turn_to(location)
            if isinstance(rows, Samples):
                _write_samples(writer, definitions, rows)
            else:
                _write_spans(writer, definitions, tracks, rows)


def _by_thread(tracks: Tracks, table: str) -> Iterator[tuple[int, int, Spans]]:
    """Yield each rank and thread that has rows in the table, with those rows in the order of time."""
    first_rows = tracks.trace.first_rows[table]
    for rank in np.flatnonzero(np.diff(first_rows)).tolist():
        of_rank = getattr(tracks.trace.events, table)[first_rows[rank] : first_rows[rank + 1]]
        for thread in distinct(of_rank.thread).tolist():
            rows = of_rank[of_rank.thread == thread]
            yield rank, thread, rows[np.argsort(rows.start, kind="stable")]


def _write_samples(writer: EventWriter, definitions: Definitions, samples: Samples) -> None:
    otf2 = definitions.otf2
    period_ns = int(np.median(samples.duration))
    name = definitions.string("samples")
    timer = definitions.once(
        "InterruptGenerator", name, otf2.INTERRUPT_GENERATOR_MODE_TIME, otf2.BASE_DECIMAL, -9, period_ns
    )
    columns = (samples.start, samples.duration, samples.path, samples.blocked)
    for start, duration, path, is_blocked in zip(*(column.tolist() for column in columns), strict=True):
        attributes = {"duration": duration, "blocked": 1} if is_blocked else {"duration": duration}
        context = definitions.context(path)
        writer.write("CallingContextSample", start, context, _WHOLE_STACK_IS_NEW, timer, attributes=attributes)


def _write_spans(writer: EventWriter, definitions: Definitions, tracks: Tracks, spans: Spans) -> None:
    otf2 = definitions.otf2
    regions = {
        name: definitions.region(tracks.name_of(name), otf2.REGION_ROLE_FUNCTION, otf2.PARADIGM_NONE)
        for name in distinct(spans.name).tolist()
    }
    ends = np.minimum(spans.end, np.append(spans.start[1:], spans.end[-1]))  # a location's times may not go back
    for start, end, name in zip(spans.start.tolist(), ends.tolist(), spans.name.tolist(), strict=True):
        writer.write("Enter", start, regions[name])
        writer.write("Leave", max(end, start), regions[name])
