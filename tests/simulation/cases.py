"""Seeded cases: a program, a machine, and a fault or none."""

import dataclasses
import random
from collections.abc import Callable

from tests.simulation import patterns
from tests.simulation.machine import Machine

REGIONS = ("assemble", "solve", "update")
FAULTS = ("steady", "steady", "steady", "two causes", "slow node", "every fifth", "moving", "serial", "start-up too")


@dataclasses.dataclass(frozen=True)
class Case:
    pattern: Callable = patterns.allreduce
    size: int = 4
    iterations: int = 20
    lengths: tuple = (2e6, 5e6, 3e6)  # of the regions
    fault: str | None = "steady"
    slow: tuple = (1,)
    region: str = "solve"
    excess: float = 5e6
    noise: float = 0  # each iteration of each rank takes up to this much longer
    nvtx: bool = True
    per_host: int = 64
    clocks: tuple | None = None
    seed: int = 0

    @property
    def on_gpu(self):
        return self.pattern in patterns.ON_GPU

    def culprits(self):
        return set(range(self.size)) if self.fault == "moving" else set(self.slow)

    def extra(self, rank, region, iteration):
        if self.fault == "two causes" and rank == (self.slow[0] + 1) % self.size and region != self.region:
            return self.excess / 5
        if self.fault is None or region != self.region:
            return 0
        if self.fault == "moving":
            return self.excess * (rank == random.Random(self.seed + iteration).randrange(self.size))
        if self.fault == "every fifth":
            return 5 * self.excess * (rank in self.slow and iteration % 5 == 4)
        return self.excess * (rank in self.slow)

    def program(self, rank, fixed):
        chance = random.Random(self.seed * 1000 + rank.number)
        with rank.range("setup"):
            late = self.fault == "start-up too" and rank.number == (self.slow[0] + 1) % self.size
            rank.work(1e6 + late * 2 * self.iterations * self.excess)
        yield from rank.collective("MPI_Barrier")
        for iteration in range(self.iterations):
            with rank.range("iteration"):
                for region, length in zip(REGIONS, self.lengths, strict=True):
                    time = length + chance.uniform(0, self.noise) * length / sum(self.lengths)
                    if not (fixed and region == self.region):
                        time += self.extra(rank.number, region, iteration)
                    with rank.range(region):
                        rank.launch(f"{region}_kernel", time) if self.on_gpu else rank.work(time)
                if self.region == "output" and rank.number == 0 and not fixed:
                    if self.on_gpu:
                        yield from rank.synchronize()
                    with rank.range("output"):
                        rank.work(self.excess)
                with rank.range("exchange"):
                    yield from self.pattern(rank)
        if self.on_gpu:
            yield from rank.synchronize()

    def simulate(self, fixed=False):
        """The machine after the run, and the run's length. `fixed` takes the main fault out."""
        machine = Machine(self.size, self.nvtx)
        return machine, machine.run(lambda rank: self.program(rank, fixed))

    def processes(self, numbering=None):
        return self.simulate()[0].processes(self.per_host, self.clocks, numbering)


def random_case(seed, even=False):
    """2 to 64 ranks, skewed clocks, an excess from 10% of an iteration up, and noise up to half the excess."""
    chance = random.Random(seed)
    size = round(2 ** chance.uniform(1, 6))
    lengths = tuple(chance.uniform(0.5e6, 6e6) for _ in REGIONS)
    excess = sum(lengths) * 0.1 * 20 ** chance.random()
    fault, per_host = chance.choice(FAULTS), chance.choice([1, 2, 4, 8, 64])
    slow, region = (chance.randrange(size),), chance.choice(REGIONS)
    if fault == "slow node":
        per_host = max(min(per_host, size // 2), 1)
        slow = tuple(rank for rank in range(size) if rank // per_host == slow[0] // per_host)
    elif fault == "serial":
        slow, region = (0,), "output"
    return Case(
        pattern=chance.choice(patterns.ON_HOST + patterns.ON_GPU),
        size=size,
        iterations=chance.randint(15, 30),
        lengths=lengths,
        fault=None if even else fault,
        slow=slow,
        region="none" if even else region,
        excess=excess,
        noise=excess / 2 * chance.random(),
        nvtx=chance.random() < 0.7,
        per_host=per_host,
        clocks=tuple((chance.randint(-50_000_000, 50_000_000), chance.uniform(-50e-6, 50e-6)) for _ in range(size)),
        seed=seed,
    )


def names_the_fault(case, findings):
    """Whether the top cause is the planted one. Under 5% of waiting, that is the first minor cause."""
    top = next(iter([*findings.causes, *findings.minor_causes]), None)
    if top is None:
        return False
    if case.fault == "moving":
        turns = {random.Random(case.seed + n).randrange(case.size) for n in range(case.iterations)}
        right_ranks = top.pattern == "moving" and set(top.ranks) <= turns
    else:
        right_ranks = set(top.ranks) == case.culprits()
    if case.nvtx:
        return right_ranks and top.region == case.region
    on_gpu = case.on_gpu and case.region != "output"
    return right_ranks and (top.region == f"{case.region}_kernel" if on_gpu else top.region.startswith("code between"))
