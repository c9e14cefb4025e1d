"""What nsys is asked to collect, and what happens when nsys itself fails."""

import sys
from pathlib import Path

import pytest

from tests.helpers.answers import operations, top_cause
from tests.helpers.needs import in_soak, need_programs, older_nsys

JACOBI = ("jacobi", "-n", "2", "--", "--slow-rank", "1", "--delay-ms", "20", "--device", "cpu")
pytestmark = pytest.mark.usefixtures("nsys")


def profiler_of(mpiprof, *options):
    """Return the words of a dry run's script, from the function that starts nsys onwards."""
    return mpiprof("submit", "jacobi", "--dry-run", *options).stdout.split("profiler() {")[1].split()


def test_flags_override_the_job_and_the_job_the_site(mpiprof):
    mpiprof.site('scheduler = "local"\n[profile]\nsample = true\nstats = true\ndelay = 9\nnsys_args = "--backtrace=fp"')
    (mpiprof.folder / "jobs").mkdir()
    (mpiprof.folder / "jobs/jacobi.toml").write_text('command = "true"\nranks = 2\n[profile]\ndelay = 3\nduration = 4')
    flags = ["--no-stats", "--duration=5", "--trace=default,cuBLAS", "--memory-usage", "--page-faults"]
    words = profiler_of(mpiprof, *flags, "--graph-trace=graph", "--nsys-arg=--cpuctxsw=none")
    assert set(words) >= {
        "--trace=cuda,nvtx,mpi,osrt,cublas",
        "--sample=process-tree",
        "--delay=3",
        "--duration=5",
        "--backtrace=fp",
        "--cuda-memory-usage=true",
        "--cuda-um-gpu-page-faults=true",
        "--cuda-graph-trace=graph",
        "--cpuctxsw=none",
    }
    assert "--stats=true" not in words
    assert "--cpuctxsw=process-tree" not in words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--trace cuda,nvtxx", "Illegal --trace argument 'nvtxx'"),
        ("--nsys-arg=--bogus=1", "unrecognised option '--bogus=1'"),
        ("--nsys-arg=--output=all", "mpiprof sets it"),
        ("--capture cudaProfilerApi --trace mpi", "needs 'cuda'"),
    ],
)
def test_what_nsys_would_reject_is_refused_before_queueing(mpiprof, options, message):
    assert message in mpiprof.error("submit", "jacobi", *options.split())
    assert not (mpiprof.folder / "reports").exists()


def test_the_installed_nsys_is_asked_for_its_spelling(mpiprof):
    oldest = older_nsys(-1)
    assert "--gpu-metrics-devices=all" in profiler_of(mpiprof, "--gpu-metrics")
    mpiprof.site(f'scheduler = "local"\nnsys = "{oldest}"')
    assert "--gpu-metrics-device=all" in profiler_of(mpiprof, "--gpu-metrics")


def test_capture_by_nvtx_range_with_statistics(mpiprof):
    done = mpiprof("submit", "--format=json", "--capture", "solve", "--stats", *JACOBI, "-niter", "20")
    assert top_cause(done.json())["ranks"] == [1]
    assert "20 iterations" in done.stderr
    assert operations(done.json())["MPI_Sendrecv"]["calls"] == 2 * 2 * 20  # not those of the warm-up
    assert "compute" in (mpiprof.runs[0] / "jacobi.1.stats.txt").read_text()


def test_a_capture_range_that_never_begins_is_explained(mpiprof):
    done = mpiprof("submit", "-n", "1", "--capture", "slove", "--", "true", status=4)
    assert "ended before an NVTX range 'slove' began" in done.stderr


def test_the_program_runs_on_after_delay_and_duration(mpiprof, build):
    options = ("--format=json", "-n", "2", "--delay", "2", "--duration", "1")
    done = mpiprof("submit", *options, "--", build("patterns.c"), "allreduce", 1, 20, 220)
    assert "world of 2" in done.stderr
    assert top_cause(done.json())["ranks"] == [1]
    assert 0 < operations(done.json())["MPI_Allreduce"]["calls"] < 220


def test_nsys_stops_on_all_ranks_before_one_ranks_tmpdir_is_full(mpiprof, build):
    # This df shows rank 1 a disk that is nearly full from its third look on.
    df = mpiprof.folder / "bin/df"
    df.parent.mkdir()
    df.write_text(
        """#!/bin/bash
[ "$1" = -Pk ] || exec /bin/df "$@"
echo >>looks.$MPIPROF_RANK
[[ $MPIPROF_RANK == 1 && $(wc -l <looks.1) -ge 3 ]] && free=100000 || free=9000000
printf 'heading\\ndisk 0 0 %s\\n' $free
"""
    )
    df.chmod(0o755)
    mpiprof.env["PATH"] = f"{df.parent}:{mpiprof.env['PATH']}"
    done = mpiprof("submit", "--format=json", "-n", "2", "--", build("patterns.c"), "allreduce", 1, 20, 300)
    assert "world of 2" in done.stderr
    assert "TMPDIR was about to be full" in done.stderr
    assert done.json()["ranks"]["found"] == [0, 1]
    assert top_cause(done.json())["ranks"] == [1]
    assert 0 < operations(done.json())["MPI_Allreduce"]["calls"] < 2 * 300


