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


def _send(host: str, answer: Any) -> None:
    text = json.dumps(answer)
    for at in range(0, len(text), _PIECE):
        print(f"{MARK} {host} {text[at : at + _PIECE]}|", flush=True)


def _answer(host: str, request: dict[str, Any]) -> None:
    if "watch" in request:
        _send(host, list(map(dataclasses.asdict, watch(dict(request["pids"]), request["watch"]))))
        return
    try:
        attach.backtrace(attach.Request(**request), lambda *found: _send(host, {"backtrace": found}))
    except MpiprofError as error:
        _send(host, {"error": str(error)})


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
    _answer(host, requests[host])
    return 0


if __name__ == "__main__":
    sys.exit(main())
