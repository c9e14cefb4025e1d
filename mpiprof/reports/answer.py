"""The answer of a merged run in sentences, which the text and the page both open with."""

from typing import Any

from mpiprof.reports.causes import RunSize, leading_cause_texts
from mpiprof.reports.figures import size_text
from mpiprof.reports.hang import hang_paragraph
from mpiprof.reports.io_and_threads import io_verdict, thread_paragraphs
from mpiprof.reports.kernel_answer import kernel_verdict
from mpiprof.reports.training import training_paragraphs
from mpiprof.results.gpu import GpuBound
from mpiprof.results.hang import Hang
from mpiprof.results.json_form import from_json
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.run import Ranks
from mpiprof.results.sanitizer import SanitizerFinding, SanitizerSummary
from mpiprof.results.stacks import Stacks
from mpiprof.results.timeline import TimelineSummary
from mpiprof.results.verdicts import SanitizerVerdict, Verdict
from mpiprof.trace.operations import is_finalize, is_init, uses_network
from mpiprof.wording import duration, ranks_phrase, shortened

_MOST_OTHER_LINES = 5
_MOST_OF_THE_RUN = 0.8  # if the GPUs work for less of the run than this, the answer says how long they work
# Each is followed by a share of the time.
_GPU_BOUND_WORDS = {
    GpuBound.KERNEL: "kernels run for",
    GpuBound.LAUNCH: "launches, round trips and tiny kernels take",
    GpuBound.COMMUNICATION: "the GPU waits for data from other ranks for",
    GpuBound.HOST: "the GPU waits for the host or its copies for",
}


def answer_paragraphs(merged: MergedRun) -> list[str]:
    """Return the whole answer, the most important paragraph first."""
    return paragraphs_on_faults(merged) + paragraphs_on_speed(merged)


def headline(result: dict[str, Any]) -> list[str]:
    """Return `answer_paragraphs` for the JSON of a result."""
    return answer_paragraphs(from_json(MergedRun, result))


def paragraphs_on_faults(merged: MergedRun) -> list[str]:
    """Return what the sanitizer found, and then where the job hung."""
    paragraphs = []
    if merged.tools.sanitizer:
        paragraphs.append(_sanitizer_verdict(merged.tools.sanitizer, merged.ranks))
    if hang := telling_hang(merged):
        paragraphs.append(hang_paragraph(hang))
    if stacks := telling_stacks(merged):
        paragraphs.append(stacks.summary)
    return paragraphs


def paragraphs_on_speed(merged: MergedRun) -> list[str]:
    """Return what the timeline shows, and then what ncu found."""
    paragraphs = []
    if merged.timeline:
        paragraphs += _timeline_paragraphs(merged.timeline, merged.ranks)
    if merged.tools.kernels:
        paragraphs.append(kernel_verdict(merged.tools.kernels))
    return paragraphs


def telling_stacks(merged: MergedRun) -> Stacks | None:
    """Return the run's stacks, unless the run went on to its end. Then they explain nothing."""
    ran_to_its_end = merged.timeline is not None and not merged.timeline.cut_short
    return None if ran_to_its_end else merged.tools.stacks


def telling_hang(merged: MergedRun) -> Hang | None:
    """Return what the flight recorder showed as the job ended, or else when its stacks were taken."""
    stacks = telling_stacks(merged)
    return merged.tools.hang or (stacks.hang if stacks else None)


def _timeline_paragraphs(timeline: TimelineSummary, ranks: Ranks) -> list[str]:
    on_gpus = _gpu_verdict(timeline, ranks)
    if not timeline.causes:  # otherwise they stand under the table of steps
        on_gpus += training_paragraphs(timeline)
    communicated = not all(is_init(row.name) or is_finalize(row.name) for row in timeline.operations)
    if ranks.failed and not communicated:
        return [f"The program failed on {ranks_phrase(ranks.failed)}, before any communication was traced.", *on_gpus]

    paragraphs = []
    if timeline.cut_short:
        # The calls that a job hung in have no length, so any finding is only about the time before them.
        paragraphs.append(
            f"The trace stops before the run's end. What follows is about the {duration(timeline.elapsed_s)} "
            "up to there, and does not explain a hang or a crash."
        )
    elif ranks.failed:
        paragraphs.append(
            f"The program failed on {ranks_phrase(ranks.failed)}. What follows is about the time up to there."
        )
    on_io = list(filter(None, [io_verdict(timeline)]))
    on_threads = thread_paragraphs(timeline)
    # One rank has no balance, so whatever else there is to say is the whole answer.
    if ranks.expected == 1 and (on_gpus or on_io or on_threads):
        return paragraphs + on_io + on_gpus + on_threads
    on_balance = _balance_verdict(timeline)
    if timeline.caveat:
        on_balance[-1] += f"\n{timeline.caveat}"
    if timeline.causes:
        return paragraphs + on_balance + on_io + on_gpus + on_threads
    return paragraphs + on_io + on_balance + on_gpus + on_threads


