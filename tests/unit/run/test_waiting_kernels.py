"""The kernels that ncu must leave out, and what is said if it has got stuck in one."""

import re
import shlex

import pytest

from mpiprof.run.waiting_kernels import explain_time_limit

WAITING = [
    "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
    "nvshmemi_proxy_rma_entrypoint_blocking",
    "barrier_on_stream_kernel_threadgroup",
    "sync_on_stream_kernel_threadgroup",
    "rdxn_on_stream_kernel",
    "reducescatter_on_stream_kernel",
    "fcollect_on_stream_kernel",
    "broadcast_on_stream_kernel",
    "alltoall_on_stream_kernel",
]
OWN = ["relax", "barrier_option_kernel", "scale_on_stream_kernel"]


@pytest.mark.parametrize(
    ("options", "measured"),
    [
        ([], OWN),
        (["--kernel=barrier"], ["barrier_option_kernel"]),
        (["--kernel=barrier_on_stream"], ["barrier_on_stream_kernel_threadgroup"]),
    ],
)
def test_ncu_measures_them_only_if_they_are_named(mpiprof, options, measured):
    mpiprof.hide("ncu")
    script = mpiprof("submit", "-n", "2", "--dry-run", "--tool=ncu", *options, "--", "true").stdout
    argument = shlex.split(re.search(r"'?--kernel-id=\S+", script)[0])[0]
    _, _, _, pattern, _ = argument.split(":")
    assert [name for name in WAITING + OWN if re.search(pattern, name)] == measured


DONE = '==PROF== Profiling "relax" - 0: 0%....50%....100% - 9 passes\n'


@pytest.mark.parametrize(
    ("last_line", "said", "raising_may_help"),
    [
        (f'==PROF== Profiling "{WAITING[0]}" - 1: 0%', "On rank 1 it was stuck in NCCL's kernel ncclDev", False),
        ('==PROF== Profiling "rdxn_on_stream_kernel": 0%.', "stuck in NVSHMEM's kernel rdxn_on_stream_kernel", False),
        ('==PROF== Profiling "relax" - 1: 0%....50%', "while it measured relax on rank 1", True),
        (DONE.replace("relax", WAITING[0]), "ncu's time limit stopped the job. To raise", True),
    ],
)
def test_a_time_limit_is_explained(last_line, said, raising_may_help):
    message = explain_time_limit({0: DONE, 1: DONE + last_line})
    assert said in message
    assert ("--ncu-time-limit" in message) == raising_may_help
