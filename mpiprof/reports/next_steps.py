"""What to do about a result."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from mpiprof.reports.answer import telling_hang, telling_stacks
from mpiprof.reports.io_and_threads import io_advice, is_late_from_io, thread_advice
from mpiprof.reports.kernel_answer import is_at_its_ceiling, leading_kernel
from mpiprof.results.code import code_text
from mpiprof.results.gpu import GpuFindingKind
from mpiprof.results.kernels import KernelProfile
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.run import Origin, RunInfo
from mpiprof.results.timeline import Cause, DelayPattern, Remedy, TimelineSummary
from mpiprof.results.verdicts import ReasonCode, SanitizerVerdict, Verdict
from mpiprof.wording import ranks_phrase, shortened

_CALLS_ARE_MISSING = (ReasonCode.HIDDEN_WAITS, ReasonCode.UNSEEN_CALLS, ReasonCode.UNTRACED_IMPORTS)


@dataclass(frozen=True)
class Step:
    """Something to do, with the command that does it if there is one."""

    text: str
    command: str | None = None


def next_steps(merged: MergedRun) -> list[Step]:
    """Return at least one step, the most useful first."""
    steps = []
    sanitizer = merged.tools.sanitizer
    if sanitizer and sanitizer.findings:
        steps.append(Step("Mend the first finding, and check again: an error can cause others, or hide them."))
    elif sanitizer and sanitizer.verdict is SanitizerVerdict.INCOMPLETE:
        steps.append(_in_logs("Read the logs of the ranks that did not finish, and run the check again.", merged.run))

    stacks = telling_stacks(merged)
    hang = telling_hang(merged)
    if hang and hang.suspects:
        steps.append(_in_logs(f"Start with the log and the code of {ranks_phrase(hang.suspect_ranks)}.", merged.run))
    elif hang:
        steps.append(_in_logs("Read the ranks' logs, and find the error that came first.", merged.run))
    elif stacks:
        who = ranks_phrase(stacks.odd_ranks) if stacks.odd_ranks else "the smallest group"
        steps.append(Step(f"In the stacks below, start with {who}: the others may be waiting there."))
    if merged.tools.kernels:
        steps.append(_for_kernels(merged.tools.kernels, merged.run))
    if merged.timeline and not (stacks or hang):
        steps += _for_timeline(merged, merged.timeline)

    if not steps:  # the sanitizer found nothing
        text = "Each check sees one kind of error, so try the others."
        steps.append(Step(text, "mpiprof submit --tool sanitizer --check ..."))
    return steps


def _in_logs(text: str, run: RunInfo, command: str | None = None) -> Step:
    """Return a step that needs the run's logs. The reader of a pack must get them from whoever made it."""
    if run.origin is Origin.PACK:
        text += " A pack holds no logs or core dumps, so ask whoever ran the job to look in the run's folder."
    return Step(text, command)


def _on_the_job(command: str, run: RunInfo) -> str | None:
    """Return a command that needs a run folder, or None for reports that were made by hand, which it would refuse."""
    if run.origin is Origin.PACK:  # it holds no job and no logs
        return f"mpiprof {command} RUN_FOLDER"
    return f"mpiprof {command} {shlex.quote(run.folder)}" if run.origin is Origin.RUN_FOLDER else None


def drill_command(run: RunInfo) -> str:
    """Return the command that measures a run's kernels with ncu."""
    return _on_the_job("drill", run) or "mpiprof submit --tool ncu --kernel NAME -- PROGRAM"


def _diff_command(run: RunInfo) -> str:
    # Of several runs in a folder, diff would take the newest, which may be another.
    before = "FOLDER_OF_ONLY_THIS_RUN" if run.origin is Origin.SHARED_FOLDER else shlex.quote(run.folder)
    return f"mpiprof diff {before} NEW_RUN"


def _for_kernels(kernels: Sequence[KernelProfile], run: RunInfo) -> Step:
    """Return a step for the kernel that the answer opens with."""
    kernel = leading_kernel(kernels)
    name = shortened(kernel.name)
    if not kernel.advice:
        return Step(f"No one limit stands out in {name}. ncu's Source page shows its time by line.")
    if is_at_its_ceiling(kernel):
        return Step("Tuning has little to gain here. See in a timeline what the GPU does between these kernels.")
    return Step(f"Follow the first advice for {name}, measure it again, and compare.", _diff_command(run))