def test_ranks_that_are_not_profiled_are_not_lost(mpiprof, build):
    result = mpiprof.json("submit", "-n", "4", "--profile-ranks", "0,2", "--", build("patterns.c"), "groups", 2, 25)
    assert result["ranks"] == {"expected": 4, "found": [0, 2], "missing": [], "not_profiled": [1, 3], "unreadable": []}
    assert top_cause(result)["ranks"] == [2]
    assert not any("partial" in warning for warning in result["warnings"])


def test_the_programs_input_umask_and_tmpdir_are_its_own(mpiprof):
    (mpiprof.folder / "input").write_text("a deck\n")
    mpiprof.env["TMPDIR"] = "/no/such/folder"
    line = "import os; from mpi4py import MPI; print(input(), oct(os.umask(0)), os.environ['TMPDIR'])"
    mpiprof.site('scheduler = "local"\nsetup = "umask 027"')
    printed = mpiprof("submit", "-n", "1", "--stdin", "input", "--", sys.executable, "-c", line).stderr
    assert "a deck 0o27 /no/such/folder" in printed
    assert "TMPDIR is missing, read-only or full" in printed


def with_faulty_nsys(mpiprof, nsys, fault):
    """Give the site an nsys that runs these lines of bash before `nsys profile` on a rank. $real is the real nsys."""
    path = mpiprof.folder / "faulty-nsys"
    on_a_rank = f'if [ "$1" = profile ] && [ -n "$MPIPROF_RANK" ]; then\n{fault}\nfi'
    path.write_text(f'#!/bin/bash\nreal={nsys}\n{on_a_rank}\nexec $real "$@"')
    path.chmod(0o755)
    scheduler = "slurm" if "SLURM_CONF" in mpiprof.env else "local"
    mpiprof.site(f'nsys = "{path}"\nscheduler = "{scheduler}"')


def test_gpu_metrics_go_to_one_rank_on_each_node(slurm, nsys):
    fault = "[[ $* == *gpu-metrics* ]] && echo $SLURMD_NODENAME >>collectors\n"
    with_faulty_nsys(slurm, nsys, fault + 'until [ "$1" = bash ]; do shift; done; exec "$@"')
    slurm("submit", "-n", "4", "-N", "2", "--gpu-metrics", "--", "true", status=4)
    assert sorted((slurm.folder / "collectors").read_text().split()) == ["n1", "n2"]


@pytest.mark.parametrize("visible_gpus", ["", "0"])
def test_cuda_is_traced_only_where_there_may_be_a_gpu(mpiprof, nsys, visible_gpus):
    mpiprof.trace_cuda()
    mpiprof.env["CUDA_VISIBLE_DEVICES"] = visible_gpus
    with_faulty_nsys(mpiprof, nsys, 'echo "$2" >traced; until [ "$1" = bash ]; do shift; done; exec "$@"')
    mpiprof("submit", "-n", "1", "--", "true", status=4)
    vendors = [path.read_text().strip() for path in Path("/sys/bus/pci/devices").glob("*/vendor")]
    has_gpu = visible_gpus or Path("/dev/nvidiactl").exists() or "0x10de" in vendors
    assert (mpiprof.folder / "traced").read_text() == f"--trace={'cuda,' if has_gpu else ''}nvtx,mpi,osrt\n"


def test_a_profiler_that_does_not_start_ends_the_job(mpiprof, nsys, build):
    with_faulty_nsys(mpiprof, nsys, '[ "$MPIPROF_RANK" = 1 ] && echo "no licence" && exit 1')
    done = mpiprof("submit", "-n", "2", "--", build("faults.c"), "none", status=4)
    assert "nsys failed on rank 1" in done.stderr
    assert "no licence" in done.stderr
    assert mpiprof.processes() == []


@pytest.mark.parametrize("command", [("submit", "--dry-run", "--trace=nvtx", "-n", "1", "--", "true"), ("doctor",)])
def test_a_trial_of_nsys_leaves_no_agent(mpiprof, nsys, command):
    leave_daemon = "[[ $* == */trial* ]] && touch tried && (setsid sleep 60 &>/dev/null &)"
    mpiprof.put_in_front("nsys", f'{leave_daemon}\nexec "$real" "$@"')
    mpiprof(*command, status=None)
    assert (mpiprof.folder / "tried").exists()
    assert mpiprof.processes() == []


