"""Print a comparison of two runs as text that opens with the answer."""

from rich.console import Console
from rich.text import Text

from mpiprof.reports.diff_answer import explanations, headline, side_lines
from mpiprof.reports.diff_tables import CAPTION, Row, tables_of
from mpiprof.reports.text.layout import print_table, print_text
from mpiprof.results.changes import ComparedRuns
from mpiprof.results.verdicts import ChangeVerdict
from mpiprof.wording import shortened

_NAME_WIDTH = 33
_STYLES = {
    ChangeVerdict.FASTER: "blue",
    ChangeVerdict.BETTER: "blue",
    ChangeVerdict.SLOWER: "bold red",
    ChangeVerdict.WORSE: "bold red",
}


def print_comparison(compared: ComparedRuns, console: Console, details: bool = False) -> None:
    """Print the verdict, its explanation, the two runs and the tables. With `details`, the tables have every row."""
    if compared.doubt:
        print_text(console, compared.doubt, "bold")
    print_text(console, headline(compared), "bold")
    for paragraph in explanations(compared):
        print_text(console, paragraph)
    console.print()
    for line in side_lines(compared):
        print_text(console, line)

    for (kind, *heads), rows in tables_of(compared, details):
        # A head that is a Text leaves its column as wide as the names are.
        print_table(console, [Text(kind), *heads, ""], map(_cells, rows), left=(0, len(heads) + 1))
    if compared.elapsed:
        console.print()
        print_text(console, CAPTION, "dim")


def _cells(row: Row) -> list[str | Text]:
    return [shortened(row.name, _NAME_WIDTH), *row.figures, Text(row.word, _STYLES.get(row.verdict, ""))]