def _balance_verdict(timeline: TimelineSummary) -> list[str]:
    if timeline.verdict is Verdict.UNKNOWN:
        return [f"No verdict. {timeline.reason}"]
    causes = leading_cause_texts(timeline)
    if timeline.causes:
        return causes
    return [_verdict_without_cause(timeline, has_one_off_cost=bool(causes)), *causes]


def _verdict_without_cause(timeline: TimelineSummary, has_one_off_cost: bool) -> str:
    loop = timeline.main_loop
    shares = loop or timeline
    subject = "the run"
    if loop and (has_one_off_cost or RunSize.of(timeline).short_loop):
        subject = f"the main loop ({loop.iterations:,} steps, {duration(loop.elapsed_s)})"
    if timeline.verdict is Verdict.IMBALANCED:
        return f"The mean rank waits for {shares.wait_share:.0%} of {subject}. {timeline.reason}"
    if timeline.verdict is Verdict.BALANCED and timeline.io and timeline.io.bound:
        return (
            f"No rank holds up the others: the mean rank waits for {shares.wait_share:.1%} of {subject}, "
            f"and transfers take {shares.transfer_share:.1%}."
        )
    if timeline.verdict is Verdict.BALANCED:
        return (
            f"{subject.capitalize()} is balanced: the mean rank waits for {shares.wait_share:.1%} of it, "
            f"and transfers take {shares.transfer_share:.1%}."
        )
    transfers = [operation for operation in timeline.operations if uses_network(operation.name)]
    slowest = max(transfers or timeline.operations, key=lambda operation: operation.transfer_s)
    size = f", {size_text(slowest)} at a time" if slowest.mean_bytes else ""
    text = (
        f"{subject.capitalize()} is transfer-bound: moving data takes {shares.transfer_share:.0%} of it, most in "
        f"{slowest.name}{size}. No rank is late. Send less, send less often, or overlap it with work."
    )
    gain_s = timeline.what_if.ideal_network_gain_s
    if gain_s is not None:
        text += f"\nAn ideal network would save about {duration(gain_s)} of {duration(timeline.elapsed_s)}."
    return text


def _gpu_verdict(timeline: TimelineSummary, ranks: Ranks) -> list[str]:
    """Return a paragraph on what bounds the GPUs, or none if that is unknown."""
    gpu = timeline.gpu
    if gpu is None or gpu.bound is None or gpu.pace_ranks is None or gpu.phase_s is None:
        return []
    where = ""
    if len(gpu.pace_ranks) < len(ranks.found):
        verb = "waits" if len(gpu.pace_ranks) == 1 else "wait"
        where = f" on {ranks_phrase(gpu.pace_ranks)}, which {verb} least"
    text = f"The GPU work is {gpu.bound}-bound{where}: {_GPU_BOUND_WORDS[gpu.bound]} {gpu.bound_share:.0%} of the time."
    if gpu.phase_s < _MOST_OF_THE_RUN * timeline.elapsed_s:
        rest = duration(timeline.elapsed_s - gpu.phase_s)
        text += f" That is over {duration(gpu.phase_s)}; the other {rest} come before or after it."
    return [text]


def _sanitizer_verdict(sanitizer: SanitizerSummary, ranks: Ranks) -> str:
    if sanitizer.verdict is SanitizerVerdict.CLEAN:
        return f"The sanitizer found nothing on {ranks_phrase(ranks.found)}."
    if sanitizer.verdict is SanitizerVerdict.INCOMPLETE:
        opening = "The sanitizer's check is incomplete, so the run is not known to be clean."
        return " ".join([opening, *sanitizer.reasons])
    first, *others = sanitizer.findings
    if not others:
        return fault_text(first)
    if len(others) == 1:
        return f"{fault_text(first)} There is 1 more finding."
    return f"{fault_text(first)} There are {len(others)} more findings."


def fault_text(finding: SanitizerFinding) -> str:
    """Return one of the sanitizer's findings as a sentence."""
    text = finding.kind
    if finding.function:
        text += f" in {shortened(finding.function)}"
    elif finding.kernel:
        text += f" in kernel {shortened(finding.kernel)}"
    if finding.line is not None:
        text += f" at {finding.file}:{finding.line}"
        if other_lines := finding.other_lines[:_MOST_OTHER_LINES]:
            noun = "line" if len(other_lines) == 1 else "lines"
            text += f" (with {noun} {', '.join(map(str, other_lines))})"
    if finding.function and finding.kernel:
        text += f", called by kernel {shortened(finding.kernel)}"
    how_often = "once" if finding.count == 1 else f"{finding.count:,} times"
    where = f" on {ranks_phrase(finding.ranks)}" if finding.ranks else ""
    return f"{text}, {how_often}{where}."
