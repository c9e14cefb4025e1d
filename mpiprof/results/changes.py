"""What a diff finds: the changes from run A to run B."""

from dataclasses import dataclass, field

from mpiprof.results.code import Code
from mpiprof.results.json_marks import INLINE, NOT_IN_JSON
from mpiprof.results.kernels import KernelBound
from mpiprof.results.sanitizer import SanitizerFinding
from mpiprof.results.timeline import Cause, Remedy, WhatIf
from mpiprof.results.training import StepPart
from mpiprof.results.verdicts import ChangeVerdict, PublicWord, Verdict

SCHEMA = 1


class Basis(PublicWord):
    """The time that the verdict is about."""

    RUN = "run"
    MAIN_LOOP = "main loop"  # it has changed, and only the noise of the start-up hides that in the whole run
    STEP = "step"  # the traces are captures with different numbers of steps, so their lengths say nothing


@dataclass(frozen=True)
class Side:
    """Run A or run B. With --repeats, the newest of that side's runs."""

    name: str
    folder: str
    region: str | None
    ranks: int
    verdict: Verdict | None  # None if the run has no timeline
    runs: int


@dataclass(frozen=True)
class TimeChange:
    """One time in both runs. The time is None in a run that lacks the range, kernel or operation."""

    a_s: float | None
    b_s: float | None
    change_s: float  # positive if B takes longer
    noise_s: float  # the largest change that chance explains
    verdict: ChangeVerdict

    @property
    def longer_s(self) -> float:
        """The longer of the two times."""
        return max(self.a_s or 0, self.b_s or 0)


@dataclass(frozen=True)
class IterationChange:
    """The length of the main loop's mean step in both runs."""

    a_count: int
    b_count: int
    time: TimeChange = field(metadata=INLINE)
    name: str = "main loop"


@dataclass(frozen=True)
class StepTimes:
    """The course of one run's main loop. In a long loop, each point stands for several steps."""

    steps: list[int]  # the first step of each point
    lengths_s: list[float]  # their mean length


@dataclass(frozen=True)
class FunctionMeans:
    """A function's own time in the mean rank of both runs. Sharing its work more evenly does not change that."""

    a_mean_s: float | None
    b_mean_s: float | None


@dataclass(frozen=True)
class OperationSplit:
    """How an operation's time in the mean rank splits into waiting and transfer, in both runs."""

    a_wait_s: float | None
    a_transfer_s: float | None
    b_wait_s: float | None
    b_transfer_s: float | None


@dataclass(frozen=True)
class KernelLimits:
    """What ncu found to limit a kernel, in both runs."""

    a_bound: KernelBound | None
    a_share_of_ceiling: float | None
    b_bound: KernelBound | None
    b_share_of_ceiling: float | None


@dataclass(frozen=True)
class PartChange:
    """The time of one function, range, kernel or operation in both runs."""

    name: str
    time: TimeChange = field(metadata=INLINE)
    split: OperationSplit | None = field(default=None, metadata=INLINE)  # only for an operation
    means: FunctionMeans | None = field(default=None, metadata=INLINE)  # only for a function
    limits: KernelLimits | None = field(default=None, metadata=INLINE)  # only for a kernel under ncu


@dataclass(frozen=True)
class EfficiencyChange:
    """One POP efficiency in both runs."""

    name: str  # such as load_balance, or gpu_load_balance for the GPUs'
    a: float
    b: float
    change: float
    noise: float
    verdict: ChangeVerdict


@dataclass(frozen=True)
class Scaling:
    """How runs with different numbers of ranks compare. The efficiencies are the larger run's."""

    speed_up: float  # A's time over B's
    rank_ratio: float  # B's ranks over A's
    strong_efficiency: float  # if the problem is the same
    weak_efficiency: float  # if the problem grew with the ranks


@dataclass(frozen=True)
class Prediction:
    """A cause of run A, with its predicted gain beside what run B achieved."""

    ranks: list[int]
    region: str
    predicted_gain_s: float | None
    wait_caused_s: float
    achieved_gain_s: float  # by all changes together
    wait_caused_in_b_s: float | None  # None if B has no verdict, and does not show the cause
    nvtx_range: str | None
    code: Code | None
    step_part: StepPart | None
    remedy: Remedy  # the fix that fits the cause
    rebalanced_gain_s: float | None


@dataclass(frozen=True)
class FindingChanges:
    """The sanitizer's findings, by which of the two runs have them."""

    new: list[SanitizerFinding]
    gone: list[SanitizerFinding]
    remaining: list[SanitizerFinding]


@dataclass(frozen=True, kw_only=True)
class ComparedRuns:
    """What `mpiprof diff` finds. Reports and gates read this; users get it wrapped in a `Comparison`."""

    schema: int = SCHEMA
    a: Side
    b: Side
    verdict: ChangeVerdict
    reason: str | None  # why the verdict is unknown
    doubt: str | None  # a sign that the runs are of different programs
    undecided: bool = False  # the change in length is large, but the noise could be as large
    basis: Basis = Basis.RUN
    elapsed: TimeChange | None
    main_loop: TimeChange | None = None  # only if both loops have as many steps
    per_iteration: IterationChange | None
    scaling: Scaling | None = None
    new_causes: list[Cause] | None = None
    sanitizer: FindingChanges | None
    functions: list[PartChange]
    regions: list[PartChange]
    kernels: list[PartChange]
    operations: list[PartChange]
    efficiency: list[EfficiencyChange]
    predictions: list[Prediction] = field(default_factory=list)
    what_if: WhatIf | None = None  # of run A, if it has a cause
    warnings: list[str]
    step_times: tuple[StepTimes, StepTimes] | None = field(default=None, metadata=NOT_IN_JSON)  # of single runs

    @property
    def judged(self) -> TimeChange | None:
        """The time that the verdict is about."""
        if self.basis is Basis.STEP and self.per_iteration:
            return self.per_iteration.time
        return self.main_loop if self.basis is Basis.MAIN_LOOP else self.elapsed
