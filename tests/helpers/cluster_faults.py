"""Inject one fault into a job on the test cluster, and check that nothing is lost, hangs or is left.

tests/integration/test_cluster_faults.py tries a few cases, and benchmarks/fault_soak.py hundreds.
"""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass

from tests.helpers.answers import operations
from tests.helpers.cluster import build_library, wait_until

# The faults of one rank in programs/victim.c: the job's exit status, if that is certain, and what mpiprof must say.
RANK_FAULTS = {
    "crash": (139, "Rank {victim} was killed by SIGSEGV"),
    "exit": (3, "Rank {victim} ended with exit status 3"),
    "abort": (7, "Rank {victim} ended with exit status 7"),
    "mpi-error": (None, "Rank {victim} (ended with exit status|was killed by SIGABRT)"),
    "out-of-memory": (137, "Rank {victim} was killed because memory ran out"),
}
# Slurm does not say why it has sent a signal for as long as the job is completing.
STOPS = {
    "cancel": "was cancelled",
    "slow-report": "was cancelled",
    "scancel": "was cancelled|got a signal",
    "time-limit": "time limit",
    "requeue": "was requeued|got a signal",
}
DISK_FAULTS = {
    "full": "disk is full",
    "read-only": "read-only",
    "vanished": "removed or moved",
}
FAULTS = (*RANK_FAULTS, *STOPS, *DISK_FAULTS, "tmpdir-removed")
FIRST_CALLS = 5  # of MPI_Bcast, which every rank of victim.c makes before any fault

# Stands in for ncu and the sanitizer, which need a GPU. Like them, it writes its report only after the program's end.
LATE_WRITER = r"""
case $* in *--import*) exec cat "$2" ;; *--help* | *--version*) exit ;; esac
while [[ $1 == --* ]]; do
    [[ $1 == --export=* ]] && report=${1#*=}
    shift
done
[ "$1" = bash ] || exit 0 # mpiprof tries the options on a program that is not there
"$@"
status=$?
sleep $((MPIPROF_RANK == VICTIM ? 1 : 3))
echo whole >"${report%.%q*}.$MPIPROF_RANK.ncu-rep"
exit $status
"""


@dataclass(frozen=True)
class Case:
    """One job, and what goes wrong in it."""

    fault: str
    plugin: str = "pmix"  # with Open MPI, or pmi2 with MPICH
    command: str = "submit"  # or run
    tool: str = "nsys"  # or builtin, or ncu for LATE_WRITER
    ranks: int = 2
    nodes: int = 1
    victim: int = 1
    step: int = 1  # of the program, at about which the fault comes. A step takes a quarter of a second
    slow_s: int = 3  # how long the victim's `nsys stop` takes, in the fault slow-report
    is_cancelled: bool = True  # after a fault of a disk. Otherwise the program comes to its own end


