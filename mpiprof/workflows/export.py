"""Write a result as files: the HTML report, traces and flame graphs for other viewers, and tables."""

import contextlib
import html as html_text
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.errors import MpiprofError
from mpiprof.ingest.source_lines import read_excerpts
from mpiprof.progress import counted
from mpiprof.reports.export import otf2 as otf2_format
from mpiprof.reports.export import perfetto as perfetto_format
from mpiprof.reports.export import speedscope, tables
from mpiprof.reports.export.sampled_stacks import SampledStacks
from mpiprof.reports.export.tracks import lay_out
from mpiprof.reports.html import document as page
from mpiprof.reports.html.charts import chart_data
from mpiprof.reports.html.diff_page import render_comparison
from mpiprof.reports.html.run_page import places_on_page, render_run
from mpiprof.reports.html.scaling_page import render_scaling
from mpiprof.reports.text.nsight import how_to_open
from mpiprof.results.comparison import Comparison, compared_runs_of
from mpiprof.results.result import Result, merged_run_of
from mpiprof.results.study import Study, scaled_runs_of
from mpiprof.safe_files import begins_with, check_file, check_folder, written_whole
from mpiprof.trace import otf2_extras
from mpiprof.workflows.merge import PathLike


@dataclass(frozen=True)
class Targets:
    """Where to write each export. An export whose path is None is not wanted."""

    html: Path | None = None
    perfetto: Path | None = None
    otf2: Path | None = None
    csv: Path | None = None
    parquet: Path | None = None
    flamegraph: Path | None = None

    def check(self) -> None:
        """Refuse what is bound to fail. This needs no result, so it can come before a long merge."""
        if self._paths_clash():
            raise MpiprofError("Two exports would be written to one place.", fix="Give each a name of its own.")
        if self.html:
            page.find_plotly()
            check_file(self.html, begins_with(page.MARK.encode()))
        if self.perfetto:
            perfetto_format.import_protos()
            check_file(self.perfetto, begins_with(perfetto_format.MARK))
        if self.flamegraph:
            check_file(self.flamegraph, begins_with(speedscope.MARK))
        if self.otf2:
            otf2_format.import_otf2()
            _check_archive(self.otf2)
        if self.csv:
            _check_tables(self.csv, ".csv")
        if self.parquet:
            _check_tables(self.parquet, ".parquet")

    def _paths_clash(self) -> bool:
        """Whether two exports have one path, or an export lies inside the OTF2 archive."""
        places = {kind: Path(os.path.realpath(path)) for kind, path in asdict(self).items() if path}
        if places.get("parquet") == places.get("csv"):  # the two kinds of table can share a folder
            places.pop("parquet", None)
        if len(set(places.values())) < len(places):
            return True
        archive = places.pop("otf2", None)
        return archive is not None and any(place.is_relative_to(archive) for place in places.values())


def export(
    result: Result | Comparison | Study,
    *,
    html: PathLike | None = None,
    perfetto: PathLike | None = None,
    otf2: PathLike | None = None,
    csv: PathLike | None = None,
    parquet: PathLike | None = None,
    flamegraph: PathLike | None = None,
) -> None:
    """Write a result, as the options of `mpiprof merge` with these names do.

    `html`, `perfetto` and `flamegraph` are files, and the others are folders. Only an earlier export is overwritten.
    A comparison or a study has only `html`.
    """
    paths = [None if path is None else Path(path) for path in (html, perfetto, otf2, csv, parquet, flamegraph)]
    if html is not None and not any(paths[1:]):
        write_page(result, Path(html))
    else:
        write_exports(_checked(result), Targets(*paths), tell=lambda _: None)


def write_page(subject: Result | Comparison | Study, path: Path) -> None:
    """Write the page of a run, a comparison or a study."""
    Targets(html=path).check()
    with written_whole(path) as draft:
        draft.write_bytes(_page(subject))


def _checked(result: object) -> Result:
    """Return the result, or explain the mistake of passing something else, such as a path."""
    if not isinstance(result, Result):
        raise MpiprofError(f"This takes what mpiprof.merge returns, and not a {type(result).__name__}.")
    return result


def write_exports(result: Result, targets: Targets, tell: Callable[[str], None]) -> None:
    """Write each export that has a target, and pass `tell` a sentence about each."""
    targets.check()
    if targets.html:
        write_page(result, targets.html)
        tell(f"Wrote {targets.html}. Open it in a browser.")
    if targets.csv:
        count = _write_tables(result, targets.csv, ".csv", tables.write_csv)
        tell(f"Wrote {count} .csv files in {targets.csv}.")
    if targets.parquet:
        count = _write_tables(result, targets.parquet, ".parquet", tables.write_parquet)
        tell(f"Wrote {count} .parquet files in {targets.parquet}.")
    if targets.perfetto or targets.otf2:
        _write_traces(result, targets, tell)
    if targets.flamegraph:
        _write_flame_graphs(result, targets.flamegraph)
        tell(f"Wrote {targets.flamegraph}. Open it at https://www.speedscope.app.")


