"""A merged run as one screen of text that opens with the answer."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from mpiprof.reports.answer import paragraphs_on_faults, paragraphs_on_speed, telling_hang, telling_stacks
from mpiprof.reports.figures import percent, size_text
from mpiprof.reports.further_causes import further_causes
from mpiprof.reports.hang import waiting_lines
from mpiprof.reports.io_and_threads import io_line, thread_line
from mpiprof.reports.text.gpu_text import print_gpu_details, print_gpu_findings
from mpiprof.reports.text.kernel_text import print_kernels
from mpiprof.reports.text.layout import name_in_table, print_table, print_text
from mpiprof.reports.text.profile_text import print_call_tree, print_hotspots
from mpiprof.reports.text.rank_bars import print_ranks
from mpiprof.reports.text.sanitizer_text import print_sanitizer
from mpiprof.reports.text.step_table import print_steps
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import ClockOffsets, Operation, TimelineSummary, TimeOverRanks
from mpiprof.wording import duration

# How many rows are shown without --details.
_MOST_STACK_GROUPS = 8
_MOST_OPERATIONS = 5
# How many rows are shown in any case.
_MOST_RANGES_OR_KERNELS = 15
_MOST_PATH_ROWS = 8
_MOST_OVERLAPS = 2

_SHORT_OPERATION_RATIO = 200  # an operation is left out if the longest takes more than this many times as long
_NOTABLE_UNMATCHED_RATIO = 100  # unmatched time is shown unless its operation takes this many times as long
_NOTABLE_OVERLAP_SHARE = 0.01  # of the kernels' time
_LEAST_GB_PER_S_SHOWN = 0.01


def print_report(merged: MergedRun, console: Console, details: bool = False) -> None:
    """Print the answer, and then each section that the run has."""
    for paragraph in paragraphs_on_faults(merged):
        print_text(console, paragraph, "bold")
    if stacks := telling_stacks(merged):
        for group in stacks.groups if details else stacks.groups[:_MOST_STACK_GROUPS]:
            print_text(console, group.summary, indent="- ")
        console.print()
    elif hang := telling_hang(merged):
        for line in waiting_lines(hang, details):
            print_text(console, line, indent="- ")
        console.print()
    for paragraph in paragraphs_on_speed(merged):
        print_text(console, paragraph, "bold")

    if merged.tools.sanitizer:
        print_sanitizer(merged.tools.sanitizer, console, details)
    if merged.timeline:
        _print_timeline(merged, merged.timeline, console, details)
    if merged.tools.kernels:
        print_kernels(merged.tools.kernels, console, details)


def _print_timeline(merged: MergedRun, timeline: TimelineSummary, console: Console, details: bool) -> None:
    told = further_causes(timeline, details)
    for further in told:
        print_text(console, f"{further.label}: {further.text}")
    if left_out := len(further_causes(timeline)) - len(told):
        print_text(console, f"--details lists {left_out} more, of less weight.", "dim")
    print_gpu_findings(merged, timeline, console, details)
    console.print()
    print_text(console, _title(merged, timeline))
    if timeline.training:
        print_steps(timeline, timeline.training, console, details)
    if details or not timeline.training:
        print_ranks(timeline, console, details)
    print_hotspots(timeline, console, details)
    _print_operations(timeline.operations, console, details)
    if timeline.gpu:
        print_gpu_details(timeline.gpu, console, details)
    if details:
        print_call_tree(timeline, console)
        _print_details(timeline, console)
        _print_loop_and_gains(timeline, console)
    _print_efficiency(timeline, console)
    _print_overlap(timeline, console)


def _title(merged: MergedRun, timeline: TimelineSummary) -> str:
    """Return the line above the tables, as in "jacobi: 3 of 4 ranks, 1.20 s in 'solve'"."""
    ranks = merged.ranks
    count = f"{len(ranks.found)} of {ranks.expected}" if ranks.missing else str(ranks.expected)
    noun = "ranks" if ranks.expected > 1 else "rank"
    inside = f" in '{merged.run.region}'" if merged.run.region else ""
    if merged.run.from_s is not None:
        inside += f" from {merged.run.from_s:g} s"
    if merged.run.to_s is not None:
        inside += f" up to {merged.run.to_s:g} s"
    return f"{merged.run.name}: {count} {noun}, {duration(timeline.elapsed_s)}{inside}"


def _print_loop_and_gains(timeline: TimelineSummary, console: Console) -> None:
    """Print the run's phases, and what fixes of the whole run would save."""
    lines = []
    if loop := timeline.main_loop:
        step = duration(loop.elapsed_s / loop.iterations)
        lines.append(
            f"Main loop: {loop.iterations:,} steps of {step}, {duration(loop.elapsed_s)} in all, "
            f"after {duration(max(loop.start_s, 0))} of start-up"
        )
    if timeline.what_if.rebalanced_gain_s is not None:
        lines.append(f"Even work everywhere would save {duration(timeline.what_if.rebalanced_gain_s)}")
    if timeline.what_if.ideal_network_gain_s is not None:
        lines.append(f"An ideal network would save {duration(timeline.what_if.ideal_network_gain_s)}")
    if lines:
        console.print()
        print_text(console, "\n".join(lines))


