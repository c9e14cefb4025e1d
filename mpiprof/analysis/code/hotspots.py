"""Make a run's profile from its samples: the functions by their own time, and the call tree.

The ranks are summed up one after another, so memory does not grow with the number of ranks times that of functions.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.code.call_tree import CallTree, Function
from mpiprof.analysis.code.function_tree import ROOT, FunctionTree
from mpiprof.analysis.code.sampled_ranks import instrumented_ranks, sampled_ranks
from mpiprof.analysis.code.work_samples import SampledCode, WorkSamples
from mpiprof.analysis.thresholds import profile as thresholds
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar import scratch_files
from mpiprof.columnar.arrays import group_sum, rows_in
from mpiprof.columnar.table import Array
from mpiprof.results.profile import CallTreeRow, Hotspot, Profile
from mpiprof.trace.call_paths import NO_PATH, Frame, Owner
from mpiprof.trace.merged import Trace
from mpiprof.trace.sampling import ModuleSymbols

# Limits on the size of the result.
_FEWEST_HOTSPOTS = 15  # even of a profile so flat that no function stands out
_MOST_HOTSPOTS = 200
_MOST_CALL_TREE_ROWS = 1000

_UNKNOWN_CODE = Frame(None, None)


class _OverRanks(NamedTuple):
    """The mean, least and most time of a rank, in seconds. Each array has a row for each function or node."""

    mean_s: Array
    min_s: Array
    max_s: Array
    max_rank: Array  # a number in MPI_COMM_WORLD

    def of(self, row: int) -> tuple[float, float, float, int]:
        return float(self.mean_s[row]), float(self.min_s[row]), float(self.max_s[row]), int(self.max_rank[row])


class _WindowSamples:
    """The samples of work in the window, on the ranks that count."""

    def __init__(self, trace: Trace, window: Window, code: SampledCode) -> None:
        self._trace = trace
        self._samples = code.samples
        self.ranks = sampled_ranks(trace, window)
        self.count = 0
        self.time_by_path = np.zeros(len(code.tree))  # nanoseconds, on all ranks together
        for _, samples in self._by_rank():
            self.count += len(samples)
            np.add.at(self.time_by_path, samples.path, samples.time)

    @property
    def mean_total_s(self) -> float:
        """The mean rank's time in all functions."""
        return float(self.time_by_path.sum()) / len(self.ranks) / 1e9

    def over_ranks(self, rows: int, times_of: Callable[[WorkSamples], Array]) -> _OverRanks:
        """Compare the ranks. `times_of` turns one rank's samples into nanoseconds, for each of so many rows."""
        total = np.zeros(rows)
        least = np.full(rows, np.inf)
        most = np.full(rows, -1.0)
        max_rank = np.zeros(rows, np.int64)
        for rank, samples in self._by_rank():
            times = times_of(samples)
            total += times
            max_rank[times > most] = self._trace.ranks[rank].number
            np.minimum(least, times, out=least)
            np.maximum(most, times, out=most)
        return _OverRanks(total / len(self.ranks) / 1e9, least / 1e9, most / 1e9, max_rank)

    def _by_rank(self) -> Iterator[tuple[int, WorkSamples]]:
        for rank in self.ranks:
            samples = self._samples[rows_in(self._samples.rank, slice(rank, rank + 1))]
            yield rank, samples[samples.selected]
            scratch_files.release()


def profile_of(trace: Trace, window: Window, code: SampledCode) -> Profile:
    """Return the profile of the ranks' own work in the window."""
    samples = _WindowSamples(trace, window, code)
    if not samples.time_by_path.any():
        return Profile(sampled_ranks=trace.numbers(samples.ranks))
    return Profile(
        hotspots=_hotspots(trace, code.tree, samples),
        call_tree=_call_tree(FunctionTree(trace.events.call_paths, code.tree), samples),
        sampled_ranks=trace.numbers(samples.ranks),
        sampled_s=samples.mean_total_s,
        sample_count=samples.count,
        instrumented=True if instrumented_ranks(trace)[samples.ranks].all() else None,
    )


def _hotspots(trace: Trace, tree: CallTree, samples: _WindowSamples) -> list[Hotspot]:
    """Return the functions with the most own time."""
    numbers: dict[Function, int] = {}
    number_of_path = np.zeros(len(tree), np.int64)
    time_by_line: dict[int, dict[Frame, float]] = defaultdict(lambda: defaultdict(float))  # for each function
    sampled_paths = np.flatnonzero(samples.time_by_path)
    for path, time in zip(sampled_paths.tolist(), samples.time_by_path[sampled_paths].tolist(), strict=True):
        frame = hotspot_frame(trace, tree, path)
        number = numbers.setdefault(Function.of(frame), len(numbers))
        number_of_path[path] = number
        time_by_line[number][frame] += time

    times = samples.over_ranks(len(numbers), lambda rank: group_sum(number_of_path[rank.path], rank.time, len(numbers)))
    weight = _weight(times, samples, thresholds.HOTSPOT_MEAN_SHARE, thresholds.HOTSPOT_MAX_SHARE)
    weight[np.argsort(-times.mean_s, kind="stable")[:_FEWEST_HOTSPOTS]] = np.inf
    hotspots = []
    for number in _rows_that_matter(weight, _MOST_HOTSPOTS):
        frame = _busiest_line(time_by_line[number])
        hotspots.append(Hotspot(frame.function, frame.file, frame.line, frame.module, *times.of(number)))
    return sorted(hotspots, key=lambda hotspot: -hotspot.mean_s)


