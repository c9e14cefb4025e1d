"""Estimate how long a merge takes on some of a Slurm job's cores, and choose the cores if the job is to merge.

The figures are those of docs/large-runs.md. They only decide where a merge runs, and never change its result.
"""

from dataclasses import dataclass

# Processor seconds for a million events.
_IN_TURN_S = 0.2  # blame and the replays, which more cores do not shorten
_IN_THREADS_S = 0.72  # the rest, in one process
_ON_LEADER_S = 0.13  # in a shared merge
_ON_WORKERS_S = 1.38
_EXPORT_S = 0.8
# Processor seconds for each report, however short.
_READ_REPORT_S = 0.006
_EXPORT_REPORT_S = 0.1
_MOST_READING_PROCESSES = 8

_STEP_START_S = 10  # srun, Python on a file system that the node has not cached, and numba on a new kind of processor
_WORKER_START_S = 4
_MOST_TASKS = 64  # the steps that run in turn leave more workers nothing to gain

# The whole allocation is charged while the job merges. So the gain must be clear, and the cost small.
_MOST_SHARE_OF_TIME_OUTSIDE = 0.75
_MOST_SHARE_OF_JOB = 0.1
_ALWAYS_AFFORDABLE_S = 60


@dataclass(frozen=True)
class MergeSize:
    """What there is to merge."""

    reports: int
    events: float
    unexported_share: float = 0  # of the reports


@dataclass(frozen=True)
class MergeLayout:
    """The processes of a merge. Several of them share it over MPI."""

    nodes: int
    tasks_per_node: int
    cpus_per_task: int

    @classmethod
    def one_process(cls, cpus: int) -> "MergeLayout":
        return cls(nodes=1, tasks_per_node=1, cpus_per_task=cpus)

    @property
    def tasks(self) -> int:
        return self.nodes * self.tasks_per_node


def merge_time_s(size: MergeSize, layout: MergeLayout) -> float:
    """Return about how long a merge takes once it has started."""
    millions = size.events / 1e6
    reading_s = _READ_REPORT_S * size.reports
    export_s = size.unexported_share * (_EXPORT_S * millions + _EXPORT_REPORT_S * size.reports)
    cpus = layout.cpus_per_task
    if layout.tasks == 1:
        divided_s = _IN_THREADS_S * millions / cpus + reading_s / min(cpus, _MOST_READING_PROCESSES)
        return _IN_TURN_S * millions + divided_s + export_s / min(cpus, max(size.reports, 1))
    workers = layout.tasks - 1
    divided_s = (_ON_WORKERS_S * millions + reading_s) / workers
    export_s /= min(workers * cpus, max(size.reports, 1))
    return _WORKER_START_S + (_IN_TURN_S + _ON_LEADER_S) * millions + divided_s + export_s


def time_in_job_s(size: MergeSize, layout: MergeLayout) -> float:
    """Return about how much longer a job gets if it merges."""
    return _STEP_START_S + merge_time_s(size, layout)


def layouts_to_try(size: MergeSize, cpus_of_nodes: list[int], may_share: bool) -> list[MergeLayout]:
    """Return the quickest layout, and after a shared one the single process that works without MPI."""
    alone = MergeLayout.one_process(max(cpus_of_nodes))
    nodes = min(len(cpus_of_nodes), _MOST_TASKS)
    tasks_per_node = min(*cpus_of_nodes, _MOST_TASKS // nodes)
    shared = MergeLayout(nodes, tasks_per_node, min(cpus_of_nodes) // tasks_per_node)
    if may_share and merge_time_s(size, shared) < merge_time_s(size, alone):
        return [shared, alone]
    return [alone]


def is_worth_it(in_job_s: float, outside_s: float, job_s: float) -> bool:
    """Return whether a job that has run for `job_s` should go on to merge, given how long that takes in both places."""
    is_affordable = in_job_s <= max(_ALWAYS_AFFORDABLE_S, _MOST_SHARE_OF_JOB * job_s)
    return is_affordable and in_job_s <= _MOST_SHARE_OF_TIME_OUTSIDE * outside_s