def _print_operations(operations: Sequence[Operation], console: Console, details: bool) -> None:
    if operations and not details:
        least_s = operations[0].total_s / _SHORT_OPERATION_RATIO
        operations = [operation for operation in operations if operation.total_s >= least_s][:_MOST_OPERATIONS]
    # There is room for only one of the two columns.
    shows_unmatched = any(row.unmatched_s > row.total_s / _NOTABLE_UNMATCHED_RATIO for row in operations)

    def cells(operation: Operation) -> list[str]:
        return [
            operation.name,
            str(operation.calls),
            duration(operation.wait_s),
            duration(operation.transfer_s),
            duration(operation.unmatched_s) if shows_unmatched else _stretch_text(operation.stretch),
            size_text(operation),
            _bandwidth_text(operation.bus_gb_per_s),
        ]

    fifth_head = "unmatched" if shows_unmatched else "stretch"
    heads = ["operation", "calls", "wait", "transfer", fifth_head, "size", "bus GB/s"]
    print_table(console, heads, map(cells, operations))


def _stretch_text(stretch: float | None) -> str:
    return "-" if stretch is None else f"{stretch:.1f}x"


def _bandwidth_text(gb_per_s: float | None) -> str:
    if gb_per_s is None:
        return "-"
    return f"<{_LEAST_GB_PER_S_SHOWN}" if gb_per_s < _LEAST_GB_PER_S_SHOWN else f"{gb_per_s:.2f}"


def _print_details(timeline: TimelineSummary, console: Console) -> None:
    """Print the tables that only --details shows."""
    states = ([state.name, str(state.calls), duration(state.wait_s)] for state in timeline.wait_states)
    print_table(console, ["wait state", "calls", "wait"], states)
    _print_times_over_ranks("NVTX range", timeline.regions, console)
    kernels = [replace(row, name=name_in_table(row.name)) for row in timeline.kernel_times]
    _print_times_over_ranks("kernel", kernels, console)
    path = ([row.region, str(row.rank), duration(row.time_s)] for row in timeline.critical_path[:_MOST_PATH_ROWS])
    print_table(console, ["on the critical path", "rank", "time"], path)
    _print_clocks(timeline.clocks, console)


def _print_times_over_ranks(head: str, rows: Sequence[TimeOverRanks], console: Console) -> None:
    cells = (
        [row.name, str(row.calls), duration(row.min_s), duration(row.mean_s), duration(row.max_s), str(row.max_rank)]
        for row in rows[:_MOST_RANGES_OR_KERNELS]
    )
    print_table(console, [head, "calls", "min", "mean", "max", "on rank"], cells)


def _print_clocks(clocks: ClockOffsets, console: Console) -> None:
    if len(clocks.ahead_s) <= 1:
        return
    cells = (
        [host, f"{ahead_s * 1e3:+.3f} ms", f"{clocks.drift_ppm[host]:+.1f} ppm"]
        for host, ahead_s in clocks.ahead_s.items()
        if ahead_s is not None
    )
    print_table(console, ["clock of", "ahead", "drift"], cells)


def _print_efficiency(timeline: TimelineSummary, console: Console) -> None:
    """Print each parallel efficiency as the product of its factors, and then the threads and the I/O."""
    efficiency = timeline.efficiency
    scope = " of the loop" if timeline.training else ""
    lines = []
    if efficiency.parallel is not None:
        lines.append(
            f"Efficiency{scope} {percent(efficiency.parallel)} = load balance {percent(efficiency.load_balance or 0)}"
            f" x communication {percent(efficiency.communication or 0)}"
        )
    if gpu := efficiency.gpu:
        lines.append(
            f"On the GPUs {percent(gpu.parallel)} = load balance {percent(gpu.load_balance)}"
            f" x communication {percent(gpu.communication)} x orchestration {percent(gpu.orchestration)}"
        )
    lines += filter(None, [thread_line(timeline), io_line(timeline)])
    if lines:
        console.print()
        print_text(console, "\n".join(lines))


def _print_overlap(timeline: TimelineSummary, console: Console) -> None:
    """Print how much communication the kernels hide, as a share of the kernels and as a share of the calls.

    Both are needed: where a rank is late, the calls are so long that even a perfect overlap hides little of them.
    """
    kernels_s = sum(rank.kernel_s or 0 for rank in timeline.per_rank)
    overlaps = [(operation.overlapped_s or 0, operation) for operation in timeline.operations]
    overlaps.sort(key=lambda overlap: -overlap[0])
    for overlapped_s, operation in overlaps[:_MOST_OVERLAPS]:
        if overlapped_s > kernels_s * _NOTABLE_OVERLAP_SHARE:
            print_text(
                console,
                f"Overlap: {percent(min(overlapped_s / kernels_s, 1))} of the kernels' time ({duration(overlapped_s)}) "
                f"hides {percent(overlapped_s / operation.total_s)} of {operation.name}",
            )
