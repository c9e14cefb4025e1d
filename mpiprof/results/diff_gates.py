"""The conditions of `mpiprof diff --fail-on`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from mpiprof.results.gates import SHARE, CannotBeChecked, Rule
from mpiprof.results.verdicts import ChangeVerdict, Verdict
from mpiprof.wording import duration, ranks_phrase

if TYPE_CHECKING:  # --help imports this module, and need not pay for the result's classes
    from mpiprof.results.changes import ComparedRuns, PartChange, Scaling, TimeChange

_Section = TypeVar("_Section")

_MOST_NAMED = 5
_LONGEST_NAME = 60


def _compared(compared: ComparedRuns, section: _Section | None, name: str) -> _Section:
    """Return a section of the comparison, unless the runs cannot be compared or lack that section."""
    if compared.verdict is ChangeVerdict.UNKNOWN:
        raise CannotBeChecked(compared.reason)
    if section is None:
        raise CannotBeChecked(f"These runs have no {name} to compare.")
    return section


def _has_grown(time: TimeChange, limit: float) -> bool:
    """Whether a time has grown beyond the noise, and by more than this share of its value in A."""
    return time.verdict is ChangeVerdict.SLOWER and time.change_s > limit * (time.a_s or 0)


def _check_some_are_known(verdicts: Iterable[ChangeVerdict]) -> None:
    if all(verdict is ChangeVerdict.UNKNOWN for verdict in verdicts):
        raise CannotBeChecked("The runs have the profiler on different ranks.")


def _check_decided(compared: ComparedRuns, times: Iterable[TimeChange], limit: float) -> None:
    """Refuse to pass if B is much longer, mostly in one of these times, and yet that is within the noise."""
    judged = compared.judged
    if not compared.undecided or judged is None or judged.change_s <= 0:
        return
    growth_s = judged.change_s
    if any(time.change_s > max(limit * (time.a_s or 0), growth_s / 2) for time in times):
        raise CannotBeChecked(f"B takes {duration(growth_s)} longer, but the noise could be as large. Use --repeats.")


def _slower(compared: ComparedRuns, limit: float) -> str | None:
    time = _compared(compared, compared.judged, "elapsed")
    _check_decided(compared, [time], limit)
    if not _has_grown(time, limit):
        return None
    subject = "B" if time is compared.elapsed else f"B's {compared.basis}"
    return f"{subject} takes {duration(time.b_s or 0)} against A's {duration(time.a_s or 0)}."


def _slower_part(name: str, parts_of: Callable[[ComparedRuns], list[PartChange]]) -> Rule[ComparedRuns]:
    """Return a rule that is met if B spends longer in any of the functions, regions, kernels or operations."""

    def test(compared: ComparedRuns, limit: float) -> str | None:
        parts = _compared(compared, parts_of(compared), name)
        times = [part.time for part in parts]
        if not any(time.a_s is not None and time.b_s is not None for time in times):
            raise CannotBeChecked(f"The runs have no {name} in common.")
        _check_some_are_known(time.verdict for time in times)
        grown = [f"'{part.name[:_LONGEST_NAME]}'" for part in parts if _has_grown(part.time, limit)]
        if not grown:
            _check_decided(compared, times, limit)
            return None
        ending = ", ..." if len(grown) > _MOST_NAMED else "."
        return f"B spends longer in {', '.join(grown[:_MOST_NAMED])}{ending}"

    return Rule(test, SHARE, default_limit=0)


def _less_efficient(compared: ComparedRuns, limit: float) -> str | None:
    efficiencies = _compared(compared, compared.efficiency, "efficiency")
    overall = [row for row in efficiencies if row.name in ("parallel", "gpu_parallel")]
    if not overall:
        raise CannotBeChecked("One of the runs has no efficiency.")
    _check_some_are_known(row.verdict for row in overall)
    for row in overall:
        if row.verdict is ChangeVerdict.WORSE and -row.change > limit:
            return f"it falls from {row.a:.0%} to {row.b:.0%}."
    return None


def _scaling_below(efficiency_of: Callable[[Scaling], float]) -> Rule[ComparedRuns]:
    def test(compared: ComparedRuns, limit: float) -> str | None:
        if compared.a.ranks == compared.b.ranks:
            raise CannotBeChecked("The runs have the same number of ranks.")
        efficiency = efficiency_of(_compared(compared, compared.scaling, "scaling"))
        return f"it is {efficiency:.1%}." if efficiency < limit else None

    return Rule(test, SHARE)


def _new_cause(compared: ComparedRuns, _limit: float) -> str | None:
    causes = _compared(compared, compared.new_causes, "new_causes")
    if compared.b.verdict is Verdict.UNKNOWN:
        raise CannotBeChecked("B has no verdict.")
    return f"{ranks_phrase(causes[0].ranks)} in '{causes[0].region}'." if causes else None


def _new_finding(compared: ComparedRuns, _limit: float) -> str | None:
    new = _compared(compared, compared.sanitizer, "sanitizer").new
    return f"B has {len(new)} that A has not." if new else None


DIFF_RULES: dict[str, Rule[ComparedRuns]] = {
    "slower": Rule(_slower, SHARE, default_limit=0),
    "function-slower": _slower_part("functions", lambda compared: compared.functions),
    "region-slower": _slower_part("regions", lambda compared: compared.regions),
    "kernel-slower": _slower_part("kernels", lambda compared: compared.kernels),
    "operation-slower": _slower_part("operations", lambda compared: compared.operations),
    "efficiency-drop": Rule(_less_efficient, SHARE, default_limit=0),
    "strong-scaling-below": _scaling_below(lambda scaling: scaling.strong_efficiency),
    "weak-scaling-below": _scaling_below(lambda scaling: scaling.weak_efficiency),
    "new-cause": Rule(_new_cause),
    "new-finding": Rule(_new_finding),
}
