"""Time a whole merge of large torch.profiler traces against HolisticTraceAnalysis, which only loads them.

    python -m venv /tmp/hta && /tmp/hta/bin/pip install HolisticTraceAnalysis
    python -m benchmarks.pytorch_traces --hta /tmp/hta/bin/python

The traces are those of a real run in which rank 2 has a slow data loader. Their steps are repeated, with later times
and new ids, until each file has the wanted size. Ranks 4 and up are copies of ranks 0-3.

The steps get another name than ProfilerStep. HolisticTraceAnalysis compares each event with each ProfilerStep, and a
real trace of this size has a few large steps, where these have thousands of small ones.
"""

import argparse
import json
import re
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import ROOT
from benchmarks.measuring import measure

FIXTURE = ROOT / "tests/fixtures/kineto-loader.tar.xz"
REAL_RANKS = 4
REAL_SLOW_RANK = 2
# By how much each number grows from one copy of the steps to the next.
GROWTH = {'"ts": ': 1_620_000, '"correlation": ': 10_000, '"External id": ': 10_000, '"id": ': 10_000, "Step#": 11}
LOAD_WITH_HTA = "import sys; from hta.trace_analysis import TraceAnalysis; TraceAnalysis(trace_dir=sys.argv[1])"


def real_traces() -> dict[int, str]:
    """Return the text of each rank's trace."""
    with tarfile.open(FIXTURE) as archive:
        texts = [archive.extractfile(member).read().decode() for member in archive if member.isfile()]
    return {json.loads(text)["distributedInfo"]["rank"]: text for text in texts}


def as_rank(text: str, rank: int, ranks: int) -> str:
    """Return a trace as that of another rank, in a world of another size."""
    text = text.replace("ProfilerStep#", "TrainingStep#")
    text = re.sub(r'("(world_size|pg_size|Group size)": )\d+', rf"\g<1>{ranks}", text)
    text = text.replace(str(list(range(REAL_RANKS))), str(list(range(ranks))))
    return re.sub(r'("[Rr]ank": )\d+', rf"\g<1>{rank}", text)


def write_repeated(text: str, copies: int, path: Path) -> None:
    """Write the trace with its events repeated, in Kineto's own layout."""
    begin = text.index("[", text.index('"traceEvents"')) + 1
    end = text.rindex("]")
    numbers = re.compile(rf"({'|'.join(GROWTH)})(\d+)")
    found = numbers.findall(text[begin:end])
    values = np.array([int(digits) for _, digits in found])
    growth = np.array([GROWTH[key] for key, _ in found])
    template = numbers.sub(r"\1%d", text[begin:end].replace("%", "%%"))
    with path.open("w") as file:
        file.write(text[:begin])
        for copy in range(copies):
            file.write("," if copy else "")
            file.write(template % tuple((values + copy * growth).tolist()))
        file.write(text[end:])


def write_run(folder: Path, ranks: int, megabytes: int) -> None:
    real = real_traces()
    copies = max(round(megabytes * 10**6 / len(real[0])), 1)
    for rank in range(ranks):
        text = as_rank(real[rank % REAL_RANKS], rank, ranks)
        pid = re.search(r'"pid": (\d+)', text)[1]
        write_repeated(text, copies, folder / f"n1_{pid}.{rank}.pt.trace.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hta", metavar="PYTHON", help="a Python that has HolisticTraceAnalysis")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--megabytes", type=int, default=500, help="of each rank's trace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_run(Path(folder), options.ranks, options.megabytes)
        ours = measure(sys.executable, "-m", "mpiprof", "merge", "--format=json", folder)
        blamed = json.loads(ours.output)["causes"][0]["ranks"]
        if blamed != list(range(REAL_SLOW_RANK, options.ranks, REAL_RANKS)):
            raise SystemExit(f"The merge blames the wrong ranks: {blamed}")
        print(f"mpiprof merges in {ours.seconds:.1f} s and {ours.memory_mb:.0f} MB")
        if options.hta:
            theirs = measure(options.hta, "-c", LOAD_WITH_HTA, folder)
            print(f"HolisticTraceAnalysis loads in {theirs.seconds:.1f} s and {theirs.memory_mb:.0f} MB")
            print(f"mpiprof is {theirs.seconds / ours.seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
