"""What the tests of `diff` share."""

import io
from dataclasses import replace

from rich.console import Console

import mpiprof as api
from mpiprof.analysis.diff.comparison import compare_repeats
from mpiprof.analysis.diff.repeats import as_repeat
from mpiprof.reports.text.diff_text import print_comparison
from mpiprof.results.comparison import compared_runs_of
from mpiprof.results.diff_gates import DIFF_RULES
from mpiprof.results.gates import failures, parse_conditions
from mpiprof.results.merge_gates import MERGE_RULES
from mpiprof.results.result import merged_run_of
from tests.simulated_runs import run_program
from tests.simulation import patterns


def altered(result, section, **changes):
    """Return the result with some fields of one section changed."""
    merged = merged_run_of(result)
    if section == "sanitizer":
        return altered(result, "tools", sanitizer=replace(merged.tools.sanitizer, **changes))
    return api.Result(replace(merged, **{section: replace(getattr(merged, section), **changes)}))


def off_core(result, share):
    """Return the result as if other processes had taken this share of each rank's core."""
    timeline = merged_run_of(result).timeline
    per_rank = [replace(rank, off_core_s=share * timeline.elapsed_s) for rank in timeline.per_rank]
    return altered(result, "timeline", per_rank=per_rank)


def changed(comparison):
    """Return the verdict of each row that is not within the noise, by name."""
    tables = (comparison.to_dict()[key] for key in ("functions", "regions", "kernels", "operations", "efficiency"))
    return {row["name"]: row["verdict"] for rows in tables for row in rows if row["verdict"] != "within-noise"}


def failed(subject, *conditions):
    """Return the messages of the conditions of --fail-on that a result or a comparison meets."""
    if isinstance(subject, api.Result):
        return failures(parse_conditions(conditions, MERGE_RULES), merged_run_of(subject))
    return failures(parse_conditions(conditions, DIFF_RULES), compared_runs_of(subject))


def diff_of_repeats(before, after):
    """Compare two lists of results as --repeats does."""
    return api.Comparison(compare_repeats(list(map(as_repeat, before)), list(map(as_repeat, after))))


def printed(comparison):
    """Return the text that `diff` prints, on one line."""
    console = Console(file=io.StringIO(), width=80)
    print_comparison(compared_runs_of(comparison), console)
    return " ".join(console.file.getvalue().split())


def loop(lengths, size=2):
    """Return the result of an even run whose iterations have these lengths, in nanoseconds."""

    def program(rank):
        for length in lengths:
            with rank.range("step"):
                rank.work(length)
            yield from patterns.allreduce(rank)

    return run_program(size, program)
