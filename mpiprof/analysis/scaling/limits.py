"""Find the parts of a program that lose time against ideal scaling."""

from collections.abc import Sequence

from mpiprof.analysis.scaling.measured_run import MeasuredRun
from mpiprof.analysis.thresholds import scaling as thresholds
from mpiprof.results.scaling import Limit, Part, PartKind

_COARSE_KINDS = (PartKind.REGION, PartKind.OTHER)
_MOST_LIMITS = 100


def find_limits(runs: Sequence[MeasuredRun], large: MeasuredRun, ideal_share: float) -> list[Limit]:
    """Return the parts that lose time in the large run, the most first.

    `runs` has a run for each size, the smallest first. Ideally, each part would take `ideal_share` of its time there.
    """
    small = runs[0]
    lost_by_part = {
        part: large.cost_of(part).total_s - ideal_share * small.cost_of(part).total_s for part in large.costs
    }
    least_s = thresholds.MIN_LIMIT_SHARE * large.elapsed_s
    parts = [
        part for part, lost_s in lost_by_part.items() if lost_s >= least_s and _is_seen_in_both(part, small, large)
    ]
    parts.sort(key=lambda part: -lost_by_part[part])
    all_lost_s = large.elapsed_s - ideal_share * small.elapsed_s

    def limit_of(part: Part) -> Limit:
        cost = large.cost_of(part)
        lost_s = lost_by_part[part]
        lost_wait_s = cost.wait_s - ideal_share * small.cost_of(part).wait_s
        return Limit(
            part=part,
            file=cost.file,
            line=cost.line,
            lost_s=lost_s,
            ideal_s=cost.total_s - lost_s,
            share=lost_s / max(all_lost_s, lost_s),  # other parts may scale better than ideally
            wait_s=min(max(lost_wait_s, 0), lost_s),
            late_ranks=sorted(cost.late_ranks),
            times_s=[run.cost_of(part).total_s for run in runs],
        )

    return [limit_of(part) for part in parts[:_MOST_LIMITS]]


def _is_seen_in_both(part: Part, small: MeasuredRun, large: MeasuredRun) -> bool:
    """Whether both runs' tools record this kind of part. Otherwise all of the part's time would pass for lost."""
    if part.kind in (PartKind.OPERATION, PartKind.IMBALANCE):
        return True
    small_kinds, large_kinds = ({other.kind for other in run.costs} for run in (small, large))
    if part.kind is PartKind.OTHER:  # it is what the named kinds leave over
        return (PartKind.FUNCTION in small_kinds) == (PartKind.FUNCTION in large_kinds)
    return part.kind in small_kinds


def main_limit(limits: Sequence[Limit]) -> Limit | None:
    """Return the limit to name: the largest, but a function or kernel rather than the range around it."""

    def weight(limit: Limit) -> float:
        return limit.lost_s / thresholds.COARSE_PART_FACTOR if limit.part.kind in _COARSE_KINDS else limit.lost_s

    return max(limits, key=weight, default=None)


def is_all_code_slower(limit: Limit, small: MeasuredRun, large: MeasuredRun, ideal_share: float) -> bool:
    """Whether the other functions are stretched about as much as this one, which then loses most only by its size."""
    if limit.part.kind is not PartKind.FUNCTION or limit.ideal_s <= 0 or 2 * limit.wait_s > limit.lost_s:
        return False

    def other_work_s(run: MeasuredRun) -> float:
        others = (part for part in run.costs if part.kind is PartKind.FUNCTION and part != limit.part)
        return sum(run.cost_of(part).busy_s for part in others)

    others_ideal_s = ideal_share * other_work_s(small)
    if others_ideal_s < thresholds.MIN_OTHER_WORK_SHARE * (others_ideal_s + limit.ideal_s):
        return False
    own_stretch = (limit.lost_s - limit.wait_s) / limit.ideal_s
    others_stretch = other_work_s(large) / others_ideal_s - 1
    return own_stretch <= thresholds.ALIKE_STRETCH_FACTOR * others_stretch
