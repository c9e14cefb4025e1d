"""Write the results of `stacks` and `cores` as text."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mpiprof.reports.hang import hang_paragraph, waiting_lines
from mpiprof.results.json_form import from_json
from mpiprof.results.stacks import Stacks

_WIDTH = 80
_FRAME_INDENT = "    "
# Without --details.
_MOST_GROUPS = 10
_LAST_GROUPS = 3  # of those, this many are from the end of the list, where the odd ones out are
_MOST_FRAMES = 8
# How many characters are kept from the start and from the end of a frame that is too long.
_KEPT_OF_START = 40
_KEPT_OF_END = 33


class _Group(NamedTuple):
    """What is printed of ranks that have one stack."""

    summary: str
    frames: Sequence[str]
    failed_on_gpu: bool = False


def format_stacks(stacks: Stacks, details: bool = False) -> str:
    """Return the verdict of `mpiprof stacks`, each group of ranks, and when the stacks were taken."""
    groups = [_Group(group.summary, group.frames) for group in stacks.groups]
    when = "" if stacks.after_s is None else f", {stacks.after_s} s after its start"
    answer = [_wrapped(stacks.summary)]
    if stacks.hang:
        answer += map(_wrapped, hang_paragraph(stacks.hang).splitlines())
        answer += filter(None, ["\n".join(_wrapped(f"- {line}", "  ") for line in waiting_lines(stacks.hang, details))])
    return "\n\n".join([*answer, *_paragraphs(groups, details), _wrapped(f"{stacks.run}{when}")])


def stacks_text(result: Mapping[str, Any], details: bool = False) -> str:
    """Return `format_stacks` for the JSON of `mpiprof stacks`."""
    return format_stacks(from_json(Stacks, result), details)


def cores_text(result: Mapping[str, Any], details: bool = False) -> str:
    """Return the JSON of `mpiprof cores` as text: each group of dumps, and then why other ranks left none."""
    groups = [_Group(group["summary"], group["frames"], group["where"] == "gpu") for group in result["groups"]]
    absent = [_wrapped(entry["summary"]) for entry in result["absent"]]
    return "\n\n".join([*_paragraphs(groups, details), *absent])


def printable(text: str) -> str:
    """Replace control characters. Names come from the program, and must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def _paragraphs(groups: list[_Group], details: bool) -> list[str]:
    """Return a paragraph for each group. Without details, a long list loses its middle."""
    if details or len(groups) <= _MOST_GROUPS:
        return [_group_text(group, details) for group in groups]
    shown = groups[: _MOST_GROUPS - _LAST_GROUPS] + groups[-_LAST_GROUPS:]
    return [*_paragraphs(shown, details), f"... and {len(groups) - len(shown)} more groups with --details"]


def _group_text(group: _Group, details: bool) -> str:
    """Return a group's summary, with its frames below."""
    frames = group.frames if details else [_shortened(frame) for frame in group.frames[:_MOST_FRAMES]]
    lines = [_wrapped(group.summary, "  ")]
    if frames and group.failed_on_gpu:
        lines.append("  The host, which may have run on since the launch:")
    lines += [_FRAME_INDENT + printable(frame) for frame in frames]
    if len(frames) < len(group.frames):
        lines.append(f"{_FRAME_INDENT}... {len(group.frames) - len(frames)} more with --details")
    return "\n".join(lines)


def _shortened(frame: str) -> str:
    """Cut the middle out of a frame that is too long. C++ names are long, and the file and line are at the end."""
    if len(frame) <= _WIDTH - len(_FRAME_INDENT):
        return frame
    return f"{frame[:_KEPT_OF_START]}...{frame[-_KEPT_OF_END:]}"


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text), _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
