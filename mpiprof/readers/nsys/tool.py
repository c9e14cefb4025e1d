"""Run nsys itself, for reports that have not been exported."""

import errno
import functools
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from mpiprof.readers import UnreadableReport
from mpiprof.run.nsys_export import export_options

_GET_NSYS = "load its module, or name it in MPIPROF_NSYS"
_CANNOT_WRITE = re.compile(
    "Error writing bytes|Failed to open local file|disk is full|disk I/O error|unable to open database file"
    "|No space left on device|Disk quota exceeded"
)


def find_nsys(recorded_with: str | None = None) -> str | None:
    """MPIPROF_NSYS, or the nsys on PATH, or the one that the run used."""
    names = (os.environ.get("MPIPROF_NSYS"), "nsys", recorded_with)
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


@functools.cache
def _options(nsys: str) -> tuple[tuple[str, ...], str]:
    return export_options(_run(nsys, "export", "--help").stdout)


def export_report(nsys: str | None, report: Path, scratch: Path) -> Path:
    """Export into an empty folder of ours, and return the export's path."""
    if nsys is None:
        raise UnreadableReport(f"it has no export, and nsys is not found to make one: {_GET_NSYS}")
    options, suffix = _options(nsys)
    target = scratch / f"export{suffix}"
    # By a link, since nsys insists on its own suffix and some versions write beside their input.
    link = scratch / "report.nsys-rep"
    link.symlink_to(report.absolute())
    done = _convert(nsys, "export", *options, f"--output={target}", str(link))
    if done.returncode or not target.exists():
        said = " ".join(done.stdout.replace(str(link), report.name).split())[:200]
        raise UnreadableReport(f"nsys cannot export it, so it is damaged or from a newer nsys ({said})")
    return target


def import_stream(nsys: str | None, stream: Path, scratch: Path) -> Path:
    """Turn a .qdstrm, which nsys leaves where its importer fails, into a report."""
    folder = Path(nsys or "").resolve().parent.parent
    importer = next(iter(sorted(folder.glob("*/QdstrmImporter"))), None) if nsys else None
    needed = "a .qdstrm is raw data that only the QdstrmImporter of the same nsys version can read"
    if importer is None:
        raise UnreadableReport(f"{needed}, and none is found: {_GET_NSYS}")
    # The importer opens its input for writing.
    copy, report = Path(shutil.copyfile(stream, scratch / "raw.qdstrm")), scratch / "imported.nsys-rep"
    done = _convert(str(importer), "--input-file", str(copy), "--output-file", str(report))
    if not report.exists() or not report.stat().st_size:
        if lacking := re.search(r"loading shared libraries: ([^:]+)", done.stdout):
            raise UnreadableReport(
                f"it is raw data, and nsys's importer cannot load {lacking[1]}. Load or install that (libdw is in "
                "elfutils), and merge again"
            )
        raise UnreadableReport(f"{needed}, and this one failed ({' '.join(done.stdout.split())[-200:]})")
    return report


def _convert(*command: str) -> subprocess.CompletedProcess[str]:
    """Raises OSError where it could not write, which is no fault of the report."""
    done = _run(*command)
    if done.returncode in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    if said := _CANNOT_WRITE.search(done.stdout):  # many versions exit with 0 even so
        raise OSError(errno.ENOSPC, f'nsys says "{said[0]}", as on a full disk or past a quota')
    return done


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
