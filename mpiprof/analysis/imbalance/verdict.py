"""Judge a run: imbalanced, transfer-bound, balanced, or unknown with the reason."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mpiprof.analysis.thresholds import verdict as thresholds
from mpiprof.analysis.thresholds.imbalance import OFF_CORE_EXPLAINS_SHARE
from mpiprof.results.verdicts import Reason, ReasonCode, Verdict
from mpiprof.wording import duration, ranks_phrase

log = logging.getLogger(__name__)

_MOST_HOSTS_NAMED = 5
RECORD_EVERY_CALL = "Run it under `mpiprof submit`, whose recorder sees every MPI call."


@dataclass(frozen=True)
class TimeShares:
    """Where the mean rank's time goes, as shares of the window."""

    wait: float
    transfer: float
    unmatched: float  # in calls whose partners are unknown
    hidden: float  # this time may be waiting in untraced calls
    blamed_on_unmatched: float  # waiting for ranks that were in unmatched calls
    wait_from_outside: float  # waiting inside a chosen part of the run, in calls that began outside it


@dataclass(frozen=True)
class TracedCommunication:
    """How much of the ranks' communication the trace holds, and how far that can be trusted."""

    ranks_found: int
    ranks_expected: int
    calls: int  # calls between ranks, in the window
    only_outside_window: bool  # such calls were traced, but none of them is in the window
    mismatched_share: float  # of all transfers: those that ended long before their partners began
    gb_per_s: float
    unaligned_hosts: list[str]
    advice_if_no_calls: str  # the profiler's reader knows what its tool can miss
    why_no_groups: str  # sentences on why some operations name no communicator, or nothing
    lost_data: str  # sentences on what some ranks' traces lack, or nothing
    # Returns the ranks that lack their partners' calls. That takes a pass over all transfers, so it is done on demand.
    find_untraced_ranks: Callable[[], list[int]]


@dataclass(frozen=True)
class LostCores:
    """The time in which ranks were ready to work while other processes had their cores."""

    ranks: list[int]  # those that lost a notable share, or else the one that lost most
    most_s: float  # of one rank
    most_share: float
    total_share: float  # summed over the ranks, since all wait while any one is off its core

    @property
    def text(self) -> str:
        """Say who lost how much, as a sentence."""
        amount = f"{duration(self.most_s)} ({self.most_share:.0%} of the time)"
        who = ranks_phrase(self.ranks).capitalize()
        if len(self.ranks) == 1:
            return f"{who} was off its core for {amount} while other processes ran."
        return f"{who} were off their cores for up to {amount} while other processes ran."


@dataclass(frozen=True)
class BlindSpots:
    """The signs of MPI calls that the trace lacks. Each text is a phrase that names calls, or is empty."""

    share: float = 0.0  # of the judged time, for the mean rank: what samples or sleeps show in such calls
    calls: str = ""  # those that hold this time
    contrast: str = ""  # a sentence on how the ranks differ in it
    # The calls that the program imports.
    unmeasured_calls: str = ""  # on ranks without samples
    unmeasured_waits: str = ""  # those of them in which programs usually wait
    measured_waits: str = ""  # calls in which programs usually wait, on ranks with samples
    has_nothing_to_go_by: bool = False  # some rank has no samples, and its imports are not all known


@dataclass(frozen=True)
class Evidence:
    """All that the verdict rests on."""

    shares: TimeShares  # of the main loop, where there is one
    traced: TracedCommunication
    blind_spots: BlindSpots
    has_cause: bool
    time_slicing: list[str]  # what the ranks share, as in "4 ranks share 2 cores on n1"
    lost_cores: LostCores
    unmatched_within_capture: float  # like the unmatched share, without calls that the capture's ends have cut off
    doubt: Reason | None  # a reason from outside the trace why no verdict can be given

    @property
    def shows_waiting(self) -> bool:
        """Whether the trace can show waiting at all: it takes several ranks that communicate."""
        return self.traced.calls > 0 and self.traced.ranks_found > 1 and self.doubt is None

    @property
    def allows_prediction(self) -> bool:
        """Whether a replay can predict gains. It would keep unseen and unmatched waiting, and promise too little."""
        limit = thresholds.IMBALANCED_WAIT_SHARE
        has_all_ranks = self.traced.ranks_found == self.traced.ranks_expected
        has_all_data = has_all_ranks and not self.traced.lost_data
        return has_all_data and self.shares.hidden < limit and self.unmatched_within_capture < limit


