"""Write all ranks as one trace in Perfetto's protobuf format, with the samples, and arrows for messages and waits."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from mpiprof.errors import MpiprofError
from mpiprof.reports.export.arrows import Arrows, Instant
from mpiprof.reports.export.sampled_stacks import SampledStacks
from mpiprof.reports.export.tracks import Batch, Category, Edge, Tracks
from mpiprof.wording import full_label

# The name of the first track. By it, an earlier export is told from a user's own file.
MARK = b"Critical path (mpiprof)"

# Perfetto knows each track by an id. The critical path has the first, each rank has one, and the ranks' tracks follow.
_PATH_TRACK_ID = 1
_FIRST_RANK_ID = 2
_SAMPLE_CATEGORY_ID = len(Category) + 1
_MOST_PENDING_PACKETS = 20_000
_SEQUENCE_ID = 1  # all packets are in one sequence, and so share the names that it has defined


def import_protos() -> Any:
    """Return the module with Perfetto's protobuf classes, or explain how to install it."""
    try:
        from perfetto.protos.perfetto.trace import perfetto_trace_pb2
    except Exception as error:  # protobuf has errors of its own for a version that does not fit
        raise MpiprofError(f"--perfetto needs Perfetto's package ({error}): pip install -U perfetto protobuf") from None
    return perfetto_trace_pb2


def write_perfetto(tracks: Tracks, batches: Iterable[Batch], stacks: SampledStacks, path: Path) -> None:
    """Write the trace. `batches` are those of `tracks`, which the caller may wrap to show progress."""
    with path.open("wb") as file:
        writer = _Writer(file, tracks)
        writer.descriptions()
        writer.critical_path()
        arrows = Arrows(tracks)
        for batch in batches:
            writer.slices(batch, arrows)
        writer.samples(stacks)


