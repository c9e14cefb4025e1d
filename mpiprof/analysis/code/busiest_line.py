"""Name the line of the user's code that holds most of some samples."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.code.call_tree import CallTree
from mpiprof.columnar.arrays import group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.code import Code
from mpiprof.trace.call_paths import Frame


class BusiestLine(NamedTuple):
    code: Code
    share: float  # of the samples' time


def busiest_line(tree: CallTree, paths: Array, times: Array) -> BusiestLine | None:
    """Return the line with the most time, or None if no sample has a line to act on."""
    has_path = paths >= 0
    time_of_path = group_sum(paths[has_path], times[has_path], len(tree))
    paths_of_frame: dict[Frame, list[int]] = defaultdict(list)
    for path in np.flatnonzero(time_of_path).tolist():
        if frames := tree.actionable(path):
            paths_of_frame[frames[-1]].append(path)
    if not paths_of_frame:
        return None
    frame, its_paths = max(paths_of_frame.items(), key=lambda item: time_of_path[item[1]].sum())
    busiest_path = max(its_paths, key=lambda path: time_of_path[path])
    code = Code(
        function=frame.function,
        file=frame.file,
        line=frame.line,
        module=frame.module,
        path=[caller.function for caller in tree.actionable(busiest_path) if caller.function],
        library_calls=[],
        samples=int(np.isin(paths, its_paths).sum()),
        certain=True,
    )
    return BusiestLine(code, float(time_of_path[its_paths].sum() / time_of_path.sum()))
