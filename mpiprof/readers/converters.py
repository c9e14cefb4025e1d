"""Help for readers that need a vendor's program to open a report."""

import contextlib
import errno
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mpiprof.columnar import scratch_files
from mpiprof.readers import UnreadableReport

_FULL_BELOW_BYTES = 1 << 20  # a disk with less room counts as full
_NO_ROOM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def find_program(name: str, variable: str, recorded_with: str | None) -> str | None:
    """Return the program that the environment variable names, or the one on PATH, or the one that made the run."""
    for candidate in (os.environ.get(variable), name, recorded_with):
        if candidate and (path := shutil.which(candidate)):
            return path
    return None


@contextlib.contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give a temporary folder that is removed even if this process is killed. An export may take gigabytes."""
    with scratch_files.writing():
        temporary = tempfile.TemporaryDirectory(prefix="mpiprof-")
    # The shell reads the end of its input once this process has closed the pipe, or is gone.
    remove_at_the_end = ["/bin/sh", "-c", 'read _; [ ! -e "$0" ] || rm -rf "$0"', temporary.name]
    remover = subprocess.Popen(remove_at_the_end, stdin=subprocess.PIPE, start_new_session=True)
    with remover, temporary as folder:
        yield Path(folder)


@contextlib.contextmanager
def conversion_folder(needed_bytes: int) -> Iterator[Path]:
    """Give a temporary folder in which to convert a report.

    A lack of room must not pass for a damaged report, whether or not the converter notices it. So a full disk stops
    the whole merge with an MpiprofError.
    """
    with temporary_folder() as folder:
        try:
            yield folder
        except (UnreadableReport, OSError) as error:
            _check_room(folder, max(needed_bytes, _FULL_BELOW_BYTES))
            if isinstance(error, OSError) and error.errno in _NO_ROOM_ERRORS:
                raise scratch_files.no_room(str(error.strerror)) from None
            raise
        _check_room(folder, _FULL_BELOW_BYTES)


def _check_room(folder: Path, needed_bytes: int) -> None:
    if shutil.disk_usage(folder).free < needed_bytes:
        raise scratch_files.no_room("No space left on device")
