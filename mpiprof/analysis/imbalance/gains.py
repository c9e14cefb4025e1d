"""Predict by replay what the fixes that people make would gain.

There are three: take an excess away, spread the same work evenly, and make the network ideal.
"""

import logging
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.delay.replay import Replay
from mpiprof.analysis.imbalance.activity_profile import ActivityProfile
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.causes import Ranking
from mpiprof.analysis.imbalance.findings import Finding, Part
from mpiprof.analysis.imbalance.phases import steps_of
from mpiprof.analysis.imbalance.time_slicing import TimeSlicing
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.analysis.training.host_parts import HostParts, number_of
from mpiprof.columnar.arrays import covered, is_sorted, run_starts, union
from mpiprof.columnar.parallel import in_threads
from mpiprof.columnar.table import Array
from mpiprof.results.timeline import WhatIf
from mpiprof.results.training import StepPart
from mpiprof.trace.merged import RankChunk

log = logging.getLogger(__name__)

# The numbers of some pieces of the timeline, and the nanoseconds that each loses.
_Shortening = tuple[Array, Array]


@dataclass(frozen=True)
class Gains:
    """The gains of one run, in seconds. They are None without a replay."""

    run: BlamedRun
    ranking: Ranking
    slicing: TimeSlicing
    replay: Replay | None

    def without_excess(self, finding: Finding) -> float | None:
        """Return the gain if the late ranks took as long as the others."""
        if not self._is_predictable(finding):
            return None
        return self._gain([part.candidate.profile.spread_over_pieces(part.excess) for part in finding.parts])

    def without_collections(self, parts: HostParts) -> float | None:
        """Return the gain if no rank collected garbage in the loop. Where several do at once, none has an excess."""
        if self.replay is None:
            return None
        timeline = self.run.timeline
        samples = self.run.trace.events.samples
        samples = samples[parts.of_path[samples.path] == number_of(StepPart.GARBAGE_COLLECTION)]
        samples = samples[self.run.judged.holds(samples.rank, samples.start)]
        collections = union(*timeline.axis.intervals(samples))

        def shortening_in(chunk: RankChunk) -> _Shortening:
            rows = timeline.segments_of(chunk)
            bounds = timeline.bounds[rows.start : rows.stop + 1]
            removed = covered(*collections, bounds[:-1], bounds[1:])
            segments = np.flatnonzero(removed * ~timeline.segments.idle[rows])
            return segments + rows.start, removed[segments].astype(float)

        return self._gain(list(self.run.trace.each_chunk(shortening_in)))

    def with_even_work(self, finding: Finding) -> float | None:
        """Return the gain if all ranks shared this work evenly in each step."""
        is_work = finding.main.candidate.profile.kind is not Kind.TRANSFER
        if not self._is_predictable(finding) or not is_work or finding.is_outside_loop:
            return None
        if self.run.spans_programs(finding.main.candidate.profile.peers):
            return None  # one program cannot do another's work
        shortenings = []
        for profile in dict.fromkeys(part.candidate.profile for part in finding.parts):
            parts = [part for part in finding.parts if part.candidate.profile is profile]
            shortenings.append(profile.spread_over_pieces(self._evening_of(profile, parts, finding)))
        return self._gain(shortenings)

    def what_if(self) -> WhatIf:
        """Return the gains of the run as a whole."""
        if self.replay is None:
            return WhatIf(rebalanced_gain_s=None, ideal_network_gain_s=None)
        ideal_network = self.replay.ideal_network_gain / 1e9
        findings = [*self.ranking.headline, *self.ranking.minor]
        profiles = self.ranking.examined_work
        for finding in findings:
            all_work = finding.main.candidate.profile
            if finding.spread:
                profiles = [all_work, *(profile for profile in profiles if not (profile.peers & all_work.peers).any())]
        rebalanced = None
        if all(map(self._is_predictable, findings)):
            rebalanced = self._gain(list(in_threads(self._evened_out, profiles)))
        return WhatIf(rebalanced_gain_s=rebalanced, ideal_network_gain_s=ideal_network)

    def _is_predictable(self, finding: Finding) -> bool:
        if self.slicing.on_shared_gpu(finding.main.candidate):
            # On a shared GPU a shorter kernel also shortens the other ranks' queues, by an amount that no trace shows.
            log.debug("No gain is predicted for a cause on a shared GPU")
            return False
        return self.replay is not None

    def _evened_out(self, profile: ActivityProfile) -> _Shortening:
        return profile.spread_over_pieces(self._above_mean(profile))

    def _above_mean(self, profile: ActivityProfile) -> Array:
        """Return what each occurrence in the main loop would lose if the activity were spread evenly."""
        loop = self.run.loop
        count = len(profile.occurrences)
        if loop is None:
            return profile.above_mean(np.zeros(count, np.int64), np.ones(count, bool))
        step = steps_of(loop, profile.occurrences)
        return profile.above_mean(step, (step >= 0) & (step < loop.steps))

    def _evening_of(self, profile: ActivityProfile, parts: list[Part], finding: Finding) -> Array:
        """Return what each occurrence would lose if only these parts of an activity were spread evenly."""
        candidates = {part.candidate for part in parts}
        other_causes = [other for other in (*self.ranking.headline, *self.ranking.minor) if other is not finding]
        has_other_cause = any(
            part.candidate.profile is profile and part.candidate not in candidates and not other.is_outside_loop
            for other in other_causes
            for part in other.parts
        )
        if has_other_cause:
            # The late ranks keep their fair part of the excess.
            return np.sum([part.excess * (1 - part.group.sum() / profile.peer_count) for part in parts], axis=0)
        share = sum(part.cost for part in parts) / max(sum(candidate.cost for candidate in candidates), 1)
        removed = self._above_mean(profile)
        removed *= share
        removed *= parts[0].candidate.counted
        return removed

    def _gain(self, shortenings: list[_Shortening]) -> float:
        if self.replay is None or not shortenings:
            return 0.0
        if len(shortenings) == 1:
            return self.replay.gain(*shortenings[0]) / 1e9
        numbers = np.concatenate([pieces for pieces, _ in shortenings])
        removed = np.concatenate([time for _, time in shortenings])
        if len(numbers):
            if not is_sorted(numbers):
                order = np.argsort(numbers, kind="stable")
                numbers = numbers[order]
                removed = removed[order]
            firsts = np.flatnonzero(run_starts(numbers))
            if len(firsts) < len(numbers):
                numbers = numbers[firsts]
                removed = np.add.reduceat(removed, firsts)
        return self.replay.gain(numbers, removed) / 1e9
