"""Say what became of run A's causes of waiting in run B, and which causes are new in B."""

from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.results.changes import Prediction, TimeChange
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import Cause, DelayPattern
from mpiprof.results.verdicts import Verdict


def check_predictions(a: MergedRun, b: MergedRun, time: TimeChange) -> list[Prediction]:
    """Set the predicted gain of each of A's causes beside what B achieved, if both have as many ranks."""
    if a.timeline is None or b.timeline is None or a.ranks.expected != b.ranks.expected:
        return []
    b_has_verdict = b.timeline.verdict is not Verdict.UNKNOWN
    predictions = []
    for cause in a.timeline.causes:
        wait_in_b_s = _wait_with_same_cause(cause, b, same_rank_count=True)
        prediction = Prediction(
            ranks=cause.ranks,
            region=cause.region,
            predicted_gain_s=cause.predicted_gain_s,
            wait_caused_s=cause.wait_caused_s,
            achieved_gain_s=-time.change_s,
            # A run without a verdict may have the cause and not show it.
            wait_caused_in_b_s=wait_in_b_s if wait_in_b_s or b_has_verdict else None,
            nvtx_range=cause.nvtx_range,
            code=cause.code,
            step_part=cause.step_part,
            remedy=cause.remedy,
            rebalanced_gain_s=cause.rebalanced_gain_s,
        )
        predictions.append(prediction)
    return predictions


def find_new_causes(a: MergedRun, b: MergedRun) -> list[Cause]:
    """Return the causes of B that A lacks, or that are so much larger that A had only a trace of them."""
    if b.timeline is None:
        return []
    same_rank_count = a.ranks.expected == b.ranks.expected
    new_causes = []
    for cause in b.timeline.causes:
        a_wait_per_rank_s = _wait_with_same_cause(cause, a, same_rank_count) / a.ranks.expected
        b_wait_per_rank_s = cause.wait_caused_s / b.ranks.expected
        if b_wait_per_rank_s > thresholds.NEW_CAUSE_FACTOR * a_wait_per_rank_s:
            new_causes.append(cause)
    return new_causes


def _wait_with_same_cause(cause: Cause, other_run: MergedRun, same_rank_count: bool) -> float:
    """Return the seconds of waiting that the same cause makes in the other run.

    A cause is the same if it has the same place and shares a rank. The ranks do not matter if the runs have different
    numbers of them, or if the delay moves from rank to rank.
    """
    if other_run.timeline is None:
        return 0
    candidates = [*other_run.timeline.causes, *other_run.timeline.minor_causes]
    same_causes = [other for other in candidates if _is_same_place(cause, other)]
    if same_rank_count and cause.pattern is not DelayPattern.MOVING:
        same_causes = [other for other in same_causes if set(other.ranks) & set(cause.ranks)]
    return sum(other.wait_caused_s for other in same_causes)


def _is_same_place(one: Cause, other: Cause) -> bool:
    """Go by the function where samples show one in both. The calls around it can change, and can hold several."""
    if one.code and other.code and one.code.certain and other.code.certain:
        return one.code.function == other.code.function and one.nvtx_range == other.nvtx_range
    return one.region == other.region
