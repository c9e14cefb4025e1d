"""Recognise the output of ncu, compute-sanitizer and the flight recorder, and find the ranks in its files' names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import IO, NamedTuple

from mpiprof.readers.flight_recorder import dump_file
from mpiprof.readers.ncu import messages, report, table
from mpiprof.readers.sanitizer import saved, text


class ToolForm(StrEnum):
    """The forms in which the tools leave their output."""

    SANITIZER_LOG = "log"
    SANITIZER_SAVE = "save"
    SANITIZER_XML = "xml"
    NCU_CSV = "csv"
    NCU_REPORT = "ncu-rep"
    NCU_LOG = "ncu-log"  # it has no measurements, but says why ncu failed
    FLIGHT_DUMP = "flight"  # of PyTorch's flight recorder


# Each tool's forms, the best first.
SANITIZER_FORMS = (ToolForm.SANITIZER_LOG, ToolForm.SANITIZER_SAVE, ToolForm.SANITIZER_XML)
NCU_FORMS = (ToolForm.NCU_CSV, ToolForm.NCU_REPORT, ToolForm.NCU_LOG)

_FORM_OF_SUFFIX = {
    ".ncu-rep": ToolForm.NCU_REPORT,
    ".nsight-cuprof-report": ToolForm.NCU_REPORT,
    ".sanitizer": ToolForm.SANITIZER_SAVE,
}
# Such files may quote a log, as mpiprof's own results do. They count only if the user names them.
_DOCUMENT_SUFFIXES = {".html", ".ipynb", ".json", ".md", ".py", ".rst", ".sh", ".toml"}
_HEAD_BYTES = 4096
_TEXT_TEST_BYTES = 512  # a file with a zero byte among these is no text
_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 4096  # between blocks, so that a line on the border is found
_MOST_SEARCHED_BYTES = 64 << 20  # of a file that was not named. After that, only its last block is searched

_RANK_LABEL = re.compile(r"(?i)(rank|task|proc|\br|_r)[._-]?$")
# A number in a name is no rank from these on: if it is labelled as one or counts from 0, and otherwise.
_RANK_LIMIT = 1_000_000
_UNLIKELY_RANK = 1024


@dataclass(frozen=True)
class ToolFile:
    """A file that one of the tools wrote."""

    path: Path
    form: ToolForm


def recognise(paths: Iterable[Path], named: bool) -> list[ToolFile]:
    """Return the files among the paths that are the tools' output. `named` says that the user named each file."""
    forms = {path: _form(path, named) for path in dict.fromkeys(paths) if path.is_file()}
    for wanted in (ToolForm.SANITIZER_LOG, ToolForm.FLIGHT_DUMP):
        known = [path for path, form in forms.items() if form is wanted]
        others = [path for path, form in forms.items() if form is None]
        forms |= dict.fromkeys(_named_alike(known, others), wanted)
    return [ToolFile(path, form) for path, form in forms.items() if form]


def _named_alike(known: list[Path], others: list[Path]) -> list[Path]:
    """Find the files of ranks that were killed before the tool had written much. Only their names tell."""
    patterns = {_name_pattern(path) for path, rank in ranks_in_names(known, None).items() if rank is not None}
    lookalikes = [path for path in others if _name_pattern(path) in patterns]
    ranks = ranks_in_names([*known, *lookalikes], None)
    return [path for path in lookalikes if ranks[path] is not None]


def _form(path: Path, named: bool) -> ToolForm | None:
    if path.suffix in _FORM_OF_SUFFIX:
        return _FORM_OF_SUFFIX[path.suffix]
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if dump_file.is_a_dump(path.name, head):
                return ToolForm.FLIGHT_DUMP
            if path.suffix in _DOCUMENT_SUFFIXES and not named:
                return None
            if form := _form_by_head(head):
                return form
            if b"\0" in head[:_TEXT_TEST_BYTES] and text.PREFIX not in head:
                return None
            return _form_of_text(_blocks(file, head, path.stat().st_size, whole=named))
    except OSError:
        return None


