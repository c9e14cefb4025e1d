"""Write small traces in torch.profiler's format, for cases that no recording has. Times are microseconds."""

import itertools
import json

from mpiprof.readers.kineto.rank_trace import read_rank_trace

BASE_NS = 1_790_000_000 * 10**9
PID = 100
MAIN = PID
AUTOGRAD = 101


class TraceWriter:
    """The events of one rank."""

    def __init__(self, rank=0, size=1, **document):
        groups = [{"pg_name": "0", "backend_config": "cpu:gloo,cuda:nccl", "pg_size": size}]
        info = {"rank": rank, "world_size": size, "pg_config": groups}
        self.document = {"schemaVersion": 1, "distributedInfo": info, "baseTimeNanoseconds": BASE_NS} | document
        self.events = []
        self._correlations = itertools.count(1)

    def add(self, category, name, start, end, thread=MAIN, arguments=None):
        event = {"ph": "X", "cat": category, "name": name, "pid": PID, "tid": thread, "ts": start, "dur": end - start}
        self.events.append(event | {"args": arguments or {}})

    def launch(self, name, at, start, end, thread=MAIN, category="kernel", arguments=None):
        """Add an operation on the GPU, and the call that launches it."""
        correlation = {"correlation": next(self._correlations)}
        self.add("cuda_runtime", "cudaLaunchKernel", at, at + 1, thread, correlation)
        self.add(category, name, start, end, 7, correlation | {"device": 0, "stream": 7} | (arguments or {}))

    def text(self):
        """Return the file's content, with each event's name on the line of its pid, as Kineto has it."""
        events = ",\n".join(map(json.dumps, self.events))
        return f'{json.dumps(self.document)[:-1]},\n"traceEvents": [\n{events}\n],\n"traceName": "trace.json"\n}}'

    def write(self, folder):
        path = folder / f"rank{self.document['distributedInfo']['rank']}.json"
        path.write_text(self.text())
        return path

    def read(self, folder):
        return read_rank_trace(self.write(folder))


def listed(rank_trace, table):
    """Return the name, the start and the end of each row of a table of spans."""
    rows = getattr(rank_trace.events, table)
    times = zip(rows.name.tolist(), rows.start.tolist(), rows.end.tolist(), strict=True)
    names = rank_trace.events.names
    return [(names[name], (start - BASE_NS) // 1000, (end - BASE_NS) // 1000) for name, start, end in times]
