"""Resolve the sampled addresses of the reports as they are loaded, and keep the answers."""

import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import Report
from mpiprof.ingest.event_cache import SYMBOLS_SUFFIX, Cache
from mpiprof.readers.symbols.answers import Answers
from mpiprof.readers.symbols.resolver import Resolver
from mpiprof.run.folder import RunFolder
from mpiprof.run.processes import ProcessNotes, read_process_notes
from mpiprof.safe_files import written_whole
from mpiprof.trace.events import RankTrace
from mpiprof.trace.sampling import HOW_TO_ALLOW_SAMPLING, Sampling

log = logging.getLogger(__name__)


class FolderSymbols:
    """The symbols of the reports in one folder.

    A run folder keeps the answers in its symbols.json. For reports that were made by hand they go to the user's cache.
    """

    def __init__(self, folder: Path, cache: Cache | None) -> None:
        run = RunFolder(folder)
        self._run = run if run.is_ours() else None
        self._kept_in = _place_for_answers(run, cache)
        answers = Answers.read(self._kept_in) if self._kept_in else Answers()
        if self._run and self._kept_in != run.symbols:  # it is another user's run
            answers.modules = Answers.read(run.symbols).modules | answers.modules
        self._resolver = Resolver(answers)

    def resolve(self, rank_trace: RankTrace, report: Report) -> RankTrace:
        """Return the rank with functions and lines, and with what its supervisor noted."""
        notes = self._notes_of(report)
        process = (notes or {}).get(rank_trace.pid or 0, ProcessNotes())
        for mapping in rank_trace.mappings:
            process.add(mapping)
        if rank_trace.preempted_ns is None:
            rank_trace = replace(rank_trace, preempted_ns=process.preempted_ns)
        # The notes are taken only where samples are asked for. nsys drops that wish where it sees that it must.
        has_nothing = (
            rank_trace.sampling in (Sampling.NOT_ASKED, Sampling.NOT_ALLOWED) and not rank_trace.has_scheduling
        )
        if notes is not None and has_nothing:
            warning = f"the node does not allow sampling, so no function can be named. {HOW_TO_ALLOW_SAMPLING}"
            rank_trace = replace(rank_trace, sampling=Sampling.NOT_ALLOWED, notes=(*rank_trace.notes, warning))
        return report.forms[0].reader.after_resolving(self._resolver.resolve(rank_trace, process))

    def keep(self) -> None:
        """Save the answers, if there are new ones. A merge that cannot save them is not harmed."""
        answers = self._resolver.answers
        if self._kept_in is None or not answers.has_news or answers.is_from_newer_release:
            return
        if self._kept_in.is_symlink():  # in a run that somebody sent, it could point at any file
            return
        try:
            self._kept_in.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with written_whole(self._kept_in) as draft:
                draft.write_text(answers.to_json(), encoding="ascii")
            answers.has_news = False
        except (OSError, MpiprofError) as error:
            log.debug("Cannot keep the symbols in %s: %s", self._kept_in, error)

    def _notes_of(self, report: Report) -> dict[int, ProcessNotes] | None:
        rank = report.stem.rpartition(".")[2]
        if self._run is None or not rank.isdecimal() or _is_in_logs(report):  # beside nsys the recorder never samples
            return None
        return read_process_notes(self._run.process_notes(int(rank)))


def folder_of_symbols(report: Report) -> Path:
    """Return the report's folder, or the run folder for the calls that were recorded beside nsys."""
    folder = report.forms[0].path.parent
    return folder.parent if _is_in_logs(report) else folder


def _is_in_logs(report: Report) -> bool:
    folder = report.forms[0].path.parent
    return folder.name == "logs" and RunFolder(folder.parent).is_ours()


def _place_for_answers(run: RunFolder, cache: Cache | None) -> Path | None:
    if run.is_ours() and Cache.of(run).in_run:
        return run.symbols
    if cache is None:
        return None
    name = hashlib.sha256(os.fsencode(run.path.absolute())).hexdigest()[:32]
    return cache.folder / f"{name}{SYMBOLS_SUFFIX}"
