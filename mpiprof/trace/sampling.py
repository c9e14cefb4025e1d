"""Why a rank has no samples, or a module's frames have no names or lines. Packs store the values."""

from enum import StrEnum

HOW_TO_ALLOW_SAMPLING = (
    "Sampling needs kernel.perf_event_paranoid at 2 or lower, which an administrator can set, and a container "
    "must allow perf_event_open. `nsys status -e` on the node shows what is missing."
)


class Sampling(StrEnum):
    """Whether a rank's code was sampled. A rank that was not may still have blocked samples, from its OS calls."""

    SAMPLED = "sampled"
    INSTRUMENTED = "instrumented"  # each sample is the measured time between two entries or exits of functions
    NOT_ASKED = "not asked for"
    NOT_ALLOWED = "not allowed"  # by the node: see HOW_TO_ALLOW_SAMPLING
    NONE_RECORDED = "none recorded"  # the rank was too short, or the tool or the export lost the samples
    LOST = "lost"  # with the rest of the tool's report: the rank was rebuilt from its recorded MPI calls
    # A Python program with native samples only. It needs `nsys --python-sampling=true`, and an export that has
    # --include-json.
    NO_PYTHON_FRAMES = "no Python frames"


class ModuleSymbols(StrEnum):
    """What could be learned about the sampled code of a program or library, from the best case to the worst."""

    LINES = "lines"  # functions, files, lines and inlined functions
    NO_DEBUG_INFO = "no debug information"  # functions only: it was built without -g
    STRIPPED = "stripped"  # only the functions that it exports
    # In the other cases the frames have the names that the tool recorded, and no lines.
    NO_LOAD_ADDRESS = "no load address"  # no memory map was saved, and the samples fit more than one address
    UNREADABLE = "unreadable"  # the file is damaged, or this platform has no reader of debug information
    ABSENT = "absent"  # the file is not on the machine that merges
    CHANGED = "changed"  # the file is not the one that ran


def worse(first: ModuleSymbols, second: ModuleSymbols) -> ModuleSymbols:
    """Return the case that says less about the code."""
    return max(first, second, key=list(ModuleSymbols).index)
