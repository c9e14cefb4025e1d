"""A run's hotspots and its call tree, as text."""

from collections.abc import Sequence

from rich.console import Console

from mpiprof.reports.figures import percent
from mpiprof.reports.functions import function_label, source_of
from mpiprof.reports.text.layout import plain, print_table, print_text
from mpiprof.results.profile import CallTreeRow, Hotspot, Profile
from mpiprof.results.timeline import TimelineSummary
from mpiprof.wording import duration, ranks_phrase

# How many hotspots are shown. Where a cause is named, that is the answer, and it should stay on the screen.
_MOST_HOTSPOTS_BESIDE_A_CAUSE = 3
_MOST_HOTSPOTS = 5
_MOST_HOTSPOTS_IN_DETAIL = 15
_LEAST_SHARE_OF_WINDOW = 0.02  # without --details, a hotspot must take this much on some rank
_FEW_SAMPLES = 100  # with fewer in all, the table says that it is rough

_MOST_TREE_ROWS = 40
_DEEPEST_INDENT = 16  # deeper rows give their depth as a number, which leaves room for the name
_WIDTH_OF_FIGURES = 36  # of the four columns to the right of the names
_NARROWEST_NAMES = 24


def print_hotspots(timeline: TimelineSummary, console: Console, details: bool) -> None:
    """Print the functions with the most own time, or nothing for a run without samples."""
    profile = timeline.profile
    hotspots = profile.hotspots[:_MOST_HOTSPOTS_IN_DETAIL]
    if not details:
        most = _MOST_HOTSPOTS_BESIDE_A_CAUSE if timeline.causes else _MOST_HOTSPOTS
        hotspots = [row for row in hotspots if row.max_s >= _LEAST_SHARE_OF_WINDOW * timeline.elapsed_s][:most]
    if not hotspots:
        return
    width = _width_of_names(console)
    _print_times("own time in", [(_hotspot_label(row, width), row) for row in hotspots], timeline, console)
    if caveat := _caveat(profile, len(timeline.per_rank)):
        print_text(console, caveat, "dim")


def print_call_tree(timeline: TimelineSummary, console: Console) -> None:
    """Print the longest branches of the call tree."""
    tree = timeline.profile.call_tree
    # A caller is never shorter than its callee and comes before it, so each row that is shown has its caller shown.
    longest = sorted(range(len(tree)), key=lambda row: -tree[row].max_s)[:_MOST_TREE_ROWS]
    width = _width_of_names(console)
    rows = [(_tree_label(tree[row], width), tree[row]) for row in sorted(longest)]
    _print_times("call tree, with callees", rows, timeline, console)
    if len(rows) < len(tree):
        print_text(console, f"These are {len(rows)} of {len(tree)} rows. --flamegraph FILE writes them all.", "dim")


def _width_of_names(console: Console) -> int:
    return max(console.width - _WIDTH_OF_FIGURES, _NARROWEST_NAMES)


def _hotspot_label(hotspot: Hotspot, width: int) -> str:
    """Return the function, with its place in the source if there is room for both."""
    label = function_label(hotspot.function, hotspot.module, width)
    source = source_of(hotspot)
    if hotspot.function and source and len(f"{label} ({source})") <= width:
        return f"{label} ({source})"
    return label


def _tree_label(row: CallTreeRow, width: int) -> str:
    deepest_indent = min(_DEEPEST_INDENT, width // 3)
    indent = " " * row.depth if row.depth <= deepest_indent else f"{row.depth} ".rjust(deepest_indent + 1)
    return indent + function_label(row.function, row.module, width - len(indent))


def _print_times(
    head: str, rows: Sequence[tuple[str, Hotspot | CallTreeRow]], timeline: TimelineSummary, console: Console
) -> None:
    """Print labelled rows with their times over the ranks. One rank's times come with their share of the window."""
    is_one_rank = len(timeline.profile.sampled_ranks) == 1

    def cells(label: str, row: Hotspot | CallTreeRow) -> list[str]:
        if is_one_rank:
            return [label, duration(row.mean_s), percent(row.mean_s / timeline.elapsed_s)]
        return [label, duration(row.min_s), duration(row.mean_s), duration(row.max_s), str(row.max_rank)]

    heads = ["time", "of the run"] if is_one_rank else ["min", "mean", "max", "on rank"]
    # The labels already fit. Under a head that is Text, they are not cut again.
    print_table(console, [plain(head), *heads], (cells(*row) for row in rows))


def _caveat(profile: Profile, rank_count: int) -> str:
    """Return what a reader must know to trust the hotspots, or an empty string."""
    sentences = []
    if len(profile.sampled_ranks) < rank_count:
        sentences.append(f"This covers only {ranks_phrase(profile.sampled_ranks)}, for lack of samples.")
    if profile.sample_count < _FEW_SAMPLES and not profile.instrumented:
        noun = "sample" if profile.sample_count == 1 else "samples"
        sentences.append(f"These times are rough: they come from {profile.sample_count} {noun}.")
    return " ".join(sentences)
