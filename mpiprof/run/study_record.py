"""study.json: the mark on each run that one `submit` made for a study."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from mpiprof.errors import MpiprofError

FORMAT = 1
FILE_NAME = "study.json"


@dataclass(frozen=True)
class StudyRecord:
    """The study that a run belongs to. The fields are the keys of study.json, after `format`."""

    name: str  # the same in all runs of a study
    weak: bool  # the user said that the problem grows with the ranks

    def write(self, folder: Path) -> None:
        content = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        (folder / FILE_NAME).write_text(content + "\n", encoding="utf-8")


def read_study_record(folder: Path) -> StudyRecord | None:
    """Return a run folder's record, or None if the run is no part of a study."""
    path = folder / FILE_NAME
    if not path.is_file():
        return None
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if content["format"] > FORMAT:
            raise MpiprofError(f"{folder} was written by a newer mpiprof. Upgrade mpiprof to read it.")
        return StudyRecord(str(content["name"]), bool(content["weak"]))
    except (OSError, ValueError, KeyError, TypeError):
        raise MpiprofError(f"{path} is damaged.", fix="Remove it, and give the folders of the study's runs.") from None