class Trial:
    """Runs one case. `slurm` is the command line on the cluster, and `program` is victim.c for the case's MPI."""

    def __init__(self, slurm, program, case):
        self.slurm = slurm
        self.program = program
        self.case = case
        self.output = slurm.folder / "reports"
        self.tmpdir = slurm.folder / "tmp"
        self.process = None
        self.job = None

    def run(self):
        with contextlib.ExitStack() as self.undo:
            self._set_up()
            self.process = self._start()
            self.undo.callback(self._end_what_is_left)
            wait_until((self.slurm.folder / "ready").exists, "the program", 300)
            (self.folder,) = self.slurm.runs
            self.job = re.search(r"slurm_job=(\d+)", (self.folder / "logs/rank.0.status").read_text())[1]
            time.sleep(self.case.step / 4)
            self._inject()
            status, printed = self._await_end()
            self._check(status, printed)
            assert self.slurm.processes() == []
            assert list(self.tmpdir.glob("mpiprof.*")) == []

    def _set_up(self):
        case, slurm = self.case, self.slurm
        self.output.mkdir()
        self.tmpdir.mkdir()
        slurm.put_on_path()
        slurm.env |= {"TMPDIR": str(self.tmpdir), "OMPI_MCA_mpi_yield_when_idle": "1"}
        slurm.env |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
        # Open MPI takes the lowest free ports, and a survivor that calls its dead peer again would reach another job.
        slurm.env["OMPI_MCA_btl_tcp_port_min_v4"] = str(10_000 + 10 * secrets.randbelow(2000))
        site = ['sbatch_args = ["--requeue"]']
        if case.tool == "ncu":
            late_writer = slurm.script("late-writer", LATE_WRITER.replace("VICTIM", str(case.victim)))
            site.append(f'ncu = "{late_writer}"')
        if case.fault == "slow-report":
            delay = f"[[ $1 == stop && $MPIPROF_RANK == {case.victim} ]] && sleep {case.slow_s}"
            slurm.put_in_front("nsys", f'{delay}; exec "$real" "$@"')
        if case.fault == "time-limit":
            site.append("stop_margin_s = 575")
        if case.fault == "out-of-memory":
            counter = slurm.folder / "oom-kills"
            counter.write_text("oom_kill 0\n")
            slurm.env |= {"LIKE_OOM_FILE": str(counter), "LD_PRELOAD": str(build_library("like_oom.c", slurm.folder))}
        if case.fault == "full":
            self._mount("-t", "tmpfs", "-o", "size=96m", "tmpfs", self.output)
        slurm.site("\n".join(site))

    def _mount(self, *arguments):
        subprocess.run(["mount", *arguments], check=True)
        self.undo.callback(subprocess.run, ["umount", "--lazy", self.output], check=True)

    def _start(self):
        case = self.case
        program = [self.program, case.fault if case.fault in RANK_FAULTS else "none", case.victim, case.step]
        layout = ["-n", case.ranks, "-N", case.nodes, "--time", 10]
        if case.command == "submit":
            signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job it is inherited as ignored
            return self.slurm.start("submit", *layout, "--tool", case.tool, "--", *program)
        prefix = ["mpiprof", "run", "--tool", case.tool, "--"]
        line = ["srun", f"--mpi={case.plugin}", "--kill-on-bad-exit", "--wait=0", *prefix, *program]
        # A try after a requeue ends at once.
        self.slurm.script("batch.sh", f'[ -z "$SLURM_RESTART_COUNT" ] || exit\n{shlex.join(map(str, line))}')
        return self.slurm.start_line(f"sbatch {shlex.join(map(str, layout))} --requeue -o batch.log batch.sh")

    def _inject(self):
        fault = self.case.fault
        if fault in ("cancel", "slow-report"):
            self._cancel()
        elif fault == "scancel":
            self.slurm.shell("scancel", self.job)
        elif fault == "requeue":
            self.slurm.shell("scontrol", "requeuehold", self.job)
        elif fault == "time-limit" and self.case.command == "run":
            # Only the collection ends before the limit. The limit itself would come as scancel does.
            wait_until(lambda: self._all_ranks_have("saved=1"), "the reports", 120)
            self.slurm.shell("scancel", self.job)
        elif fault in DISK_FAULTS or fault == "tmpdir-removed":
            self._break_disk()
            if not self.case.is_cancelled:
                (self.slurm.folder / "finish").touch()
            elif self.case.command == "run" and fault == "vanished":
                self.slurm.shell("scancel", self.job)
            else:
                self._cancel()

    def _cancel(self):
        if self.case.command == "submit":
            self.process.send_signal(signal.SIGINT)
        else:
            self.cancelling = self.slurm.start("cancel")
            self.undo.callback(self.cancelling.kill)

    def _break_disk(self):
        fault = self.case.fault
        if fault == "full":
            subprocess.run(f"cat /dev/zero >{self.output}/filler", shell=True, capture_output=True)
        elif fault == "read-only" and os.geteuid() == 0:
            self._mount("--bind", "-o", "ro", self.output, self.output)
        elif fault == "read-only":
            subprocess.run(["chmod", "-R", "a-w", self.output], check=True)
            self.undo.callback(subprocess.run, ["chmod", "-R", "u+w", self.output])
        else:
            doomed = self.folder if fault == "vanished" else self.tmpdir
            shutil.rmtree(doomed.rename(self.slurm.folder / "doomed"), ignore_errors=True)

    def _all_ranks_have(self, line):
        statuses = [self.folder / f"logs/rank.{rank}.status" for rank in range(self.case.ranks)]
        return all(line in status.read_text() for status in statuses)

    def _await_end(self):
        """Return mpiprof's exit status and its messages, once the job has left the nodes."""

        def has_left():
            return not self.slurm.shell("squeue", "-h", "-t", "running,completing", "-j", self.job).stdout

        deadline = time.monotonic() + 150 + self.case.slow_s
        while not has_left():
            assert time.monotonic() < deadline, "The job hangs."
            time.sleep(1)
        done = self.slurm.finish(self.process, status=None)
        if self.case.command == "submit":
            return done.returncode, done.stderr
        if hasattr(self, "cancelling"):
            self.slurm.finish(self.cancelling, status=None)
        said = (self.slurm.folder / "batch.log").read_text()
        if self.case.fault == "vanished":
            return None, said
        (run,) = self.slurm.json("status")["runs"]
        return run["exit_status"], f"{said}\nError: {run['message']}"

    def _check(self, status, printed):
        case = self.case
        message = " ".join(printed.rpartition("Error:")[2].split())
        survivors = set(range(case.ranks))
        if case.fault in RANK_FAULTS:
            expected_status, words = RANK_FAULTS[case.fault]
            assert re.search(words.format(victim=case.victim), message), printed
            assert status == (expected_status or status) != 0, printed
            if status > 128 and case.tool == "nsys":
                survivors.remove(case.victim)  # what a killed process had not yet handed to nsys is gone with it
        elif case.fault in STOPS:
            words = STOPS["scancel" if (case.fault, case.command) == ("time-limit", "run") else case.fault]
            assert re.search(words, message), printed
            assert status in (130, 143), printed
        elif case.fault in DISK_FAULTS:
            self._check_rescue(status, printed, message)
            return
        elif case.tool == "nsys":
            assert "TMPDIR was emptied" in message, printed
            self._check_calls(sorted(self.folder.glob("logs/rank.*.calls")), survivors)
            return
        if case.tool == "ncu":
            assert {int(path.suffixes[0][1:]) for path in self.folder.glob("*.ncu-rep")} == survivors, printed
        else:
            self._check_calls([self.folder], survivors)

    def _check_rescue(self, status, printed, message):
        """The run folder cannot take nsys's reports, so they must be in TMPDIR, and the user must be told."""
        case = self.case
        rescued = self.tmpdir / f"mpiprof-rescued-{self.folder.name}"
        # scancel kills the user's srun, which is the only way left to tell the user.
        assert str(rescued) in printed or (status is None and case.is_cancelled), printed
        if status is not None:
            assert DISK_FAULTS[case.fault] in message, printed
            assert status != 0, printed
        self._check_calls(sorted(rescued.glob("*.nsys-rep")), set(range(case.ranks)))

    def _check_calls(self, paths, survivors):
        result = self.slurm.json("merge", *paths)
        assert set(result["ranks"]["found"]) >= survivors, result["warnings"]
        assert operations(result)["MPI_Bcast"]["calls"] >= FIRST_CALLS * len(survivors)

    def _end_what_is_left(self):
        if self.job:
            self.slurm.line(f"scancel {self.job}", status=None)
        self.process.kill()
