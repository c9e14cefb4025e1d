"""Say why an ended run lacks reports, and where the surviving files are."""

import errno
import os
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

from mpiprof.run.folder import RunFolder
from mpiprof.run.logs import unloaded_library
from mpiprof.run.manifest import Manifest
from mpiprof.run.rank_status import RankStatus
from mpiprof.wording import ranks_phrase

_PROBE_BYTES = 1 << 16
_TROUBLES = {
    errno.ENOSPC: "The run folder's disk is full.",
    errno.EDQUOT: "The quota of the run folder's disk is used up.",
    errno.EROFS: "The run folder is read-only.",
    errno.EACCES: "The run folder is read-only.",
    errno.ENOENT: "The run folder has been removed or moved.",
}


def why_reports_are_missing(folder: RunFolder, manifest: Manifest, statuses: Mapping[int, RankStatus]) -> str | None:
    """Return the cause and what is left, or None if the run folder has all that the ranks have collected."""
    if _ranks_with_rescued_reports(folder, statuses):
        why = why_unwritable(folder) or "The run folder was full or read-only when the reports were written."
        return f"{why} {where_reports_are(folder, statuses)}"
    is_cut_short = folder.job_facts().exit_status is None or not all(status.done for status in statuses.values())
    if statuses and is_cut_short and (unwritable := why_unwritable(folder)):
        whereabouts = f" {where_reports_are(folder, statuses)}" if manifest.tool == "nsys" else ""
        return f"{unwritable} The job has not noted its end there.{whereabouts}"
    return _why_nsys_wrote_nothing(folder, manifest, statuses) if manifest.tool == "nsys" else None


def _why_nsys_wrote_nothing(folder: RunFolder, manifest: Manifest, statuses: Mapping[int, RankStatus]) -> str | None:
    without_report = [rank for rank, status in statuses.items() if status.lacks_report]
    if lost := [rank for rank in without_report if statuses[rank].lost_tmpdir]:
        return (
            f"TMPDIR was emptied on {statuses[lost[0]].host} while the job ran, and nsys's data of "
            f"{ranks_phrase(lost)} with it.{about_recorded_calls(folder, lost[0])}"
        )
    if raw := [rank for rank in without_report if (folder.path / f"{manifest.name}.{rank}.qdstrm").exists()]:
        log = folder.profiler_log(raw[0])
        library = unloaded_library(log)
        advice = f"Its importer cannot load {library}. Run `mpiprof merge` on a host that has that library."
        return (
            f"nsys could not import its data of {ranks_phrase(raw)}, which are kept as {manifest.name}.RANK.qdstrm. "
            f"{advice if library else f'Its messages are in {log}.'}{about_recorded_calls(folder, raw[0])}"
        )
    profiled = manifest.profiled_ranks or statuses
    if killed := [rank for rank in profiled if rank in statuses and statuses[rank].pid and not statuses[rank].saved]:
        return (
            f"nsys was killed on {ranks_phrase(killed)} before it had written its report."
            f"{about_recorded_calls(folder, killed[0])}"
        )
    return None


def about_recorded_calls(folder: RunFolder, rank: int) -> str:
    """Point to what the PMPI library has recorded beside nsys, straight into the run folder."""
    calls = folder.recorded_calls(rank)
    if not calls.exists():
        return ""
    return f" The MPI calls are kept: mpiprof merge {shlex.quote(str(calls.parent))}/rank.*.calls"


def why_unwritable(folder: RunFolder) -> str | None:
    """Say why nothing can be written to the run folder now, or return None if something can."""
    try:
        if folder.path.stat().st_uid != os.getuid():
            return None  # that says nothing of what the job could do
        with tempfile.TemporaryFile(dir=folder.path / "logs") as probe:
            probe.write(os.urandom(_PROBE_BYTES))  # a file system may store zeros in no room
            probe.flush()
            os.fsync(probe.fileno())  # NFS reports a full disk only now
    except OSError as error:
        return _TROUBLES.get(error.errno or 0, f"The run folder cannot be written to: {error.strerror}.")
    return None


def _ranks_with_rescued_reports(folder: RunFolder, statuses: Mapping[int, RankStatus]) -> list[int]:
    """Return the ranks that have kept their reports on their nodes, as far as the run folder knows."""
    posted = (int(rank) for rank in folder.board.messages("rescued") if rank.isdecimal())
    return sorted({*posted, *(rank for rank, status in statuses.items() if status.rescued)})


def where_reports_are(folder: RunFolder, statuses: Mapping[int, RankStatus]) -> str:
    """Say where the ranks keep the reports of nsys that the run folder did not take: see support/reports.sh."""
    name = f"mpiprof-rescued-{folder.path.name}"
    ranks = _ranks_with_rescued_reports(folder, statuses)
    hosts = sorted({statuses[rank].host or "" for rank in ranks or statuses if rank in statuses} - {""})
    nodes = ", ".join(hosts) or "the job's nodes"
    noted = [Path(status.rescued).parent for status in statuses.values() if status.rescued]
    here = [path for parent in (tempfile.gettempdir(), "/tmp") if (path := Path(parent, name)).is_dir()]
    advice = "Copy them to a disk with room, and merge them there."
    if not noted and not here:
        return f"nsys's reports are kept in $TMPDIR/{name} on {nodes}, unless the site empties TMPDIR. {advice}"
    whose = f"The reports of {ranks_phrase(ranks)}" if ranks else "The reports"
    return f"{whose} are kept in {[*noted, *here][0]} on {nodes}. {advice}"
