"""The table of a training job's ranks, with the parts of the mean step."""

from rich.console import Console
from rich.text import Text

from mpiprof.reports.causes import late_ranks_by_cause
from mpiprof.reports.text.layout import print_table, print_text
from mpiprof.reports.text.rank_bars import most_telling
from mpiprof.reports.training import training_paragraphs
from mpiprof.results.timeline import TimelineSummary
from mpiprof.results.training import RankStep, Training
from mpiprof.wording import duration

_HEADS = ["rank", "input", "forward", "backward", "optimizer", "other", "wait", "transfer", ""]
_LEAST_SHARE_SHOWN = 1e-4  # of the step


def print_steps(timeline: TimelineSummary, training: Training, console: Console, details: bool) -> None:
    """Print each rank's mean step."""
    late = {rank for cause_ranks in late_ranks_by_cause(timeline) for rank in cause_ranks}
    shown = {rank.rank for rank in (timeline.per_rank if details else most_telling(timeline.per_rank, late))}

    def cells(step: RankStep) -> list[str | Text]:
        times_s = [step.input_s, step.forward_s, step.backward_s, step.optimizer_s, step.other_s]
        times_s += [step.wait_s, step.transfer_s]
        times = [duration(time_s) if time_s > _LEAST_SHARE_SHOWN * training.step_s else "-" for time_s in times_s]
        return [str(step.rank), *times, Text("late", "bold red") if step.rank in late else ""]

    print_table(console, _HEADS, (cells(step) for step in training.per_rank if step.rank in shown))
    note = f"These are the parts of the mean step of {duration(training.step_s)}."
    if timeline.gpu:
        note += " Work that kernels or communication hide is left out."
    if len(shown) < len(training.per_rank):
        note += f" --details lists all {len(training.per_rank)} ranks."
    print_text(console, note, "dim")
    if timeline.causes:
        for paragraph in training_paragraphs(timeline):
            print_text(console, paragraph)
