"""What submit leaves in the run folder, once the run is merged."""

import contextlib
import json

from mpiprof.analysis.result import Result
from mpiprof.run.folder import RunFolder


def save_results(folder: RunFolder, result: Result) -> None:
    with contextlib.suppress(OSError):  # it can be made again from the reports
        (folder.path / "result.json").write_text(json.dumps(result.to_dict(), indent=2) + "\n", encoding="utf-8")