def _for_timeline(merged: MergedRun, timeline: TimelineSummary) -> list[Step]:
    run = merged.run
    if timeline.cut_short or merged.ranks.failed:
        return [_in_logs("Find out why the run stopped early: its logs come first.", run, _on_the_job("status", run))]
    inside_ranks = _for_io_and_threads(timeline)
    if timeline.causes:
        return [_for_cause(timeline.causes[0], timeline, run), *inside_ranks, _compare_afterwards(merged)]
    if timeline.reason_code in _CALLS_ARE_MISSING:
        return [
            Step("Profile it again with the recorder, which sees every MPI call.", "mpiprof submit ..."),
            *inside_ranks,
        ]
    if inside_ranks:
        return [*inside_ranks, _compare_afterwards(merged)]
    if timeline.gpu and timeline.gpu.findings:
        finding = timeline.gpu.findings[0]
        if finding.kind is GpuFindingKind.KERNEL:
            kernel = shortened(finding.where or "that kernel")
            return [Step(f"See what limits {kernel}.", drill_command(run)), _compare_afterwards(merged)]
        return [Step(finding.fix), _compare_afterwards(merged)]
    has_hotspots = bool(timeline.profile.hotspots) and not timeline.kernel_times
    if has_hotspots and (merged.ranks.expected == 1 or timeline.verdict is Verdict.BALANCED):
        text = "Start with the first hotspot."
        if merged.ranks.expected > 1:
            text = f"No rank holds up the others, so only faster code helps. {text}"
        return [Step(text), _compare_afterwards(merged)]
    if merged.ranks.expected == 1:
        return [Step("To see who makes whom wait, run it on two or more ranks.")]
    if timeline.verdict is Verdict.UNKNOWN:
        return [Step("Remove the reason given above, and profile again. The charts still show what was recorded.")]
    if timeline.verdict is Verdict.TRANSFER_BOUND:
        text = "In the operations below, see whether the messages are many and small, or large."
        return [Step(text), _compare_afterwards(merged)]
    if timeline.kernel_times:
        return [Step("No rank holds up the others, so look into the longest kernels.", drill_command(run))]
    if timeline.regions:
        return [Step("No rank holds up the others, so only faster code helps. The longest ranges are listed below.")]
    return [Step("No rank holds up the others. Samples would show what takes long.", "mpiprof submit --sample ...")]


def _for_io_and_threads(timeline: TimelineSummary) -> list[Step]:
    steps = []
    if timeline.io and timeline.io.bound:
        steps.append(Step(io_advice(timeline.io)))
    if advice := thread_advice(timeline):
        steps.append(Step(advice))
    return steps


def _for_cause(cause: Cause, timeline: TimelineSummary, run: RunInfo) -> Step:
    who = ranks_phrase(cause.ranks)
    if cause.kernel and cause.is_copy:
        return Step(f"See whether {who} copied more data, or from pageable memory. If not, look at that GPU's link.")
    if cause.advice:
        return Step(cause.advice)
    if cause.kernel:
        kernel = shortened(cause.kernel)
        text = f"Give {who} less work in {kernel}. If the work is even, look at the kernel and that GPU."
        return Step(text, drill_command(run))
    if is_late_from_io(cause, timeline):
        return Step(f"That time is file I/O on {who}. Share it among the ranks, shorten it, or overlap it with work.")
    if any(operation.name == cause.region for operation in timeline.operations):
        return Step(f"That time is inside the call. See if {who} had larger messages, a slow link, or a busy host.")
    if cause.spread:
        return Step(f"See whether {who} had more data. If not, run it on other nodes: the delay should stay behind.")
    if cause.code and cause.remedy is Remedy.REBALANCE:
        return Step(f"Give {who} less of the data that {code_text(cause.code)} works on, and the other ranks more.")
    if cause.code:
        return Step(f"Find why {who} spent longer in {code_text(cause.code)}. Shorten that, or overlap it with work.")
    if not cause.nvtx_range:
        text = f"Find what {who} does there: profile it with samples, or put NVTX ranges around that code."
        return Step(text, "mpiprof submit --sample ...")
    if cause.pattern is DelayPattern.MOVING:
        return Step(f"Even out '{cause.region}' in each iteration, or synchronise less often.")

    lead = "more data, extra work, or a slower host"
    if cause.os_call:
        lead = f"start with what calls {cause.os_call}"
    return Step(f"Find why '{cause.region}' takes longer on {who}: {lead}.")


def _compare_afterwards(merged: MergedRun) -> Step:
    if merged.ranks.missing:  # diff gives no verdict on a partial run
        return Step(f"To compare runs later, record one that has {ranks_phrase(merged.ranks.missing)} too.")
    command = _diff_command(merged.run)
    if merged.run.region:
        command += f" --region {shlex.quote(merged.run.region)}"
    return Step("Run it again after the change, and compare.", command)
