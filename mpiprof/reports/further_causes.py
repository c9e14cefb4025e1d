"""The causes that do not lead the answer, each with a word on how it compares with the one that does."""

from typing import NamedTuple

from mpiprof.reports.causes import leading_causes, minor_cause_texts
from mpiprof.results.timeline import Cause, DelayPattern, Phase, Remedy, TimelineSummary


class FurtherCause(NamedTuple):
    """A cause as one line of a report."""

    cause: Cause
    label: str
    text: str


def further_causes(timeline: TimelineSummary, details: bool = True) -> list[FurtherCause]:
    """Return the causes that do not lead the answer. Without `details`, only the notable ones.

    The leading cause is the one that makes ranks wait most in the main loop. Another can be worth more, and must then
    not be called minor.
    """
    leading = leading_causes(timeline)
    causes = [cause for cause in (*timeline.causes, *timeline.minor_causes) if cause not in leading]
    notable = minor_cause_texts(timeline, details)
    further = []
    for cause, text in zip(causes, minor_cause_texts(timeline), strict=True):
        if text not in notable:
            continue
        if not leading or _gain_s(cause) <= _gain_s(leading[0]):
            further.append(FurtherCause(cause, "Minor", text))
        elif _is_one_off(cause) and not _is_one_off(leading[0]):
            why = "That is more than the first cause's gain, but it does not grow with a longer run."
            further.append(FurtherCause(cause, "One-off", f"{text} {why}"))
        else:
            why = "That is more than the first cause's gain, so consider starting here."
            further.append(FurtherCause(cause, "Also", f"{text} {why}"))
    return further


def _gain_s(cause: Cause) -> float:
    """Return the largest gain that a cause's sentences give."""
    if cause.remedy is Remedy.REBALANCE:
        return cause.rebalanced_gain_s or 0
    return max(cause.predicted_gain_s or 0, cause.rebalanced_gain_s or 0)


def _is_one_off(cause: Cause) -> bool:
    return cause.phase in (Phase.START_UP, Phase.TEAR_DOWN) or cause.pattern is DelayPattern.START_UP
