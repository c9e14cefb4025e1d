"""Tell whether an export is of the same run as the other files of its name.

File times cannot tell, since a copy or a checkout changes them. But nsys gives each session a UUID. An export has that
among its settings, and a report has it as plain text in its first section.
"""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys.export import open_export

_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_FIRST_SECTION_BYTES = 4 << 20  # the UUID follows the program's arguments and environment, which Linux limits


class ExportedSession(NamedTuple):
    """The run of nsys that an export holds."""

    uuid: str | None  # exports of nsys 2023.1 and older lack it
    began_ns: int


def exported_session(export_path: Path) -> ExportedSession:
    with open_export(export_path) as export:
        uuid = export.read_settings("META_DATA_CAPTURE").get("PROFILING_SESSION_UUID")
        began = export.read("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")["utcEpochNs"]
    return ExportedSession(uuid or None, int(began.max(initial=0)))


def is_export_of(session: ExportedSession, report: Path) -> bool | None:
    """Return whether the report holds this session, or None if that cannot be told."""
    with contextlib.suppress(OSError), report.open("rb") as file:
        head = file.read(_FIRST_SECTION_BYTES)
        if session.uuid and session.uuid.encode() in head:
            return True
        if session.uuid and _UUID.search(head):
            return False
    return None


def is_older_than(session: ExportedSession, other_export: Path) -> bool:
    """Return whether another export is of a later session. One that cannot be read is not."""
    try:
        return exported_session(other_export).began_ns > session.began_ns
    except (UnreadableReport, OSError):
        return False
