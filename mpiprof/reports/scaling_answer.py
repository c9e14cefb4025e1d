"""A scaling study in sentences: what stops the scaling, how far the program scales, and what to do next."""

import shlex
from pathlib import Path

from mpiprof.reports.figures import percent
from mpiprof.reports.next_steps import Step
from mpiprof.results.scaling import Extrapolation, Limit, PartKind, ScaledRuns, ScalingKind, SizeRow
from mpiprof.wording import duration, ranks_phrase, shortened, sizes_phrase

_MOST_OF_THE_LOSS = 0.5  # a limit with a smaller share is only the largest of several
_UNCHANGED_SHARE = 0.15  # a time that differs by less between two sizes is called the same


def headline(scaled: ScaledRuns) -> str:
    """Return the sentence that leads the answer."""
    spoiled = [size for size in scaled.runs if size.time_slicing]
    if not spoiled:
        return _conclusion(scaled)
    where = f"at {sizes_phrase(size.ranks for size in spoiled)}"
    return f"Time slicing spoils the study {where}: {spoiled[0].time_slicing}."


def paragraphs(scaled: ScaledRuns) -> list[str]:
    """Return what follows the headline."""
    if scaled.limits_at_ranks is None:
        return ["So the times say nothing about how the code scales, and no code is blamed."]
    texts = []
    if any(size.time_slicing for size in scaled.runs):
        texts.append(f"The rest of this answer is about the other sizes. {_conclusion(scaled)}")
    if scaled.main_limit:
        texts.append(_loss(scaled, scaled.main_limit))
    if scaled.extrapolation:
        texts.append(_extrapolation(scaled, scaled.extrapolation))
    return texts


def caption(scaled: ScaledRuns) -> str:
    """Say what the study compares, as in "Strong scaling of the whole run, against 1 rank"."""
    if scaled.per_step:
        what = "one step of the main loop"
    else:
        what = f"'{scaled.region}'" if scaled.region else "the whole run"
    return f"{scaled.kind.capitalize()} scaling of {what}, against {sizes_phrase([scaled.runs[0].ranks])}"


def limit_label(limit: Limit) -> str:
    """Name a limit in a sentence or a table."""
    part = limit.part
    name = shortened(part.name)
    if part.kind is PartKind.FUNCTION and limit.file:
        return f"{name} ({limit.file}:{limit.line})" if limit.line else f"{name} ({limit.file})"
    return name


def judged_size(scaled: ScaledRuns) -> SizeRow:
    """Return the size that the limits are about."""
    return next(size for size in scaled.runs if size.ranks == scaled.limits_at_ranks)


def _conclusion(scaled: ScaledRuns) -> str:
    """Say what stops the scaling, and how far the program scales, by the sizes that are not spoiled."""
    largest = judged_size(scaled)
    at_largest = f"{percent(largest.efficiency)} at {sizes_phrase([largest.ranks])}"
    wanted = percent(scaled.wanted_efficiency)
    scaling = "the scaling" if scaled.kind is ScalingKind.STRONG else "the weak scaling"
    limit = scaled.main_limit

    if largest.is_efficient:
        reach = f"the largest size still keeps {wanted} efficiency, with {at_largest}"
        if limit is None:
            return f"Nothing stops {scaling} yet: {reach}."
        return f"{_subject(scaled, limit)} limits {scaling}, but {reach}."
    subject = _subject(scaled, limit) if limit else "No one part of the program"
    efficient = sizes_phrase([scaled.largest_efficient_ranks or 0])
    if scaled.largest_efficient_ranks == scaled.runs[0].ranks:
        return f"{subject} stops {scaling}, and no size above {efficient} keeps {wanted} efficiency."
    return f"{subject} stops {scaling}, and {efficient} is the largest size that keeps {wanted} efficiency."


def _is_waiting(limit: Limit) -> bool:
    return 2 * limit.wait_s > limit.lost_s


def _is_file_call(limit: Limit) -> bool:
    return limit.part.name.startswith("MPI_File_")


def _subject(scaled: ScaledRuns, limit: Limit) -> str:
    """Name the limit as the subject of a sentence."""
    if scaled.all_code_is_slower:
        return "Slower computing in all the code"
    label = limit_label(limit)
    kind = limit.part.kind
    places = {
        PartKind.KERNEL: f"the kernel {label}",
        PartKind.REGION: f"'{label}'",
        PartKind.OTHER: "code that the trace does not name",
    }
    place = places.get(kind, label)
    if kind is PartKind.OPERATION and _is_waiting(limit):
        subject = f"Waiting in {place}"
    elif kind is PartKind.OPERATION:
        subject = f"File I/O in {place}" if _is_file_call(limit) else f"Communication in {place}"
    elif kind is PartKind.IMBALANCE:
        subject = "Load imbalance"
    else:
        subject = f"Uneven work in {place}" if _is_waiting(limit) else f"Work in {place}"
    return subject if limit.share >= _MOST_OF_THE_LOSS else f"{subject}, more than any other part,"