@pytest.mark.parametrize("deaths", [1, in_soak(2)])
def test_nsys_is_started_once_more_if_its_agent_dies_before_the_program(mpiprof, nsys, build, deaths):
    # Read by the shell that is about to start the program. It then lingers, as if it had been too slow.
    (mpiprof.folder / "kill-agent").write_text("""
        [[ $0 == *rank.sh ]] || return
        for pid in $(grep -lzxsF "MPIPROF_PROFILER=$MPIPROF_PROFILER" /proc/[0-9]*/environ | cut -d/ -f3); do
            grep -qs start-agent /proc/$pid/cmdline && kill -KILL $pid
        done
        sleep 30""")
    fault = f'[ "$MPIPROF_RANK" = 1 ] && echo >>tries && (($(wc -l <tries) <= {deaths})) && export BASH_ENV=kill-agent'
    with_faulty_nsys(mpiprof, nsys, fault)
    program = ("sh", "-c", f"echo $MPIPROF_RANK >>started; exec {build('faults.c')} none")
    done = mpiprof("submit", "--format=json", "-n", "2", "--", *program, status=0 if deaths == 1 else 4)
    started = sorted((mpiprof.folder / "started").read_text().split())
    if deaths == 1:
        assert done.json()["ranks"]["found"] == [0, 1]
        assert started == ["0", "1"]
    else:
        assert "nsys failed on rank 1" in done.stderr
        assert started == ["0"]
    assert (mpiprof.folder / "tries").read_text() == "\n\n"
    assert mpiprof.processes() == []


def test_a_profiler_that_crashes_is_not_the_programs_failure(mpiprof, nsys, build):
    fault = '[ "$MPIPROF_RANK" = 1 ] && { $real "$@"; truncate -s 100 reports/*/faults.1.nsys-rep; kill -SEGV $$; }'
    with_faulty_nsys(mpiprof, nsys, fault)
    done = mpiprof("submit", "--format=json", "-n", "2", "--", build("faults.c"), "none", status=4)
    assert "The program succeeded, but nsys failed on rank 1" in done.stderr
    assert (done.json()["ranks"]["found"], done.json()["ranks"]["missing"]) == ([0, 1], [])
    assert any(warning.startswith("Rank 1: nsys left no usable report") for warning in done.json()["warnings"])


def test_raw_data_is_kept_where_the_importer_lacks_a_library(mpiprof, build):
    (mpiprof.folder / "libdw.so.1").touch()
    mpiprof.env["LD_LIBRARY_PATH"] = str(mpiprof.folder)
    assert "libdw.so.1" in mpiprof("submit", "-n", "1", "--", build("faults.c"), "none", status=4).stderr
    del mpiprof.env["LD_LIBRARY_PATH"]
    assert mpiprof.json("merge")["ranks"]["found"] == [0]


def test_a_report_left_on_the_node_is_brought_to_the_run_folder(mpiprof, nsys, build):
    # nsys does that where it cannot write to its output.
    fault = '[ "$MPIPROF_RANK" = 1 ] && set -- "${@/#--output=*/--output=/no/such/folder/x}"'
    with_faulty_nsys(mpiprof, nsys, fault)
    assert mpiprof.json("submit", "-n", "2", "--", build("faults.c"), "none")["ranks"]["found"] == [0, 1]


def test_nsys_gets_the_library_for_its_stop_and_the_program_does_not(mpiprof):
    need_programs("gcc")
    # The program's parent is mpiprof's shell, which has the environment that nsys gave it.
    show = r'echo "program: $LD_PRELOAD"; tr "\0" "\n" </proc/$PPID/environ | sed -n "s/^LD_PRELOAD=/nsys: /p"'
    mpiprof("submit", "-n", "1", "--sample", "--", "bash", "-c", show, status=None)
    log = (mpiprof.runs[0] / "logs/rank.0.log").read_text()
    preloaded = dict(line.split(": ", 1) for line in log.splitlines())
    assert "nsys_stop.so" in preloaded["nsys"]
    assert "nsys_stop.so" not in preloaded["program"]
    assert "endings.so" in preloaded["program"]
    assert preloaded["program"].split(":")[0].endswith("/nsys_untraced.so")


@pytest.mark.soak
def test_threads_that_start_under_osrt_tracing_do_not_deadlock_with_ucx(mpiprof, build):
    for _ in range(5):  # without mpiprof's library, more than one run in three hangs
        mpiprof("submit", "-n", "1", "--timeout", "90", "--", build("thread_starts.c"))


def test_the_ranges_of_jax_are_left_out_unless_domains_are_chosen(mpiprof):
    assert "--nvtx-domain-exclude=TSL" in profiler_of(mpiprof, "--trace=cuda,nvtx")
    assert "--nvtx-domain-exclude=TSL" not in profiler_of(
        mpiprof, "--trace=cuda,nvtx", "--nsys-arg=--nvtx-domain-include=NCCL"
    )
