"""Run `decode.py` on an archive, and take in what it writes."""

import contextlib
import importlib.util
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mpiprof.readers import UnreadableReport
from mpiprof.readers.otf2 import decode

LocationList = list[tuple[int, int]]  # one rank's locations, each with the number of records that it should have

_LONGEST_QUOTE = 120  # characters of the library's message


def decode_definitions(anchor: Path) -> dict[str, Any]:
    """Return the rows of each kind of definition."""
    if importlib.util.find_spec("_otf2") is None:
        raise UnreadableReport("reading OTF2 needs Score-P's Python package: pip install otf2")
    with contextlib.closing(_answers(anchor, "definitions")) as answers:
        return next(answers)


def decode_events(
    anchor: Path, ranks: Sequence[LocationList], with_attributes: bool
) -> Iterator[dict[str, Any] | UnreadableReport]:
    """Yield each rank's records, or why they cannot be read. A damaged rank ends the program, so a new one goes on."""
    done = 0
    while done < len(ranks):
        with contextlib.closing(_answers(anchor, "events", (ranks[done:], with_attributes))) as answers:
            try:
                while done < len(ranks):
                    yield next(answers)
                    done += 1
            except UnreadableReport as error:
                yield error
                done += 1


def _answers(anchor: Path, task: str, request: Any = None) -> Any:
    """Yield what the program pickles. Asking for more than it gives raises UnreadableReport, with its complaint."""
    command = [sys.executable, "-P", decode.__file__, str(anchor.absolute()), task]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as complaints:
        pickle.dump(request, given)
        given.seek(0)
        with subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=complaints) as program:
            assert program.stdout
            try:
                while True:
                    yield pickle.load(program.stdout)
            except (EOFError, pickle.UnpicklingError):
                program.wait()
            finally:
                program.kill()
        complaints.seek(0)
        raise UnreadableReport(f"it is damaged or cut short ({_cause(complaints.read().decode(errors='replace'))})")


def _cause(complaints: str) -> str:
    """Return the library's first message, which is the innermost cause, or else the program's last words."""
    lines = complaints.strip().splitlines() or ["the OTF2 library crashed"]
    line = next((line for line in lines if line.startswith("[OTF2]")), lines[-1])
    return line.rpartition("error: ")[2][:_LONGEST_QUOTE]
