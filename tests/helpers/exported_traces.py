"""Read an exported trace back with its own project's definitions or tool, and check that it is well formed."""

import re
import subprocess
from collections import Counter, defaultdict

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import mpiprof as api
from tests.helpers.needs import need_programs
from tests.simulation import patterns
from tests.simulation.cases import Case

# Each rank has its own host, and two of the hosts' clocks are wrong.
SKEWED = Case(pattern=patterns.large_halo_then_allreduce, per_host=1, clocks=((0, 0), (25e6, 0), (-9e6, 0), (0, 0)))


def read_perfetto(result, folder):
    """Export a Perfetto trace and read it back.

    Returns the slices as (rank, track, name, start, end), and the arrows as (rank, time, name, target's rank, target's
    time). The rank is None on the critical path's track.
    """
    api.export(result, perfetto=folder / "run.pftrace")
    trace = Trace.FromString((folder / "run.pftrace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size

    tracks = {}
    names = {}
    open_slices = defaultdict(list)  # by track
    latest_time = {}  # by track
    slices = []
    arrow_starts = {}
    arrow_ends = {}
    for packet in trace.packet:
        names |= {entry.iid: entry.name for entry in packet.interned_data.event_names}
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
            continue
        event = packet.track_event
        time = packet.timestamp
        track = tracks[event.track_uuid]
        rank = tracks[track.parent_uuid].process.pid - 1 if track.parent_uuid else None
        assert time >= latest_time.get(track.uuid, 0)
        latest_time[track.uuid] = time
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            open_slices[track.uuid].append((names[event.name_iid], time))
        elif event.type == TrackEvent.TYPE_SLICE_END:
            name, start = open_slices[track.uuid].pop()
            slices.append((rank, track.name, name, start, time))
        arrow_starts |= dict.fromkeys(event.flow_ids, (rank, time, names.get(event.name_iid)))
        arrow_ends |= dict.fromkeys(event.terminating_flow_ids, (rank, time))

    assert not any(open_slices.values())
    assert arrow_starts.keys() == arrow_ends.keys()
    arrows = [(*arrow_starts[number], *arrow_ends[number]) for number in arrow_starts]
    assert all(sent < received for _, sent, _, _, received in arrows)
    return slices, arrows


def _assert_regions_nest(events):
    open_regions = defaultdict(list)  # by location
    for kind, location, _, details in events:
        if kind == "ENTER":
            open_regions[location].append(details)
        elif kind == "LEAVE":
            assert open_regions[location].pop() == details
    assert not any(open_regions.values())


def _assert_messages_pair_up(events, rank_of):
    sent = Counter()
    received = Counter()
    for _, location, _, details in events:
        message = re.match(r"(Receiver|Sender): .*?<(\d+)>\), (Communicator.*Length: \d+)", details)
        if not message:
            continue
        peers_role, peer, envelope = message.groups()
        if peers_role == "Receiver":
            sent[rank_of[location], rank_of[peer], envelope] += 1
        else:
            received[rank_of[peer], rank_of[location], envelope] += 1
    assert sent == received


def read_otf2(result, folder):
    """Export an OTF2 archive, check it, and return what otf2-print shows of its tracks: (kind, rank, time, details)."""
    otf2_print = need_programs("otf2-print")
    api.export(result, otf2=folder / "archive")
    command = [otf2_print, "-A", "--warnings-as-errors", folder / "archive/traces.otf2"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert "INVALID" not in done.stdout
    definitions, printed = done.stdout.split("=== Events")
    rank_of = dict(re.findall(r'^LOCATION +(\d+) .*Group: "MPI Rank (\d+)"', definitions, re.MULTILINE))
    events = re.findall(r"^([A-Z_]+) +(\d+) +(\d+) *(.*)$", printed, re.MULTILINE)
    _assert_regions_nest(events)
    _assert_messages_pair_up(events, rank_of)
    for_other_tables = re.findall(r'^LOCATION +(\d+) +Name: "thread \d+, (?!overlapping)', definitions, re.MULTILINE)
    events = [event for event in events if event[1] not in for_other_tables]
    return [(kind, int(rank_of[location]), int(time), details) for kind, location, time, details in events]
