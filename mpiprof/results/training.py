"""What a timeline says about the steps of a training job."""

from dataclasses import dataclass

from mpiprof.results.code import Code
from mpiprof.results.verdicts import PublicWord


class StepPart(PublicWord):
    """What a rank of a training job is busy with."""

    INPUT = "input"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    CHECKPOINT = "checkpoint"
    GARBAGE_COLLECTION = "garbage collection"
    OTHER = "other"


# Each follows "in".
PLACES = {
    StepPart.INPUT: "the data loader",
    StepPart.FORWARD: "the forward pass",
    StepPart.BACKWARD: "the backward pass",
    StepPart.OPTIMIZER: "the optimizer",
    StepPart.CHECKPOINT: "saving a checkpoint",
    StepPart.GARBAGE_COLLECTION: "Python's garbage collector",
}


class Parallelism(PublicWord):
    """How a training job shares its work, as far as its communication shows."""

    DATA = "data"  # gradients are all-reduced, as by DDP
    SHARDED = "sharded"  # parameters are gathered and gradients scattered, as by FSDP
    TENSOR = "tensor"  # layers wait for collectives among some of the ranks
    PIPELINE = "pipeline"  # stages send to each other


@dataclass(frozen=True)
class RankStep:
    """One rank's mean step. The times add up to the step. A part holds its kernels, and the time that they wait for."""

    rank: int
    input_s: float
    forward_s: float
    backward_s: float
    optimizer_s: float
    other_s: float
    # These two are the exposed communication: no kernel of the rank runs beside them.
    wait_s: float
    transfer_s: float


@dataclass(frozen=True)
class ReadBacks:
    """How often the hosts stop to fetch a small result from their GPUs."""

    ranks: list[int]  # those that do so most
    per_step: float  # on each of those, in a usual step
    code: Code | None  # the line that waits longest for them


@dataclass(frozen=True)
class Training:
    """The main loop of a training job."""

    step_s: float  # the mean
    median_step_s: float
    per_rank: list[RankStep]
    waits_in: str | None  # the operation with the most exposed waiting
    parallelism: Parallelism | None  # of the operation with the most exposed transfer
    read_backs: ReadBacks | None