def _loss(scaled: ScaledRuns, limit: Limit) -> str:
    """Give the main limit's time against the ideal, and its share of all that is lost."""
    size = judged_size(scaled)
    at = f"At {sizes_phrase([size.ranks])}"
    share = "all" if limit.share >= 1 else percent(limit.share)
    all_lost = f"{share} of the {duration(size.elapsed_s - size.ideal_s)} lost against ideal scaling"
    if scaled.all_code_is_slower:
        return f"{at}, the functions are stretched alike. The longest is {limit_label(limit)}, with {all_lost}."
    if limit.late_ranks and _is_waiting(limit):
        late = ranks_phrase(limit.late_ranks)
        return f"{at}, it makes the mean rank wait {duration(limit.wait_s)} more for {late}. It causes {all_lost}."
    time_s = limit.ideal_s + limit.lost_s
    if limit.ideal_s < _UNCHANGED_SHARE * limit.lost_s and limit.part.kind is PartKind.OPERATION:
        return f"{at}, it takes {duration(time_s)}. That is {all_lost}."
    return f"{at}, it takes {duration(time_s)} where {duration(limit.ideal_s)} would be ideal. That is {all_lost}."


def _extrapolation(scaled: ScaledRuns, estimate: Extrapolation) -> str:
    def size(ranks: int | None) -> str:
        return f"{ranks:,}" if ranks else f"over {estimate.reach:,}"

    wanted = f"{percent(scaled.wanted_efficiency)} efficiency"
    if estimate.most_ranks == scaled.limits_at_ranks:
        return f"Extrapolated, not measured: no larger size is likely to keep {wanted}."
    likely = f"about {estimate.ranks:,}" if estimate.ranks else size(None)
    limits = f"{size(estimate.least_ranks)} to {size(estimate.most_ranks)}" if estimate.least_ranks else size(None)
    return f"Extrapolated, not measured: {wanted} may hold up to {likely} ranks (range: {limits})."


def next_step(scaled: ScaledRuns) -> Step:
    """Say what to do about the answer."""
    if scaled.limits_at_ranks is None:
        return Step("Run the study again where each rank has an idle core, and a GPU if it needs one.")
    limit = scaled.main_limit
    size = judged_size(scaled)
    if limit is None and size.is_efficient:
        return Step("Try larger sizes, with an idle core for each rank.")
    advice = _advice(scaled, limit) if limit else "The loss is spread over many places."
    return Step(f"{advice} To see that run:", _merge_command(scaled, size))


def _advice(scaled: ScaledRuns, limit: Limit) -> str:
    if limit.part.kind is PartKind.OPERATION:
        return _advice_on_operation(limit)
    if _is_waiting(limit):
        return "Share that work out evenly."
    first_s = limit.times_s[0]
    time_s = limit.ideal_s + limit.lost_s
    shrinks = time_s < (1 - _UNCHANGED_SHARE) * first_s
    if scaled.all_code_is_slower:
        if scaled.kind is ScalingKind.STRONG and not shrinks:
            return "No work shrinks with more ranks. Check that the program shares its problem out."
        by_chance = (
            " Single runs can differ so by chance, so use --repeats." if judged_size(scaled).repeats == 1 else ""
        )
        return f"Ranks on one node share its memory bandwidth and caches, so try fewer ranks on each node.{by_chance}"
    if shrinks:
        return "That work shrinks too little. Look for a part that all ranks repeat, or for a lack of memory bandwidth."
    if time_s > (1 + _UNCHANGED_SHARE) * first_s:
        return "That work grows with the ranks. Look for a loop over all ranks, or for something that they contend for."
    return "That work does not shrink with more ranks. If every rank repeats it, share it out."


def _advice_on_operation(limit: Limit) -> str:
    if _is_waiting(limit):
        return "No one rank or place causes that waiting, so look for noise, or for ranks that wait in a chain."
    if _is_file_call(limit):
        return "Read and write less often, in larger and collective calls."
    return "Send fewer or smaller messages there, or overlap them with work."


def _merge_command(scaled: ScaledRuns, size: SizeRow) -> str:
    words = ["mpiprof", "merge", size.folder]
    if not Path(size.folder).name.startswith(size.name):  # the folder may hold other runs too
        words += ["--run", size.name]
    if scaled.region:
        words += ["--region", scaled.region]
    return shlex.join(words)