class Judgement(NamedTuple):
    """A verdict, with a reason if the verdict is unknown or has no cause to show."""

    verdict: Verdict
    reason: Reason | None = None


def judge(evidence: Evidence) -> Judgement:
    """Give the verdict on a run."""
    log.debug("The verdict rests on %s", evidence.shares)
    # Untraced calls may be all the communication that there is.
    seems_silent = evidence.doubt is None and evidence.traced.calls == 0 and evidence.traced.ranks_found > 1
    if seems_silent and (reason := _why_untraced_calls_matter(evidence)):
        return Judgement(Verdict.UNKNOWN, reason)
    if reason := evidence.doubt or _why_nothing_can_be_judged(evidence.traced):
        return Judgement(Verdict.UNKNOWN, reason)

    waits_much = evidence.shares.wait >= thresholds.IMBALANCED_WAIT_SHARE
    if waits_much and evidence.has_cause:
        return Judgement(Verdict.IMBALANCED)
    if reason := _why_a_cause_may_be_unseen(evidence):
        return Judgement(Verdict.UNKNOWN, reason)
    if waits_much:
        text = "No rank or region stands out: the waiting is spread over all of them, like noise."
        return Judgement(Verdict.IMBALANCED, Reason(ReasonCode.SPREAD_LIKE_NOISE, text))
    if evidence.shares.transfer >= thresholds.TRANSFER_BOUND_SHARE:
        return Judgement(Verdict.TRANSFER_BOUND)
    return Judgement(Verdict.BALANCED)


def _why_nothing_can_be_judged(traced: TracedCommunication) -> Reason | None:
    """Return the reason why not even a cause that was found could be trusted, if there is one."""
    if traced.ranks_found == 1 and traced.ranks_expected > 1:
        return Reason(
            ReasonCode.ONE_REPORT,
            f"Only one rank of {traced.ranks_expected} has a report, and waiting shows only between ranks.",
        )
    if traced.ranks_found == 1:
        return Reason(ReasonCode.ONE_RANK, "There is only one rank, so nobody waits.")
    if traced.only_outside_window:
        return Reason(
            ReasonCode.NO_CALLS_IN_WINDOW,
            "No call between ranks was completed in the part of the run that was analysed.",
        )
    if traced.calls == 0 and traced.lost_data:
        return Reason(ReasonCode.LOST_DATA, traced.lost_data)
    if traced.calls == 0:
        return Reason(ReasonCode.NO_COMMUNICATION, f"No communication was traced. {traced.advice_if_no_calls}".strip())
    if traced.mismatched_share > thresholds.MAX_MISMATCHED_SHARE:
        finding = f"{traced.mismatched_share:.0%} of the messages and collectives ended before their partners began."
        usual_causes = "The reports are from different runs, or lack some calls, or a clock jumped."
        cause = traced.lost_data or traced.why_no_groups or usual_causes
        return Reason(ReasonCode.MISMATCHED_CALLS, f"{finding} {cause}")
    if traced.unaligned_hosts:
        hosts = ", ".join(traced.unaligned_hosts[:_MOST_HOSTS_NAMED])
        return Reason(
            ReasonCode.UNALIGNED_CLOCKS,
            f"No traced communication ties the clock of {hosts} to the others', "
            "so a late rank cannot be told from a wrong clock.",
        )
    return None


