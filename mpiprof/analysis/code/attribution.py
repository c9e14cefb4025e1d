"""Find the functions that hold an excess, by comparing the late ranks' call tree with the other ranks'.

The excess of a call path is its time on the late ranks, less the time that it would have at the other ranks' pace. A
function's excess is that of all paths through it, so it does not matter who calls it.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from mpiprof.analysis.code.call_tree import CallTree, Function
from mpiprof.analysis.code.work_samples import WorkSamples
from mpiprof.analysis.thresholds import code as thresholds
from mpiprof.columnar.arrays import group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.code import Code
from mpiprof.trace.call_paths import Frame


@dataclass(frozen=True)
class SampleComparison:
    """The samples of the delayed work, and those of the same work where it was on time."""

    late: WorkSamples
    on_time: WorkSamples
    scale: float  # turns the time of the second into what the first should have taken
    excess_ns: float  # the excess, as far as samples cover the time


@dataclass(frozen=True)
class Holder:
    """A function in which the late ranks spend longer."""

    function: Function
    code: Code
    share: float  # of the excess
    usual_share: float  # of the time that the work takes on the other ranks
    is_blocked: bool  # much of its time on the late ranks is in OS calls
    is_driver: bool  # it holds the excess only because it calls nearly everything
    has_path: Array  # for each call path: whether its excess is this function's
    excess_of_path: Array  # for each call path: that excess, in nanoseconds


@dataclass(frozen=True)
class _Path:
    """One sampled call path. Times are nanoseconds."""

    number: int
    functions: list[Function]  # those that can be named, the outermost first
    late_time: float
    blocked_time: float  # of the late time
    excess: float
    variance: float  # of the excess, from sampling
    late_samples: int


def find_holders(tree: CallTree, comparison: SampleComparison, split: bool) -> list[Holder]:
    """Return the functions that hold the excess, the largest first.

    With `split`, an excess that only a driver such as `main` holds is divided among the functions below that.
    """
    paths = _compare_paths(tree, comparison)
    # Samples can show more excess than there is, by chance. They show less where a rank slept unseen.
    whole = max(comparison.excess_ns, sum(path.excess for path in paths))
    if whole <= 0:
        return []
    drivers = _drivers(paths)
    usual_time = sum(path.late_time - path.excess for path in paths)

    holders: list[Holder] = []
    left = paths
    function = _deepest_holder(paths, thresholds.HOLDS_EXCESS_SHARE * whole)
    if split and (function is None or function in drivers):
        function = _largest_part(paths, drivers, whole) or function
    while function is not None and len(holders) < (thresholds.MAX_PARTS if split else 1):
        through = [path for path in left if function in path.functions]
        left = [path for path in left if function not in path.functions]
        holder = _holder(tree, function, through, whole, usual_time)
        if holder:
            holders.append(replace(holder, is_driver=function in drivers))
        function = _largest_part(left, drivers, whole)
    return holders


def _compare_paths(tree: CallTree, comparison: SampleComparison) -> list[_Path]:
    late = comparison.late
    on_time = comparison.on_time
    scale = comparison.scale
    late_time = group_sum(late.path, late.time, len(tree))
    blocked_time = group_sum(late.path, late.time * late.blocked, len(tree))
    expected_time = scale * group_sum(on_time.path, on_time.time, len(tree))
    variance = _variance(late, len(tree)) + scale**2 * _variance(on_time, len(tree))
    late_samples = np.bincount(late.path, minlength=len(tree))
    return [
        _Path(
            number=path,
            functions=list(dict.fromkeys(map(Function.of, tree.actionable(path)))),
            late_time=float(late_time[path]),
            blocked_time=float(blocked_time[path]),
            excess=float(late_time[path] - expected_time[path]),
            variance=float(variance[path]),
            late_samples=int(late_samples[path]),
        )
        for path in np.flatnonzero(late_time + expected_time).tolist()
    ]


def _variance(samples: WorkSamples, paths: int) -> Array:
    """Return the variance of each path's sampled time. A count of samples is a Poisson count."""
    return group_sum(samples.path, samples.time**2 * ~samples.measured, paths)


def _excess_by_function(paths: list[_Path]) -> dict[Function, float]:
    """Return each function's excess, with that of its callees."""
    excess: dict[Function, float] = defaultdict(float)
    for path in paths:
        for function in path.functions:
            excess[function] += path.excess
    return excess


def _drivers(paths: list[_Path]) -> set[Function]:
    """Return the functions that hold nearly all the time, but most of whose excess is in their callees."""
    time: dict[Function, float] = defaultdict(float)
    own_excess: dict[Function, float] = defaultdict(float)
    for path in paths:
        for function in path.functions:
            time[function] += path.late_time
        if path.functions:
            own_excess[path.functions[-1]] += path.excess
    excess = _excess_by_function(paths)
    least_time = thresholds.DRIVER_TIME_SHARE * sum(path.late_time for path in paths)
    return {
        function
        for function in time
        if time[function] >= least_time and own_excess[function] < thresholds.HOLDS_EXCESS_SHARE * excess[function]
    }


