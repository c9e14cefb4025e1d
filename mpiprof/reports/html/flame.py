"""Compute the page's flame graph: the profile's call tree, and in it each cause's late ranks against the others.

Each list has a value for each box. Box 0 stands for all sampled code, and the call tree's rows follow.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.code.function_tree import ROOT, FunctionTree
from mpiprof.columnar import scratch_files
from mpiprof.columnar.arrays import group_sum, rows_in
from mpiprof.columnar.table import Array
from mpiprof.results.profile import CallTreeRow, Profile
from mpiprof.results.timeline import Cause, DelayPattern
from mpiprof.trace.call_paths import Frame
from mpiprof.wording import full_label, ranks_phrase, shortened

_LONGEST_NAME = 500


def flame_chart(analysed: AnalysedTrace, profile: Profile, causes: Sequence[Cause]) -> dict[str, Any] | None:
    """Return the flame graph's data, or None for a run without a call tree."""
    rows = profile.call_tree
    if not rows:
        return None
    parents = _parents(rows)
    mean_s = np.array([profile.sampled_s, *(row.mean_s for row in rows)])
    group_of_cause = [_late_group(cause, profile) for cause in causes]
    groups = list(dict.fromkeys(filter(None, group_of_cause)))
    comparisons = _comparisons(analysed, profile, groups, parents, mean_s) if groups else []

    places = []
    for cause, group in zip(causes, group_of_cause, strict=True):
        comparison = groups.index(group) if group else None
        times_s = mean_s if comparison is None else _excess_s(comparisons[comparison])
        places.append({"comparison": comparison, "box": _box_of(cause, rows, times_s)})

    labels = [full_label(row.function, row.module) for row in rows]
    return {
        "parent": parents,
        "name": ["all sampled code", *map(shortened, labels)],
        "full_name": ["all sampled code", *(label[:_LONGEST_NAME] for label in labels)],
        "place": [None, *((row.file or row.module or "")[:_LONGEST_NAME] for row in rows)],
        "mean": mean_s.tolist(),
        "most": [None, *(row.max_s for row in rows)],
        "most_rank": [None, *(row.max_rank for row in rows)],
        "rank_count": len(profile.sampled_ranks),
        "comparisons": comparisons,
        "causes": places,
    }


def _parents(rows: Sequence[CallTreeRow]) -> list[int]:
    """Return each box's caller. That of box 0 is -1."""
    parents = [-1]
    stack = [0]  # the latest box at each depth
    for box, row in enumerate(rows, start=1):
        del stack[row.depth + 1 :]
        parents.append(stack[-1])
        stack.append(box)
    return parents


def _late_group(cause: Cause, profile: Profile) -> frozenset[int] | None:
    """Return a cause's sampled ranks, or None if there are no others to compare them with."""
    late = frozenset(cause.ranks).intersection(profile.sampled_ranks)
    if cause.pattern is DelayPattern.MOVING or not 0 < len(late) < len(profile.sampled_ranks):
        return None
    return late


def _comparisons(
    analysed: AnalysedTrace, profile: Profile, groups: list[frozenset[int]], parents: list[int], mean_s: Array
) -> list[dict[str, Any]]:
    """Return for each group of late ranks their mean time in each box, and that of the other ranks."""
    tree = FunctionTree(analysed.trace.events.call_paths, analysed.code.tree)
    node_of_box = [ROOT]
    for parent, row in zip(parents[1:], profile.call_tree, strict=True):
        node_of_box.append(tree.child(node_of_box[parent], Frame(row.function, row.module)))

    rank_count = len(profile.sampled_ranks)
    comparisons = []
    for group in groups:
        late_total_s = _time_with_callees(analysed, tree, group)[node_of_box]
        others_total_s = np.maximum(mean_s * rank_count - late_total_s, 0).round(9)  # to the nanosecond
        comparisons.append(
            {
                "ranks": ranks_phrase(group),
                "late": (late_total_s / len(group)).tolist(),
                "others": (others_total_s / (rank_count - len(group))).tolist(),
            }
        )
    return comparisons


def _time_with_callees(analysed: AnalysedTrace, tree: FunctionTree, rank_numbers: frozenset[int]) -> Array:
    """Return the seconds in each node and below it, summed over some ranks."""
    time_ns = np.zeros(len(tree))
    for index, rank in enumerate(analysed.trace.ranks):
        if rank.number in rank_numbers:
            samples = analysed.code.samples[rows_in(analysed.code.samples.rank, slice(index, index + 1))]
            time_ns += group_sum(tree.node_of_path[samples.path], samples.time * samples.selected, len(tree))
            scratch_files.release()
    for node in range(len(tree) - 1, ROOT, -1):
        time_ns[tree.parents[node]] += time_ns[node]
    return time_ns / 1e9


def _excess_s(comparison: dict[str, Any]) -> Array:
    return np.subtract(comparison["late"], comparison["others"])


def _box_of(cause: Cause, rows: Sequence[CallTreeRow], times_s: Array) -> int | None:
    """Return the box of the cause's function. Of several, that with the most time counts."""
    if cause.code is None:
        return None
    wanted = (cause.code.function, cause.code.module)
    boxes = [box for box, row in enumerate(rows, start=1) if (row.function, row.module) == wanted]
    return max(boxes, key=lambda box: times_s[box], default=None)
