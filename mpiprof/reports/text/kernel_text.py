"""Print what ncu measured."""

from collections.abc import Mapping, Sequence

from rich.console import Console

from mpiprof.reports.kernel_answer import leading_kernel, place_text, slowest_of_each
from mpiprof.reports.text.layout import name_in_table, print_table, print_text
from mpiprof.results.kernels import KernelFigures, KernelProfile, Occupancy, RooflinePoint
from mpiprof.wording import duration, shortened

# How much is shown without --details.
_MOST_TABLE_ROWS = 12
_MOST_DESCRIBED_KERNELS = 3

_LABEL_WIDTH = 13
_LEAST_INSTRUCTION_SHARE = 0.005  # a smaller share would be written as 0%
_INTENSITY_WITHOUT_DECIMALS = 100  # FLOP/byte


def print_kernels(kernels: Sequence[KernelProfile], console: Console, details: bool) -> None:
    """Print a table of the kernels, and then describe the longest kernels, each on its slowest rank."""
    slowest = slowest_of_each(kernels)
    rows = kernels if details or len(kernels) <= _MOST_TABLE_ROWS else slowest[:_MOST_TABLE_ROWS]
    heads = ["kernel", "rank", "time", "bound", "DRAM", "compute", "occupancy"]
    print_table(console, heads, map(_cells, rows), left=(heads.index("kernel"), heads.index("bound")))

    described = slowest if details else slowest[:_MOST_DESCRIBED_KERNELS]
    leading = leading_kernel(kernels)
    if leading not in described:
        described = [*described[:-1], leading]
    for kernel in described:
        _describe(kernel, console, is_in_headline=kernel is leading)
    if len(described) < len(slowest) or len(rows) < len(kernels):
        console.print()
        print_text(console, f"--details shows all {len(slowest)} kernels, on all ranks.", "dim")


def _cells(kernel: KernelProfile) -> list[str]:
    figures = kernel.figures
    return [
        name_in_table(kernel.name),
        str(kernel.rank),
        "-" if figures.duration_s is None else duration(figures.duration_s),
        figures.limit.bound or "-",
        _percent(figures.limit.dram_share),
        _percent(figures.limit.compute_share),
        _percent(figures.occupancy.achieved),
    ]


def _describe(kernel: KernelProfile, console: Console, is_in_headline: bool) -> None:
    """Print one kernel's figures and advice. The headline has already given its kernel's limit and first advice."""
    title = shortened(kernel.name) if is_in_headline else place_text(kernel)
    context = f"rank {kernel.rank}"
    if kernel.drill and kernel.drill.timeline_share:
        context += f", {kernel.drill.timeline_share:.0%} of the timeline's kernel time"
    console.print()
    print_text(console, f"{title.rstrip('.')} ({context})", "bold")

    lines = [(label, text) for label, text in _figure_lines(kernel.figures).items() if text]
    if is_in_headline:
        lines += [("then", advice.text) for advice in kernel.advice[1:]]
    else:
        lines += [("advice", advice.text) for advice in kernel.advice]
    for label, text in lines:
        print_text(console, text, indent=f"  {label:{_LABEL_WIDTH}}")


def _figure_lines(figures: KernelFigures) -> dict[str, str]:
    """Return the text for each label. A text is empty if the report lacks its metrics."""
    use_of_sms = {
        "balance": figures.sm_balance,
        "active lanes": figures.active_lanes,
        "tensor cores": figures.tensor_share,
    }
    return {
        "roofline": _roofline_text(figures.roofline) if figures.roofline else "",
        "occupancy": _occupancy_text(figures.occupancy),
        "stalls": _shares_text({stall.reason: stall.share for stall in figures.stalls}),
        "memory": _memory_text(figures),
        "instructions": _instructions_text(figures.instruction_mix or {}),
        "SMs": _shares_text(use_of_sms),
    }


def _roofline_text(point: RooflinePoint) -> str:
    flops = f"{point.flop_per_s / 1e12:.3g} of {point.peak_flop_per_s / 1e12:.3g} TFLOP/s"
    bandwidth = f"{point.bytes_per_s / 1e9:,.0f} of {point.peak_bytes_per_s / 1e9:,.0f} GB/s"
    intensity = point.flop_per_byte or 0
    decimals = 0 if intensity >= _INTENSITY_WITHOUT_DECIMALS else 2
    return f"{flops} ({point.precision}), {bandwidth}, {intensity:,.{decimals}f} FLOP/byte"


def _occupancy_text(occupancy: Occupancy) -> str:
    if occupancy.achieved is None:
        return ""
    text = f"{occupancy.achieved:.0%}"
    if occupancy.theoretical is not None:
        text += f" of a possible {occupancy.theoretical:.0%}"
        if occupancy.limiter and occupancy.theoretical < 1:
            text += f", held by {occupancy.limiter}"
    return text


def _memory_text(figures: KernelFigures) -> str:
    parts = [_shares_text({"coalescing": figures.coalescing.efficiency, "L2 hit rate": figures.l2_hit_rate})]
    if figures.coalescing.sectors_per_load:
        parts.append(f"{figures.coalescing.sectors_per_load:.1f} sectors a load")
    return ", ".join(part for part in parts if part)


def _instructions_text(mix: Mapping[str, float]) -> str:
    """List the kinds of instruction with the most frequent first, but with "other" last."""
    kinds = sorted(mix, key=lambda kind: (kind == "other", -mix[kind]))
    return _shares_text({kind: mix[kind] for kind in kinds if mix[kind] >= _LEAST_INSTRUCTION_SHARE})


def _shares_text(shares: Mapping[str, float | None]) -> str:
    """List the shares that were measured, each after its name. A negative share is a faulty measurement."""
    return ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share is not None and share >= 0)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