def _form_by_head(head: bytes) -> ToolForm | None:
    """Recognise the forms that show in a file's first bytes."""
    if head.startswith(report.MAGIC):
        return ToolForm.NCU_REPORT
    if head.startswith(saved.MAGIC):
        return ToolForm.SANITIZER_SAVE
    if saved.XML_ROOT in head:
        return ToolForm.SANITIZER_XML
    if table.HEADER.search(head.decode("utf-16", errors="replace")):
        return ToolForm.NCU_CSV
    return None


def _form_of_text(blocks: Iterable[bytes]) -> ToolForm | None:
    """Search a text for a tool's lines, which may come after any amount of the program's own output."""
    form = None
    for block in blocks:
        if text.SIGNATURE.search(block):
            return ToolForm.SANITIZER_LOG
        if b"Kernel Name" in block and table.HEADER.search(block.decode(errors="replace")):
            return ToolForm.NCU_CSV
        if messages.SIGNATURE.search(block) and messages.explain(block.decode(errors="replace")):
            form = ToolForm.NCU_LOG  # unless a table follows
    return form


def _blocks(file: IO[bytes], head: bytes, size: int, whole: bool) -> Iterator[bytes]:
    """Yield the head that was read, and then the rest of the file. Unless `whole`, skip the middle of a long file."""
    block = head
    while True:
        yield block
        if not whole and _MOST_SEARCHED_BYTES < file.tell() < size - _BLOCK_BYTES:
            file.seek(size - _BLOCK_BYTES)
        more = file.read(_BLOCK_BYTES)
        if not more:
            return
        block = block[-_OVERLAP_BYTES:] + more


class _NamePattern(NamedTuple):
    """A file's folder, and its name with '#' for each number."""

    folder: Path
    name: str


def _name_pattern(path: Path) -> _NamePattern:
    return _NamePattern(path.parent, re.sub(r"[0-9]+", "#", path.name))


def ranks_in_names(paths: Sequence[Path], expected: int | None) -> dict[Path, int | None]:
    """Return the rank that each file's name gives, or None. `expected` is the number of ranks, if that is known."""
    paths_of_pattern: dict[_NamePattern, list[Path]] = defaultdict(list)
    for path in paths:
        paths_of_pattern[_name_pattern(path)].append(path)
    ranks: dict[Path, int | None] = dict.fromkeys(paths)
    for pattern, group in paths_of_pattern.items():
        if numbers := _likeliest_ranks(pattern, group, expected):
            ranks.update(zip(group, numbers, strict=True))
    return ranks


class _RankCandidate(NamedTuple):
    """The numbers at one place of a pattern. Of two candidates, the one that compares greater is the likelier rank."""

    is_labelled: bool
    distinct_numbers: int
    place: int
    numbers: tuple[int, ...]


def _likeliest_ranks(pattern: _NamePattern, paths: list[Path], expected: int | None) -> tuple[int, ...] | None:
    """Choose which of the numbers in names of one pattern is the rank, and return that number for each path."""
    numbers_of_path = [[int(digits) for digits in re.findall(r"[0-9]+", path.name)] for path in paths]
    numbers_at_place = zip(*numbers_of_path, strict=True)
    candidates = []
    for place, (text_before, numbers) in enumerate(zip(pattern.name.split("#"), numbers_at_place, strict=False)):
        is_labelled = bool(_RANK_LABEL.search(text_before))
        is_likely = is_labelled or min(numbers) == 0
        # `relax2.log` alone says nothing, and `node1.log` beside `node2.log` is about hosts.
        stands_apart = text_before.endswith(("_", "-")) or (place == 0 and not text_before)
        is_possible = is_likely or text_before.endswith(".") or (stands_apart and len(paths) > 1)
        # A larger number is a pid or a job's id.
        limit = expected or (_RANK_LIMIT if is_likely else _UNLIKELY_RANK)
        if is_possible and max(numbers) < limit:
            candidates.append(_RankCandidate(is_labelled, len(set(numbers)), place, numbers))
    return max(candidates).numbers if candidates else None
