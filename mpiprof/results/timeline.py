"""What the analysis finds in a timeline. Times are summed over the ranks unless a class says otherwise."""

from dataclasses import dataclass, field

from mpiprof.results.code import Code
from mpiprof.results.file_io import FileIo
from mpiprof.results.gpu import GpuSummary
from mpiprof.results.json_marks import INLINE, NOT_IN_JSON
from mpiprof.results.profile import Profile
from mpiprof.results.rejections import Rejection
from mpiprof.results.threads import ThreadUse
from mpiprof.results.training import StepPart, Training
from mpiprof.results.verdicts import PublicWord, ReasonCode, Verdict
from mpiprof.wording import shortened


class DelayPattern(PublicWord):
    """The rhythm in which a cause's ranks are late."""

    STEADY = "steady"
    INTERMITTENT = "intermittent"
    MOVING = "moving"  # the ranks take turns at being late
    ONCE = "once"
    START_UP = "start-up"  # before the main loop, or near the start of a run that has none


class Phase(PublicWord):
    """The parts of a run that has a main loop."""

    START_UP = "start-up"
    MAIN_LOOP = "main loop"
    TEAR_DOWN = "tear-down"


class Spread(PublicWord):
    """How a delay is spread, where no one place holds most of it."""

    EVERYWHERE = "everywhere"  # all work is slower by about the same factor
    MANY_PLACES = "many places"


class Remedy(PublicWord):
    """The fix that fits a cause, and whose gain the answer gives."""

    REMOVE = "remove"  # the late ranks stop doing what the others do not do
    REBALANCE = "rebalance"  # all ranks share the same work evenly


@dataclass(frozen=True)
class Cause:
    """Some ranks take longer than the others in one region, and make them wait."""

    ranks: list[int]  # the late ranks, never the ranks that wait
    region: str  # an NVTX range, a kernel, a call, or a description of the place
    wait_caused_s: float
    predicted_gain_s: float | None  # how much shorter the window would be without the excess
    pattern: DelayPattern
    time_s: float  # the mean late rank's time in the region
    others_s: float  # the time that the region would take without the excess
    # Where the excess is spent, as far as the trace tells.
    nvtx_range: str | None
    kernel: str | None
    os_call: str | None
    function: str | None
    calls_around: list[str] | None  # the MPI calls before and after the excess
    hosts: list[str]  # empty unless the late ranks are all the ranks of these hosts
    next_slowest_rank: int | None  # a rank that is nearly as slow, and so limits the gain
    code: Code | None = None  # None where no samples show a function
    phase: Phase | None = None  # None where no main loop was found
    late_steps: int | None = None  # in how many steps of the main loop the ranks are late
    spread: Spread | None = None
    rebalanced_gain_s: float | None = None  # how much shorter the window would be with this work spread evenly
    remedy: Remedy = Remedy.REMOVE
    program: str | None = None  # the late ranks', in a job of several programs
    whole_program: bool = False  # that program is compared with the others, and not its ranks with each other
    step_part: StepPart | None = None  # in a training job, the part of the step that holds a host's excess
    on_gpu: bool = False  # most of the excess is in kernels
    thread_blocks_ratio: float | None = None  # for an excess in kernels: the late ranks' thread blocks over the others'
    advice: str | None = None  # what to do, where the framework has a known remedy
    is_copy: bool = False  # `kernel` names a copy or a memset on the GPU


def gpu_operation_text(cause: Cause) -> str | None:
    """Return the words for the kernel or the copy that holds a cause's excess, if one does."""
    if cause.kernel is None:
        return None
    return f"the {'GPU copy' if cause.is_copy else 'kernel'} {shortened(cause.kernel)}"


@dataclass(frozen=True)
class MainLoop:
    """The repeating part of the run, which the verdict is about."""

    iterations: int
    start_s: float  # from the start of the run's window
    elapsed_s: float
    # Shares of the loop, for the mean rank.
    wait_share: float | None
    transfer_share: float | None


@dataclass(frozen=True)
class WhatIf:
    """How much shorter the window would be after a fix of the whole run."""

    rebalanced_gain_s: float | None  # with the same work spread evenly in each step
    ideal_network_gain_s: float | None  # if transfers took no time


@dataclass(frozen=True)
class Operation:
    """All calls of one MPI function, or of one kind of NCCL kernel."""

    name: str
    calls: int
    total_s: float  # the sum of the next three
    wait_s: float  # a partner had not arrived
    transfer_s: float
    unmatched_s: float  # no partner was found, so this time cannot be split
    stretch: float | None  # the total time over the transfer time
    overlapped_s: float | None  # a kernel of the same rank ran meanwhile
    bytes: int | None
    mean_bytes: float | None
    size_is_lower_bound: bool
    bus_gb_per_s: float | None


