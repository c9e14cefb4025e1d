"""Results of simulated programs, as `merge` would give them."""

import dataclasses

from mpiprof.analysis.loop.chosen_part import ChosenPart
from mpiprof.analysis.pipeline import analyse
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.result import Result
from mpiprof.results.run import Ranks, RunInfo
from mpiprof.trace.events import Membership
from mpiprof.trace.joining import merge_rank_traces
from tests.simulation import patterns
from tests.simulation.machine import Machine


def result_of(processes, expected=None, region=None):
    found = [process.rank for process in processes]
    expected = expected or len(found)
    missing = sorted(set(range(expected)) - set(found))
    timeline = analyse(merge_rank_traces(processes, expected), ChosenPart(region))
    merged = MergedRun(
        run=RunInfo(name="simulated", folder="simulated", region=region, other_runs=[]),
        ranks=Ranks(expected=expected, found=found, missing=missing, unreadable=[]),
        timeline=timeline,
        warnings=timeline.warnings,
    )
    return Result(merged)


def run_program(size, program, **options):
    machine = Machine(size)
    machine.run(program)
    return result_of(machine.processes(), **options)


def named(name):
    """Rank 1 of 4 is late in a range of this name, on a host of this name."""

    def program(rank):
        for _ in range(10):
            with rank.range(name):
                rank.work(5e6 if rank.number == 1 else 1e6)
            yield from patterns.ring(rank)

    machine = Machine(4)
    machine.run(program)
    return result_of([dataclasses.replace(process, host=name) for process in machine.processes()])


def with_communicators(process, count):
    """Return a process that is also a member of so many unused communicators of all ranks."""
    unused = (Membership(key, process.rank, process.world_size) for key in range(count))
    return dataclasses.replace(process, comms=(*process.comms, *unused))
