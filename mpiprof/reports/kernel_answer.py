"""What ncu measured, in sentences: which kernel to mend first, and where each lies under its ceilings."""

from collections.abc import Sequence

from mpiprof.reports.figures import percent
from mpiprof.results.kernels import AdviceKind, KernelBound, KernelProfile, RooflinePoint
from mpiprof.wording import shortened

_LEAST_SHARE_TO_MEND = 0.05  # of the kernels' time. A shorter kernel does not take the headline from a longer one
_NOTABLE_DIFFERENCE = 0.02  # between the share of a kernel's ceiling and the share of its roof
_CEILING_WORDS: dict[str | None, str] = {
    "DRAM": "the DRAM bandwidth",
    "instruction issue": "the rate at which instructions can be issued",
    "SM": "the SMs' peak",
}


def slowest_of_each(kernels: Sequence[KernelProfile]) -> list[KernelProfile]:
    """Return each kernel once, on the rank where it takes longest."""
    slowest: dict[str, KernelProfile] = {}
    for kernel in kernels:
        so_far = slowest.get(kernel.name, kernel)
        if (kernel.figures.duration_s or 0) >= (so_far.figures.duration_s or 0):
            slowest[kernel.name] = kernel
    return list(slowest.values())


def is_at_its_ceiling(kernel: KernelProfile) -> bool:
    """Whether tuning has little left to gain."""
    return bool(kernel.advice) and kernel.advice[0].kind is AdviceKind.STOP


def leading_kernel(kernels: Sequence[KernelProfile]) -> KernelProfile:
    """Return the kernel that the answer opens with: the longest that is worth mending, or else the longest."""
    slowest = slowest_of_each(kernels)
    total_s = sum(map(_measured_s, slowest))
    for kernel in slowest:
        share = kernel.drill.timeline_share if kernel.drill else None
        if share is None:
            share = _measured_s(kernel) / total_s if total_s else 1
        if (share >= _LEAST_SHARE_TO_MEND or kernel is slowest[0]) and not is_at_its_ceiling(kernel):
            return kernel
    return slowest[0]


def _measured_s(kernel: KernelProfile) -> float:
    return (kernel.figures.duration_s or 0) * kernel.launches


def kernel_verdict(kernels: Sequence[KernelProfile]) -> str:
    """Return the answer's paragraph on the kernels."""
    kernel = leading_kernel(kernels)
    text = " ".join([place_text(kernel), *(advice.text for advice in kernel.advice[:1])])
    longest = slowest_of_each(kernels)[0]
    if kernel is not longest:
        text += f"\n{shortened(longest.name)} takes longer, but near its ceiling only less or cheaper work helps."
    return text


def share_of_roof(point: RooflinePoint) -> float:
    """Return a kernel's rate of arithmetic, as a share of the roofline straight above its point."""
    return max(point.flop_per_s / point.peak_flop_per_s, point.bytes_per_s / point.peak_bytes_per_s)


def place_text(kernel: KernelProfile) -> str:
    """Return a sentence on the ceiling that a kernel comes nearest to."""
    limit = kernel.figures.limit
    if limit.bound is None or limit.share_of_ceiling is None:
        return f"{shortened(kernel.name)} has no place on the roofline."
    ceiling = _CEILING_WORDS.get(limit.ceiling, f"the {limit.ceiling} units' peak")
    bound = "far below both ceilings" if limit.bound is KernelBound.LATENCY else f"{limit.bound}-bound"
    text = f"{shortened(kernel.name)} is {bound}, at {percent(limit.share_of_ceiling)} of {ceiling}"
    # A roofline counts only floating-point operations, and a unit can be busy with other work.
    point = kernel.figures.roofline
    if point and abs(share_of_roof(point) - limit.share_of_ceiling) >= _NOTABLE_DIFFERENCE:
        text += f", and at {percent(share_of_roof(point))} of its {point.precision} roofline"
    return f"{text}."
