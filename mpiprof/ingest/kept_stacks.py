"""Read stacks.json, which holds the stacks that were taken while a job ran."""

import json

from mpiprof.damage import what_is_wrong
from mpiprof.errors import MpiprofError
from mpiprof.results.json_form import from_json
from mpiprof.results.stacks import SCHEMA, Stacks
from mpiprof.run.folder import RunFolder


def read_stacks(folder: RunFolder) -> Stacks | None:
    """Return the stacks that the run folder keeps, or None if none were taken."""
    try:
        content = json.loads(folder.stacks.read_text(encoding="utf-8"))
        if content["schema"] > SCHEMA:
            raise MpiprofError(f"{folder.stacks} was written by a newer mpiprof.", fix="Upgrade mpiprof to read it.")
        return from_json(Stacks, content)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MpiprofError(f"{folder.stacks} is damaged ({what_is_wrong(error)}).") from None
