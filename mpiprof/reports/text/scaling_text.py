"""Print a scaling study as text that opens with the answer."""

from rich.console import Console
from rich.text import Text

from mpiprof.reports.figures import percent
from mpiprof.reports.scaling_answer import caption, next_step, paragraphs
from mpiprof.reports.scaling_tables import KIND_WORDS, SPOILED_MARK, factor_rows, size_label, size_table
from mpiprof.reports.text.layout import print_command, print_table, print_text
from mpiprof.results.scaling import ScaledRuns
from mpiprof.wording import duration, shortened, sizes_phrase

_MOST_LIMITS = 6  # without --details
_SIZES_IN_A_TABLE = 7  # more would not fit a line
_NAME_WIDTH = 34


def print_scaling(scaled: ScaledRuns, console: Console, details: bool = False) -> None:
    """Print the answer, the times, POP's factors, the limits and the next step."""
    print_text(console, scaled.headline, "bold")
    for paragraph in paragraphs(scaled):
        print_text(console, paragraph)
    console.print()
    print_text(console, f"{caption(scaled)}:")
    print_table(console, *size_table(scaled), left=())
    _print_factors(scaled, console)
    if any(size.time_slicing for size in scaled.runs):
        print_text(console, f"{SPOILED_MARK} spoiled by time slicing", "dim")
    _print_limits(scaled, console, details)

    step = next_step(scaled)
    console.print()
    print_text(console, f"Next: {step.text}")
    if step.command:
        print_command(console, step.command, "  ")


def _print_factors(scaled: ScaledRuns, console: Console) -> None:
    for first in range(0, len(scaled.runs), _SIZES_IN_A_TABLE):
        sizes = slice(first, first + _SIZES_IN_A_TABLE)
        rows = [
            [" " * row.depth + row.name, *("-" if share is None else percent(share) for share in row.shares[sizes])]
            for row in factor_rows(scaled)
        ]
        print_table(console, ["ranks", *map(size_label, scaled.runs[sizes])], rows)


def _print_limits(scaled: ScaledRuns, console: Console, details: bool) -> None:
    if scaled.limits_at_ranks is None:
        return
    rows = [
        [
            shortened(limit.part.name, _NAME_WIDTH),
            KIND_WORDS[limit.part.kind],
            *map(duration, (limit.ideal_s, limit.lost_s)),
            duration(limit.wait_s) if limit.wait_s else "-",
        ]
        for limit in (scaled.limits if details else scaled.limits[:_MOST_LIMITS])
    ]
    # A head that is a Text leaves its column as wide as the names are.
    title = Text(f"losing time at {sizes_phrase([scaled.limits_at_ranks])}")
    print_table(console, [title, "", "ideal", "lost", "as waits"], rows, left=(0, 1))
