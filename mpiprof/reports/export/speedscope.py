"""Write the samples as flame graphs in speedscope's own JSON format: one for all ranks together, and one for each.

A graph covers all the time of a rank's working thread in the window. Time inside MPI stands under the name of the call.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.code.function_tree import ROOT, FunctionTree
from mpiprof.analysis.code.sampled_ranks import sampled_ranks
from mpiprof.analysis.code.work_samples import working_threads
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.columnar.arrays import count_up_to, for_each_value, group_sum, latest_before, pick
from mpiprof.columnar.table import Array
from mpiprof.errors import MpiprofError
from mpiprof.trace.call_paths import Frame, Owner
from mpiprof.trace.events import Samples
from mpiprof.wording import full_label, ranks_phrase

# By this, near the start of the file, an earlier export is told from a user's own file.
MARK = b'"exporter":"mpiprof"'
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_OFF_CORE = Frame("(off its core)", None, owner=Owner.SYSTEM)


def write_speedscope(analysed: AnalysedTrace, name: str, path: Path) -> None:
    """Write the file. `name` is the run's, which speedscope shows as the title."""
    trace = analysed.trace
    ranks = sampled_ranks(trace, analysed.window)
    if not ranks:
        raise no_samples_error()
    sampler = _StackTimes(analysed)
    # Each graph is some nodes of the function tree, and the nanoseconds that were spent in each node itself.
    graphs = {f"rank {trace.ranks[rank].number} on {trace.ranks[rank].host}": sampler.of_rank(rank) for rank in ranks}
    if len(ranks) > 1:
        nodes, times = (np.concatenate(columns) for columns in zip(*graphs.values(), strict=True))
        graphs = {f"{ranks_phrase(trace.numbers(ranks))} together": _summed(nodes, times), **graphs}

    frames = _SharedFrames(sampler.tree)
    # The graphs are written one by one, since all of them as Python lists could fill the memory.
    with path.open("w", encoding="ascii") as file:
        file.write(f'{{"$schema":"{_SCHEMA}",{MARK.decode()},"name":{_json(name)},"profiles":[')
        for number, (title, (nodes, times)) in enumerate(graphs.items()):
            file.write(",\n" if number else "\n")
            file.write(_json(_profile(title, [frames.stack(node) for node in nodes.tolist()], times)))
        file.write(f'],\n"shared":{{"frames":{_json(frames.descriptions)}}}}}\n')


def no_samples_error() -> MpiprofError:
    """Return the error for a run of which no flame graph can be made."""
    return MpiprofError(
        "This run has no samples, which --flamegraph needs.", fix="Record some: mpiprof submit --sample"
    )


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _profile(title: str, stacks: list[list[int]], times_ns: Array) -> dict[str, Any]:
    """Return one of speedscope's sampled profiles. Sorted stacks make its first view an ordinary flame graph."""
    order = sorted(range(len(stacks)), key=stacks.__getitem__)
    weights = times_ns[order].astype(np.int64).tolist()
    return {
        "type": "sampled",
        "name": title,
        "unit": "nanoseconds",
        "startValue": 0,
        "endValue": sum(weights),
        "samples": [stacks[row] for row in order],
        "weights": weights,
    }


def _summed(nodes: Array, times: Array) -> tuple[Array, Array]:
    """Return each node once, with the sum of its times."""
    distinct_nodes, row = np.unique(nodes, return_inverse=True)
    return distinct_nodes, group_sum(row, times, len(distinct_nodes))


class _StackTimes:
    """Divides a rank's time among the nodes of the function tree. It adds nodes for calls and for time off the core."""

    def __init__(self, analysed: AnalysedTrace) -> None:
        self._trace = analysed.trace
        self._timeline = analysed.timeline
        self._threads = working_threads(self._trace, self._timeline)
        self._is_call = np.isin(self._timeline.activities.kind, (Kind.WAIT, Kind.TRANSFER, Kind.UNMATCHED))
        self._node_of_call: dict[tuple[int, int], int] = {}  # by the sample's own node and the call's name
        self.tree = FunctionTree(self._trace.events.call_paths, analysed.code.tree)

    def of_rank(self, rank: int) -> tuple[Array, Array]:
        """Return the nodes in which a rank spends time, and the nanoseconds in each."""
        running, running_call = self._in_window("samples", rank)
        running_node = self.tree.node_of_path[running.path]

        off_core, off_core_call = self._in_window("off_core", rank)
        # Time off the core has the path of the nearest sample, which may lie on the other side of a call's edge. So it
        # takes that of the latest sample that was in a call of the same name, or likewise in no call.
        like_sample = latest_before(running_call, running.start, off_core_call, off_core.end)
        off_core_node = pick(running_node, like_sample, ROOT)
        at_work = off_core_call < 0
        off_core_node[at_work] = for_each_value(off_core_node[at_work], lambda node: self.tree.child(node, _OFF_CORE))

        nodes = np.concatenate([running_node, off_core_node])
        calls = np.concatenate([running_call, off_core_call])
        in_call = calls >= 0
        name_count = len(self._trace.events.names)
        pairs = nodes[in_call] * name_count + calls[in_call]
        nodes[in_call] = for_each_value(pairs, lambda pair: self._call_node(*divmod(pair, name_count)))
        return _summed(nodes, np.concatenate([running.duration, off_core.duration]))

    def _in_window(self, table: str, rank: int) -> tuple[Samples, Array]:
        """Return the working thread's rows in the window, and the name of the MPI call that each is in, or -1."""
        timeline = self._timeline
        events = self._trace.events
        first_rows = self._trace.first_rows[table]
        samples: Samples = getattr(events, table)[first_rows[rank] : first_rows[rank + 1]]
        samples = samples[samples.thread == self._threads[rank]]
        segments = timeline.segments[count_up_to(timeline.bounds, timeline.axis.at(samples.rank, samples.start)) - 1]
        call = np.where(self._is_call[segments.activity], pick(timeline.host_calls, segments.step), -1)
        return samples[segments.selected], pick(events.calls.name, call)[segments.selected]

    def _call_node(self, node: int, name: int) -> int:
        """Return the node for a call of this name, in the place of the frames that MPI put on a sample's stack."""
        if (node, name) not in self._node_of_call:
            caller = ROOT
            for step in self.tree.stack(node):
                owner = self.tree.frames[step].owner
                if owner is Owner.COMMUNICATION:
                    break
                if owner is not Owner.SYSTEM:
                    caller = step
            call = Frame(self._trace.events.names[name], None, owner=Owner.COMMUNICATION)
            self._node_of_call[node, name] = self.tree.child(caller, call)
        return self._node_of_call[node, name]


class _SharedFrames:
    """speedscope's list of functions, to which the stacks of all graphs refer by number."""

    def __init__(self, tree: FunctionTree) -> None:
        self.descriptions: list[dict[str, str]] = []
        self._tree = tree
        self._numbers: dict[tuple[str | None, str | None], int] = {}
        self._stacks: dict[int, list[int]] = {}

    def stack(self, node: int) -> list[int]:
        """Return a node's functions, the outermost first. A sample without a path is one frame of unknown code."""
        if node not in self._stacks:
            self._stacks[node] = [self._number(self._tree.frames[step]) for step in self._tree.stack(node) or [ROOT]]
        return self._stacks[node]

    def _number(self, frame: Frame) -> int:
        number = self._numbers.setdefault((frame.function, frame.module), len(self.descriptions))
        if number == len(self.descriptions):
            description = {"name": full_label(frame.function, frame.module)}
            if source := frame.file or frame.module:
                description["file"] = source
            self.descriptions.append(description)
        return number