def _write_flame_graphs(result: Result, path: Path) -> None:
    analysed = analysed_trace_of(result)
    if analysed is None:
        raise speedscope.no_samples_error()
    with written_whole(path) as draft:
        speedscope.write_speedscope(analysed, merged_run_of(result).run.name, draft)


def _write_traces(result: Result, targets: Targets, tell: Callable[[str], None]) -> None:
    """Write the timeline for Perfetto, for Vampir, or for both."""
    analysed = analysed_trace_of(result)
    if analysed is None:
        raise MpiprofError(
            "This run has no timeline, which --perfetto and --otf2 need.", fix="Record one: mpiprof submit"
        )
    tracks = lay_out(analysed)
    batches = tracks.batches()
    if targets.perfetto:
        with written_whole(targets.perfetto) as draft:
            shown_batches = counted("Writing for Perfetto", batches, len(batches))
            perfetto_format.write_perfetto(tracks, shown_batches, SampledStacks(analysed), draft)
        tell(f"Wrote {targets.perfetto}. Open it at https://ui.perfetto.dev.")
    if targets.otf2:
        with written_whole(targets.otf2) as draft:
            otf2_format.write_otf2(tracks, counted("Writing OTF2", batches, len(batches)), draft)
        tell(f"Wrote {targets.otf2 / otf2_format.ANCHOR}. Open it in Vampir.")


def _page(subject: Result | Comparison | Study) -> bytes:
    """Return the HTML report."""
    if isinstance(subject, Comparison):
        return render_comparison(compared_runs_of(subject))
    if isinstance(subject, Study):
        return render_scaling(scaled_runs_of(subject))
    result = _checked(subject)
    merged = merged_run_of(result)
    analysed = analysed_trace_of(result)
    charts = None
    excerpts = merged.excerpts
    if merged.timeline and analysed:
        charts = chart_data(analysed, merged.timeline)
        places = set(places_on_page(merged.timeline))
        all_frames = analysed.trace.events.call_paths.frames
        frames = [frame for frame in all_frames if (frame.function, frame.file, frame.line) in places]
        excerpts = excerpts or read_excerpts(frames, merged.run.started_s)
    return render_run(merged, charts, excerpts, how_to_open(merged.timeline, Path(merged.run.folder)))


class _NotebookPage:
    """The HTML report, as an object that Jupyter displays."""

    def __init__(self, text: str, height: int) -> None:
        self._text = text
        self._height = height

    def _repr_html_(self) -> str:
        # In a frame, the page's styles and scripts stay out of the notebook's.
        return (
            f'<iframe title="mpiprof report" sandbox="allow-scripts allow-downloads" width="100%" '
            f'height="{self._height:d}" style="border: 0" srcdoc="{html_text.escape(self._text)}"></iframe>'
        )

    def __repr__(self) -> str:
        return "<mpiprof report: it shows in a notebook. Elsewhere, use mpiprof.export(result, html=FILE)>"


def show(result: Result | Comparison | Study, *, height: int = 800) -> object:
    """Return the HTML report, for the last line of a notebook's cell. `height` is in pixels."""
    return _NotebookPage(_page(result).decode(), height)


def _check_archive(folder: Path) -> None:
    """Refuse a folder that the OTF2 archive may not replace."""
    check_folder(folder)
    was_written_by_mpiprof = begins_with(otf2_extras.CREATOR.encode())
    with contextlib.suppress(OSError):  # the folder is not there yet
        entries = set(os.listdir(folder))
        is_earlier_export = entries <= otf2_format.ENTRIES and was_written_by_mpiprof(folder / otf2_format.ANCHOR)
        if entries and not is_earlier_export:
            raise MpiprofError(f"'{folder}' holds more than an archive from mpiprof.", fix="Give --otf2 a new folder.")
        if folder.samefile("."):
            raise MpiprofError("The archive takes the place of its folder, so give --otf2 a new one, and not this.")


def _check_tables(folder: Path, suffix: str) -> None:
    """Refuse a folder in which a table would replace a file that no earlier export wrote."""
    check_folder(folder)
    summary = folder / f"summary{suffix}"
    has_summary = os.path.isfile(summary) and tables.is_exported(summary)
    for name in tables.NAMES:
        check_file(folder / f"{name}{suffix}", lambda path: has_summary and tables.is_exported(path))


def _write_tables(result: Result, folder: Path, suffix: str, write: Callable[[tables.FlatTable, Path], None]) -> int:
    """Write each of the result's tables as a file, and return how many there are."""
    flat_tables = tables.flat_tables(merged_run_of(result))
    with contextlib.ExitStack() as drafts:  # no table takes its place before all are written
        for name, table in flat_tables.items():
            write(table, drafts.enter_context(written_whole(folder / f"{name}{suffix}")))
    # A table that only an earlier run had must not pass for this run's.
    for name in set(tables.NAMES) - set(flat_tables):
        with contextlib.suppress(OSError):
            (folder / f"{name}{suffix}").unlink()
    return len(flat_tables)
