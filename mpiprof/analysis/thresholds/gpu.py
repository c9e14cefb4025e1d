"""Thresholds for the GPU findings of a timeline, and for the launches that `mpiprof drill` measures."""

# --- The working phase: the part of a rank's time in which the program is at work on its GPU ---

# A rank with fewer kernels than this has no working phase.
MIN_KERNELS = 3

# Set-up lies within this share of a rank's kernel time from the start, and tear-down within this share from the end.
SET_UP_SHARE = 0.1

# A pause near either end is set-up or tear-down only if it is this many times as long as any pause in the middle.
SET_UP_PAUSE_FACTOR = 3

# --- Why a GPU runs no kernel ---

# A kernel that is shorter than this is tiny. This is about what a launch costs.
TINY_KERNEL_NS = 10_000

# Launching and synchronising take less than this, even from Python. So in a longer gap the host does other work.
LONG_GAP_NS = 200_000

# A smaller copy than this costs only its latency.
BULK_COPY_BYTES = 1 << 16

# Each recorded page fault in a gap can explain up to this much of the host's time there.
PAGE_FAULT_NS = 1_000_000

# --- Findings ---

# A cost is reported for the ranks on which it exceeds this share of the working phase.
NOTABLE_COST_SHARE = 0.05

# Only this many NVTX ranges, and this many kernels, can get a finding each. They are the most costly ones.
MAX_FINDINGS_OF_A_KIND = 3

# A sampled function or a call to the operating system is named only if it covers more than this share of the gaps.
MIN_HOST_ACTIVITY_SHARE = 0.4

# A copy is left out of the evidence if the most exposed copy is more than this many times as large. Such copies would
# distort the mean size and the speed.
MAX_COPY_SIZE_RATIO = 100

# The evidence names one direction if the share of the exposed time in copies to the host is beyond these limits.
MOSTLY_TO_HOST_SHARE = 0.8
MOSTLY_TO_GPU_SHARE = 0.2

# The advice is to pin the memory if more than this share of the exposed time is in copies of pageable memory.
MOSTLY_PAGEABLE_SHARE = 0.5

# Tiny kernels are the finding, and not slow launches, if more than the first share of the kernels are tiny, or if the
# gaps between launches are less than the second share of the cost.
MOSTLY_TINY_SHARE = 0.5
MIN_LAUNCH_GAP_SHARE = 0.5

# A kernel's grid is too small if more than this share of its time is in launches with fewer blocks than SMs.
SMALL_GRID_SHARE = 0.5

# Small grids that run side by side can fill the GPU together. So a grid is too small only if the time in which any
# kernel runs is more than this share of the sum of the kernels' durations.
MIN_SERIAL_SHARE = 0.8

# A GPU that runs kernels for less than this share of the time is poorly used, and kernels are not its bound.
LOW_USE_SHARE = 0.6

# Low use is put down to late ranks if waiting is more than this share of the idle time.
LOW_USE_WAIT_SHARE = 1 / 3

# A rank sets the pace if the share of its time in which it waits is within this of the least share of any rank.
PACE_WAIT_MARGIN_SHARE = 0.05

# --- The launches that drill measures ---

# A kernel is worth ncu's time only if it takes more than this share of all kernel time.
MIN_HOT_KERNEL_SHARE = 0.01

# This many launches of a kernel are its warm-up, or half of its launches if that is fewer.
WARM_UP_LAUNCHES = 10

# A launch is typical if its duration is within this factor of the kernel's usual duration.
TYPICAL_DURATION_FACTOR = 1.25

# In a halo exchange, no rank has over this many times the partners of the median rank. A master has more.
MAX_NEIGHBOURS_FACTOR = 2
