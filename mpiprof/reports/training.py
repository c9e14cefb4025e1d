"""A training job in sentences: its causes by the step, and how often it reads from its GPUs."""

from mpiprof.results.code import code_text
from mpiprof.results.timeline import Cause, DelayPattern, MainLoop, Spread, TimelineSummary, gpu_operation_text
from mpiprof.results.training import PLACES, Parallelism, StepPart, Training
from mpiprof.wording import duration, ranks_phrase

_NOTABLE_OTHERS_SHARE = 0.05  # the other ranks' time is told from this share of the late ranks'
_HIDDEN_SHARE = 0.5  # a delay is called hidden if a fix would save less than this share of it
_NOTABLE_BLOCKS_RATIO = 1.05
_MANY_READ_BACKS = 1.5  # in a step


def lateness_text(cause: Cause, loop: MainLoop, training: Training) -> str:
    """Return where a cause in a training loop is and how long it takes, to follow the ranks' names."""
    verb = "is" if len(cause.ranks) == 1 else "are"
    is_late = "take turns at being late" if cause.pattern is DelayPattern.MOVING else f"{verb} late"
    place, subject = _place_and_subject(cause)
    if cause.pattern is DelayPattern.STEADY or not cause.late_steps:
        return f"{is_late} {place}: {subject} {_time_in_each_step(cause, loop, training)}."

    extra_s = cause.time_s - cause.others_s
    if cause.pattern is DelayPattern.MOVING:
        steps = f"{loop.iterations:,} steps of {duration(training.step_s)}"
        return f"{is_late} {place}: {subject} {duration(extra_s)} extra on each rank, over {steps}."

    extra = duration(extra_s / cause.late_steps)
    step = f"A usual step takes {duration(training.median_step_s)}."
    if 2 * cause.late_steps >= loop.iterations:
        step = f"The mean step takes {duration(training.step_s)}."
    return f"{is_late} {place}: {subject} {extra} extra in {cause.late_steps:,} of {loop.iterations:,} steps. {step}"


def _place_and_subject(cause: Cause) -> tuple[str, str]:
    """Return the place of a delay, and what takes the time there, with its verb."""
    if cause.is_copy:
        return "on the GPU", f"{gpu_operation_text(cause)} takes"
    if cause.on_gpu and cause.nvtx_range:
        return f"on the GPU, in '{cause.nvtx_range}'", "the kernels take"
    if cause.on_gpu:
        return "on the GPU", f"{gpu_operation_text(cause)} takes" if cause.kernel else "the kernels take"
    if cause.spread:
        return "in many places", "the work takes"
    code = code_text(cause.code) if cause.code and cause.step_part is not StepPart.GARBAGE_COLLECTION else None
    if cause.step_part in PLACES:
        return f"in {PLACES[cause.step_part]}", f"{code or 'it'} takes"
    if cause.nvtx_range:
        return f"in '{cause.nvtx_range}'", f"{code or 'it'} takes"
    return "on the host", f"{code or cause.region} takes"


def _time_in_each_step(cause: Cause, loop: MainLoop, training: Training) -> str:
    which = "each" if cause.pattern is DelayPattern.STEADY else "the mean"
    time_s = cause.time_s / loop.iterations
    text = f"{duration(time_s)} of {which} {duration(training.step_s)} step"
    if time_s > training.step_s:  # a host that is ahead can do part of a short capture's work before it
        text = f"{duration(time_s)} in {which} step"
    if cause.others_s >= _NOTABLE_OTHERS_SHARE * cause.time_s:
        text += f", against {duration(cause.others_s / loop.iterations)} on the other ranks"
    return text


def effect_text(cause: Cause, training: Training, has_gpus: bool) -> str:
    """Return what the late ranks' kernels say of their data, and where the others wait for them."""
    sentences = []
    ratio = cause.thread_blocks_ratio
    if ratio is not None and ratio >= _NOTABLE_BLOCKS_RATIO:
        sentences.append(f"The late kernels have {ratio:.1f} times the thread blocks, which points to more data.")
    elif ratio is not None and cause.spread is Spread.EVERYWHERE:
        sentences.append("The late kernels have no more thread blocks, which points to a slow GPU.")
    if training.waits_in:
        whom = "it" if len(cause.ranks) == 1 else "them"
        sentences.append(f"The other {'GPUs' if has_gpus else 'ranks'} wait for {whom} in {training.waits_in}.")
    return " ".join(sentences)


def is_mostly_hidden(cause: Cause) -> bool:
    """Whether most of a host's delay passes while its GPU still has work, so that a fix would save little of it."""
    if cause.predicted_gain_s is None or cause.on_gpu or cause.next_slowest_rank is not None:
        return False
    if cause.pattern is DelayPattern.MOVING:  # its turns can coincide
        return False
    return cause.predicted_gain_s < _HIDDEN_SHARE * (cause.time_s - cause.others_s)


def training_paragraphs(timeline: TimelineSummary) -> list[str]:
    """Return what there is to say of a training job beside its causes."""
    training = timeline.training
    if training is None:
        return []
    paragraphs = []
    if training.parallelism is Parallelism.PIPELINE and any(step.wait_s for step in training.per_rank):
        paragraphs.append(
            "This is a pipeline, whose stages also wait while it fills and drains. More micro-batches shorten that."
        )
    if read_backs := training.read_backs:
        who = ranks_phrase(read_backs.ranks).capitalize()
        waits = "waits" if len(read_backs.ranks) == 1 else "wait"
        how_often = f"{read_backs.per_step:,.0f} times" if read_backs.per_step >= _MANY_READ_BACKS else "once"
        where = f", in {code_text(read_backs.code)}" if read_backs.code else ""
        paragraphs.append(
            f"{who} {waits} {how_often} in a step for a number from the GPU, as .item() does{where}. That keeps the "
            "host from working ahead. Add the numbers up on the GPU, and fetch them less often."
        )
    return paragraphs
