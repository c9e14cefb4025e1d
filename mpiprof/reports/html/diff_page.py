"""Render a comparison of two runs as one page."""

from mpiprof.reports import diff_answer, diff_tables
from mpiprof.reports.html.document import render
from mpiprof.results.changes import ComparedRuns
from mpiprof.results.json_form import JsonObject, to_json
from mpiprof.wording import shortened

_MOST_PARTS_DRAWN = 8
_LABEL_WIDTH = 30


def render_comparison(compared: ComparedRuns) -> bytes:
    """Return the whole page."""
    lines = [line for paragraph in diff_answer.explanations(compared) for line in paragraph.split("\n") if line]
    return render(
        "diff.html.j2",
        f"{compared.b.name} against {compared.a.name}",
        _chart_data(compared),
        compared=compared,
        headline=diff_answer.headline(compared),
        paragraphs=lines,
        sides=diff_answer.side_lines(compared),
        tables=diff_tables.tables_of(compared, details=False),
        caption=diff_tables.CAPTION,
    )


def _chart_data(compared: ComparedRuns) -> JsonObject:
    data: JsonObject = {}
    if compared.step_times:
        data["steps"] = [to_json(times) for times in compared.step_times]
    parts = [*compared.functions, *compared.regions, *compared.kernels, *compared.operations]
    changed = [part for part in parts if diff_answer.is_change(part.time.verdict)]
    changed.sort(key=lambda part: -abs(part.time.change_s))
    if changed:
        data["changes"] = [
            {"name": shortened(part.name, _LABEL_WIDTH), "times": [part.time.a_s or 0, part.time.b_s or 0]}
            for part in changed[:_MOST_PARTS_DRAWN]
        ]
    return data
