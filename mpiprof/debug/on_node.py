"""What nodes.py starts on a rank's node.

With an argument, that is a request for a debugger. With none, the standard input has a request for each host.
"""

import dataclasses
import json
import os
import sys
from typing import Any

from mpiprof.debug import attach
from mpiprof.debug.nodes import MARK
from mpiprof.debug.watching import watch
from mpiprof.errors import MpiprofError

_PIECE = 800  # srun keeps the tasks' lines apart only up to 1024 bytes


def _answer(request: dict[str, Any]) -> Any:
    if "watch" in request:
        return list(map(dataclasses.asdict, watch(dict(request["pids"]), request["watch"])))
    try:
        return {"backtrace": attach.backtrace(attach.Request(**request))}
    except MpiprofError as error:
        return {"error": str(error)}


def main() -> int:
    if len(sys.argv) > 1:
        try:
            attach.debug(attach.Request(**json.loads(sys.argv[1])))
        except MpiprofError as error:
            print(f"Error: {error}", file=sys.stderr)
            return 2
        return 0
    requests = json.load(sys.stdin)
    host = next(iter(requests)) if len(requests) == 1 else os.environ["SLURMD_NODENAME"]
    text = json.dumps(_answer(requests[host]))
    for at in range(0, len(text), _PIECE):
        print(f"{MARK} {host} {text[at : at + _PIECE]}|")
    return 0


if __name__ == "__main__":
    sys.exit(main())
