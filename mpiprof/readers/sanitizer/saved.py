"""What --save writes: the sanitizer's own records, or with --xml a document. Neither says how the program ended."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from mpiprof.readers import UnreadableReport
from mpiprof.readers.sanitizer.frames import Frame
from mpiprof.readers.sanitizer.tally import Record, Tally
from mpiprof.readers.sanitizer.text import lines_of, read_text
from mpiprof.trace.kernel_names import function_name
from mpiprof.trace.sanitizer import SanitizerLog

MAGIC, XML_ROOT = b"NVMR", b"<ComputeSanitizerOutput"


def find_sanitizer(recorded_with: str | None = None) -> str | None:
    names = (os.environ.get("MPIPROF_SANITIZER"), "compute-sanitizer", recorded_with)
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def read_save(path: Path, sanitizer: str | None) -> SanitizerLog:
    """It holds every error, also those past the log's print limit. Reading it takes no GPU."""
    if sanitizer is None:
        raise UnreadableReport(
            "only compute-sanitizer can read a save file, and it is not found: load its module, or name it in "
            "MPIPROF_SANITIZER"
        )
    command = [sanitizer, "--print-limit", "0", "--read", str(path.absolute())]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        assert run.stdout
        log = read_text(lines_of(run.stdout), path.name)[0]
    log.knows_ending = False
    if run.returncode or log.unfinished or not _is_whole(path):
        if not log.faults:
            raise UnreadableReport("it is damaged or cut short, or from a newer compute-sanitizer")
        log.unfinished = "the save file is damaged or cut short"
    return log


def _is_whole(path: Path) -> bool:
    """The sanitizer prints a summary even of a cut file. After the magic, each block has its length in front."""
    size, at = path.stat().st_size, len(MAGIC)
    with path.open("rb") as file:
        while at < size:
            file.seek(at)
            at += 4 + int.from_bytes(file.read(4), "little")
    return at == size


def read_xml(path: Path) -> SanitizerLog:
    log = SanitizerLog(path.name, knows_ending=False)
    tally, root = Tally(log), None
    try:
        for event, element in ElementTree.iterparse(path, ("start", "end")):
            root = element if root is None else root
            if event == "end" and element.tag == "record":
                tally.add(_record(element))
                root.clear()
    except (ElementTree.ParseError, LookupError, ValueError):
        log.unfinished = "the XML file is damaged or cut short"
    return log


def _record(element: ElementTree.Element) -> Record:
    return Record(
        head=(element.findtext("what/text") or element.findtext("kind") or "Error").strip()[:500],
        device=[_frame(frame) for path in ("where", "deviceStack/frame") for frame in element.findall(path)],
        host=[_frame(frame) for frame in element.findall("hostStack/frame")],
        accesses=[
            (access.findtext("direction") or "", _frame(place))
            for access in element.findall("what/*[direction]")
            for place in access.findall("where")
        ],
    )


def _frame(element: ElementTree.Element) -> Frame:
    line = (element.findtext("line") or "").strip()
    function, file, module = (element.findtext(name) or "" for name in ("func", "path", "module"))
    return Frame(function_name(function), file, int(line[:9]) if line.isdecimal() else None, module)
