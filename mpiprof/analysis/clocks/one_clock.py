"""Match the ranks' calls and put the trace on one clock. Each of the two needs the other."""

import logging

import numpy as np

from mpiprof.analysis.clocks.alignment import Clocks, estimate_clocks, on_one_clock
from mpiprof.analysis.matching.collectives import match_collectives
from mpiprof.analysis.matching.pairing import Matches, match_messages
from mpiprof.trace.merged import Trace

log = logging.getLogger(__name__)


def match_and_align(trace: Trace) -> tuple[Trace, Matches, Clocks]:
    """Return the trace on one clock, its matches, and how the hosts' clocks differed.

    The clocks are estimated from the matches. But some messages can only be matched by their times, so those are
    matched again once the clocks are aligned.
    """
    hosts, _ = trace.hosts()
    has_one_host = len(hosts) == 1
    partner, matched_by_time = match_messages(trace, clocks_aligned=has_one_host)
    matches = Matches(partner, match_collectives(trace))
    clocks = estimate_clocks(trace, matches)
    aligned = on_one_clock(trace, clocks)
    if has_one_host or not matched_by_time:
        return aligned, matches, clocks

    partner, _ = match_messages(aligned, clocks_aligned=True)
    earlier_partner = matches.partner
    if all(trace.each_chunk(lambda chunk: (partner[chunk.transfers] == earlier_partner[chunk.transfers]).all())):
        return aligned, matches, clocks
    log.debug("Some messages have other partners now that the clocks are aligned")
    matches = Matches(partner, matches.collectives)
    # Pairs that were made by time on unaligned clocks must not vouch for those clocks.
    if np.isfinite(clocks.uncertain).all():
        clocks = estimate_clocks(trace, matches)
        aligned = on_one_clock(trace, clocks)
    return aligned, matches, clocks
