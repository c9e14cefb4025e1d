"""A hang of a PyTorch job in sentences."""

from collections.abc import Sequence

from mpiprof.results.hang import Hang, HangCall, HangReason, HangSuspect, WaitingRanks
from mpiprof.wording import duration, ranks_phrase

_MOST_SUSPECT_SENTENCES = 4
_MOST_WAITING_LINES = 8  # without --details
_ADVICE = {
    HangReason.OTHER_CALL: (
        "All members of a group must make the same collectives, with the same sizes, in the same order. Look for a "
        "branch that only some ranks take, here or earlier."
    ),
    HangReason.STALLED: "Look in the log and the host's dmesg for a CUDA error, a GPU fault or a lost link.",
    HangReason.BEHIND: (
        "Look for a branch that skips the call, for fewer batches than the others have, or for host code that is stuck."
    ),
    HangReason.NOT_STARTED: "Look for an earlier kernel that does not end, or for a GPU fault.",
    HangReason.ENDED: "Look for an error in the log, a branch that skips the call, or too few batches.",
    HangReason.ABSENT: (
        "A rank leaves no dump if it has ended, crashed or frozen. But its dump may also lie on another node, or the "
        "rank may have been killed before it wrote one."
    ),
    HangReason.DEADLOCK: "Look for a call that only some ranks make, or for calls in a different order.",
}


def hang_paragraph(hang: Hang) -> str:
    """Return the answer: who holds up whom, and what to look for."""
    if not hang.waiting and not hang.suspects:
        return "The flight recorder shows no hang: no rank with a dump has a pending collective."
    if not hang.suspects:
        return f"{hang_headline(hang)} {_without_suspects(hang.waiting)}"
    sentences = [_suspect_sentence(suspect) for suspect in hang.suspects[:_MOST_SUSPECT_SENTENCES]]
    if others := [rank for suspect in hang.suspects[_MOST_SUSPECT_SENTENCES:] for rank in suspect.ranks]:
        sentences.append(f"{_subject(others, 'is', 'are')} suspected too.")
    if hang.waiting and hang.is_victim(hang.waiting[0].ranks[0]):
        sentences.append(f"{_waiting_sentence(hang.waiting[0])}.")
    return f"{hang_headline(hang)} {' '.join(sentences)}\n{_ADVICE[hang.suspects[0].reason]}"


def hang_headline(hang: Hang) -> str:
    """Return one short sentence that names the suspects."""
    if not hang.suspects:
        return "The job hangs, and the flight recorder cannot tell which rank holds it up."
    # Of several ranks without a dump, some may be victims that were killed before they wrote one.
    lack_dumps = all(suspect.reason in (HangReason.ABSENT, HangReason.ENDED) for suspect in hang.suspects)
    is_guess = lack_dumps and len(hang.suspect_ranks) > 1
    return f"The job waits for {'one or more of ' if is_guess else ''}{ranks_phrase(hang.suspect_ranks)}."


def waiting_lines(hang: Hang, details: bool = False) -> list[str]:
    """Return a line for each set of waiting ranks, or nothing where the paragraph has said all."""
    if len(hang.waiting) < 2:
        return []
    shown = hang.waiting if details else hang.waiting[:_MOST_WAITING_LINES]
    lines = [
        _waiting_sentence(row) + (f", for {ranks_phrase(row.waits_for)}" if row.waits_for else "") for row in shown
    ]
    if len(shown) < len(hang.waiting):
        lines.append(f"... and {len(hang.waiting) - len(shown)} more with --details")
    return lines


def _without_suspects(waiting: Sequence[WaitingRanks]) -> str:
    # The other waits lead to this one.
    row = next((row for row in waiting if not row.waits_for), waiting[0])
    opening = _waiting_sentence(row)
    if row.call.operation in ("send", "recv"):
        return f"{opening}."
    return (
        f"{opening}, and no member is known to be missing from it.\nThe network may have failed, or a GPU may be "
        "stuck in an earlier kernel. With TORCH_NCCL_ENABLE_TIMING=1, the dumps show which GPUs have started the call."
    )


def _suspect_sentence(suspect: HangSuspect) -> str:
    ranks = suspect.ranks
    call = _call_text(suspect.call, with_data=suspect.reason is HangReason.OTHER_CALL) if suspect.call else None
    match suspect.reason:
        case HangReason.OTHER_CALL:
            return f"{_subject(ranks, 'is', 'are')} in another collective than the rest of the group: {call}."
        case HangReason.STALLED:
            return f"{_subject(ranks, 'has', 'have')} not finished {call}, though others have."
        case HangReason.BEHIND:
            last_call = f" The last call there was {call}." if call else ""
            return f"{_subject(ranks, 'is', 'are')} behind, and in no collective.{last_call}"
        case HangReason.NOT_STARTED:
            return f"{_subject(ranks, 'has', 'have')} queued {call}, but the GPU has not started it."
        case HangReason.ENDED:
            return f"{_subject(ranks, 'has', 'have')} ended."
        case HangReason.ABSENT:
            return f"{_subject(ranks, 'has', 'have')} left no usable dump."
        case HangReason.DEADLOCK:
            return f"{_subject(ranks, 'waits', 'wait')} in {call}, in a deadlock."


def _waiting_sentence(row: WaitingRanks) -> str:
    call = _call_text(row.call, with_data=not row.waits_for)
    if row.waited_s is None:
        return f"{_subject(row.ranks, 'waits', 'wait')} in {call}"
    return f"{_subject(row.ranks, 'has', 'have')} waited {duration(row.waited_s)} in {call}"


def _call_text(call: HangCall, with_data: bool) -> str:
    """Write a call as in "all_reduce 30 of default_pg (train.py:12)"."""
    group = f"group {call.group}" if call.group.isdecimal() else call.group
    details = []
    if with_data and call.data:
        details.append(call.data)
    if call.file:
        details.append(f"{call.file}:{call.line}")
    text = f"{call.operation} {call.sequence} of {group}"
    return f"{text} ({', '.join(details)})" if details else text


def _subject(ranks: Sequence[int], singular: str, plural: str) -> str:
    """Open a sentence with ranks and their verb."""
    return f"{ranks_phrase(ranks).capitalize()} {singular if len(ranks) == 1 else plural}"
