"""Read what ncu, compute-sanitizer and PyTorch's flight recorder wrote, and make their sections of a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpiprof.ingest.flight_dumps import read_flight_dumps
from mpiprof.ingest.ncu_output import read_ncu_output
from mpiprof.ingest.sanitizer_output import read_sanitizer_output
from mpiprof.ingest.tool_files import NCU_FORMS, SANITIZER_FORMS, ToolFile, ToolForm
from mpiprof.ingest.tool_reading import ToolReading
from mpiprof.results.merged_run import ToolSections
from mpiprof.results.run import UnreadableFile
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest


@dataclass(frozen=True)
class ToolOutput:
    """What the files of these tools gave."""

    sections: ToolSections
    ranks_expected: int
    ranks_found: set[int]
    unreadable: list[UnreadableFile]
    warnings: list[str]


def read_tool_output(files: Sequence[ToolFile], folder: Path, manifest: Manifest | None, expected: int) -> ToolOutput:
    """Read the tools' files. `expected` is the number of ranks where a timeline has told it, or else 0."""
    known_ranks = expected or (manifest.ranks if manifest else 0)
    reading = ToolReading(RunFolder(folder), manifest, known_ranks)
    sections = ToolSections(
        kernels=read_ncu_output([file for file in files if file.form in NCU_FORMS], reading),
        sanitizer=read_sanitizer_output([file for file in files if file.form in SANITIZER_FORMS], reading),
        hang=read_flight_dumps([file for file in files if file.form is ToolForm.FLIGHT_DUMP], reading),
    )
    return ToolOutput(sections, reading.ranks_expected, reading.ranks_found, reading.unreadable, reading.warnings)
