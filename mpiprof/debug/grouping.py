"""Merge the ranks' stacks into groups, and name the odd ones out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mpiprof.debug.rank_stack import RankStack
from mpiprof.debug.verdicts import judge_job
from mpiprof.results.hang import Hang
from mpiprof.results.stacks import StacksVerdict
from mpiprof.wording import ranks_phrase

Group = list[RankStack]  # ranks that are at the same place, in the order of their numbers
_POINT_TO_POINT = re.compile(r"send|recv|probe|wait", re.IGNORECASE)
_MOST_NAMED_GROUPS = 3


def merge_sightings(sightings: Sequence[RankStack], seconds: float, hang: Hang | None = None) -> dict[str, Any]:
    """Give the verdict and the groups of stacks.json, for ranks that were watched for this many seconds."""
    groups = _group_by_place(sightings)
    verdict, summary = judge_job(sightings, seconds, hang)
    if hang and verdict is not StacksVerdict.HELD:
        # The flight recorder knows who waits for whom, which the stacks only suggest.
        odd_groups = _group_by_place([stack for stack in sightings if stack.rank in hang.suspect_ranks])
    else:
        odd_groups = _odd_groups(groups, verdict)
    if odd_groups:
        summary += " " + _name_odd_groups(odd_groups, groups)
    return {
        "verdict": verdict.value,
        "summary": summary,
        "odd_ranks": sorted(stack.rank for group in odd_groups for stack in group),
        "groups": [_group_entry(group, groups) for group in groups],
    }


def _group_by_place(stacks: Sequence[RankStack]) -> list[Group]:
    """Group the ranks that came to the same call by the same lines. The largest group comes first."""
    by_place: dict[object, Group] = defaultdict(list)
    for stack in sorted(stacks, key=lambda stack: stack.rank):
        by_place[stack.problem, stack.ended, stack.held, stack.call, tuple(stack.path)].append(stack)
    return sorted(by_place.values(), key=len, reverse=True)


def _group_entry(group: Group, all_groups: Sequence[Group]) -> dict[str, Any]:
    first = group[0]
    return {
        "ranks": [stack.rank for stack in group],
        "summary": _describe(group, all_groups, with_verb=False),
        "state": _state(group),
        "call": first.call,
        "function": first.function,
        "file": first.file,
        "line": first.line,
        "frames": list(first.frames),
    }


def _state(group: Group) -> str:
    """Give the group's `state` in stacks.json."""
    first = group[0]
    if first.held:
        return "held"
    if first.ended:
        return "ended"
    if first.problem:
        return "not sampled"
    if any(stack.communicates or stack.works for stack in group):
        return "moving"
    return "polling" if any(stack.polls for stack in group) else "still"


def _describe(group: Group, all_groups: Sequence[Group], with_verb: bool) -> str:
    """Say where a group is, as in "rank 1 in MPI_Recv at app.c:5", or with a verb, "rank 1 is in MPI_Recv ..."."""
    first = group[0]
    subject = ranks_phrase(stack.rank for stack in group)
    if first.ended:
        return f"{subject} {'has' if len(group) == 1 else 'have'} ended"
    if with_verb:
        subject += " is" if len(group) == 1 else " are"
    if first.held:
        return f"{subject} held {first.held}"
    if not first.place:
        return f"{subject} not sampled: {first.problem}"
    if caller := _distinguishing_caller(group, all_groups):
        return f"{subject} {first.place}, from {caller}"
    return f"{subject} {first.place}"


def _distinguishing_caller(group: Group, all_groups: Sequence[Group]) -> str | None:
    """Where other groups have come to the same line by other ways, find the innermost caller that differs."""
    first = group[0]
    other_paths = [other[0].path for other in all_groups if other is not group and other[0].place == first.place]
    for depth, caller in enumerate(first.path):
        if any(depth >= len(path) or path[depth] != caller for path in other_paths):
            return caller
    return None


def _name_odd_groups(odd_groups: Sequence[Group], all_groups: Sequence[Group]) -> str:
    parts = [_describe(group, all_groups, with_verb=True) for group in odd_groups[:_MOST_NAMED_GROUPS]]
    if len(odd_groups) > _MOST_NAMED_GROUPS:
        parts.append(f"and {len(odd_groups) - _MOST_NAMED_GROUPS} more groups")
    noun = "one" if _rank_count(odd_groups) == 1 else "ones"
    return f"The odd {noun} out: {'; '.join(parts)}."


def _odd_groups(groups: Sequence[Group], verdict: StacksVerdict) -> list[Group]:
    """Choose the groups for which the others most likely wait. The smallest group comes first."""
    if verdict is StacksVerdict.HELD:
        return []
    known = [group for group in reversed(groups) if not group[0].problem]
    in_mpi = [group for group in known if all(0 < stack.samples == stack.samples_in_mpi for stack in group)]

    # While calls complete, a few samples single out only a minority that was never in MPI while the rest always were.
    if verdict is StacksVerdict.MOVING or any(stack.communicates for group in known for stack in group):
        outside_mpi = [group for group in known if all(stack.samples_in_mpi == 0 for stack in group)]
        is_clean_split = len(in_mpi) + len(outside_mpi) == len(known)
        return outside_mpi if is_clean_split and _rank_count(outside_mpi) < _rank_count(in_mpi) else []

    # Ranks in MPI wait for those outside it.
    if 0 < len(in_mpi) < len(known):
        return [group for group in known if group not in in_mpi]

    # A majority at one place waits for the rest.
    if len(known) > 1 and len(known[-1]) > _rank_count(groups) / 2:
        return known[:-1]

    # A collective waits for all ranks, so the ranks in point-to-point calls hold it up.
    in_point_to_point = [group for group in in_mpi if _POINT_TO_POINT.search(group[0].call or "")]
    return in_point_to_point if len(in_point_to_point) < len(in_mpi) else []


def _rank_count(groups: Sequence[Group]) -> int:
    return sum(map(len, groups))
