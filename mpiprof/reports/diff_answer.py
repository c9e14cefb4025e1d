"""A comparison of two runs in sentences, which the text and the page share."""

from collections.abc import Sequence

from mpiprof.reports.answer import fault_text
from mpiprof.reports.causes import RunSize, cause_text
from mpiprof.reports.figures import percent
from mpiprof.results.changes import (
    Basis,
    ComparedRuns,
    FindingChanges,
    IterationChange,
    PartChange,
    Prediction,
    Scaling,
    Side,
    TimeChange,
)
from mpiprof.results.code import code_text
from mpiprof.results.kernels import KernelBound
from mpiprof.results.timeline import Remedy
from mpiprof.results.training import PLACES
from mpiprof.results.verdicts import ChangeVerdict, Verdict
from mpiprof.wording import duration, ranks_phrase, shortened, sizes_phrase

_MOST_KERNEL_SENTENCES = 5
_MOST_FINDINGS = 10  # of each group: new, still there and gone

# The text advises --repeats if the noise is above this share of the longer run, unless the change is this many times
# the noise.
_NOISY_SHARE = 0.15
_SURE_MULTIPLE_OF_NOISE = 2
# Noise above this share of the longer run could hide a large change.
_BLINDING_NOISE_SHARE = 0.3
# A change by this factor or more is given as a factor, and a smaller change in per cent.
_LEAST_FACTOR = 2

# A function's work was only shared out differently if its mean changed by less than this share, both of itself and of
# the change on the slowest rank.
_REDISTRIBUTED_SHARE = 0.25
# The text names a function if it holds this share of the change.
_NOTABLE_FUNCTION_SHARE = 0.25

_CHANGES = (ChangeVerdict.FASTER, ChangeVerdict.SLOWER, ChangeVerdict.BETTER, ChangeVerdict.WORSE)


def is_change(verdict: ChangeVerdict) -> bool:
    """Whether a verdict says that something has changed."""
    return verdict in _CHANGES


def side_lines(compared: ComparedRuns) -> list[str]:
    """Name run A and run B, with their folders if they have one name."""

    def line(label: str, side: Side) -> str:
        place = f" in {side.folder}" if compared.a.name == compared.b.name else ""
        repeats = f" and {side.runs - 1} more" if side.runs > 1 else ""
        region = f", in '{side.region}'" if side.region else ""
        return f"{label}: {side.name}{repeats}{place}, {sizes_phrase([side.ranks])}{region}"

    return [line("A", compared.a), line("B", compared.b)]


# --- The headline ---


def headline(compared: ComparedRuns) -> str:
    """Return the verdict as a sentence."""
    verdict = compared.verdict
    if verdict is ChangeVerdict.UNKNOWN:
        return f"The runs cannot be compared. {compared.reason}"
    if findings := compared.sanitizer:
        return f"Findings in B: {len(findings.new)} new, {len(findings.remaining)} as in A, {len(findings.gone)} gone."
    if compared.judged:
        return _timeline_headline(compared, compared.judged)
    # What is left is two runs of ncu.
    if not is_change(verdict):
        return "No kernel has changed beyond the noise."
    kernel = next(kernel for kernel in compared.kernels if kernel.time.verdict is verdict)
    return f"In B, {shortened(kernel.name)} is {verdict}: {_b_against_a(kernel.time)}."


def _timeline_headline(compared: ComparedRuns, time: TimeChange) -> str:
    lengths = _b_against_a(time)
    subject = "B" if compared.basis is Basis.RUN else f"B's {compared.basis}"
    if compared.undecided:
        return f"Undecided: {subject} takes {lengths}, but the noise could be as large."
    if is_change(compared.verdict):
        return f"{subject} is {compared.verdict}: {lengths}."
    length = "a step's length" if compared.basis is Basis.STEP else "length"
    if time.noise_s > _BLINDING_NOISE_SHARE * time.longer_s:
        return f"No change in {length} beyond the noise, which could hide a large one: {lengths}."
    return f"No change in {length} beyond the noise: {lengths}."


def _b_against_a(time: TimeChange) -> str:
    """Set B's time against A's. Both runs must have this time."""
    a_s = time.a_s or 0
    b_s = time.b_s or 0
    ratio = b_s / a_s
    if ratio <= 1 / _LEAST_FACTOR:
        change = f"{1 / ratio:.3g}x as fast"
    elif ratio >= _LEAST_FACTOR:
        change = f"{ratio:.3g}x as long"
    else:
        change = f"{ratio - 1:+.1%}"
    return f"{duration(b_s)} against A's {duration(a_s)} ({change})"


