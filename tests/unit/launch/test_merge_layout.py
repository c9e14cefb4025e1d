"""Where a merge is expected to be quickest."""

import pytest

from mpiprof.launch.merge_layout import (
    MergeLayout,
    MergeSize,
    is_worth_it,
    layouts_to_try,
    merge_time_s,
    time_in_job_s,
)
from mpiprof.launch.slurm_facts import cpus_of_nodes

HOUR_S = 3600


@pytest.mark.parametrize(("text", "cpus"), [("72(x2),36", [72, 72, 36]), ("4", [4]), ("", [])])
def test_slurms_list_of_cpus(text, cpus):
    assert cpus_of_nodes(text) == cpus


@pytest.mark.parametrize("cpus", [[2, 2], [128] * 5, [72, 72, 36], [64] * 4096, [1] * 100])
def test_every_layout_fits_the_allocation(cpus):
    layouts = layouts_to_try(MergeSize(100_000, 1e6, unexported_share=1), cpus, may_share=True)
    assert [layout.tasks > 1 for layout in layouts] == [True, False]
    for layout in layouts:
        fitting_nodes = [count for count in cpus if count >= layout.tasks_per_node * layout.cpus_per_task]
        assert layout.nodes <= len(fitting_nodes)
        assert layout.tasks <= 64


def test_one_core_has_nobody_to_share_with():
    assert layouts_to_try(MergeSize(10, 1e9), [1], may_share=True) == [MergeLayout.one_process(1)]


@pytest.mark.parametrize(
    ("size", "login_cores", "job_s", "tasks"),
    [
        (MergeSize(8, 5e6), 1, HOUR_S, None),  # done before a step has started
        (MergeSize(1024, 50e6), 8, HOUR_S, None),  # most of the time is in steps that run in turn
        (MergeSize(1024, 50e6), 1, HOUR_S, 1),
        (MergeSize(16_384, 50e6, unexported_share=1), 8, HOUR_S, 64),
        (MergeSize(16_384, 1e9), 2, 2 * HOUR_S, 1),
        (MergeSize(16_384, 1e9), 2, 600, None),  # it would add half to what the job costs
    ],
)
def test_whether_and_how_a_job_of_16_nodes_merges(size, login_cores, job_s, tasks):
    quickest = layouts_to_try(size, [64] * 16, may_share=True)[0]
    outside_s = merge_time_s(size, MergeLayout.one_process(login_cores))
    merges = is_worth_it(time_in_job_s(size, quickest), outside_s, job_s)
    assert (quickest.tasks if merges else None) == tasks
