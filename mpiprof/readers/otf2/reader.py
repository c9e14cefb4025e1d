"""Recognise an OTF2 archive, by any of its parts."""

import os
from pathlib import Path

from mpiprof.readers.interface import ReadContext, ReadCost, ReportFile, TraceReader
from mpiprof.trace.events import RankTrace

_ANCHOR_SUFFIX = ".otf2"
_USUAL_NAMES = ("traces", "eztrace_log")  # these say nothing, so the archive is called after its folder


class Otf2Reader(TraceReader):
    """Reads an archive, which is an anchor file NAME.otf2, the definitions NAME.def and the folder NAME."""

    description = "OTF2 archives"

    def recognise(self, path: Path) -> ReportFile | None:
        """Claim any of an archive's three parts, as its anchor."""
        if path.suffix == _ANCHOR_SUFFIX and not path.is_dir():
            anchor = path
        elif path.suffix == ".def" and os.path.exists(path.with_suffix(_ANCHOR_SUFFIX)):
            anchor = path.with_suffix(_ANCHOR_SUFFIX)
        elif os.path.exists(path / "0.evt"):
            folder = path if path.name else path.absolute()
            anchor = folder.with_name(folder.name + _ANCHOR_SUFFIX)
        else:
            return None
        stem = anchor.resolve().parent.name if anchor.stem in _USUAL_NAMES else anchor.stem
        return ReportFile(self, anchor, stem or anchor.stem, ReadCost.PARSED)

    def parts(self, file: ReportFile) -> list[Path]:
        parts = (file.path, file.path.with_suffix(".def"), file.path.with_suffix(""))
        return [part for part in parts if part.exists()]

    def read(self, file: ReportFile, context: ReadContext) -> list[RankTrace]:
        # Imported late, since every merge loads every reader.
        from mpiprof.readers.otf2.archive import read_archive

        return read_archive(file.path)