# --- The paragraphs below the headline. One that begins with a line break is set off by a blank line. ---


def explanations(compared: ComparedRuns) -> list[str]:
    """Return the paragraphs that follow the headline."""
    if compared.verdict is ChangeVerdict.UNKNOWN:
        return []
    if compared.sanitizer:
        return _finding_lines(compared.sanitizer)
    if compared.elapsed and compared.judged:
        return _timeline_paragraphs(compared, compared.elapsed, compared.judged)
    return _bound_sentences(compared.kernels)


def _finding_lines(findings: FindingChanges) -> list[str]:
    groups = {"New": findings.new, "Still there": findings.remaining, "Gone": findings.gone}
    return [f"{label}: {fault_text(finding)}" for label, group in groups.items() for finding in group[:_MOST_FINDINGS]]


def _bound_sentences(kernels: Sequence[PartChange]) -> list[str]:
    """Say what limited each kernel that has changed, and what limits it now."""
    sentences = []
    for kernel in kernels:
        limits = kernel.limits
        if is_change(kernel.time.verdict) and limits and limits.a_bound and limits.b_bound:
            in_a = _bound_phrase(limits.a_bound, limits.a_share_of_ceiling)
            in_b = _bound_phrase(limits.b_bound, limits.b_share_of_ceiling)
            sentences.append(f"{shortened(kernel.name)} was {in_a}, and is {in_b}.")
    return sentences[:_MOST_KERNEL_SENTENCES]


def _bound_phrase(bound: KernelBound, share_of_ceiling: float | None) -> str:
    if share_of_ceiling is None:
        return f"{bound}-bound"
    return f"{bound}-bound at {percent(share_of_ceiling)} of its ceiling"


def _timeline_paragraphs(compared: ComparedRuns, elapsed: TimeChange, judged: TimeChange) -> list[str]:
    paragraphs = [_noise_sentences(compared, judged)]
    if compared.per_iteration:
        paragraphs.append(_step_sentence(compared, compared.per_iteration))
    if compared.basis is Basis.MAIN_LOOP:
        paragraphs.append(f"The whole run takes {_b_against_a(elapsed)}, but its start-up may vary by as much.")
    paragraphs += _function_sentences(compared, judged)
    if compared.scaling:
        paragraphs.append(_scaling_paragraph(compared, compared.scaling))
    paragraphs += _prediction_paragraphs(compared)
    # If A has no verdict, A may have had the same cause unseen.
    opening = "In B" if compared.a.verdict is Verdict.UNKNOWN else "New in B"
    for cause in compared.new_causes or ():
        paragraphs.append(f"\n{opening}: {cause_text(cause, RunSize(elapsed.b_s or 0, compared.b.ranks))}")
    return paragraphs


def _noise_sentences(compared: ComparedRuns, time: TimeChange) -> str:
    text = f"Chance can explain up to {duration(time.noise_s)}."
    is_noisy = time.noise_s > _NOISY_SHARE * time.longer_s
    is_close = abs(time.change_s) < _SURE_MULTIPLE_OF_NOISE * time.noise_s
    if is_noisy and is_close and compared.a.runs == 1:
        text += " To be surer, run each five times, and use --repeats."
    return text


def _step_sentence(compared: ComparedRuns, step: IterationChange) -> str:
    """Count the steps, and give the change in one of them unless the headline has."""
    if step.a_count == step.b_count:
        counts = f"Both main loops have {step.a_count:,} steps."
    else:
        counts = f"B's main loop has {step.b_count:,} steps, and A's {step.a_count:,}."
    if compared.basis is Basis.STEP:
        return counts
    if step.time.verdict is compared.verdict:
        return f"{counts} A step takes {_b_against_a(step.time)}."
    verdict = step.time.verdict if is_change(step.time.verdict) else "within the noise"
    return f"{counts} B's steps are {verdict}: {_b_against_a(step.time)}."