class _Writer:
    """Writes the parts of a trace as packets, and holds only one batch of them in memory."""

    def __init__(self, file: BinaryIO, tracks: Tracks) -> None:
        self._file = file
        self._tracks = tracks
        self._protos = import_protos()
        self._pending = self._protos.Trace()
        self._name_ids: dict[str, int] = {}
        self._first_track_id = _FIRST_RANK_ID + tracks.trace.size
        self._begin = self._protos.TrackEvent.TYPE_SLICE_BEGIN
        self._end = self._protos.TrackEvent.TYPE_SLICE_END
        self._instant = self._protos.TrackEvent.TYPE_INSTANT

    def descriptions(self) -> None:
        """Define the categories and the tracks. Each rank appears as a process."""
        first = self._add_packet()
        first.sequence_flags = first.SEQ_INCREMENTAL_STATE_CLEARED
        first.first_packet_on_sequence = True
        first.track_descriptor.uuid = _PATH_TRACK_ID
        first.track_descriptor.name = MARK.decode()
        for category in Category:
            first.interned_data.event_categories.add(iid=category + 1, name=category.name.lower())
        first.interned_data.event_categories.add(iid=_SAMPLE_CATEGORY_ID, name="sample")

        digits = len(str(self._tracks.trace.expected - 1))  # with leading zeros, the names sort as the ranks do
        for index, rank in enumerate(self._tracks.trace.ranks):
            descriptor = self._add_packet().track_descriptor
            descriptor.uuid = _FIRST_RANK_ID + index
            descriptor.process.pid = rank.number + 1  # 0 is Linux's idle task
            descriptor.process.process_name = _valid_utf8(f"rank {rank.number:0{digits}} on {rank.host}")

        for index, track in enumerate(self._tracks.tracks):
            self._describe_track(self._first_track_id + index, track.rank, track.name)

    def critical_path(self) -> None:
        """Write a slice for each stay of the critical path on a rank."""
        ranks = self._tracks.trace.ranks
        for rank, start, end in zip(*(values.tolist() for values in self._tracks.path), strict=True):
            self._add_event(_PATH_TRACK_ID, start, self._begin, f"rank {ranks[rank].number}")
            self._add_event(_PATH_TRACK_ID, end, self._end)

    def slices(self, batch: Batch, arrows: Arrows) -> None:
        """Write a batch of slices, with the ends of their arrows inside them."""
        track_id = self._first_track_id + batch.track
        instants = arrows.instants_in(self._tracks.calls_in(batch))
        for edge in self._tracks.edges_in(batch):
            if not edge.is_end:
                self._begin_slice(track_id, edge)
            for instant in instants.get((edge.call, edge.is_end), ()):
                self._add_instant(track_id, edge.time, instant)
            if edge.is_end:
                self._add_event(track_id, edge.time, self._end)
        self._flush()

    def samples(self, stacks: SampledStacks) -> None:
        """Write a further track for each sampled thread, with the functions on its stack as nested slices."""
        first_id = self._first_track_id + len(self._tracks.tracks)
        for track_id, thread in enumerate(stacks.threads(), start=first_id):
            self._describe_track(track_id, thread.rank, thread.name)
            for time, frame in stacks.edges(thread):
                if frame is None:
                    self._add_event(track_id, time, self._end)
                else:
                    event = self._add_event(track_id, time, self._begin, full_label(frame.function, frame.module))
                    event.category_iids.append(_SAMPLE_CATEGORY_ID)
                if len(self._pending.packet) >= _MOST_PENDING_PACKETS:
                    self._flush()
        self._flush()

    def _describe_track(self, track_id: int, rank: int, name: str) -> None:
        descriptor = self._add_packet().track_descriptor
        descriptor.uuid = track_id
        descriptor.parent_uuid = _FIRST_RANK_ID + rank
        descriptor.name = name

    def _begin_slice(self, track_id: int, edge: Edge) -> None:
        tracks = self._tracks
        event = self._add_event(track_id, edge.time, self._begin, tracks.name_of(edge.name))
        event.category_iids.append(edge.category + 1)
        if edge.call >= 0 and tracks.wait[edge.call]:
            late_rank = tracks.trace.events.calls.rank[tracks.waits_for[edge.call]]
            event.debug_annotations.add(name="wait (ns)", int_value=int(tracks.wait[edge.call]))
            event.debug_annotations.add(name="waits for rank", int_value=tracks.trace.ranks[late_rank].number)

    def _add_instant(self, track_id: int, time: int, instant: Instant) -> None:
        event = self._add_event(track_id, time, self._instant, instant.name)
        event.flow_ids.extend(instant.leaving)
        event.terminating_flow_ids.extend(instant.arriving)
        for key, value in instant.details.items():
            event.debug_annotations.add(name=key, int_value=value)

    def _add_event(self, track_id: int, time: int, event_type: int, name: str | None = None) -> Any:
        """Add an event and return it. A name's text is written only once, and later events refer to it by an id."""
        packet = self._pending.packet.add(trusted_packet_sequence_id=_SEQUENCE_ID, timestamp=time)
        event = packet.track_event
        event.type = event_type
        event.track_uuid = track_id
        if name is not None:
            if name not in self._name_ids:
                self._name_ids[name] = len(self._name_ids) + 1
                packet.interned_data.event_names.add(iid=self._name_ids[name], name=_valid_utf8(name))
            event.name_iid = self._name_ids[name]
            packet.sequence_flags = packet.SEQ_NEEDS_INCREMENTAL_STATE
        return event

    def _add_packet(self) -> Any:
        return self._pending.packet.add(trusted_packet_sequence_id=_SEQUENCE_ID)

    def _flush(self) -> None:
        """Write the pending packets. Perfetto reads traces that follow each other in a file as one trace."""
        self._file.write(self._pending.SerializeToString())
        self._pending = self._protos.Trace()


def _valid_utf8(text: str) -> str:
    """Replace what protobuf would refuse. A name that came from a file's name need not be UTF-8."""
    return text.encode(errors="replace").decode()
