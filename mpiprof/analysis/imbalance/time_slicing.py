"""Decide whether time slicing could explain a candidate's excess.

Ranks that share a core or a GPU stretch each other's work, and not evenly. Such a rank is slow through no fault of
its code.
"""

import math

import numpy as np

from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.candidates import CauseCandidate
from mpiprof.analysis.imbalance.round_trips import is_in_round_trips, makes_more_round_trips
from mpiprof.analysis.imbalance.statistics import median_by_time
from mpiprof.analysis.thresholds import imbalance as thresholds
from mpiprof.analysis.thresholds.training import FAR_MORE_BLOCKS_FACTOR
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.columnar.arrays import group_ids, group_median, group_sum, median
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import DelayPattern
from mpiprof.trace.events import GpuKind
from mpiprof.wording import ranks_phrase


class TimeSlicing:
    """Which ranks of a run share a core or a GPU, and what that can do to their times."""

    def __init__(self, run: BlamedRun) -> None:
        trace = run.trace
        timeline = run.timeline
        self._off_core = run.off_core
        self._blocks_ratio = run.blocks_ratio
        # Other processes compete for the cores of these ranks.
        self._is_contended = run.lost_share >= thresholds.NOTABLE_OFF_CORE_SHARE
        self._trace = trace
        self._timeline = timeline
        self._hosts, self._host_of_rank = trace.hosts()
        self._ranks_on_host = np.bincount(self._host_of_rank)[self._host_of_rank]
        self._cores = np.array([rank.cores or math.inf for rank in trace.ranks])
        self.ranks_per_core = np.ceil(self._ranks_on_host / self._cores)

        ops = trace.events.gpu_ops
        has_device = ops.device >= 0
        device_and_rank = np.unique(ops.device[has_device].astype(np.int64) * trace.size + ops.rank[has_device])
        device, rank = np.divmod(device_and_rank, trace.size)
        users_of_device = np.bincount(device)[device]
        self._ranks_per_gpu = int(users_of_device.max(initial=1))
        self.gpu_sharers = np.unique(rank[users_of_device > 1])

    @property
    def possible(self) -> bool:
        """Whether any ranks share a core or a GPU."""
        return bool((self.ranks_per_core > 1).any() or len(self.gpu_sharers))

    def circumstances(self) -> list[str]:
        """Say what is shared, in clauses such as "4 ranks share 2 cores on n1"."""
        clauses = []
        crowded = np.flatnonzero(self.ranks_per_core > 1)
        if len(crowded):
            rank = crowded[0]
            where = self._hosts[self._host_of_rank[rank]]
            other_hosts = len(set(self._host_of_rank[crowded])) - 1
            if other_hosts:
                where += f" (and {other_hosts} more)"
            noun = "core" if self._cores[rank] == 1 else "cores"
            clauses.append(f"{self._ranks_on_host[rank]} ranks share {self._cores[rank]:g} {noun} on {where}")
        if len(self.gpu_sharers):
            clauses.append(f"{ranks_phrase(self._trace.numbers(self.gpu_sharers))} share a GPU")
        return clauses

    def is_brief_stall(self, candidate: CauseCandidate) -> bool:
        """Whether the excess is no more than a rank with a core of its own loses now and then to another process."""
        if candidate.pattern in (DelayPattern.STEADY, DelayPattern.MOVING) or candidate.on_gpu:
            return False
        longest_stall_ns = thresholds.BRIEF_STALL_NS
        if self._is_inside_call(candidate) and candidate.pattern is DelayPattern.ONCE:
            longest_stall_ns = thresholds.LONG_STALL_NS
        return bool(candidate.profile.by_rank(candidate.excess).max() < longest_stall_ns)

    def could_explain(self, candidate: CauseCandidate) -> bool:
        """Whether sharing a core or a GPU with others could account for the excess."""
        shares_core = bool(((self.ranks_per_core > 1) | self._is_contended)[candidate.group].any())
        if self._is_inside_call(candidate):
            # A rank that is off its core or GPU cannot leave a call.
            return shares_core or self._shares_gpu(candidate)
        if candidate.on_gpu:
            blocks_ratio = self._blocks_ratio(candidate.group, candidate.pattern is DelayPattern.MOVING)
            has_more_data = (blocks_ratio or 0) >= FAR_MORE_BLOCKS_FACTOR
            return self._shares_gpu(candidate) and not has_more_data and self._other_kernels_explain(candidate)
        if is_in_round_trips(self._timeline, candidate) and not makes_more_round_trips(self._timeline, candidate):
            return True  # they wait for their turn on the GPU, even if the trace does not show who else uses it
        if self._off_core.is_measured[candidate.group].all():
            # The lost time is already taken out, but ranks on one core also empty each other's caches.
            return shares_core and candidate.slowdown < thresholds.MAX_CACHE_SHARING_SLOWDOWN
        return shares_core and self._other_ranks_explain(candidate)

    def on_shared_gpu(self, candidate: CauseCandidate) -> bool:
        """Whether the excess is in kernels or round trips, on a GPU that other ranks use too."""
        return self._shares_gpu(candidate) and (candidate.on_gpu or is_in_round_trips(self._timeline, candidate))

    def _shares_gpu(self, candidate: CauseCandidate) -> bool:
        return bool(candidate.group[self.gpu_sharers].any())

    def _is_inside_call(self, candidate: CauseCandidate) -> bool:
        return candidate.profile.kind is Kind.TRANSFER

    def _other_ranks_explain(self, candidate: CauseCandidate) -> bool:
        """Whether the ranks on the same cores could account for the excess.

        Totals cannot tell: one rank may lose a time slice in every fourth occurrence while the others never do.
        """
        own = candidate.own
        excess = candidate.excess
        usual = candidate.profile.occurrences.duration - excess
        ranks_per_core = max(self.ranks_per_core[candidate.group].max(), 1)
        if _is_beyond_slices(excess[own], usual[own], ranks_per_core):
            return False

        is_long = candidate.counted & (usual >= median_by_time(usual[own]) * thresholds.LONG_OCCURRENCE_SHARE)
        undelayed = is_long & (~own | (excess == 0))
        if not undelayed.any() or (own & is_long).sum() < thresholds.MIN_REPEATS:
            return True
        typical_ns = float(median(usual[undelayed]))
        if _stands_out_from_quiet_work(candidate, undelayed, typical_ns):
            return False

        # Even the slow ranks' fastest occurrences are slow. Ranks that share a core can slow each other that
        # steadily, but not one of them alone.
        occurrences = candidate.profile.occurrences
        slowdowns = occurrences.duration[own & is_long] / np.maximum(usual[own & is_long], 1)
        steady_slowdown = np.quantile(slowdowns, thresholds.STEADY_SLOWDOWN_QUANTILE)
        if candidate.group.sum() > 1:
            return bool(steady_slowdown <= thresholds.UNEVEN_PLACEMENT * ranks_per_core)
        medians = group_median(occurrences.rank[undelayed], occurrences.duration[undelayed], candidate.profile.ranks)
        runner_up_slowdown = max(medians[~candidate.group].max() / max(typical_ns, 1), 1)
        return bool(steady_slowdown <= thresholds.MAX_SHARING_SLOWDOWN * runner_up_slowdown)

    def _other_kernels_explain(self, candidate: CauseCandidate) -> bool:
        """Whether the other ranks' kernels could account for the excess.

        While n ranks have a kernel running on one GPU, each gets about an n-th of it.
        """
        profile = candidate.profile
        own = candidate.own
        excess = candidate.excess[own]
        if _is_beyond_slices(excess, profile.occurrences.duration[own] - excess, self._ranks_per_gpu):
            return False

        time_alone = self._time_on_own_gpu(candidate)
        lost = (profile.occurrences.duration - time_alone)[own & (candidate.excess > 0)].sum()
        totals = profile.by_rank(time_alone)
        others = profile.others(candidate.group)
        usual = 0.0 if candidate.pattern is DelayPattern.MOVING else np.median(totals[others])
        excess_alone = (totals[candidate.group] - usual).sum() if usual else candidate.excess.sum() - lost
        return bool(excess_alone < thresholds.MIN_EXCESS_BEYOND_SHARING * lost)

    def _time_on_own_gpu(self, candidate: CauseCandidate) -> Array:
        """Estimate how long each counted occurrence would have taken on a GPU of its own."""
        profile = candidate.profile
        first_op_piece = len(self._timeline.bounds) - 1
        is_op = profile.pieces >= first_op_piece
        share = np.ones(len(profile.pieces))
        share[is_op] = self._share_of_gpu()[self._timeline.gpu_ops[profile.pieces[is_op] - first_op_piece]]
        duration = self._timeline.durations(profile.pieces)
        return group_sum(profile.of_piece, duration * share, 0) * candidate.counted

    def _share_of_gpu(self) -> Array:
        """Return the share of its GPU that each operation had while it ran. Copies have engines of their own."""
        ops = self._trace.events.gpu_ops
        kernels = np.flatnonzero(ops.kind != GpuKind.COPY)
        # The GPUs' times are laid end to end, so that one sweep serves them all.
        offset = group_ids(ops.device[kernels]) * self._timeline.axis.span
        start = offset + ops.start[kernels]
        end = offset + ops.end[kernels]
        times = np.unique(np.concatenate([start, end]))
        running = np.searchsorted(np.sort(start), times, "right") - np.searchsorted(np.sort(end), times, "right")
        received_until = np.append(0, np.cumsum(np.diff(times) / np.maximum(running[:-1], 1)))
        received = received_until[np.searchsorted(times, end)] - received_until[np.searchsorted(times, start)]
        share = np.ones(len(ops))
        share[kernels] = received / np.maximum(end - start, 1)
        return share


