"""Sentences on file I/O and on threads, which the text and the page share."""

from mpiprof.reports.figures import bytes_text, percent
from mpiprof.results.file_io import FileIo
from mpiprof.results.threads import CrowdedRanks, ThreadUse
from mpiprof.results.timeline import Cause, TimelineSummary
from mpiprof.wording import duration, ranks_phrase, shortened

_NOTABLE_IO_SHARE = 0.01  # of the run, for the line below the tables
_POOR_THREAD_EFFICIENCY = 0.8  # below this, the threads are part of the answer
_SMALL_ACCESS_BYTES = 1_000_000  # about a stripe of a parallel file system
_MOSTLY = 0.5
_FLUSHES = ("MPI_File_sync", "fsync", "fdatasync", "sync", "syncfs", "msync", "fflush")
_METADATA_WORDS = ("open", "close", "stat", "set_view", "set_size", "creat", "delete", "unlink", "dir", "rename")


def io_verdict(timeline: TimelineSummary) -> str | None:
    """Return a paragraph on the I/O and what to try, if the I/O bounds the run."""
    io = timeline.io
    if io is None or not io.bound:
        return None
    return f"{_share_sentence(io)}{_data_sentence(io)}\n{io_advice(io)}"


def _share_sentence(io: FileIo) -> str:
    where = f", most in {io.longest_call}" if io.longest_call else ""
    if io.loop_share is not None and io.loop_share < _MOSTLY * io.share:
        return f"File I/O takes {io.share:.0%} of the run{where}, but only {percent(io.loop_share)} of the main loop."
    if io.loop_share is not None and io.share < _MOSTLY * io.loop_share:
        return f"The main loop is I/O-bound: file I/O takes {io.loop_share:.0%} of it{where}."
    return f"The run is I/O-bound: file I/O takes {io.share:.0%} of it{where}."


def _data_sentence(io: FileIo) -> str:
    data = _data_text(io)
    return f" MPI-IO {data}." if data else ""


def _data_text(io: FileIo) -> str:
    """Return a clause such as "wrote 768 MB at 0.26 GB/s", which is empty if the sizes are unknown."""
    amounts = (("read", io.bytes_read), ("wrote", io.bytes_written))
    text = " and ".join(f"{verb} {bytes_text(size)}" for verb, size in amounts if size)
    if text and io.gb_per_s is not None:
        text += f" at {io.gb_per_s:.3g} GB/s"
    return text


def io_advice(io: FileIo) -> str:
    """Return what to try against the I/O, by the call that takes longest."""
    call = io.longest_call or ""
    if call in _FLUSHES:
        return f"Flush less often: {call} waits until the data has left the buffers."
    if any(word in call for word in _METADATA_WORDS):
        return "Keep files open and use fewer of them: the time goes into managing files, and not into their data."
    if io.mean_bytes is not None and io.mean_bytes < _SMALL_ACCESS_BYTES:
        return f"Gather the data into larger reads and writes: the mean one is only {bytes_text(io.mean_bytes)}."
    if "read" in call or "get" in call or "scanf" in call:
        return "Read less, read ahead while computing, or stage the input on a faster file system."
    return "Write less or less often, overlap the writing with work, or use a faster file system or more stripes."


def is_late_from_io(cause: Cause, timeline: TimelineSummary) -> bool:
    """Whether a cause lies in a file call, or its ranks' extra I/O is most of its excess."""
    if cause.region.startswith("MPI_File_"):
        return True
    late_s = [rank.io_s or 0 for rank in timeline.per_rank if rank.rank in cause.ranks]
    others_s = [rank.io_s or 0 for rank in timeline.per_rank if rank.rank not in cause.ranks]
    if not late_s or not others_s or cause.kernel:
        return False
    extra_io_s = sum(late_s) / len(late_s) - sum(others_s) / len(others_s)
    return extra_io_s > _MOSTLY * max(cause.time_s - cause.others_s, 0)


