"""Restore what mpiprof's own export holds beyond OTF2's records: the samples, the OS calls and the rank's facts."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from mpiprof.readers import UnreadableReport
from mpiprof.readers.otf2.code import Code
from mpiprof.readers.otf2.records import Records
from mpiprof.readers.samples.sample_names import with_names
from mpiprof.trace import otf2_extras
from mpiprof.trace.coverage import Coverage
from mpiprof.trace.events import RankTrace, Samples
from mpiprof.trace.sampling import ModuleSymbols, Sampling


def with_exported_facts(rank_trace: RankTrace, records: Records, code: Code) -> RankTrace:
    """Return the rank as it was before the export. An export of release 0.1.0 has no facts, and stays as it is."""
    facts = records.process.facts
    if not facts:
        return rank_trace
    if facts["format"] > otf2_extras.FORMAT:
        raise UnreadableReport("a newer mpiprof exported it; upgrade mpiprof")
    events = rank_trace.events
    samples = with_names(_sample_table(records, code, "samples"), code.paths, events.names)
    comms = rank_trace.comms
    if facts["world_size"] > len(records.definitions.processes):  # the communicators lack the ranks without a report
        comms = tuple(replace(membership, size=None) for membership in comms)
    return replace(
        rank_trace,
        events=replace(events, samples=samples, off_core=_sample_table(records, code, "off_core")),
        comms=comms,
        rank=facts["rank"],
        world_size=facts["world_size"],
        notes=(),
        coverage=_coverage(facts["coverage"]),
        sampling=Sampling(facts["sampling"]),
        modules={module: ModuleSymbols(symbols) for module, symbols in facts["modules"].items()},
        **{name: facts[name] for name in otf2_extras.RANK_FIELDS},
    )


def _coverage(stored: dict[str, Any]) -> Coverage:
    values = {item.name: stored[item.name] for item in fields(Coverage) if item.name in stored}
    values["missed_imports"] = tuple(values["missed_imports"])
    return Coverage(**values)


def _sample_table(records: Records, code: Code, table: str) -> Samples:
    rows = records.of("CallingContextSample")
    is_wanted = records.is_in_table(rows.place, table)
    place = rows.place[is_wanted]
    start = rows.time[is_wanted]
    samples = Samples.of(
        thread=records.thread_at(place),
        start=start,
        end=start + records.attribute("duration", place, 0),
        path=code.of_contexts(rows.context[is_wanted]),
        blocked=records.attribute("blocked", place, 0),
    )
    return samples[np.argsort(samples.start, kind="stable")]
