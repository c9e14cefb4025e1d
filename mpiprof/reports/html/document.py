"""Render a result as one page that needs no network. Plotly draws the charts, but text and tables need no script."""

import base64
import contextlib
import importlib.util
import json
import os
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mpiprof.errors import MpiprofError
from mpiprof.reports.answer import answer_paragraphs
from mpiprof.reports.causes import minor_cause_texts
from mpiprof.reports.figures import percent, size_text, time_parts
from mpiprof.reports.functions import function_label, source_of
from mpiprof.reports.io_and_threads import io_line
from mpiprof.reports.kernel_answer import slowest_of_each
from mpiprof.reports.next_steps import next_steps
from mpiprof.results.json_form import JsonObject, to_json
from mpiprof.results.kernels import KernelProfile
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import RankTimes
from mpiprof.wording import duration, full_label, rank_list, shortened

# By this tag, an earlier export is told from a user's own file.
MARK = '<meta name="generator" content="mpiprof">'
_FOLDER = Path(__file__).with_name("page")
_EMBEDDED = (".css", ".js")
_SPACE_BEFORE_TIME_UNIT = re.compile(r"(?<=\d) (?=[mu]?s\b)")
_MOST_ROOFLINE_POINTS = 500


def find_plotly() -> Path:
    """Return the path of Plotly's JavaScript. The page needs nothing else of Plotly, so it is not imported."""
    spec = importlib.util.find_spec("plotly")
    if spec and spec.origin:
        script = Path(spec.origin).parent / "package_data/plotly.min.js"
        if script.is_file():
            return script
    raise MpiprofError("The HTML report needs Plotly: pip install plotly")


def render_page(merged: MergedRun, charts: JsonObject | None, nsight: str | None) -> bytes:
    """Return the whole page.

    `charts` is None for a run without a timeline. `nsight` says how to open the run's reports in Nsight Systems.
    """
    timeline = merged.timeline
    return render(
        "page.html.j2",
        merged.run.name,
        _script_data(merged, charts),
        run=merged.run,
        ranks=merged.ranks,
        timeline=timeline,
        tools=merged.tools,
        headline=answer_paragraphs(merged),
        minor=minor_cause_texts(timeline) if timeline else [],
        io_line=io_line(timeline) if timeline else None,
        notes=merged.notes(),
        steps=next_steps(merged),
        nsight=nsight,
    )


def render(template: str, title: str, data: JsonObject, **values: Any) -> bytes:
    """Fill in the template of a page. `data` is what its scripts draw, and without any the page lacks Plotly."""
    files = {path.name: path.read_text(encoding="utf-8") for path in _FOLDER.iterdir() if path.suffix in _EMBEDDED}
    page = (
        _environment()
        .get_template(template)
        .render(
            title=title,
            data=data,
            mark=MARK,
            data_json=_json_for_script(data),
            plotly=find_plotly().read_text(encoding="utf-8") if data else "",
            files=files,
            **values,
        )
    )
    return page.lstrip().encode(errors="replace")  # file names need not be UTF-8


def _script_data(merged: MergedRun, charts: JsonObject | None) -> JsonObject:
    """Return all that the page's scripts draw: the timeline's charts, and those that come from the result itself."""
    data = dict(charts or {})
    timeline = merged.timeline
    if charts and timeline and any(rank.communication_s is not None for rank in timeline.per_rank):
        data["times"] = _times_by_row(timeline.per_rank, charts["rows"]["sizes"])
    if points := _roofline_points(merged.tools.kernels or []):
        data["roofline"] = points
    return data


def _environment() -> jinja2.Environment:
    """Return the Jinja environment, with the filters that the templates use."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        bytecode_cache=_template_cache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "duration": lambda seconds: "-" if seconds is None else duration(seconds),
        "percent": lambda share: "-" if share is None else percent(share),
        "with_units": lambda text: _SPACE_BEFORE_TIME_UNIT.sub("\N{NO-BREAK SPACE}", text),
        "ranks": rank_list,
        "size": size_text,
        "shortened": shortened,
        "function_label": function_label,
        "full_label": full_label,
        "source": source_of,
        "slowest_of_each": slowest_of_each,
    }
    return environment


def _template_cache() -> jinja2.BytecodeCache | None:
    """Return a cache for compiled templates, if one can be written. Compiling is most of a small page's cost."""
    folder = Path(__file__).with_name("__pycache__")
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
    return jinja2.FileSystemBytecodeCache(os.fspath(folder)) if os.access(folder, os.W_OK) else None


def _json_for_script(data: JsonObject) -> str:
    """Return JSON that is safe inside a script element. It holds no '<', so no name can end the element."""
    text = json.dumps(data, default=_packed_array, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def _packed_array(values: Any) -> dict[str, str]:
    """Return a NumPy array as its type and its bytes, from which the page's script makes a typed array."""
    little_endian = values.astype(values.dtype.newbyteorder("<"))
    return {"dtype": values.dtype.name, "base64": base64.b64encode(little_endian.tobytes()).decode()}


def _times_by_row(per_rank: list[RankTimes], sizes: list[int]) -> list[list[float]]:
    """Return the mean work, wait, transfer, I/O and unmatched time of each row. `sizes` counts the rows' ranks."""
    times = np.array([time_parts(rank) for rank in per_rank], float)
    first_ranks = np.cumsum(sizes) - sizes
    return (np.add.reduceat(times, first_ranks).T / sizes).tolist()


def _roofline_points(kernels: list[KernelProfile]) -> list[JsonObject]:
    """Return the longest kernels' places under the roofline, for the chart's script."""
    placed = sorted(filter(_has_place, kernels), key=lambda kernel: -(kernel.figures.duration_s or 0))
    return [
        {
            "name": shortened(kernel.name),
            "rank": kernel.rank,
            "bound": kernel.figures.limit.bound,
            **to_json(kernel.figures.roofline),
        }
        for kernel in placed[:_MOST_ROOFLINE_POINTS]
    ]


def _has_place(kernel: KernelProfile) -> bool:
    """Whether logarithmic axes can show the kernel. They have no place for a kernel without arithmetic."""
    point = kernel.figures.roofline
    if point is None:
        return False
    return all((point.flop_per_byte, point.flop_per_s, point.peak_flop_per_s, point.peak_bytes_per_s))
