"""The names by which PyTorch's ranges, kernels and Python modules give away a part of a training step."""

import re

from mpiprof.results.training import StepPart
from mpiprof.trace.call_paths import Frame

_PROFILER_STEP = "ProfilerStep"
_OPTIMIZER_STEP = re.compile(r"Optimizer\.step#")
_TENSOR_KERNEL = re.compile(r"\b(vectorized|unrolled)_elementwise_kernel|\bmulti_tensor_apply_kernel")
# The optimizers of PyTorch, Apex and DeepSpeed update all parameters with this kernel.
_OPTIMIZER_KERNEL = "multi_tensor_apply_kernel"

_TRAINER_MODULE = re.compile(
    r"(transformers|trl|sentence_transformers|lightning|pytorch_lightning|composer|nemo|torchtitan)\b.*trainer"
    r"|megatron\.training|ignite\.engine|fastai\.learner|mmengine\.runner"
)

_PARTS_OF_RANGES = {
    StepPart.INPUT: re.compile(r"enumerate\(DataLoader\)|(data([ _]?load(er|ing)?)?|load[ _]?(data|batch))$", re.I),
    StepPart.FORWARD: re.compile(r"(\w+\.)?forward( #)?$|PP:#F#|FSDP::\w+_forward\b", re.I),
    StepPart.BACKWARD: re.compile(r"(\w+\.)?backward( #)?$|PP:#[BIW]#|FSDP::\w*backward", re.I),
    StepPart.OPTIMIZER: re.compile(r"Optimizer\.|optimi[sz]er([ _.]step)?$", re.I),
    StepPart.CHECKPOINT: re.compile(r"(save[ _])?checkpoint$", re.I),
    StepPart.GARBAGE_COLLECTION: re.compile(r"Python GC$|garbage collection$", re.I),
}

# Each is matched against "module:function".
_PARTS_OF_FRAMES = {
    StepPart.INPUT: re.compile(r"(torch\.utils\.data|torchdata|webdataset|nvidia\.dali|accelerate\.data_loader)\b"),
    StepPart.FORWARD: re.compile(r"torch\.nn\.modules\.module:(_wrapped)?_call_impl"),
    StepPart.BACKWARD: re.compile(r"torch\.autograd(\.graph)?:(backward|grad|_engine_run_backward)$"),
    StepPart.OPTIMIZER: re.compile(r"(torch\.optim|torch\.nn\.utils\.clip_grad|torch\.amp\.grad_scaler)\b"),
    StepPart.CHECKPOINT: re.compile(
        r"torch\.serialization:save|torch\.distributed\.checkpoint\b|safetensors.*:save|.*:_?save_checkpoint$"
    ),
    StepPart.GARBAGE_COLLECTION: re.compile(r"gc:garbage collection"),
}
# A helper that runs whole steps, such as a pipeline's schedule or an optimizer with a closure, is on the stack above
# the passes. So only these parts own all that they call, as a data set may call a model.
PARTS_THAT_OWN_THEIR_CALLEES = (StepPart.INPUT, StepPart.CHECKPOINT, StepPart.BACKWARD)


def trainer_package(frame: Frame) -> str | None:
    """Return the package of a frame, if the frame is in a library's module that runs whole training loops."""
    module = frame.module or ""
    return module.partition(".")[0] if _TRAINER_MODULE.match(module) else None


def is_pytorchs(name: str) -> bool:
    """Whether a range or a kernel of this name shows that the program uses PyTorch."""
    return is_profiler_step(name) or is_optimizer_step(name) or is_tensor_kernel(name)


def is_profiler_step(range_name: str) -> bool:
    return range_name == _PROFILER_STEP


def is_optimizer_step(range_name: str) -> bool:
    return _OPTIMIZER_STEP.match(range_name) is not None


def shows_loader_workers(name: str) -> bool:
    """Whether a range or a function of this name occurs only where a DataLoader has worker processes."""
    return "_MultiProcessingDataLoaderIter" in name or name == "_try_get_data"


def is_tensor_kernel(kernel_name: str) -> bool:
    """Whether a kernel is one of those that every PyTorch program launches."""
    return _TENSOR_KERNEL.search(kernel_name) is not None


def is_optimizer_kernel(kernel_name: str) -> bool:
    return _OPTIMIZER_KERNEL in kernel_name


def part_of_range(range_name: str) -> StepPart | None:
    """Return the part that a range marks: one of PyTorch's own, or one that its author named in the usual words."""
    return next((part for part, pattern in _PARTS_OF_RANGES.items() if pattern.match(range_name)), None)


def part_of_frame(frame: Frame) -> StepPart | None:
    """Return the part that a call path enters with this Python frame."""
    place = f"{frame.module}:{frame.function}"
    return next((part for part, pattern in _PARTS_OF_FRAMES.items() if pattern.match(place)), None)
