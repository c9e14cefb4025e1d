"""What the author of a training script can do about a slow part of its step, or about exposed communication."""

from mpiprof.results.training import Parallelism, StepPart

_FOR_COLLECTIONS = "Call gc.disable() before the loop, and gc.collect() seldom and in the same step on all ranks."
_FOR_LAUNCHES = "Give each kernel more work with a larger batch, or launch fewer with torch.compile."
_FOR_PARTS = {
    StepPart.INPUT: "Load ahead in other processes: give the DataLoader num_workers and pin_memory=True.",
    StepPart.CHECKPOINT: "Save in the background with torch.distributed.checkpoint.async_save, or save less often.",
    StepPart.GARBAGE_COLLECTION: _FOR_COLLECTIONS,
    StepPart.OPTIMIZER: "Make the optimizer with fused=True, which launches far fewer kernels.",
    StepPart.FORWARD: _FOR_LAUNCHES,
    StepPart.BACKWARD: _FOR_LAUNCHES,
    StepPart.OTHER: "Do this work less often, or in another thread or process.",
}
_FOR_SLOW_WORKERS = (
    "The DataLoader's workers do not keep up: raise num_workers and prefetch_factor, or make each sample cheaper."
)
FOR_MOVING_DELAYS = f"A delay that moves from rank to rank is often Python's garbage collector. {_FOR_COLLECTIONS}"
FOR_READ_BACKS = "Each .item() is a round trip to the GPU. Stack the numbers and fetch them at once, or less often."
FOR_MORE_DATA = "Give all ranks batches of the same size, or of the same number of tokens."
FOR_LARGER_STAGE = "In a pipeline, move layers from the late stage to the others."
FOR_SLOW_GPU = "Look at that GPU's clocks and throttling with nvidia-smi -q -d PERFORMANCE, or use another node."

_FOR_PARALLELISM = {
    Parallelism.DATA: "Hide it behind the backward pass: try another bucket_cap_mb, accumulate gradients under "
    "no_sync(), or send half as much with bf16_compress_hook.",
    Parallelism.SHARDED: "Hide it behind the layers: shard each block by itself, and prefetch the next. Or send less, "
    "with bfloat16 parameters or by sharding only within each node.",
    Parallelism.TENSOR: "The layers wait for it. Keep each tensor-parallel group within one node, or make it smaller.",
    Parallelism.PIPELINE: "Use more micro-batches, or a schedule that overlaps the sends, such as interleaved 1F1B.",
}
_FOR_OTHER_COMMUNICATION = "Start it earlier with async_op=True, or give each GPU a larger batch to compute beside it."


def for_part(part: StepPart, waits_for_workers: bool) -> str:
    """Return the advice for a part in which the host keeps its GPU waiting."""
    return _FOR_SLOW_WORKERS if part is StepPart.INPUT and waits_for_workers else _FOR_PARTS[part]


def for_communication(parallelism: Parallelism | None) -> str:
    return _FOR_PARALLELISM[parallelism] if parallelism else _FOR_OTHER_COMMUNICATION
