"""Tell which ranks have samples that a profile can use. The other ranks are left out, and never counted as 0."""

import numpy as np

from mpiprof.analysis.thresholds import profile as thresholds
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Samples
from mpiprof.trace.merged import Trace
from mpiprof.trace.sampling import Sampling


def samples_of(trace: Trace, rank: int) -> Samples:
    """Return the samples of all threads of one rank. `rank` is an index into the trace's ranks."""
    first_rows = trace.first_rows["samples"]
    return trace.events.samples[first_rows[rank] : first_rows[rank + 1]]


def has_sampling(trace: Trace, rank: int) -> bool:
    """Whether a rank's code was sampled. Any other rank shows only its OS calls, which would make a false profile."""
    return trace.ranks[rank].sampling in (Sampling.SAMPLED, Sampling.INSTRUMENTED, Sampling.NO_PYTHON_FRAMES)


def instrumented_ranks(trace: Trace) -> Array:
    """Return for each rank whether its samples are measured times, which have no sampling error."""
    return np.array([rank.sampling is Sampling.INSTRUMENTED for rank in trace.ranks])


def ranks_with_blind_samples(trace: Trace) -> list[int]:
    """Return the indices of the ranks whose samples have neither a function nor a module.

    On a busy node, nsys sometimes loses track of what a process has loaded, and then records bare addresses.
    """
    frames = trace.events.call_paths.frames
    is_blind = np.array([frame.function is None and frame.module is None for frame in frames], bool)
    if not is_blind.any():
        return []
    is_blind = np.append(is_blind, True)  # for NO_PATH
    ranks = []
    for rank in range(trace.size):
        samples = samples_of(trace, rank)
        paths = samples.path[~samples.blocked]
        if len(paths) and is_blind[paths].mean() >= thresholds.BLIND_SAMPLES_SHARE:
            ranks.append(rank)
    return ranks


def sampled_ranks(trace: Trace, window: Window) -> list[int]:
    """Return the indices of the ranks that have usable samples in the window, if only inside MPI."""
    blind = set(ranks_with_blind_samples(trace))
    ranks = []
    for rank in range(trace.size):
        if has_sampling(trace, rank) and rank not in blind:
            samples = samples_of(trace, rank)
            if window.holds(samples.rank, samples.start).any():
                ranks.append(rank)
    return ranks
