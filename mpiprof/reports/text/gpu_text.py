"""Print a timeline's GPU findings, kernels, metrics and memory."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from mpiprof.reports.next_steps import drill_command
from mpiprof.reports.text.layout import name_in_table, print_command, print_table, print_text
from mpiprof.results.gpu import GpuFindingKind, GpuMemory, GpuMetrics, GpuSummary, KernelLaunches
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import TimelineSummary
from mpiprof.wording import duration, ranks_phrase

# How many rows are shown without --details.
_MOST_FINDINGS = 3
_MOST_KERNELS = 3
_MOST_GPUS = 4

_MOST_KERNELS_IN_DETAIL = 15


def print_gpu_findings(merged: MergedRun, timeline: TimelineSummary, console: Console, details: bool) -> None:
    """Print the costliest findings, each with its fix."""
    findings = timeline.gpu.findings if timeline.gpu else []
    # Where a rank is late, that is the answer, and it should stay on the screen.
    most_findings = 1 if timeline.causes else _MOST_FINDINGS
    shown = findings if details else findings[:most_findings]
    for number, finding in enumerate(shown, start=1):
        title = finding.kind[0].upper() + finding.kind[1:]
        if merged.ranks.expected > 1:
            title += f" on {ranks_phrase(finding.ranks)}"
        if finding.kind is not GpuFindingKind.LOW_GPU_USE:  # its cost is only what the others leave unexplained
            title += f", {duration(finding.cost_s)} ({finding.share:.0%})"
        label = f"{number}. "
        console.print()
        print_text(console, f"{title}: {finding.evidence}", indent=label)
        if finding.kind is GpuFindingKind.KERNEL:  # the command depends on where the run is
            print_command(console, f"See what limits it: {drill_command(merged.run)}", " " * len(label))
        else:
            print_text(console, finding.fix, indent=" " * len(label))
    if len(shown) < len(findings):
        print_text(console, f"--details lists all {len(findings)} findings.", "dim", "   ")


def print_gpu_details(gpu: GpuSummary, console: Console, details: bool) -> None:
    """Print the kernels, the sampled metrics and the use of memory."""
    _print_kernels(gpu.kernels, console, details)
    busiest_first = sorted(gpu.metrics, key=lambda metrics: -(metrics.sm_active or 0))
    shown = busiest_first if details else busiest_first[:_MOST_GPUS]
    heads = ["GPU", "SMs active", "issue", "tensor", "warps", "DRAM read", "write"]
    print_table(console, heads, map(_metric_cells, shown))
    _print_memory(gpu.memory, console)


def _print_kernels(kernels: Sequence[KernelLaunches], console: Console, details: bool) -> None:
    most = _MOST_KERNELS_IN_DETAIL if details else _MOST_KERNELS
    shown = [replace(kernel, name=name_in_table(kernel.name)) for kernel in kernels[:most]]
    totals = (
        [row.name, duration(row.total_s), f"{row.share:.0%}", str(row.calls), duration(row.mean_s), duration(row.std_s)]
        for row in shown
    )
    print_table(console, ["kernel", "time", "share", "calls", "mean", "deviation"], totals)
    if details:
        spreads = ([row.name, duration(row.min_s), duration(row.median_s), duration(row.max_s)] for row in shown)
        print_table(console, ["a launch of", "shortest", "median", "longest"], spreads)


def _metric_cells(gpu: GpuMetrics) -> list[str]:
    shares = [gpu.sm_active, gpu.sm_issue, gpu.tensor_active, gpu.warps_in_flight, gpu.dram_read, gpu.dram_write]
    return [f"{gpu.host}:{gpu.gpu}", *("-" if share is None else f"{share:.0%}" for share in shares)]


def _print_memory(ranks: Sequence[GpuMemory], console: Console) -> None:
    lines = []
    largest = max(ranks, key=lambda rank: rank.peak_bytes or 0, default=None)
    if largest and largest.peak_bytes:
        lines.append(f"GPU memory: at most {largest.peak_bytes / 1e6:,.0f} MB are allocated, on rank {largest.rank}.")
    on_cpu = sum(rank.cpu_page_faults or 0 for rank in ranks)
    on_gpu = sum(rank.gpu_page_faults or 0 for rank in ranks)
    if on_cpu or on_gpu:
        lines.append(f"Page faults of managed memory: {on_gpu:,} on the GPUs and {on_cpu:,} on the hosts.")
    if lines:
        console.print()
        print_text(console, "\n".join(lines))