def hotspot_frame(trace: Trace, tree: CallTree, path: int) -> Frame:
    """Return the frame whose own time the samples of a path count as."""
    return _unnamed_frame(trace, path) or tree.own_frame(path) or _UNKNOWN_CODE


def _unnamed_frame(trace: Trace, path: int) -> Frame | None:
    """Return the unnamed code in which a path ends, if the time must not go to a named function further out.

    A stripped module of the program still names the functions that it exports, and they must not get the time of its
    hidden ones. In a library such as BLAS, the function that the program called is the useful name, if it is known.
    """
    paths = trace.events.call_paths
    in_library = None
    while path != NO_PATH:
        frame = paths.frames[path]
        if frame.owner in (Owner.PROGRAM, Owner.LIBRARY) and frame.function:
            return in_library if frame.owner is Owner.PROGRAM else None
        if frame.owner is Owner.LIBRARY:
            in_library = in_library or frame
        elif frame.owner is Owner.PROGRAM and _has_hidden_functions(trace, frame.module):
            return in_library or frame
        path = paths.callers[path]
    return in_library


def _has_hidden_functions(trace: Trace, module: str | None) -> bool:
    """Whether a module lacks symbols. In one that has them all, unnamed code is only the linker's stubs."""
    return module is not None and trace.modules.get(module) not in (ModuleSymbols.LINES, ModuleSymbols.NO_DEBUG_INFO)


def _busiest_line(time_by_line: dict[Frame, float]) -> Frame:
    """Return the frame with the most time, among those that have a line if any has."""
    return max(time_by_line, key=lambda frame: (bool(frame.line), time_by_line[frame]))


def _weight(times: _OverRanks, samples: _WindowSamples, least_mean_share: float, least_max_share: float) -> Array:
    """Return how many times each row exceeds what it takes to be listed, by its mean or by its slowest rank."""
    return np.maximum(times.mean_s / least_mean_share, times.max_s / least_max_share) / samples.mean_total_s


def _rows_that_matter(weight: Array, most: int) -> list[int]:
    """Return the heaviest rows whose weight is at least 1. Of rows with the same weight, the earlier come first."""
    rows = np.flatnonzero(weight >= 1)
    return rows[np.argsort(-weight[rows], kind="stable")][:most].tolist()


def _call_tree(tree: FunctionTree, samples: _WindowSamples) -> list[CallTreeRow]:
    """Return the nodes that matter, each followed by its callees."""
    place, subtree_end = _depth_first_places(tree)
    place_of_path = place[tree.node_of_path]

    def with_callees(rank: WorkSamples) -> Array:
        time_before = np.cumsum(group_sum(place_of_path[rank.path] + 1, rank.time, len(tree) + 1))
        return time_before[subtree_end] - time_before[place]

    times = samples.over_ranks(len(tree), with_callees)
    weight = _weight(times, samples, thresholds.CALL_TREE_MEAN_SHARE, thresholds.CALL_TREE_MAX_SHARE)
    # A parent is never lighter than its child and has a lower number, so every node that is kept has its parent kept.
    children: dict[int, list[int]] = defaultdict(list)
    for node in _rows_that_matter(weight, _MOST_CALL_TREE_ROWS + 1):
        if node != ROOT:
            children[tree.parents[node]].append(node)

    rows = []
    pending = [(ROOT, -1)]
    while pending:
        node, depth = pending.pop()
        if node != ROOT:
            frame = tree.frames[node]
            rows.append(CallTreeRow(depth, frame.function, frame.file, frame.module, *times.of(node)))
        longest_first = sorted(children[node], key=lambda child: -times.mean_s[child])
        pending += [(child, depth + 1) for child in reversed(longest_first)]
    return rows


def _depth_first_places(tree: FunctionTree) -> tuple[Array, Array]:
    """Line the nodes up so that each is followed by all the nodes below it.

    Return each node's place, and the place after the last node below it. A subtree's sum is then a difference of two
    running sums.
    """
    sizes = [1] * len(tree)
    for node in range(len(tree) - 1, ROOT, -1):
        sizes[tree.parents[node]] += sizes[node]
    places = [0] * len(tree)
    next_free = [1] * len(tree)  # for each node, where its next child goes
    for node in range(ROOT + 1, len(tree)):
        parent = tree.parents[node]
        places[node] = next_free[parent]
        next_free[parent] += sizes[node]
        next_free[node] = places[node] + 1
    return np.array(places), np.add(places, sizes)
