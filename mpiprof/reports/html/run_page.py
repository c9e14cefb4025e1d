"""Render a merged run as one page."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpiprof.reports.answer import answer_paragraphs
from mpiprof.reports.causes import late_ranks_by_cause, leading_cause_texts, leading_causes
from mpiprof.reports.figures import time_parts
from mpiprof.reports.further_causes import further_causes
from mpiprof.reports.html.document import render
from mpiprof.reports.io_and_threads import io_line, thread_line
from mpiprof.reports.kernel_answer import share_of_roof
from mpiprof.reports.next_steps import Step, drill_command, next_steps
from mpiprof.reports.text.rank_bars import most_telling
from mpiprof.reports.training import training_paragraphs
from mpiprof.results.json_form import JsonObject, to_json
from mpiprof.results.kernels import KernelProfile
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.run import Origin
from mpiprof.results.source import Excerpt, SourcePlace
from mpiprof.results.timeline import Cause, TimelineSummary
from mpiprof.results.training import RankStep
from mpiprof.wording import shortened

_MOST_ROOFLINE_POINTS = 500
_MOST_HOTSPOTS_WITH_SOURCE = 3


class _Paragraph(NamedTuple):
    """A paragraph of the answer."""

    text: str
    cause: int | None = None  # the place in `causes_on_page` of the cause that it is about
    label: str | None = None


def causes_on_page(timeline: TimelineSummary) -> list[Cause]:
    """Return the causes in the order in which the page tells and numbers them."""
    return [*leading_causes(timeline), *(further.cause for further in further_causes(timeline))]


def places_on_page(timeline: TimelineSummary) -> list[SourcePlace]:
    """Return the lines whose source the page shows: those of the causes, or else those of the first hotspots."""
    return _places_of_causes(timeline) or _places_of_hotspots(timeline)


def _places_of_causes(timeline: TimelineSummary) -> list[SourcePlace]:
    codes = [cause.code for cause in causes_on_page(timeline) if cause.code]
    return [SourcePlace(code.function, code.file, code.line) for code in codes if code.line]


def _places_of_hotspots(timeline: TimelineSummary) -> list[SourcePlace]:
    hotspots = timeline.profile.hotspots[:_MOST_HOTSPOTS_WITH_SOURCE]
    return [SourcePlace(hotspot.function, hotspot.file, hotspot.line) for hotspot in hotspots if hotspot.line]


def render_run(merged: MergedRun, charts: JsonObject | None, excerpts: Sequence[Excerpt], nsight: str | None) -> bytes:
    """Return the whole page.

    `charts` is None for a run without a timeline. `nsight` says how to open the run's reports in Nsight Systems.
    """
    timeline = merged.timeline
    answer = _answer(merged)
    return render(
        "page.html.j2",
        merged.run.name,
        _script_data(merged, charts),
        run=merged.run,
        is_pack=merged.run.origin is Origin.PACK,
        ranks=merged.ranks,
        timeline=timeline,
        tools=merged.tools,
        answer=answer,
        notes=merged.notes(),
        steps=_steps_beyond_answer(merged, answer),
        drill_command=drill_command(merged.run),
        excerpts={excerpt.place: excerpt for excerpt in excerpts},
        nsight=nsight,
        **(_timeline_values(timeline) if timeline else {"further": []}),
    )


def _answer(merged: MergedRun) -> list[_Paragraph]:
    cause_texts = leading_cause_texts(merged.timeline) if merged.timeline else []
    paragraphs = []
    for text in answer_paragraphs(merged):
        # The answer may add a caveat to a cause's paragraph.
        causes = (number for number, cause_text in enumerate(cause_texts) if text.startswith(cause_text))
        paragraphs.append(_Paragraph(text, next(causes, None)))
    return paragraphs


def _steps_beyond_answer(merged: MergedRun, answer: Sequence[_Paragraph]) -> list[Step]:
    """Return the next steps, without the advice that the answer above them has given already."""
    said = "\n".join(paragraph.text for paragraph in answer)
    return [step for step in next_steps(merged) if step.command or step.text not in said]


def _timeline_values(timeline: TimelineSummary) -> dict[str, object]:
    """Return what the templates need to know of a timeline, beside the timeline itself."""
    numbered = enumerate(further_causes(timeline), start=len(leading_causes(timeline)))
    late = {rank for ranks in late_ranks_by_cause(timeline) for rank in ranks}
    return {
        "causes": causes_on_page(timeline),
        "further": [_Paragraph(further.text, number, further.label) for number, further in numbered],
        "hotspot_places": [] if _places_of_causes(timeline) else _places_of_hotspots(timeline),
        "late_ranks": late,
        "telling_ranks": [rank.rank for rank in most_telling(timeline.per_rank, late)],
        "training_notes": training_paragraphs(timeline) if timeline.causes else [],  # otherwise the answer has them
        "io_line": io_line(timeline),
        "thread_line": thread_line(timeline),
    }


def _script_data(merged: MergedRun, charts: JsonObject | None) -> JsonObject:
    """Return all that the page's scripts draw: the timeline's charts, and those that come from the result itself."""
    data = dict(charts or {})
    timeline = merged.timeline
    if charts and timeline:
        sizes = charts["rows"]["sizes"]
        if any(rank.communication_s is not None for rank in timeline.per_rank):
            data["times"] = _means_by_row([time_parts(rank) for rank in timeline.per_rank], sizes)
        if timeline.training:
            data["step_parts"] = _means_by_row([_step_parts(step) for step in timeline.training.per_rank], sizes)
    if points := _roofline_points(merged.tools.kernels or []):
        data["roofline"] = points
    return data


def _step_parts(step: RankStep) -> list[float]:
    return [step.input_s, step.forward_s, step.backward_s, step.optimizer_s, step.other_s, step.wait_s, step.transfer_s]


def _means_by_row(times_by_rank: Sequence[Sequence[float]], sizes: list[int]) -> list[list[float]]:
    """Return for each part of a rank's time its mean in each row of ranks. `sizes` counts the rows' ranks."""
    first_ranks = np.cumsum(sizes) - sizes
    return (np.add.reduceat(np.array(times_by_rank, float), first_ranks).T / sizes).tolist()


def _roofline_points(kernels: list[KernelProfile]) -> list[JsonObject]:
    """Return the longest kernels' places under the roofline, for the chart's script."""
    points = []
    for kernel in sorted(kernels, key=lambda kernel: -(kernel.figures.duration_s or 0)):
        point = kernel.figures.roofline
        # Logarithmic axes have no place for a kernel without arithmetic.
        if point and all((point.flop_per_byte, point.flop_per_s, point.peak_flop_per_s, point.peak_bytes_per_s)):
            about = {"name": shortened(kernel.name), "rank": kernel.rank, "share_of_roof": share_of_roof(point)}
            points.append(about | to_json(point))
    return points[:_MOST_ROOFLINE_POINTS]