def _why_a_cause_may_be_unseen(evidence: Evidence) -> Reason | None:
    """Return the reason why finding no cause does not show that there is none, if there is such a reason."""
    shares = evidence.shares
    if evidence.traced.ranks_found < evidence.traced.ranks_expected:
        text = "None of the ranks found is to blame, but those without a report may be."
        if max(shares.unmatched, shares.blamed_on_unmatched) >= thresholds.IMBALANCED_WAIT_SHARE:
            text += f" Those found spend {shares.unmatched:.0%} of the time in calls with them."
        return Reason(ReasonCode.MISSING_RANKS, text)
    if evidence.traced.lost_data:
        return Reason(ReasonCode.LOST_DATA, evidence.traced.lost_data)
    if untraced := evidence.traced.find_untraced_ranks():
        return Reason(
            ReasonCode.UNTRACED_RANKS,
            f"The trace of {ranks_phrase(untraced)} lacks calls that other ranks made with "
            f"{'it' if len(untraced) == 1 else 'them'}, so any waiting there looks like work.",
        )
    if shares.wait < thresholds.IMBALANCED_WAIT_SHARE <= shares.wait_from_outside:
        return Reason(
            ReasonCode.NO_CALLS_IN_WINDOW,
            f"The mean rank waits for {shares.wait_from_outside:.0%} of the part of the run that was analysed, but in "
            "calls that began outside it. Choose a part that holds whole steps.",
        )
    if reason := _why_untraced_calls_matter(evidence):
        return reason
    if shares.hidden >= thresholds.IMBALANCED_WAIT_SHARE:
        return Reason(
            ReasonCode.HIDDEN_WAITS,
            f"Up to {shares.hidden:.0%} of the time may be waiting in probes or polling loops, which the trace "
            f"shows as work. {RECORD_EVERY_CALL}",
        )
    may_be_imbalanced = shares.wait + shares.unmatched >= thresholds.IMBALANCED_WAIT_SHARE
    if may_be_imbalanced and shares.unmatched >= thresholds.MIN_DOUBTFUL_UNMATCHED_SHARE:
        finding = f"{shares.unmatched:.0%} of the time is in calls whose partners are unknown, and it may be waiting."
        return Reason(ReasonCode.UNMATCHED_CALLS, f"{finding} {evidence.traced.why_no_groups}".strip())
    if evidence.time_slicing and _looks_like_time_slicing(evidence):
        return Reason(
            ReasonCode.TIME_SLICING,
            f"The mean rank spends {shares.wait + shares.transfer:.0%} of the time in communication, but "
            f"{' and '.join(evidence.time_slicing)}, and time slicing could explain that. No rank is blamed. "
            "To be sure, give each rank its own.",
        )
    waits_much = shares.wait >= thresholds.IMBALANCED_WAIT_SHARE
    if waits_much and evidence.lost_cores.total_share >= OFF_CORE_EXPLAINS_SHARE * shares.wait:
        return Reason(
            ReasonCode.OFF_CORE,
            f"{evidence.lost_cores.text} That is not the code's fault, and it can explain why the mean rank waits "
            f"for {shares.wait:.0%} of the time. Run again on idle cores, and leave the profiler a core too.",
        )
    return None


def _why_untraced_calls_matter(evidence: Evidence) -> Reason | None:
    """Return the reason why calls that the trace lacks could change the verdict, if they could."""
    blind = evidence.blind_spots
    may_be_imbalanced = evidence.shares.wait + blind.share >= thresholds.IMBALANCED_WAIT_SHARE
    if may_be_imbalanced and blind.share >= thresholds.MIN_DOUBTFUL_UNMATCHED_SHARE:
        finding = f"The mean rank spends {blind.share:.0%} of the time in {blind.calls}, which the trace lacks."
        sentences = [finding, blind.contrast, "That time may be waiting.", RECORD_EVERY_CALL]
        return Reason(ReasonCode.UNSEEN_CALLS, " ".join(filter(None, sentences)))
    if blind.unmeasured_waits:
        return Reason(
            ReasonCode.UNTRACED_IMPORTS,
            f"The program can call {blind.unmeasured_waits}, which the trace lacks. Any waiting there looks like work, "
            f"and there are no samples to rule it out. {RECORD_EVERY_CALL}",
        )
    return None


def _looks_like_time_slicing(evidence: Evidence) -> bool:
    """Whether the ranks wait much, or spend much time in transfers that are too slow to be real."""
    if evidence.shares.wait >= thresholds.IMBALANCED_WAIT_SHARE:
        return True
    transfers_much = evidence.shares.transfer >= thresholds.TRANSFER_BOUND_SHARE
    return transfers_much and evidence.traced.gb_per_s < thresholds.SLOWEST_REAL_TRANSFER_GB_PER_S
