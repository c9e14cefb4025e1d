"""The whole analysis of a timeline. This module only calls the steps in order."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.clocks.alignment import Clocks
from mpiprof.analysis.clocks.one_clock import match_and_align
from mpiprof.analysis.code.hotspots import profile_of
from mpiprof.analysis.code.missing_names import missing_name_warnings
from mpiprof.analysis.code.unseen_calls import find_unseen_calls
from mpiprof.analysis.code.work_samples import place_samples
from mpiprof.analysis.delay.critical_path import critical_path
from mpiprof.analysis.delay.delay_costs import assign_blame
from mpiprof.analysis.delay.replay import Replay
from mpiprof.analysis.gpu.gpu_costs import TrainingLoop
from mpiprof.analysis.gpu.gpu_summary import summarise_gpus
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.imbalance.causes import rank_causes
from mpiprof.analysis.imbalance.gains import Gains
from mpiprof.analysis.imbalance.off_core import find_off_core
from mpiprof.analysis.imbalance.reported_causes import describe_causes, describe_rejections, ranking_for_verdict
from mpiprof.analysis.imbalance.time_slicing import TimeSlicing
from mpiprof.analysis.imbalance.verdict import Evidence, judge
from mpiprof.analysis.loop.chosen_part import WHOLE_RUN, ChosenPart, whole_run_of, window_of
from mpiprof.analysis.loop.main_loop import find_main_loop
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.metrics import efficiency, summaries
from mpiprof.analysis.metrics.blind_spots import caveat_of, measure_blind_spots, unseen_call_rows
from mpiprof.analysis.metrics.call_times import CallTimes
from mpiprof.analysis.metrics.caveats import ranks_begun_mid_run, timeline_warnings
from mpiprof.analysis.metrics.evidence import (
    measure_communication,
    measure_loop_shares,
    measure_lost_cores,
    measure_time_shares,
    unmatched_share_within_capture,
)
from mpiprof.analysis.metrics.file_io import measure_io
from mpiprof.analysis.metrics.loop_summary import main_loop_summary, with_io_and_unseen_calls, with_off_core
from mpiprof.analysis.metrics.threads import measure_threads
from mpiprof.analysis.metrics.training_summary import summarise_training
from mpiprof.analysis.timeline.segmenting import build_timeline
from mpiprof.analysis.timeline.window import selected_calls
from mpiprof.analysis.waits.wait_sites import wait_site_rows
from mpiprof.analysis.waits.wait_states import Waits, end_finalize_at_last_entry, find_waits
from mpiprof.columnar.parallel import Helper, sparing_a_core
from mpiprof.results.timeline import TimelineSummary
from mpiprof.results.verdicts import Reason, ReasonCode, Verdict
from mpiprof.trace.merged import Trace

# Blame keeps only one core busy, so the replay is built meanwhile, before it is known whether the verdict allows one.
# In a larger run the two only compete for memory.
_MOST_EVENTS_FOR_EARLY_REPLAY = 20_000_000


class Stage(StrEnum):
    """The stages of the analysis in their order, as the progress line names them."""

    JOINING = "joining the ranks"  # the caller's work, before `analyse`
    MATCHING = "matching calls and clocks"
    WAITS = "finding the waits"
    TIMELINE = "building the timeline"
    BLAME = "tracing waits to their causes"
    COMPARING = "comparing the ranks"
    GAINS = "predicting gains"
    TABLES = "making the tables"


class _MatchedTrace(NamedTuple):
    """A trace on one clock, and who waited in it."""

    trace: Trace
    matches: Matches
    clocks: Clocks
    waits: Waits


def analyse(
    trace: Trace,
    part: ChosenPart = WHOLE_RUN,
    doubt: Reason | None = None,
    begin: Callable[[Stage], None] = lambda _: None,
) -> TimelineSummary:
    """Find out who waits for whom in a trace, why, and what a fix would gain.

    `part` narrows the analysis. `doubt` is a reason from outside the trace why no verdict can be given. `begin` is
    called as each stage begins. This uses up the trace.
    """
    # Which calls belong together, and how long did each of them wait?
    begin(Stage.MATCHING)
    trace, matches, clocks = match_and_align(trace)  # this frees the times that were on other clocks
    begin(Stage.WAITS)
    trace = end_finalize_at_last_entry(trace)
    matched = _MatchedTrace(trace, matches, clocks, find_waits(trace, matches))
    with Helper() as helper:
        return _explain_waits(matched, part, doubt, begin, helper)


def _explain_waits(
    matched: _MatchedTrace, part: ChosenPart, doubt: Reason | None, begin: Callable[[Stage], None], helper: Helper
) -> TimelineSummary:
    trace, matches, clocks, waits = matched

    # What did each rank do at each moment of the window?
    begin(Stage.TIMELINE)
    whole_run = whole_run_of(trace)
    window = window_of(trace, waits, whole_run, part)
    window_ns = window.length()
    selected = selected_calls(trace, window)
    timeline = build_timeline(trace, waits, window)
    code = place_samples(trace, timeline)
    unseen = find_unseen_calls(trace, timeline)

    # Which work caused the waiting?
    begin(Stage.BLAME)
    fetch_loop = helper.begin(find_main_loop, trace, timeline, window)
    fetch_replay: Callable[[], Replay] = partial(Replay, trace, matches, waits, timeline, window)
    if trace.events.count() <= _MOST_EVENTS_FOR_EARLY_REPLAY:
        fetch_replay = helper.begin(sparing_a_core, fetch_replay)
    fetch_times = helper.begin(CallTimes.of, trace, waits, window, selected)
    delay_costs = assign_blame(trace, matches, waits, timeline, selected)
    # Comparing the ranks keeps only one core busy too.
    fetch_path = helper.begin(critical_path, trace, timeline, delay_costs, window)
    fetch_regions = helper.begin(summaries.region_rows, trace, timeline, window)
    loop = fetch_loop()
    begin(Stage.COMPARING)
    run = BlamedRun(trace, timeline, window, loop, delay_costs, code, find_off_core(trace, timeline), unseen)
    slicing = TimeSlicing(run)
    ranking = rank_causes(run, slicing)

    # What is the verdict?
    times = fetch_times()
    shares = measure_time_shares(run)
    unseen_calls = unseen_call_rows(run)
    threads = measure_threads(run)
    evidence = Evidence(
        shares=measure_loop_shares(run, loop) if loop else shares,
        traced=measure_communication(trace, waits, times, clocks),
        blind_spots=measure_blind_spots(run, unseen_calls),
        has_cause=bool(ranking.headline),
        time_slicing=slicing.circumstances() or threads.circumstances(),
        lost_cores=measure_lost_cores(run),
        unmatched_within_capture=unmatched_share_within_capture(run),
        doubt=doubt,
    )
    judgement = judge(evidence)
    ranking = ranking_for_verdict(ranking, run, judgement)

    # What would a fix gain?
    begin(Stage.GAINS)
    is_predictable = evidence.allows_prediction and judgement.verdict is not Verdict.UNKNOWN
    gains = Gains(run, ranking, slicing, fetch_replay() if is_predictable else None)
    fetch_what_if = helper.begin(gains.what_if)
    causes = describe_causes(run, ranking, gains)
    rejected = describe_rejections(run, ranking)

    # The tables.
    begin(Stage.TABLES)
    unseen_ns = unseen.time_by_rank(window, trace.size)
    useful_ns = (timeline.shares.useful - unseen_ns).clip(min=0)
    io = measure_io(run, waits, times, selected)
    gpu_times = efficiency.gpu_times(trace, window)
    shows_waiting = evidence.shows_waiting and window_ns > 0
    path = fetch_path() if shows_waiting else None
    per_rank = with_off_core(run, summaries.per_rank_rows(trace, times, useful_ns, gpu_times.kernel_ns))
    # Where nothing measures the untraced calls, their waiting would count as useful.
    knows_useful_time = judgement.reason is None or judgement.reason.code is not ReasonCode.UNTRACED_IMPORTS
    shows_useful_time = shows_waiting and knows_useful_time
    training = summarise_training(run)
    if training:
        efficiencies = efficiency.training_efficiencies(trace, run.judged, training, shows_useful_time)
    else:
        efficiencies = efficiency.efficiencies(useful_ns, gpu_times, window_ns, shows_useful_time)
    profile = profile_of(trace, window, code)
    warnings = timeline_warnings(trace, waits, times, evidence, judgement)
    warnings += missing_name_warnings(trace, profile, causes.headline, causes.minor, window_ns / 1e9)
    return TimelineSummary(
        elapsed_s=window_ns / 1e9,
        verdict=judgement.verdict,
        reason=judgement.reason.text if judgement.reason else None,
        reason_code=judgement.reason.code if judgement.reason else None,
        cut_short=any(rank.cut_short for rank in trace.ranks),
        began_mid_run=bool(ranks_begun_mid_run(trace, times)),
        wait_share=shares.wait if shows_waiting else None,
        transfer_share=shares.transfer if shows_waiting else None,
        causes=causes.headline,
        minor_causes=causes.minor,
        operations=summaries.operation_rows(trace, times),
        wait_states=summaries.wait_state_rows(times),
        per_rank=with_io_and_unseen_calls(per_rank, io, unseen_ns),
        wait_sites=wait_site_rows(trace, waits, selected),
        regions=fetch_regions(),
        kernel_times=summaries.kernel_rows(trace, window),
        critical_path=summaries.critical_path_rows(trace, timeline, path) if path else [],
        main_loop=main_loop_summary(run, whole_run, evidence),
        what_if=fetch_what_if(),
        rejected=rejected,
        caveat=caveat_of(evidence, judgement.verdict),
        unseen_calls=unseen_calls,
        io=io.summary,
        threads=threads.use,
        training=training,
        time_slicing=list(evidence.time_slicing),
        profile=profile,
        efficiency=replace(efficiencies, threads=threads.efficiency),
        clocks=summaries.clock_offsets(clocks, waits),
        warnings=warnings,
        gpu=summarise_gpus(trace, waits, timeline, window, slicing.possible, TrainingLoop.of(run, training)),
        analysed=AnalysedTrace(trace, matches, waits, window, timeline, delay_costs, path, selected, loop, code),
    )
