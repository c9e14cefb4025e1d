"""What a centre's cluster has and a laptop lacks: NFS, users' defaults for Slurm, a slow controller and other users."""

import os
import shutil
import signal
import stat
import time

import pytest

from tests.helpers.cluster import like_nfs, wait_until
from tests.helpers.needs import in_soak


def test_a_short_job_on_nfs_that_shows_new_files_late(slurm, build):
    like_nfs(slurm)
    slurm.env["LIKE_NFS_LISTING_S"] = "4"
    (slurm.folder / "finish").touch()
    done = slurm("submit", "--format=json", "-n2", "-N2", "--tool=builtin", "--", build("victim.c"), "none", 0, 0)
    assert done.json()["ranks"]["found"] == [0, 1]


@pytest.mark.parametrize("command", [in_soak("submit"), "run"])
def test_a_failure_reaches_the_other_node_through_nfs(slurm, build, command):
    like_nfs(slurm)
    slurm.put_on_path()
    # Through NFS, the nodes may learn of the end more than the test cluster's WaitTime of 1 s apart.
    launch = "mpiprof submit -n 2 -N 2" if command == "submit" else "srun -n 2 -N 2 --wait=0 --mpi=pmi2 mpiprof run"
    began = time.monotonic()
    slurm.line(f"{launch} --tool none -- {build('victim.c')} abort 1 1", status=7)
    assert time.monotonic() - began < 50  # a look-up of a file that came later would have taken a minute
    assert "Rank 1 ended with exit status 7" in slurm.json("status")["runs"][0]["message"]


def test_a_nodes_ranks_share_their_looks_at_the_run_folder(slurm):
    look_ups = like_nfs(slurm)
    slurm("submit", "-n", 12, "-N", 1, "--tool", "none", "--", "sleep", 4)
    looks = [line for line in look_ups.read_text().splitlines() if " n1 " in line and line.endswith("/logs/board/")]
    seconds = {line.split()[0] for line in looks}
    assert 0 < len(looks) / len(seconds) < 25  # each rank looking for itself would make up to 120 a second


def test_the_users_defaults_for_slurm_do_not_override_the_job(slurm):
    slurm.env |= {"SBATCH_TIMELIMIT": "99", "SBATCH_EXPORT": "NONE", "SBATCH_WAIT": "1", "MINE": "kept"}
    slurm.env |= {"SQUEUE_PARTITION": "other", "SBATCH_PARTITION": "test"}
    slurm.site('partition = "gpu"')
    line = "echo $MINE $(SQUEUE_PARTITION=test squeue -h -j $SLURM_JOB_ID -o %l)"
    printed = slurm("submit", "-n", 1, "--time", 7, "--tool", "none", "--", "bash", "-c", line).stderr
    assert "kept 7:00\n" in printed
    assert "SBATCH_PARTITION=test overrides the site's partition (gpu)" in printed


@pytest.mark.soak
def test_an_arrays_last_task_keeps_its_stop_margin(slurm, nsys):
    slurm.put_on_path()
    slurm.env["SQUEUE_PARTITION"] = "other"
    slurm.site("stop_margin_s = 597")
    slurm.script("task.sh", '[ "$SLURM_ARRAY_TASK_ID" = 0 ] || mpiprof submit -n 1 -- sleep 100')
    slurm.line("sbatch --wait --array=0-1%1 --time=10 task.sh", status=None)
    assert slurm.json("status")["runs"][0]["state"] == "out of time"


@pytest.mark.parametrize("is_queued", [True, False])
def test_sbatch_times_out(slurm, is_queued):
    queue = '"$real" "$@" >/dev/null\n' if is_queued else ""
    complaint = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    slurm.put_in_front("sbatch", f"{queue}echo '{complaint}' >&2; exit 1")
    done = slurm("submit", "-n", 1, "--tool", "none", "--", "echo", "has run", status=0 if is_queued else 2)
    assert ("has run" if is_queued else "may yet run the job") in done.stderr
    assert (slurm.runs[0] / "job.sh").exists()


@pytest.mark.parametrize("submit_program", ["bash", in_soak("sbatch --wait")])
def test_a_moved_script_writes_beside_itself(slurm, submit_program):
    slurm.put_on_path()
    scheduler = "local" if submit_program == "bash" else "slurm"
    slurm.line(f"mpiprof submit -n 1 --tool none --scheduler {scheduler} -- cat <<<'my input'")
    moved = (slurm.folder / "reports").rename(slurm.folder / "moved")
    slurm.line(f"{submit_program} moved/*/job.sh")
    (rerun,) = moved.glob("*-rerun-*")
    assert (rerun / "logs/rank.0.log").read_text() == "my input\n"
    assert not (slurm.folder / "reports").exists()


