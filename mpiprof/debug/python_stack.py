"""python -m mpiprof.debug.python_stack PID | CORE EXECUTABLE: each thread's Python and native frames, by PyStack.

It is a process of its own, so that it can be given up on.
"""

import dataclasses
import json
import sys
from collections.abc import Mapping
from pathlib import PurePath

from pystack.engine import CoreFileAnalyzer, NativeReportingMode, get_process_threads, get_process_threads_for_core
from pystack.errors import PystackError
from pystack.types import NativeFrame, PyThread

from mpiprof.debug.frames import Frame


def _native(frame: NativeFrame, paths: Mapping[str, str]) -> Frame:
    symbol = "" if frame.symbol == "???" else frame.symbol.removesuffix(" (inlined)").partition("@")[0]
    has_line = frame.linenumber > 0
    return Frame(
        function=symbol,
        file=frame.path if has_line else None,
        line=frame.linenumber if has_line else None,
        library_path=paths.get(frame.library, frame.library),
        address=frame.address,
    )


def _stack(thread: PyThread, paths: Mapping[str, str]) -> list[Frame]:
    """The Python frames take the place of the interpreter's."""
    native = [_native(frame, paths) for frame in reversed(thread.native_frames)]
    python = [
        Frame(frame.code.scope, frame.code.filename, frame.code.location.lineno, python=True) for frame in thread.frames
    ][::-1]
    evaluating = [at for at, frame in enumerate(native) if frame.function.startswith("_PyEval_EvalFrame")]
    first, last = (evaluating[0], evaluating[-1]) if evaluating else (len(native), len(native))
    return native[:first] + python + native[last + 1 :]


def main(arguments: list[str]) -> None:
    paths = {}  # for a core, PyStack gives only the libraries' names
    try:
        if len(arguments) == 1:
            threads = get_process_threads(int(arguments[0]), native_mode=NativeReportingMode.ALL)
        else:
            threads = get_process_threads_for_core(arguments[0], arguments[1], native_mode=NativeReportingMode.ALL)
            maps = CoreFileAnalyzer(arguments[0], arguments[1]).extract_maps()
            paths = {PurePath(part.path).name: str(part.path) for part in maps if part.path}
    except (PystackError, OSError, RuntimeError) as error:
        sys.exit(str(error))
    print(json.dumps({thread.tid: list(map(dataclasses.asdict, _stack(thread, paths))) for thread in threads}))


if __name__ == "__main__":
    main(sys.argv[1:])