def _deepest_holder(paths: list[_Path], least_excess: float) -> Function | None:
    """Return the function with at least this much excess that lies furthest down its call paths."""
    holding = {function for function, excess in _excess_by_function(paths).items() if excess >= least_excess}
    # A holder is the deepest on the paths on which no other holder follows it.
    as_deepest: dict[Function, float] = defaultdict(float)
    above_other: dict[Function, float] = defaultdict(float)
    for path in paths:
        on_path = [function for function in path.functions if function in holding]
        for function in on_path[:-1]:
            above_other[function] += path.excess
        if on_path:
            as_deepest[on_path[-1]] += path.excess
    return max(as_deepest, key=lambda function: as_deepest[function] - above_other[function], default=None)


def _largest_part(paths: list[_Path], drivers: set[Function], whole: float) -> Function | None:
    """Return the deepest function that holds most of the largest branch below the drivers."""
    excess = _excess_by_function(paths)
    branch = max((function for function in excess if function not in drivers), key=excess.__getitem__, default=None)
    least_excess = thresholds.MIN_PART_SHARE * whole
    if branch is None or excess[branch] < least_excess:
        return None
    through = [path for path in paths if branch in path.functions]
    deepest = _deepest_holder(through, max(thresholds.HOLDS_EXCESS_SHARE * excess[branch], least_excess))
    return branch if deepest in drivers else deepest


def _holder(tree: CallTree, function: Function, through: list[_Path], whole: float, usual_time: float) -> Holder | None:
    """Describe a function from the paths through it, unless sampling error could explain its excess."""
    excess = sum(path.excess for path in through)
    error = sum(path.variance for path in through) ** 0.5
    if excess <= thresholds.NAMED_SIGMAS * error:
        return None
    frame = _busiest_frame(tree, function, through)
    callers, callees = _busiest_path(tree, function, through)
    code = Code(
        function=function.name,
        file=frame.file,
        line=frame.line,
        module=function.module,
        path=[step.function for step in (*callers, frame, *callees) if step.function],
        library_calls=_library_calls(tree, through),
        samples=sum(path.late_samples for path in through),
        certain=excess >= thresholds.CERTAIN_SIGMAS * error,
    )
    has_path = np.zeros(len(tree), bool)
    has_path[[path.number for path in through]] = True
    excess_of_path = np.zeros(len(tree))
    excess_of_path[[path.number for path in through]] = [path.excess for path in through]
    usual_share = sum(path.late_time - path.excess for path in through) / max(usual_time, 1)
    is_blocked = sum(path.blocked_time for path in through) >= thresholds.BLOCKED_SHARE * excess
    return Holder(
        function,
        code,
        excess / whole,
        usual_share,
        is_blocked,
        is_driver=False,
        has_path=has_path,
        excess_of_path=excess_of_path,
    )


def _busiest_frame(tree: CallTree, function: Function, through: list[_Path]) -> Frame:
    """Return the function's frame at the line with the most excess."""
    excess: dict[Frame, float] = defaultdict(float)
    for path in through:
        frames = [frame for frame in tree.actionable(path.number) if Function.of(frame) == function]
        excess[frames[-1]] += path.excess
    return max(excess, key=excess.__getitem__)


def _busiest_path(tree: CallTree, function: Function, through: list[_Path]) -> tuple[list[Frame], list[Frame]]:
    """Return the function's most costly chain of callers, and the callees that each hold most of its excess."""
    by_callers: dict[tuple[Frame, ...], float] = defaultdict(float)
    by_callees: dict[tuple[Frame, ...], float] = defaultdict(float)
    for path in through:
        # Lines do not matter here, and code without a name has no place in a path.
        frames = [Frame(frame.function, frame.module, owner=frame.owner) for frame in tree.frames(path.number)]
        place = max(place for place, frame in enumerate(frames) if Function.of(frame) == function)
        by_callers[tuple(frames[:place])] += path.excess
        callees = [frame for frame in frames[place + 1 :] if frame.function]
        for depth in range(len(callees) + 1):
            by_callees[tuple(callees[:depth])] += path.excess
    # Samples without a backtrace must not hide the callers that the others show.
    callers = max(by_callers, key=lambda chain: (bool(chain), by_callers[chain]))
    least_excess = thresholds.HOLDS_EXCESS_SHARE * by_callees[()]
    deepest = max((chain for chain, excess in by_callees.items() if excess >= least_excess), key=len)
    return list(callers), list(deepest)


def _library_calls(tree: CallTree, through: list[_Path]) -> list[str]:
    """Return the functions outside the program that the paths end in and that hold much of their excess."""
    excess: dict[str, float] = defaultdict(float)
    for path in through:
        call = tree.library_call(path.number)
        if call:
            excess[call] += path.excess
    least_excess = thresholds.LIBRARY_CALL_SHARE * sum(path.excess for path in through)
    return sorted((call for call in excess if excess[call] >= least_excess), key=lambda call: -excess[call])