def test_a_local_job_keeps_to_its_time_limit(mpiprof):
    done = mpiprof("submit", "-n", 1, "--tool", "none", "--time", "1s", "--", "sleep", 100, status=143)
    assert "time limit" in done.stderr


@pytest.mark.parametrize(("site", "umask", "mode"), [("", "022", 0o600), in_soak("share_reports = true", "027", 0o640)])
def test_who_may_read_the_environment_in_a_report(mpiprof, nsys, site, umask, mode):
    mpiprof.put_on_path()
    mpiprof.site(site)
    mpiprof.line(f"umask {umask}; mpiprof run --postpone-export -- true")
    (run,) = mpiprof.runs
    assert stat.S_IMODE((run / "true.0.nsys-rep").stat().st_mode) == mode
    assert run.stat().st_mode & 0o066 == mode & 0o066


def test_a_second_ctrl_c_leaves_the_job_to_end(mpiprof):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job it is inherited as ignored
    stubborn = "trap '' TERM; echo ready; sleep 100"
    submit = mpiprof.start("submit", "-n", 1, "--tool", "none", "--", "bash", "-c", stubborn)
    assert any("ready" in line for line in submit.stderr)
    submit.send_signal(signal.SIGINT)
    wait_until(lambda: list(mpiprof.folder.glob("reports/*/logs/board/stop.cancel")), "the request")
    submit.send_signal(signal.SIGINT)
    mpiprof.finish(submit, 130)
    mpiprof("status", "--wait", status=143)


def test_a_job_whose_folder_is_removed_is_stopped(mpiprof):
    submit = mpiprof.start("submit", "-n", 2, "--tool", "none", "--", "bash", "-c", "echo ready; sleep 100")
    assert any("ready" in line for line in submit.stderr)
    shutil.rmtree(mpiprof.runs[0].rename(mpiprof.folder / "doomed"), ignore_errors=True)
    assert "The run folder was removed" in mpiprof.finish(submit, 4).stderr
    assert mpiprof.processes() == []


def test_a_job_whose_tmpdir_is_removed_ends_with_its_own_status(mpiprof):
    (mpiprof.folder / "tmp").mkdir()
    mpiprof.env["TMPDIR"] = str(mpiprof.folder / "tmp")
    mpiprof("submit", "-n", 1, "--tool", "none", "--", "bash", "-c", 'sleep 1; rm -r "$TMPDIR"; exit 5', status=5)
    assert sum(log.stat().st_size for log in mpiprof.runs[0].glob("logs/*.log")) < 2000
    assert mpiprof.processes() == []


def test_a_failed_import_is_a_failure_of_the_profiler(mpiprof, nsys):
    leave_raw_data = """
        [ "$1" = profile ] || exec "$real" "$@"
        "$real" "$@"
        rm reports/*/true.0.nsys-rep
        echo raw >"$TMPDIR/nsys-report-1a2b.qdstrm"
        printf 'Importer error status: Importation failed.\\nGenerated:\\n    %s\\n' "$TMPDIR/nsys-report-1a2b.qdstrm"
    """
    mpiprof.put_in_front("nsys", leave_raw_data)
    assert (
        "Error: nsys could not import its data of rank 0" in mpiprof("submit", "-n", 1, "--", "true", status=4).stderr
    )
    assert mpiprof.json("status")["runs"][0]["state"] == "profiler failed"
    assert (mpiprof.runs[0] / "true.0.qdstrm").exists()


def test_a_killed_merge_leaves_no_folder(mpiprof, nsys):
    tmpdir = mpiprof.folder / "tmp"
    tmpdir.mkdir()
    mpiprof.shell(nsys, "profile", "--trace=nvtx", "--sample=none", "--output=a.0", "true")
    mpiprof.env["TMPDIR"] = str(tmpdir)
    mpiprof.put_in_front("nsys", '[[ $* == *--help* ]] && exec "$real" "$@"; echo $$ >exporter; exec sleep 20')
    merge = mpiprof.start("merge", "a.0.nsys-rep")
    exporter = mpiprof.folder / "exporter"
    wait_until(lambda: exporter.exists() and exporter.read_text(), "the export")
    assert list(tmpdir.glob("mpiprof-*"))
    merge.kill()
    os.kill(int(exporter.read_text()), signal.SIGKILL)
    mpiprof.finish(merge, status=None)
    wait_until(lambda: not list(tmpdir.glob("mpiprof-*")), "the folder's removal", 10)


def test_a_line_that_is_too_long_for_pmi2_is_named(mpiprof):
    complaint = "slurmstepd-n1: error: mpi/pmi2: invalid client request"
    done = mpiprof("submit", "-n1", "--tool=none", "--", "sh", "-c", f"echo {complaint} >&2; exit 9", status=9)
    assert "pmi2 plug-in could not read a line from MPI_Init" in done.stderr
