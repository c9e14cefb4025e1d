"""The verdicts of merge and diff, and the reasons for them.

`--help` imports this module through the conditions of --fail-on, so the module stays small.
"""

from enum import Enum, StrEnum, auto
from typing import NamedTuple


class PublicWord(StrEnum):
    """An enum that users of the Python API meet. Its members show as the plain strings that they equal."""

    def __repr__(self) -> str:
        return repr(self.value)


class Verdict(PublicWord):
    """What a timeline says about the run as a whole."""

    IMBALANCED = "imbalanced"
    TRANSFER_BOUND = "transfer-bound"
    BALANCED = "balanced"
    UNKNOWN = "unknown"


class ReasonCode(Enum):
    """Why a timeline has no verdict, or has a verdict without a cause."""

    # There is nothing to judge.
    SEPARATE_WORLDS = auto()  # each rank had an MPI_COMM_WORLD of its own
    ONE_REPORT = auto()  # only one of several ranks has a report
    ONE_RANK = auto()
    NO_CALLS_IN_WINDOW = auto()
    NO_COMMUNICATION = auto()
    MISMATCHED_CALLS = auto()  # calls ended before their partners began
    UNALIGNED_CLOCKS = auto()

    # No cause was found, but one may be out of sight.
    MISSING_RANKS = auto()
    UNTRACED_RANKS = auto()  # some ranks' traces lack calls that their partners made with them
    HIDDEN_WAITS = auto()  # in probes or polling loops
    UNSEEN_CALLS = auto()  # samples or sleeps show time in calls that the trace lacks
    UNTRACED_IMPORTS = auto()  # the program has calls that the trace lacks, and no samples tell their time
    UNMATCHED_CALLS = auto()
    LOST_DATA = auto()  # the profiler dropped events, such as kernels
    TIME_SLICING = auto()
    OFF_CORE = auto()  # other processes took the cores of some ranks

    # The run is imbalanced, but no rank stands out.
    SPREAD_LIKE_NOISE = auto()


class Reason(NamedTuple):
    """A reason, as a code to branch on and as sentences to show."""

    code: ReasonCode
    text: str


class SanitizerVerdict(StrEnum):
    """What the sanitizer's logs say about the run as a whole."""

    CLEAN = "clean"
    ERRORS = "errors"
    INCOMPLETE = "incomplete"  # nothing was found, but a rank did not finish


class ChangeVerdict(PublicWord):
    """How run B differs from run A, as a whole or in one figure."""

    # Of times.
    FASTER = "faster"
    SLOWER = "slower"
    # Of efficiencies, and of the sanitizer's findings.
    BETTER = "better"
    WORSE = "worse"

    WITHIN_NOISE = "within-noise"
    SAME = "same"  # of the sanitizer's findings, which have no noise
    UNKNOWN = "unknown"