@dataclass(frozen=True)
class WaitState:
    """All waiting of one kind, such as for a late sender."""

    name: str
    calls: int
    wait_s: float


@dataclass(frozen=True)
class WaitSite:
    """The waiting in one MPI function at one line of the program. What is not known is None."""

    operation: str
    function: str | None
    file: str | None
    line: int | None
    module: str | None
    calls: int  # those that waited
    wait_s: float


@dataclass(frozen=True)
class RankTimes:
    """Where one rank's time goes. The times of a library that the rank never called are None."""

    rank: int
    host: str
    mpi_s: float | None
    mpi_wait_s: float | None
    mpi_unmatched_s: float | None
    nccl_s: float | None
    nccl_wait_s: float | None
    nccl_unmatched_s: float | None
    # MPI and NCCL together. Time that is spent in both at once counts once.
    communication_s: float | None
    wait_s: float | None
    kernel_s: float | None  # without NCCL's kernels
    useful_s: float  # outside MPI, and not blocked on a NCCL kernel
    off_core_s: float | None = None  # ready to work while another process had its core
    io_s: float | None = None  # file I/O, without waiting for a late rank
    mpi_io_s: float | None = None  # the part of that in `mpi_s`. The rest is in `useful_s`
    unseen_s: float | None = None  # in MPI calls that the trace lacks, by samples and sleeps. It is not in `useful_s`
    program: str | None = None  # in a job of several programs


@dataclass(frozen=True)
class UnseenCall:
    """An MPI call that can wait, and that the trace lacks."""

    name: str
    time_s: float | None  # by samples and sleeps. None: the program imports the call, and nothing shows time in it
    ranks: list[int]  # those with the most time in the call, or those that import it


@dataclass(frozen=True)
class TimeOverRanks:
    """The least, mean and most time that a rank spends in one NVTX range or kernel."""

    name: str
    calls: int
    min_s: float
    mean_s: float
    max_s: float
    max_rank: int


@dataclass(frozen=True)
class PathShare:
    """How long the critical path runs through one region of one rank."""

    rank: int
    region: str
    time_s: float


@dataclass(frozen=True)
class GpuEfficiency:
    """The POP efficiencies of the GPUs. `parallel` is the product of the other three."""

    parallel: float
    load_balance: float
    communication: float
    orchestration: float


@dataclass(frozen=True)
class Efficiency:
    """The POP efficiencies of the hosts. `parallel` is the product of the next two.

    Those of a training job are about its main loop.
    """

    parallel: float | None
    load_balance: float | None
    communication: float | None
    gpu: GpuEfficiency | None
    threads: float | None = None  # outside communication, the useful share of the workers' time


@dataclass(frozen=True)
class ClockOffsets:
    """How each host's clock differs from that of the lowest rank's host. None: nothing ties the two together."""

    ahead_s: dict[str, float | None]
    drift_ppm: dict[str, float | None]
    uncertain_s: dict[str, float | None]
    violations: int  # messages and collectives that, even on one clock, end before their partners begin


@dataclass(frozen=True, kw_only=True)
class TimelineSummary:
    """The timeline's part of a result."""

    elapsed_s: float  # the length of the window
    verdict: Verdict
    reason: str | None
    reason_code: ReasonCode | None = field(default=None, metadata=NOT_IN_JSON)
    cut_short: bool  # the trace of some rank stops before MPI_Finalize
    began_mid_run: bool  # the trace of some rank begins after MPI_Init
    # Shares of the window, for the mean rank.
    wait_share: float | None
    transfer_share: float | None
    causes: list[Cause]
    minor_causes: list[Cause]
    efficiency: Efficiency
    clocks: ClockOffsets
    warnings: list[str]
    gpu: GpuSummary | None
    operations: list[Operation]
    wait_states: list[WaitState]
    per_rank: list[RankTimes]
    regions: list[TimeOverRanks]
    kernel_times: list[TimeOverRanks]
    critical_path: list[PathShare]
    main_loop: MainLoop | None
    what_if: WhatIf
    rejected: list[Rejection]
    caveat: str | None = None  # how calls that the trace lacks limit a verdict that was given
    unseen_calls: list[UnseenCall] = field(default_factory=list)
    io: FileIo | None = None
    threads: ThreadUse | None = None
    training: Training | None = None
    wait_sites: list[WaitSite] = field(default_factory=list)
    # What the ranks share, in clauses such as "4 ranks share 2 cores on n1".
    time_slicing: list[str] = field(default_factory=list, metadata=NOT_IN_JSON)
    profile: Profile = field(default_factory=Profile, metadata=INLINE)
    # The AnalysedTrace behind these figures, or a function that makes it if they are from the cache.
    # Only the analysis unwraps it.
    analysed: object = field(default=None, compare=False, repr=False, metadata=NOT_IN_JSON)
