"""The program that nodes.py starts on a rank's node.

With an argument, which is an AttachRequest as JSON, it opens a debugger. With none, its standard input maps each host
to a request, and it prints this host's answer:

    {"watch": SECONDS, "pids": [[RANK, PID], ...]}    is answered by a list of RankStacks
    an AttachRequest                                  is answered by {"backtrace": a Backtrace} or {"error": MESSAGE}
"""

import json
import os
import sys
from dataclasses import asdict, replace
from typing import Any

from mpiprof.debug.attach import open_debugger
from mpiprof.debug.attach_target import AttachRequest
from mpiprof.debug.backtrace import Backtrace, deliver_backtrace
from mpiprof.debug.flight_dumps import take_dumps
from mpiprof.debug.nodes import print_answer
from mpiprof.debug.watching import watch
from mpiprof.errors import ExitStatus, MpiprofError


def _answer_with_stacks(host: str, request: dict[str, Any]) -> None:
    stacks = watch(dict(request["pids"]), request["watch"])
    dumps = take_dumps(dict(request["pids"]))
    print_answer(host, [asdict(replace(stack, flight_dump=dumps.get(stack.rank))) for stack in stacks])


def _answer_with_backtrace(host: str, request: AttachRequest) -> None:
    def deliver(backtrace: Backtrace) -> None:
        print_answer(host, {"backtrace": asdict(backtrace)})

    try:
        deliver_backtrace(request, deliver)
    except MpiprofError as error:
        print_answer(host, {"error": str(error)})


def _debug(request: AttachRequest) -> int:
    try:
        open_debugger(request)
    except MpiprofError as error:
        print(f"Error: {error}", file=sys.stderr)
        return ExitStatus.WRONG_USAGE
    return 0


def main() -> int:
    if len(sys.argv) > 1:
        return _debug(AttachRequest(**json.loads(sys.argv[1])))
    requests = json.load(sys.stdin)
    # Only srun sends the same input to several hosts.
    host = next(iter(requests)) if len(requests) == 1 else os.environ["SLURMD_NODENAME"]
    request = requests[host]
    if "watch" in request:
        _answer_with_stacks(host, request)
    else:
        _answer_with_backtrace(host, AttachRequest(**request))
    return 0


if __name__ == "__main__":
    sys.exit(main())
