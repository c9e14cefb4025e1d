"""Replace the addresses in a rank's call paths by functions, files and lines."""

import logging
import os
import stat
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from mpiprof.readers.samples.native_frames import module_name, native_frame, owner_of_binary
from mpiprof.readers.symbols.answers import Answers, ModuleAnswers
from mpiprof.readers.symbols.binary import Binary
from mpiprof.readers.symbols.elf_file import DAMAGED
from mpiprof.run.processes import FileStamp, ProcessNotes
from mpiprof.trace.call_paths import CallPaths, Frame, Owner, PathCopier
from mpiprof.trace.events import RankTrace
from mpiprof.trace.sampling import ModuleSymbols, worse

log = logging.getLogger(__name__)


class _Build(NamedTuple):
    """A binary as a process had loaded it."""

    binary: str
    is_mapped: bool  # whether the process's memory map has it, which gives its stamp and the offsets in the file
    stamp: FileStamp | None


@dataclass(frozen=True)
class _Question:
    """The frames of one process that lie in one binary."""

    build: _Build
    places: dict[Frame, int]  # each frame's offset in the file if the build is mapped, and otherwise its address
    began_ns: int  # when the profiler started
    pid: int | None

    @property
    def key(self) -> str:
        """What the answers are kept under. Offsets hold for all ranks, and addresses only for one process."""
        if self.build.is_mapped and self.build.stamp:
            return f"{self.build.binary} size={self.build.stamp.size} modified={self.build.stamp.modified_s}"
        return f"{self.build.binary} pid={self.pid} began={self.began_ns}"


class _CannotAnswer(Exception):
    def __init__(self, why: ModuleSymbols) -> None:
        self.why = why


class Resolver:
    """Resolves the ranks of one run. They share its CallPaths, so that memory does not grow with their number."""

    def __init__(self, answers: Answers) -> None:
        self.answers = answers
        self._paths = CallPaths()
        self._binaries: dict[str, Binary] = {}

    def resolve(self, rank_trace: RankTrace, process: ProcessNotes) -> RankTrace:
        """Return the rank with no address left in its call paths, and with what each module could tell."""
        events = rank_trace.events
        if len(events.call_paths) == 0:
            return rank_trace
        replacements: dict[Frame, tuple[Frame, ...]] = {}
        modules = dict(rank_trace.modules)
        for question in _questions(rank_trace, process):
            binary = question.build.binary
            symbols, frames = self._answer(question)
            for frame, place in question.places.items():
                replacements[frame] = _best_frames(frame, binary, frames.get(place, ()))
            if owner_of_binary(binary) is Owner.PROGRAM:
                module = module_name(binary)
                modules[module] = worse(symbols, modules.get(module, symbols))

        def resolved(frame: Frame) -> tuple[Frame, ...]:
            if frame.unresolved is None:
                return (frame,)
            return replacements.get(frame) or (replace(frame, unresolved=None),)

        events = events.with_paths_in(PathCopier(events.call_paths, self._paths, resolved))
        return replace(rank_trace, events=events, modules=modules)

    def _answer(self, question: _Question) -> tuple[ModuleSymbols, dict[int, tuple[Frame, ...]]]:
        """Return what the module can tell, and its frames by place. The binary is opened only for what is not kept."""
        kept = self.answers.modules.get(question.key)
        known = kept.frames if kept else {}
        missing = set(question.places.values()) - known.keys()
        if kept and not missing:
            return kept.symbols, known
        try:
            binary = self._binary_that_ran(question)
            address_of = binary.elf.address_of if question.build.is_mapped else _inferred_addresses(binary, question)
            for place in sorted(missing):
                address = address_of(place)
                known[place] = () if address is None else binary.frames_at(address)
            symbols = binary.symbols
        except _CannotAnswer as error:
            log.debug("No lines from %s: %s", question.build.binary, error.why)
            return error.why, known
        except DAMAGED as error:
            log.debug("Cannot read %s: %r", question.build.binary, error)
            return ModuleSymbols.UNREADABLE, known
        if symbols is not ModuleSymbols.UNREADABLE:  # another machine may do better
            self.answers.modules[question.key] = ModuleAnswers(symbols, known)
            self.answers.has_news = True
        return symbols, known

    def _binary_that_ran(self, question: _Question) -> Binary:
        """Open the binary, unless there is any doubt that it is the one that was sampled."""
        build = question.build
        try:
            now = os.stat(build.binary)
        except (OSError, ValueError):
            raise _CannotAnswer(ModuleSymbols.ABSENT) from None
        if not stat.S_ISREG(now.st_mode):
            raise _CannotAnswer(ModuleSymbols.ABSENT)
        if build.is_mapped:
            is_unchanged = build.stamp == FileStamp(now.st_size, int(now.st_mtime))
        else:  # the change time also shows an older file that was moved into its place
            is_unchanged = max(now.st_mtime_ns, now.st_ctime_ns) <= question.began_ns
        if not is_unchanged:
            raise _CannotAnswer(ModuleSymbols.CHANGED)
        if build.binary not in self._binaries:
            self._binaries[build.binary] = Binary(build.binary)
        return self._binaries[build.binary]


def _questions(rank_trace: RankTrace, process: ProcessNotes) -> list[_Question]:
    """Sort a rank's unresolved frames by the binary in which they lie."""
    places: dict[_Build, dict[Frame, int]] = defaultdict(dict)
    for frame in dict.fromkeys(rank_trace.events.call_paths.frames):
        if frame.unresolved is None:
            continue
        binary, address = frame.unresolved
        mapping = process.mapping_at(address)
        if mapping and binary in (None, mapping.binary):
            places[_Build(mapping.binary, True, mapping.stamp)][frame] = address - mapping.start + mapping.file_offset
        elif binary:
            places[_Build(binary, False, None)][frame] = address
    return [_Question(build, frames, rank_trace.session[0], rank_trace.pid) for build, frames in places.items()]


def _inferred_addresses(binary: Binary, question: _Question) -> Callable[[int], int | None]:
    """Find where a binary was loaded from the tool's names. Return what turns a sampled address into the file's."""
    if not binary.has_debug_info:  # it could add nothing to the tool's names
        return lambda _: None
    shifts = binary.load_shifts(
        {address: frame.function for frame, address in question.places.items() if frame.function}
    )
    if shifts is None or len(shifts) > 1:
        raise _CannotAnswer(ModuleSymbols.NO_LOAD_ADDRESS)
    if not shifts:
        raise _CannotAnswer(ModuleSymbols.CHANGED)
    shift = shifts.pop()
    return lambda address: address - shift


def _best_frames(recorded: Frame, binary: str, from_binary: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Prefer what the binary says. Where it has no name, keep the tool's."""
    if any(frame.function for frame in from_binary):
        return from_binary
    if recorded.module is None:
        return (native_frame(None, binary),)
    return (replace(recorded, unresolved=None),)
