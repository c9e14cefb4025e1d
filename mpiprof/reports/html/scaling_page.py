"""Render a scaling study as one page."""

from mpiprof.reports import scaling_answer, scaling_tables
from mpiprof.reports.html.document import render
from mpiprof.results.json_form import JsonObject
from mpiprof.results.scaling import ScaledRuns
from mpiprof.wording import shortened

_MOST_LIMITS_DRAWN = 5
_LEGEND_WIDTH = 40


def render_scaling(scaled: ScaledRuns) -> bytes:
    """Return the whole page."""
    heads, size_rows = scaling_tables.size_table(scaled)
    return render(
        "scaling.html.j2",
        "Scaling study",
        _chart_data(scaled),
        scaled=scaled,
        caption=scaling_answer.caption(scaled),
        paragraphs=scaling_answer.paragraphs(scaled),
        step=scaling_answer.next_step(scaled),
        heads=heads,
        size_rows=size_rows,
        size_labels=[scaling_tables.size_label(size) for size in scaled.runs],
        factors=scaling_tables.factor_rows(scaled),
        limit_label=scaling_answer.limit_label,
        kind_words=scaling_tables.KIND_WORDS,
    )


def _chart_data(scaled: ScaledRuns) -> JsonObject:
    sizes = [
        {
            "ranks": size.ranks,
            "efficiency": size.efficiency,
            "time": size.elapsed_s,
            "ideal": size.ideal_s,
            "shortest": size.min_s,
            "longest": size.max_s,
            "spoiled": size.time_slicing is not None,
        }
        for size in scaled.runs
    ]
    limits = [
        {"name": shortened(limit.part.name, _LEGEND_WIDTH), "times": limit.times_s}
        for limit in scaled.limits[:_MOST_LIMITS_DRAWN]
    ]
    return {"sizes": sizes, "limits": limits, "wanted": scaled.wanted_efficiency}
