"""Tell stray copies of a few reports, such as app.1.bak.sqlite, from the run that they were taken from."""

import filecmp
import re
from collections.abc import Sequence

from mpiprof.ingest.discovery import Report
from mpiprof.ingest.runs import Run, process_key


def is_stray_part(run: Run, other_reports: Sequence[Report], other_run: Run | None) -> bool:
    """Return whether a run is only a copy or a backup of some of another run's reports.

    `other_run` is None for a run folder, whose reports have not been read.
    """
    if other_run is not None and set(map(process_key, run.rank_traces)) < set(map(process_key, other_run.rank_traces)):
        return True
    if run.is_whole or len(run.members) >= len(other_reports):
        return False
    return all(any(_looks_copied(member.report, other) for other in other_reports) for member in run.members)


def _looks_copied(report: Report, original: Report) -> bool:
    if report.stem == original.stem:
        files = [form.path for form in report.forms if form.path.is_file()]
        originals = [form.path for form in original.forms if form.path.is_file()]
        return any(filecmp.cmp(file, other, shallow=False) for file in files for other in originals)
    is_beside = report.forms[0].path.parent == original.forms[0].path.parent
    return is_beside and report.stem.startswith(original.stem) and not report.stem[len(original.stem)].isdigit()


def own_reports(reports: Sequence[Report], job_name: str) -> tuple[list[Report], list[Report]]:
    """Divide a run folder's reports into those that its job wrote, and those that were put there later.

    If none has a name that mpiprof gives, the program or a site's tool has named them, and all count.
    """
    own_stem = re.compile(rf"{re.escape(job_name)}\.\d+")
    own = [report for report in reports if own_stem.fullmatch(report.stem)]
    if not own:
        return list(reports), []
    return own, [report for report in reports if not own_stem.fullmatch(report.stem)]


def about_strays(strays: Sequence[Report], why: str) -> list[str]:
    """Return a warning that these reports are left out, if there are any."""
    if not strays:
        return []
    name = strays[0].forms[0].path.name
    subject = f"{name} and {len(strays) - 1} more are" if len(strays) > 1 else f"{name} is"
    return [f"{subject} left out, as {why}."]