def io_line(timeline: TimelineSummary) -> str | None:
    """Return the I/O's figures in one line, unless the run has next to none."""
    io = timeline.io
    if io is None or (io.share < _NOTABLE_IO_SHARE and not io.mpi_io_s):
        return None
    scope = " over all ranks" if len(timeline.per_rank) > 1 else ""
    parts = [f"File I/O {percent(io.share)} ({duration(io.total_s)}{scope})"]
    if data := _data_text(io):
        parts.append(f"MPI-IO {data}")
    elif io.mpi_io_s and io.bytes_written is None:
        parts.append("only `mpiprof submit` records its bytes")
    if io.unmatched_s > _NOTABLE_IO_SHARE * io.total_s:
        parts.append(f"another {duration(io.unmatched_s)} in file calls is I/O or waiting")
    return "; ".join(parts)


def threads_matter(timeline: TimelineSummary) -> bool:
    """Whether the threads lose so much that the answer should say so. Beside a GPU, idle threads are usual."""
    efficiency = timeline.efficiency.threads
    return efficiency is not None and efficiency < _POOR_THREAD_EFFICIENCY and not timeline.kernel_times


def thread_paragraphs(timeline: TimelineSummary) -> list[str]:
    """Return a paragraph on ranks with more threads than cores and one on idle threads, as they apply, with advice."""
    use = timeline.threads
    if use is None:
        return []
    paragraphs = [" ".join(map(_crowding_text, use.crowded))] if use.crowded else []
    if threads_matter(timeline):
        who = ranks_phrase(use.ranks)
        text = f"The threads of {who} do useful work for only {timeline.efficiency.threads:.0%} of their time."
        if use.serial_share is not None:
            place = f", most of all in {shortened(use.serial_function)}" if use.serial_function else ""
            text += (
                f" They lose {use.imbalance_share:.0%} to imbalance inside parallel regions,"
                f" and {use.serial_share:.0%} to serial code{place}."
            )
        paragraphs.append(text)
    if paragraphs:
        paragraphs[-1] += f"\n{thread_advice(timeline)}"
    return paragraphs


def _crowding_text(crowded: CrowdedRanks) -> str:
    who = ranks_phrase(crowded.ranks).capitalize()
    verb = "runs" if len(crowded.ranks) == 1 else "each run"
    noun = "core" if crowded.cores == 1 else "cores"
    return f"{who} {verb} {crowded.threads} threads on {crowded.cores:.3g} {noun}, so the threads take turns."


def thread_advice(timeline: TimelineSummary) -> str | None:
    """Return what to try for the threads, if they matter."""
    use = timeline.threads
    if use is None:
        return None
    if use.crowded:
        threads = use.crowded[0].threads
        return (
            f"Give each rank a core for each thread (srun --cpus-per-task={threads}, or Open MPI's "
            f"--map-by slot:PE={threads}), or lower OMP_NUM_THREADS."
        )
    return _advice_on_idle_threads(use) if threads_matter(timeline) else None


def _advice_on_idle_threads(use: ThreadUse) -> str:
    if use.contended:
        return "Other processes seem to have taken these threads' cores, which looks like imbalance. Use idle cores."
    if use.serial_share is None or use.imbalance_share is None:
        return "Give the threads more even work, or run more ranks with fewer threads."
    if use.serial_share >= use.imbalance_share:
        code = shortened(use.serial_function) if use.serial_function else "more of the code"
        return f"Run {code} in parallel, or run more ranks with fewer threads."
    return "Even out the threads' work, as with schedule(dynamic), and join short parallel regions into longer ones."


def thread_line(timeline: TimelineSummary) -> str | None:
    """Return the threads' efficiency and its losses in one line, if any rank has several workers."""
    use = timeline.threads
    efficiency = timeline.efficiency.threads
    if use is None or efficiency is None:
        return None
    line = f"Threads {percent(efficiency)} useful"
    if use.serial_share is not None and use.imbalance_share is not None:
        line += f", {percent(use.serial_share)} serial code, {percent(use.imbalance_share)} imbalance"
    return f"{line} (up to {use.most_threads} in a rank)"