def _function_sentences(compared: ComparedRuns, judged: TimeChange) -> list[str]:
    """Name the function that has changed most in the way that the run has, if that explains much of the change."""
    alike = (function for function in compared.functions if function.time.verdict is compared.verdict)
    function = next(alike, None) if is_change(compared.verdict) else None
    if function is None or abs(function.time.change_s) < _NOTABLE_FUNCTION_SHARE * abs(judged.change_s):
        return []
    time = function.time
    opening = f"The largest change is in {shortened(function.name)}"
    if time.a_s is None:
        return [f"{opening}, which is new, and takes {duration(time.longer_s)} on its slowest rank."]
    if time.b_s is None:
        return [f"{opening}, which is gone, and took {duration(time.longer_s)} on its slowest rank."]
    text = f"{opening}: on its slowest rank, it takes {_b_against_a(time)}."
    if compared.a.ranks == compared.b.ranks and _is_only_redistributed(function):
        evenly = "more evenly" if time.change_s < 0 else "less evenly"
        text += f" Its mean has hardly changed, so the same work is shared {evenly}."
    return [text]


def _is_only_redistributed(function: PartChange) -> bool:
    if function.means is None:
        return False
    less_s, more_s = sorted((function.means.a_mean_s or 0, function.means.b_mean_s or 0))
    return more_s - less_s < _REDISTRIBUTED_SHARE * min(more_s, abs(function.time.change_s))


def _scaling_paragraph(compared: ComparedRuns, scaling: Scaling) -> str:
    fewer, more = sorted((compared.a.ranks, compared.b.ranks))
    speed_up_of_larger = scaling.weak_efficiency  # both are the smaller run's time over the larger run's
    return (
        f"From {fewer} to {more} ranks the speed-up is {speed_up_of_larger:.3g}.\n"
        f"Scaling efficiency: {percent(scaling.strong_efficiency)} if the problem is the same (strong), or "
        f"{percent(scaling.weak_efficiency)} if it grew with the ranks (weak)."
    )


def _prediction_paragraphs(compared: ComparedRuns) -> list[str]:
    """Say what became of A's causes, and set the gain that `merge` predicted beside the achieved gain."""
    predictions = compared.predictions
    if not predictions:
        return []
    achieved = _achieved_gain(predictions[0].achieved_gain_s, compared.verdict)
    even_work_s = compared.what_if.rebalanced_gain_s if compared.what_if else None
    if predictions[0].remedy is Remedy.REBALANCE and even_work_s is not None:
        # Moving data evens out all the code that works on the data, so one gain stands for all causes.
        fates = "\n".join(map(_fate_of_cause, predictions))
        return [f"\n{fates}\nPredicted gain of even work: {duration(even_work_s)}. Achieved: {achieved}."]

    label = "Achieved in all" if len(predictions) > 1 else "Achieved"
    paragraphs = []
    for prediction in predictions:
        text = f"\n{_fate_of_cause(prediction)}"
        if prediction.predicted_gain_s is not None:
            text += f"\nPredicted gain: {duration(prediction.predicted_gain_s)}. {label}: {achieved}."
        if prediction.rebalanced_gain_s and _is_nearer_to_even_work(prediction):
            text += f" For only spreading the work, the prediction was {duration(prediction.rebalanced_gain_s)}."
        paragraphs.append(text)
    return paragraphs


def _is_nearer_to_even_work(prediction: Prediction) -> bool:
    achieved_s = prediction.achieved_gain_s
    miss_s = abs((prediction.predicted_gain_s or 0) - achieved_s)
    return achieved_s > 0 and abs((prediction.rebalanced_gain_s or 0) - achieved_s) < miss_s / 2


def _fate_of_cause(prediction: Prediction) -> str:
    verb = "was" if len(prediction.ranks) == 1 else "were"
    place = f"'{prediction.region}'"
    if prediction.code and prediction.nvtx_range is None:
        place = code_text(prediction.code)
    elif prediction.step_part in PLACES:
        place = PLACES[prediction.step_part]
    return f"In A, {ranks_phrase(prediction.ranks)} {verb} late in {place}. {_fate_in_b(prediction)}"


def _fate_in_b(prediction: Prediction) -> str:
    wait_in_b_s = prediction.wait_caused_in_b_s
    if wait_in_b_s is None:
        return "B has no verdict on it."
    if wait_in_b_s == 0:
        return "B no longer shows that."
    return f"In B it causes {duration(wait_in_b_s)} of waiting, against {duration(prediction.wait_caused_s)}."


def _achieved_gain(gain_s: float, verdict: ChangeVerdict) -> str:
    if gain_s <= 0:
        return "none"
    if verdict is ChangeVerdict.FASTER:
        return duration(gain_s)
    return f"{duration(gain_s)}, which is within the noise"
