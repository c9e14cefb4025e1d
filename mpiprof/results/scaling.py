"""What a scaling study finds. Times are those of the mean rank, and every size is compared with the smallest."""

from dataclasses import dataclass, field

from mpiprof.results.json_marks import INLINE
from mpiprof.results.verdicts import PublicWord

SCHEMA = 1


class ScalingKind(PublicWord):
    """What ideal scaling means."""

    STRONG = "strong"  # the problem stays the same, so twice the ranks should take half the time
    WEAK = "weak"  # the problem grows with the ranks, so the time should stay the same


class PartKind(PublicWord):
    """The kinds of part that a run's time is split into."""

    FUNCTION = "function"
    KERNEL = "kernel"
    OPERATION = "operation"
    IMBALANCE = "imbalance"  # the waiting for late ranks whose excess is in no known function, kernel or range
    REGION = "region"  # the work in an NVTX range, outside the ranges inside it. Its functions have that time too
    OTHER = "other"  # work that has no name


@dataclass(frozen=True)
class Part:
    """A part of a program, which is the same at every size."""

    kind: PartKind
    name: str
    function: str | None = None
    module: str | None = None


@dataclass(frozen=True)
class PopFactors:
    """POP's efficiencies at one size. What the trace cannot tell is None."""

    global_efficiency: float | None  # parallel efficiency x computation scalability
    parallel_efficiency: float | None  # load balance x communication
    load_balance: float | None
    communication: float | None  # serialisation x transfer
    serialisation: float | None
    transfer: float | None
    computation_scalability: float | None
    gpu_parallel_efficiency: float | None


@dataclass(frozen=True, kw_only=True)
class SizeRow:
    """One size. Among repeats, all figures but the range are those of the run with the median length."""

    ranks: int
    elapsed_s: float
    speedup: float  # the smallest size's time over this size's
    efficiency: float  # the ideal time over this size's
    is_efficient: bool  # it keeps the wanted efficiency, to the whole percent that reports show
    ideal_s: float
    repeats: int
    min_s: float
    max_s: float
    pop: PopFactors = field(metadata=INLINE)
    steps: int | None  # of the main loop
    time_slicing: str | None  # why the figures of this size say nothing about the code
    name: str
    folder: str


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A part that takes longer than it would under ideal scaling. Its time includes the waiting that it causes."""

    part: Part = field(metadata=INLINE)
    file: str | None
    line: int | None
    lost_s: float
    ideal_s: float
    share: float  # of all the time that is lost
    wait_s: float  # the part of `lost_s` that is waiting
    late_ranks: list[int]  # those that cause the waiting
    times_s: list[float]  # at each size


@dataclass(frozen=True)
class Extrapolation:
    """The size at which the efficiency may fall below what is wanted. A size beyond `reach` is None."""

    ranks: int | None
    least_ranks: int | None
    most_ranks: int | None
    reach: int  # the largest size that is extrapolated to


@dataclass(frozen=True)
class LeftOut:
    """A run that is no part of the figures."""

    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class ScaledRuns:
    """What `mpiprof scaling` finds. Reports read this; users get it wrapped in a `Study`."""

    schema: int = SCHEMA
    headline: str = ""
    kind: ScalingKind
    region: str | None
    per_step: bool  # all times are those of one step of the main loop
    wanted_efficiency: float
    # These are about the sizes that time slicing has not spoiled. Without two such sizes, they are None or empty.
    largest_efficient_ranks: int | None = None
    limits_at_ranks: int | None = None
    main_limit: Limit | None = None  # None too if next to nothing is lost
    all_code_is_slower: bool = False  # the main limit loses no more than its share of the work
    extrapolation: Extrapolation | None = None
    runs: list[SizeRow]
    limits: list[Limit] = field(default_factory=list)  # the most time lost first
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str]
