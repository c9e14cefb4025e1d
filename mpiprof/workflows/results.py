"""What submit leaves in the run folder, once the run is merged."""

import contextlib
import json
import sys

from mpiprof.errors import MpiprofError
from mpiprof.ingest.handed_result import take_over
from mpiprof.results.result import Result
from mpiprof.run.folder import RunFolder
from mpiprof.safe_files import written_whole
from mpiprof.workflows.merge import merge


def saved_result(folder: RunFolder) -> Result:
    """Merge a run and save its results, unless its job has just done both."""
    if merged := take_over(folder):
        return Result(merged)
    result = merge(folder.path)
    save_results(folder, result)
    return result


def save_results(folder: RunFolder, result: Result) -> None:
    """Write result.json and report.html in the run folder.

    This never fails: both can be made again from the reports, and the job's result must still be printed.
    """
    with contextlib.suppress(MpiprofError), written_whole(folder.path / "result.json") as draft:
        draft.write_text(json.dumps(result.to_dict(), indent=2) + "\n", encoding="utf-8")
    try:
        from mpiprof.workflows.export import export

        export(result, html=folder.path / "report.html")
    except Exception as error:
        reason = str(error) if isinstance(error, MpiprofError) else f"Drawing it failed: {error!r}"
        print(f"Note: No report.html was written. {reason}", file=sys.stderr)
