"""Parquet exports, as nsys writes them, of many_events.c on any number of ranks.

    python -m benchmarks.generated FOLDER RANKS EVENTS

Each host has four ranks and a clock of its own. All work has noise, and one rank is late in 'compute'.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

EVENTS_PER_ITERATION = 12
_NAMES = ("MPI_Init", "MPI_Finalize", "MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Allreduce")
_WORLD, _SENT, _EPOCH = 0x44000000, 0x6C000001, 1_800_000_000 * 10**9
_WORK, _EXCESS, _NOISE, _CALL, _LATENCY, _BEGIN = 1_000_000, 400_000, 100_000, 2_000, 5_000, 10**8


def late_rank(ranks):
    return ranks * 2 // 3


def _interleaved(*columns):
    return np.stack(np.broadcast_arrays(*columns), axis=1).ravel()


def _write(folder, name, /, **columns):
    rows = max(np.size(values) for values in columns.values())
    table = pa.table({key: np.broadcast_to(values, rows) for key, values in columns.items()})
    pq.write_table(table, folder / f"{name}.parquet")


def generate(folder, ranks, events):
    chance, iterations = np.random.default_rng(0), -(-events // (ranks * EVENTS_PER_ITERATION))
    # From the moment at which the last rank entered the previous Allreduce.
    began = _LATENCY + chance.integers(0, _LATENCY, (ranks, iterations), np.int32)
    computed = began + _WORK + chance.integers(0, _NOISE, began.shape, np.int32)
    computed[late_rank(ranks)] += _EXCESS
    posted = computed + 5 * _CALL
    received = np.maximum(posted, np.maximum(np.roll(posted, 1, 0), np.roll(posted, -1, 0))) + _LATENCY
    met = _BEGIN + np.append(0, np.cumsum(received.max(axis=0) + _CALL))
    ahead, drift = chance.integers(-(10**7), 10**7, ranks), chance.uniform(-20e-6, 20e-6, ranks)
    for rank in range(ranks):
        times = [met[:-1] + values[rank] for values in (began, computed, received)]
        left = np.append(times[0][1:], met[-1] + _LATENCY) - 500
        clock = int(ahead[rank // 4]), drift[rank // 4]
        _write_rank(Path(folder) / f"r.{rank}_pqtdir", rank, ranks, clock, *times, left)


def _write_rank(folder, rank, ranks, clock, began, computed, received, left):
    folder.mkdir(parents=True)
    thread, count, last = (1000 + rank) << 24 | 1000 + rank, len(began), int(left[-1])

    def events(table, start, end, **columns):
        start, end = (np.asarray(times) + (np.asarray(times) * clock[1]).astype(np.int64) for times in (start, end))
        _write(folder, table, start=start, end=end, globalTid=thread, **columns)

    _write(folder, "StringIds", id=np.arange(len(_NAMES)), value=np.array(_NAMES))
    _write(folder, "TARGET_INFO_SESSION_START_TIME", utcEpochNs=_EPOCH + clock[0], systemClockNs=10**12)
    _write(folder, "TARGET_INFO_SYSTEM_ENV", name=["Hostname", "CpuCores"], value=[f"node{rank // 4}", "64"])
    _write(folder, "META_DATA_EXPORT", name=["EXPORT_PARAM_TABLES_TO_EXPORT"], value=[".*"])
    _write(folder, "ANALYSIS_DETAILS", duration=last + _BEGIN)
    _write(folder, "MPI_RANKS", globalTid=thread, rank=rank)
    _write(
        folder, "MPI_COMMUNICATORS",
        rank=rank, timestamp=_BEGIN // 2, commHandle=_WORLD, parentHandle=0, localRank=rank, size=ranks,
    )  # fmt: skip
    events("MPI_OTHER_EVENTS", [_BEGIN // 2, last + _CALL], [_BEGIN, last + 10**6], textId=[0, 1])
    posts = _interleaved(*(computed + n * _CALL for n in range(1, 5)))
    handles = np.tile([0xAC000001, 0xAC000002, _SENT, _SENT], count)
    before, after = (rank - 1) % ranks, (rank + 1) % ranks
    events(
        "MPI_P2P_EVENTS", posts, posts + _CALL // 2, textId=np.tile([2, 2, 3, 3], count), commHandle=_WORLD,
        tag=np.tile([0, 1, 0, 1], count), remoteRank=np.tile([before, after, after, before], count), size=256,
        requestHandle=handles,
    )  # fmt: skip
    waits = np.repeat(computed + 5 * _CALL, 4), np.repeat(received, 4)
    events("MPI_START_WAIT_EVENTS", *waits, textId=4, requestHandle=handles)
    size = 8 * ranks
    events("MPI_COLLECTIVES_EVENTS", received + _CALL, left, textId=5, commHandle=_WORLD, size=size, recvSize=size)
    events(
        "NVTX_EVENTS",
        _interleaved(began, began + 200, computed + 200), _interleaved(left + 200, computed, received + 200),
        eventType=59, domainId=0, text=np.tile(["iteration", "compute", "halo"], count),
    )  # fmt: skip


if __name__ == "__main__":
    generate(sys.argv[1], *map(int, sys.argv[2:]))
