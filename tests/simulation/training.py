"""A simulated PyTorch job with a GPU for each rank, as nsys sees it without ranges or samples."""

import dataclasses
import random

import numpy as np

from mpiprof.trace.events import Role
from tests.simulation.machine import NO_ROOT, Machine

MS = 1_000_000
MAIN_THREAD = 100
AUTOGRAD_THREAD = 101
LAYERS = 6
LAYER_KERNELS = ("gemm", "layer_norm", "vectorized_elementwise_kernel")
KERNEL_NS = 400_000
BLOCKS = 512


@dataclasses.dataclass
class Job:
    """A job's shape and faults. Each fault is a function of the rank and the step."""

    ranks: int = 4
    steps: int = 20
    sharded: bool = False  # as under FSDP, each layer gathers its parameters and scatters its gradients
    micro_batches: int = 1
    synchronises: bool = True  # the host waits for the GPU at the end of each step
    has_ranges: bool = False  # as in a trace of torch.profiler
    noise: float = 0.03
    seed: int = 0
    input_ms: object = lambda rank, step: 2
    data: object = lambda rank, step: 1  # the size of the batch, which also sets the kernels' thread blocks
    gpu_slowdown: object = lambda rank, step: 1

    # Each of these is a further part of the program: a generator function of the rank.
    before: object = lambda rank: ()
    after_each_step: object = lambda rank: ()
    after: object = lambda rank: ()

    def run(self):
        """Return the ranks' traces and the seconds that the job took."""
        machine = Machine(self.ranks, nvtx=self.has_ranges)
        length_ns = machine.run(self._program)
        return [self._as_pytorchs(trace) for trace in machine.processes()], length_ns / 1e9

    def _program(self, rank):
        generator = random.Random(self.seed * 1000 + rank.number)

        def varied(nanoseconds):
            return nanoseconds * generator.lognormvariate(0, self.noise)

        def collective(name):
            rank.launch(name, parts=[rank.part(Role.COLLECTIVE, NO_ROOT, name, size=1 << 20)])

        def layer(step, suffix):
            for kernel in LAYER_KERNELS:
                rank.work(varied(20_000))
                factor = self.data(rank.number, step) * self.gpu_slowdown(rank.number, step)
                rank.launch(kernel + suffix, varied(KERNEL_NS * factor))

        def passes(step, reduces):
            with rank.range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                rank.work(varied(self.input_ms(rank.number, step) * MS))
            with rank.range("DistributedDataParallel.forward"):
                for _ in range(LAYERS):
                    if self.sharded:
                        collective("ncclAllGather")
                    layer(step, "")
            with rank.range("backward"):
                for number in range(LAYERS):
                    layer(step, " backward")
                    if self.sharded:
                        collective("ncclReduceScatter")
                    elif reduces and number % 3 == 2:
                        collective("ncclAllReduce")

        rank.work(generator.uniform(2000, 2400) * MS)  # imports
        yield from self.before(rank)
        for step in range(self.steps):
            for micro_batch in range(self.micro_batches):
                passes(step, reduces=micro_batch == self.micro_batches - 1)
            with rank.range("Optimizer.step#AdamW.step"):
                rank.work(varied(200_000))
                rank.launch("multi_tensor_apply_kernel", varied(KERNEL_NS))
            if self.synchronises or step == 0:
                yield from rank.synchronize()
            yield from self.after_each_step(rank)
        yield from rank.synchronize()
        yield from self.after(rank)

    def _as_pytorchs(self, trace):
        """Move the backward pass to its own thread, and give the kernels their grids."""
        events = trace.events
        is_backward = events.names.map(lambda name: name.endswith(("backward", "Reduce", "ReduceScatter")))
        ops = events.gpu_ops
        is_optimizer = events.names.map(lambda name: name == "multi_tensor_apply_kernel")[ops.name]
        steps = np.cumsum(is_optimizer) - is_optimizer
        ops = ops.but(
            thread=np.where(is_backward[ops.name] & (not self.has_ranges), AUTOGRAD_THREAD, MAIN_THREAD),
            size=np.array([int(BLOCKS * self.data(trace.rank, step)) for step in steps.tolist()]),
        )
        on_main = {name: getattr(events, name).but(thread=MAIN_THREAD) for name in ("calls", "cuda_waits", "ranges")}
        return dataclasses.replace(trace, events=dataclasses.replace(events, gpu_ops=ops, **on_main), pid=MAIN_THREAD)
