"""Recognise torch.profiler's traces."""

import re
import zlib
from pathlib import Path

from mpiprof.readers.interface import ReadContext, ReadCost, ReportFile, TraceReader
from mpiprof.readers.kineto.stream import open_trace
from mpiprof.trace.events import RankTrace

_HANDLERS_SUFFIXES = (".pt.trace.json", ".pt.trace.json.gz")  # those that tensorboard_trace_handler gives
_SUFFIXES = re.compile(r"(\.pt)?(\.trace)?(\.json)?(\.gz)?$")
_HEAD_BYTES = 4096
# Other programs write Chrome's trace format too, but not these keys and categories.
_KINETOS_HEAD = re.compile(
    rb'"(deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:|"schemaVersion".*"traceEvents"'
    rb'|"cat"\s*:\s*"(cpu_op|user_annotation|python_function)"',
    re.DOTALL,
)


class KinetoReader(TraceReader):
    """Reads the JSON of export_chrome_trace and tensorboard_trace_handler, plain or compressed with gzip."""

    description = "torch.profiler's JSON traces"

    def recognise(self, path: Path) -> ReportFile | None:
        return self._report_file(path) if path.name.endswith(_HANDLERS_SUFFIXES) else None

    def recognise_content(self, path: Path, named: bool) -> ReportFile | None:
        if not named and path.suffix not in (".json", ".gz"):
            return None
        try:
            with open_trace(path) as file:
                head = file.read1(_HEAD_BYTES)
        except (OSError, EOFError, zlib.error):
            return None
        return self._report_file(path) if _KINETOS_HEAD.search(head) else None

    def _report_file(self, path: Path) -> ReportFile:
        return ReportFile(self, path, _SUFFIXES.sub("", path.name) or path.name, ReadCost.PARSED)

    def read(self, file: ReportFile, context: ReadContext) -> list[RankTrace]:
        from mpiprof.readers.kineto.rank_trace import read_rank_trace  # every merge imports this module

        return [read_rank_trace(file.path)]