def _is_beyond_slices(excess: Array, usual: Array, sharers: float) -> bool:
    """Whether most of the excess is in occurrences too long for a small share of the core and a few lost slices."""
    explicable = (thresholds.UNEVEN_PLACEMENT * sharers - 1) * usual + sharers * thresholds.TIME_SLICE_NS
    beyond = excess > explicable
    if beyond.sum() < thresholds.MIN_REPEATS:
        beyond = excess > explicable + thresholds.LONG_STALL_NS
    return bool(excess[beyond].sum() > thresholds.BEYOND_SLICES_SHARE * excess.sum())


def _stands_out_from_quiet_work(candidate: CauseCandidate, undelayed: Array, typical_ns: float) -> bool:
    """Whether the excess repeats in work that does not compete for a core.

    Work that outlasts a time slice, and yet takes the same time everywhere, does not.
    """
    if typical_ns < thresholds.TIME_SLICE_NS:
        return False
    unrest = np.quantile(candidate.profile.above_fastest()[undelayed], thresholds.UNREST_QUANTILE)
    is_quiet = unrest < thresholds.QUIET_SHARE * typical_ns
    repeats = (candidate.excess > thresholds.STANDS_OUT_FACTOR * unrest).sum()
    return bool(is_quiet and repeats >= thresholds.MIN_REPEATS)
