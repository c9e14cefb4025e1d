"""What a tracing tool can and cannot see. A reader states it, so that the analysis need not know the tool."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Coverage:
    """The kinds of waiting that a rank's trace is sure to show. Waiting that it does not show looks like work.

    The defaults promise nothing, so a reader that says nothing never makes the analysis too confident.
    """

    sees_probes: bool = False  # the time in MPI_Probe and MPI_Mprobe
    sees_failed_polls: bool = False  # the calls of MPI_Test, MPI_Iprobe and the like that complete nothing
    # Every MPI call that can wait, from any language, with each polling loop and its sleeps as one call.
    sees_all_waits: bool = False
    # Why the tool may have missed all of a program's communication, and the remedy, in whole sentences.
    advice_if_no_calls: str = ""
    # The calls that can wait, that the program's file imports, and that the tool does not trace.
    missed_imports: tuple[str, ...] = ()
    knows_imports: bool = False  # the file also imports every traced call, so no library is known to add to that list
    missed_cuda: bool = False  # the process had opened a GPU, but the trace has none of its calls into CUDA
    # The rest are whole sentences with a remedy, and empty where they do not apply.
    why_no_groups: str = ""  # why some operations name no communicator
    lost_data: str = ""  # what the trace should have and lacks, such as the kernels that were launched
