"""Say whether a job is stuck or slow. A job is called stuck only when nothing else explains what was seen."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mpiprof.debug.places import CallKind, mpi_call_pattern
from mpiprof.debug.rank_stack import RankStack
from mpiprof.results.hang import Hang, HangReason
from mpiprof.results.stacks import StacksVerdict
from mpiprof.wording import ranks_phrase

# Where every rank is in the same one of these calls, no rank can be another's partner.
_NEEDS_ANOTHER_CALL = mpi_call_pattern("s?send|recv|m?probe")
_MAY_TAKE_LONG = re.compile(r"MPI_(Init|File_|Comm_spawn)")


class Judgement(NamedTuple):
    """A verdict, and the sentence that gives its reason."""

    verdict: StacksVerdict
    sentence: str


def judge_job(stacks: Sequence[RankStack], watched_s: float, hang: Hang | None = None) -> Judgement:
    """Judge the whole job from the stacks of all its ranks, and from PyTorch's flight recorder if that shows a wait."""
    period = f"{watched_s:g} s"
    live = [stack for stack in stacks if not stack.ended]
    sampled = [stack for stack in live if stack.place]
    if held := [stack for stack in live if stack.held]:
        return Judgement(StacksVerdict.HELD, f"Held: the job waits for a debugger on {_ranks_of(held)}.")
    if not sampled:
        return Judgement(StacksVerdict.UNCLEAR, "No rank could be sampled.")
    if hang:
        return _judge_pending_collective(live, hang)
    if any(stack.communicates for stack in sampled):
        return _judge_communicating(sampled, period)
    if any(stack.works for stack in sampled):
        return _judge_working(sampled, period)
    if doubt := _why_progress_may_be_hidden(live, period):
        return Judgement(StacksVerdict.UNCLEAR, doubt)
    return _judge_motionless(sampled, period, some_have_ended=len(live) < len(stacks))


def _judge_pending_collective(live: Sequence[RankStack], hang: Hang) -> Judgement:
    """Judge a PyTorch job in which some collective has been pending for seconds."""
    waiting = {rank for row in hang.waiting for rank in row.ranks}
    outside = [stack for stack in live if stack.rank not in waiting]
    if working := [stack for stack in outside if stack.works]:
        sentence = f"Slow, unless in an endless loop: {_at_work(working)}, while others wait in a collective."
        return Judgement(StacksVerdict.SLOW, sentence)
    if outside:
        sentence = "Probably stuck: ranks wait in a collective, and no other rank was seen to compute."
        return Judgement(StacksVerdict.PROBABLY_STUCK, sentence)
    if not hang.suspects or hang.suspects[0].reason is HangReason.NOT_STARTED:
        sentence = "Stuck, or in a long kernel or transfer: every rank has a collective that does not finish."
        return Judgement(StacksVerdict.UNCLEAR, sentence)
    return Judgement(StacksVerdict.STUCK, "Stuck: every rank waits in a collective that cannot finish.")


def _at_work(working: Sequence[RankStack]) -> str:
    return f"{_ranks_of(working)} {'is' if len(working) == 1 else 'are'} at work"


def _judge_communicating(sampled: Sequence[RankStack], period: str) -> Judgement:
    """Judge a job in which some MPI calls complete."""
    blocked = [stack for stack in sampled if stack.waits_in_mpi and stack.counted and not stack.polls]
    if not blocked:
        return Judgement(StacksVerdict.MOVING, "Not stuck: MPI calls complete.")
    sentence = f"Slow, or stuck in part: MPI calls complete, but none did on {_ranks_of(blocked)} in {period}."
    return Judgement(StacksVerdict.SLOW, sentence)


def _judge_working(sampled: Sequence[RankStack], period: str) -> Judgement:
    """Judge a job in which no MPI call completes, but some ranks compute."""
    at_work = _at_work([stack for stack in sampled if stack.works])
    if any(stack.waits_in_mpi for stack in sampled):
        sentence = f"Slow, unless in an endless loop: {at_work}, while others have waited in MPI for {period}."
        return Judgement(StacksVerdict.SLOW, sentence)
    sentence = f"Running: {at_work}, and no rank waits in MPI. An endless loop would look the same."
    return Judgement(StacksVerdict.MOVING, sentence)


def _why_progress_may_be_hidden(live: Sequence[RankStack], period: str) -> str | None:
    """Say how a job that showed no progress may yet be making some, if there is a way."""
    if not_sampled := [stack for stack in live if not stack.place]:
        return f"Unclear: no rank was seen to move in {period}, but {_ranks_of(not_sampled)} could not be sampled."
    if any(stack.polls for stack in live):
        return f"Unclear: no blocking MPI call ended in {period}, but ranks that poll may yet be getting on."
    if any(stack.kind == CallKind.GPU for stack in live):
        return (
            f"Stuck, or in a long kernel: no rank moved in {period}, and what a GPU does cannot be seen from the host."
        )
    return None


def _judge_motionless(sampled: Sequence[RankStack], period: str, some_have_ended: bool) -> Judgement:
    """Judge a job in which every live rank was sampled, and none moved."""
    if not all(stack.counted for stack in sampled):
        sentence = (
            f"Probably stuck: no rank was seen to move in {period}, but a loop around one call can look the same."
        )
        return Judgement(StacksVerdict.PROBABLY_STUCK, sentence)
    if not all(stack.waits_in_mpi for stack in sampled):
        return Judgement(StacksVerdict.PROBABLY_STUCK, f"Probably stuck: no rank moved or computed in {period}.")
    if _may_be_one_long_call({stack.call or "" for stack in sampled}, some_have_ended):
        sentence = f"Stuck, or in one very long call: no rank left its MPI call in {period}."
        return Judgement(StacksVerdict.PROBABLY_STUCK, sentence)
    return Judgement(StacksVerdict.STUCK, f"Stuck: every rank waits in MPI, and no call returned in {period}.")


def _may_be_one_long_call(calls: set[str], some_have_ended: bool) -> bool:
    """Tell whether the MPI calls in which the ranks wait could still complete."""
    if any(_MAY_TAKE_LONG.match(call) for call in calls):
        return True
    if some_have_ended or len(calls) > 1:
        return False
    (call,) = calls
    return not _NEEDS_ANOTHER_CALL.fullmatch(call)


def _ranks_of(stacks: Iterable[RankStack]) -> str:
    return ranks_phrase(stack.rank for stack in stacks)
