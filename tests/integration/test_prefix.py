"""`mpiprof run` in front of the program, in a launch line of the user's own."""

import json
import os
import re
import shlex
import signal
import sys

import pytest

from tests.helpers.answers import operations, top_cause
from tests.helpers.cluster import wait_until
from tests.helpers.debugging import Terminal, line_of
from tests.helpers.needs import OPEN_MPI, in_soak, need_programs
from tests.helpers.paths import PROGRAMS, ROOT

OPEN_MPI_RUN = f"{OPEN_MPI}/bin/mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm"


@pytest.fixture(autouse=True)
def leaves_nothing_running(mpiprof):
    mpiprof.put_on_path()
    yield
    if left := mpiprof.processes():
        mpiprof("cancel", "--all", status=None)
    assert left == []


def only_run(mpiprof):
    (run,) = mpiprof.json("status")["runs"]
    return run


def wait_for_file(path, text):
    wait_until(lambda: path.exists() and text in path.read_text(), f"'{text}' in {path.name}")


# Prints all that a program can notice of how it was started, and copies its input.
OBSERVER = r"""
cat
echo "to standard error" >&2
printf '[%s]\n' "$@"
umask
readlink /proc/$$/fd/[012] | sed 's/[0-9]//g'
ls /proc/self/fd
# The shell reads its own status, since it blocks some signals while it starts a command that could read it.
mapfile -t own_status </proc/$$/status
printf '%s\n' "${own_status[@]}" | grep -E '^(Cpus_allowed_list|SigBlk|SigIgn)'
env | grep -vE '^(MPIPROF_|TORCH_(FR|NCCL)_|PYTHONPATH=|LD_PRELOAD=|ASAN_OPTIONS=|SHLVL=|_=)' | sort
exit 5
"""


@pytest.mark.parametrize("tool", ["none", "builtin"])
def test_the_program_notices_nothing(mpiprof, tool):
    mpiprof.script("observer", OBSERVER)
    (mpiprof.folder / "input").write_bytes(b"binary \0 \xff input without an end of line")
    # The scripts of mpiprof use these names too, and Python would add LC_CTYPE.
    scripts = "".join(path.read_text() for path in (ROOT / "mpiprof/launch/support").glob("*.sh"))
    names = set(re.findall(r"\$\{?([a-z]\w*)", scripts)) - {"users_variables", "rank_variables", "program_words"}
    mpiprof.env |= {name: f"my $({name})" for name in names} | {"LANG": "C"}
    mpiprof.env.pop("LC_CTYPE", None)
    mpiprof.env.pop("LC_ALL", None)
    cpu = min(os.sched_getaffinity(0))

    def observe(prefix):
        arguments = "'' 'a b' : -n 1 '%q{X}' '$HOME' -- é"
        done = mpiprof.line(f"umask 027; taskset -c {cpu} {prefix} ./observer {arguments} <input >output", status=5)
        return (mpiprof.folder / "output").read_bytes(), done.stderr.splitlines()

    plain_output, plain_errors = observe("")
    output, (first_line, *errors) = observe(f"mpiprof run --tool {tool} --")
    assert output == plain_output
    assert errors == plain_errors
    assert f"reports/{mpiprof.runs[0].name}" in first_line
    assert only_run(mpiprof)["exit_status"] == 5


def test_input_from_a_terminal(mpiprof):
    terminal = Terminal(mpiprof, "run", "--tool", "none", "--", "bash", "-c", 'read -r word && echo "got $word"')
    assert "got this" in terminal.enter("this", None)
    os.close(terminal.end)
    assert terminal.process.wait(timeout=60) == 0


def test_nsys_behind_a_wrapper_with_redirections(mpiprof, build, nsys):
    mpiprof.script("bind.sh", 'if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then cat; fi; exec "$@"')
    (mpiprof.folder / "input").write_text("for rank 0\n")
    program = f"./bind.sh {build('patterns.c', open_mpi=True)} allreduce 1 20 20"
    done = mpiprof.line(f"{OPEN_MPI_RUN} -n 2 mpiprof run -- {program} <input >output")
    assert done.stderr == f"mpiprof: this run goes to reports/{mpiprof.runs[0].name}, with the tool nsys.\n"
    assert (mpiprof.folder / "output").read_text().startswith("for rank 0\nworld of 2")
    assert os.listdir(mpiprof.folder / "reports") == [mpiprof.runs[0].name]
    assert top_cause(mpiprof.json("merge"))["ranks"] == [1]
    assert only_run(mpiprof)["state"] == "completed"


def test_each_launch_and_each_turn_of_a_rank_gets_a_folder(mpiprof):
    twice = mpiprof.script("twice", "mpiprof run --tool none -- true; mpiprof run --tool none -- false; true")
    mpiprof.line(f"mpirun -n 3 {twice} & mpirun -n 3 {twice}; wait")
    wait_until(lambda: not mpiprof.processes(), "the last run's end")
    assert sorted(run["state"] for run in mpiprof.json("status")["runs"]) == 2 * ["completed"] + 2 * ["failed"]
    assert [len(list(run.glob("logs/rank.*.status"))) for run in mpiprof.runs] == [3, 3, 3, 3]


@pytest.mark.parametrize(
    "variables",
    [
        "TORCHELASTIC_RUN_ID=none MASTER_ADDR=n1 MASTER_PORT=29500 WORLD_SIZE=2 RANK",
        "PALS_APID=6d2b PALS_RANKID",
        "FLUX_JOB_ID=f2Tq FLUX_JOB_SIZE=2 PMI_SIZE=2 PMI_RANK=9 FLUX_TASK_RANK",
    ],
)
def test_launchers_that_are_imitated_by_their_variables(mpiprof, variables):
    """The second launch has the identity of the first, as torchrun's has."""
    meet = mpiprof.script("meet", 'touch "$1.$MPIPROF_RANK"; until [[ -e $1.0 && -e $1.1 ]]; do sleep 0.05; done')
    for launch in ("a", "b"):
        ranks = [f"{variables}={rank} mpiprof run --tool none -- {meet} {launch} &" for rank in range(2)]
        mpiprof.line(f"{' '.join(ranks)} wait")
    assert [(run["ranks"], run["state"]) for run in mpiprof.json("status")["runs"]] == 2 * [(2, "completed")]


def test_an_unknown_launcher_is_told_the_step_and_the_size(mpiprof):
    mpiprof.site('rank_variable = "MY_RANK"')
    rank = "MY_RANK={} mpiprof run --tool none --step-id $$ --ranks 2 -- printenv MPIPROF_RANK &"
    assert sorted(mpiprof.line(f"{rank.format(0)} {rank.format(1)} wait").stdout.split()) == ["0", "1"]
    assert (only_run(mpiprof)["ranks"], only_run(mpiprof)["state"]) == (2, "completed")


def test_a_step_that_is_killed_has_ended_although_its_job_runs_on(slurm):
    """Nothing in the run folder shows the end, so only squeue can."""
    slurm.script("batch.sh", "srun mpiprof run --tool none -- sleep 100; sleep 100")
    job = slurm.line("sbatch --parsable -n 1 batch.sh").stdout.strip()
    wait_until(lambda: list(slurm.folder.glob("reports/*/logs/board/program.began")), "the program")
    assert only_run(slurm)["state"] == "running"
    slurm.shell("scancel", "--signal=KILL", f"{job}.0")
    wait_until(lambda: only_run(slurm)["state"] == "failed", "the step's end")
    assert "The launcher killed rank 0" in only_run(slurm)["message"]
    slurm.shell("scancel", job)


@pytest.mark.soak
def test_hydra_outside_a_container_that_hides_its_processes(mpiprof):
    container = "unshare --user --map-root-user --pid --fork --mount-proc"
    mpiprof.line(f"mpirun -n 2 {container} mpiprof run --tool none -- true")
    assert (only_run(mpiprof)["ranks"], only_run(mpiprof)["state"]) == (2, "completed")


def test_a_rank_that_fails_does_not_end_the_others(mpiprof):
    mpiprof.script("task", '[ "$RANK" = 0 ] && exit 3; sleep 2; echo finished')
    rank = "TORCHELASTIC_RUN_ID=a WORLD_SIZE=2 RANK={} mpiprof run --tool none -- ./task"
    done = mpiprof.line(f"{rank.format(1)} & {rank.format(0)}; echo first $?; wait $!; echo second $?")
    assert done.stdout.splitlines() == ["first 3", "finished", "second 0"]
    assert "Rank 0 ended with exit status 3" in only_run(mpiprof)["message"]


@pytest.mark.parametrize("fault", ["segfault", in_soak("abort"), in_soak("stop")])
def test_the_reports_survive_a_failure_and_the_launcher_sees_it(mpiprof, build, nsys, fault):
    plain = mpiprof.line(f"mpirun -n 2 {build('faults.c')} {fault}", status=None)
    done = mpiprof.line(f"mpirun -n 2 mpiprof run -- {build('faults.c')} {fault}", status=None)
    if fault == "segfault":
        assert "Segmentation fault (signal 11)" in plain.stdout
        assert "Segmentation fault (signal 11)" in done.stdout
    elif fault == "abort":
        assert done.returncode == plain.returncode == 7
    assert re.search("Error: Rank 1 .* the first to fail", mpiprof("status", "--wait", status=None).stderr)
    assert (mpiprof.runs[0] / "faults.0.nsys-rep").exists()


def test_signals_reach_the_program(mpiprof):
    handlers = "trap 'echo got USR1' USR1; trap 'echo got URG' URG; trap 'echo got TERM; exit 9' TERM"
    mpiprof.script("app", f"{handlers}; echo ready; while :; do sleep 0.05 & wait; done")
    process = mpiprof.start_line("exec mpiprof run --tool builtin -- ./app >output")
    output = mpiprof.folder / "output"
    wait_for_file(output, "ready")
    wait_for_file(mpiprof.runs[0] / "logs/rank.0.status", "pid=")
    for name in ("USR1", "URG", "TERM"):
        process.send_signal(signal.Signals[f"SIG{name}"])
        wait_for_file(output, f"got {name}")
    mpiprof.finish(process, status=9)


def test_a_signal_that_kills_the_program_kills_the_prefix(mpiprof):
    process = mpiprof.start_line("exec mpiprof run --tool none -- bash -c 'echo ready; exec sleep 100' >output")
    wait_for_file(mpiprof.folder / "output", "ready")
    process.terminate()
    mpiprof.finish(process, status=-signal.SIGTERM)
    assert mpiprof("status", "--wait", status=143).stderr.count("got a signal") == 1


def test_scancel_keeps_the_reports(slurm, build, nsys):
    process = slurm.start_line(f"srun -N 2 -n 2 --mpi=pmi2 mpiprof run -- {build('faults.c')} hang >output")
    wait_for_file(slurm.folder / "output", "ready")
    run = only_run(slurm)
    assert (run["state"], run["slurm_id"][-2:]) == ("running", ".0")
    slurm.shell("scancel", run["slurm_id"].partition(".")[0])
    slurm.finish(process, status=None)
    result = slurm.json("status", "--wait", status=143)
    assert result["ranks"]["found"] == [0, 1]
    assert operations(result)["MPI_Allreduce"]["calls"] == 100


def test_stacks_attach_and_cancel(mpiprof, build):
    need_programs("gdb")
    process = mpiprof.start_line(f"mpirun -n 2 mpiprof run --tool builtin -- {build('faults.c')} deadlock >output")
    wait_for_file(mpiprof.folder / "output", "ready")
    assert [group["call"] for group in mpiprof.json("stacks", "--watch", 1)["groups"]] == ["MPI_Barrier", "MPI_Recv"]
    assert line_of("faults.c", '"deadlock"') in mpiprof("attach", "--rank", 1, "--batch").stdout
    mpiprof("cancel")
    assert "the run is stopped (cancel)" in mpiprof.finish(process, status=None).stderr
    assert mpiprof.json("merge")["ranks"]["found"] == [0, 1]
    assert only_run(mpiprof)["state"] == "cancelled"


def test_a_timeout_keeps_the_stacks(mpiprof, build):
    need_programs("gdb")
    done = mpiprof.line(f"mpirun -n 2 mpiprof run --tool none --timeout 1s -- {build('faults.c')} deadlock", None)
    assert done.returncode != 0
    assert "the run is stopped (timeout)" in done.stderr
    assert "MPI_Recv" in mpiprof("stacks").stdout


def test_a_held_rank_keeps_its_streams_apart(mpiprof):
    program = mpiprof.script("app", f"echo starts; exec {sys.executable} {PROGRAMS / 'faults.py'} raise")
    process = mpiprof.start_line(f"mpirun -n 2 mpiprof run --on-exception wait -- {program} >output 2>errors")
    wait_for_file(mpiprof.folder / "errors", "is held after a Python exception")
    assert "ValueError: a bad cell" in mpiprof("attach", "--batch").stdout
    mpiprof("cancel")
    mpiprof.finish(process, status=None)
    assert "ValueError" not in (mpiprof.folder / "output").read_text()
    assert "starts" in (mpiprof.folder / "output").read_text()
    assert "starts" not in (mpiprof.folder / "errors").read_text()


def test_cores(mpiprof, build):
    need_programs("gdb")
    mpiprof.line(f"mpirun -n 2 mpiprof run --on-exception core -- {build('faults.c')} segfault", status=None)
    mpiprof("status", "--wait", status=139)
    assert line_of("faults.c", '"segfault"') in mpiprof("cores").stdout


def test_drill_prints_a_line_that_runs(mpiprof, recording):
    replay = PROGRAMS / "replay_tool.sh"
    mpiprof.site(f'ncu = "{replay}"')
    mpiprof.env["REPLAYED"] = str(recording("ncu") / "relax")
    mpiprof.line("mpirun -n 4 mpiprof run --tool none -- sh -c '[ ! -e long ] || sleep 100'")
    (timeline,) = mpiprof.runs
    for report in recording("gpu-skew").iterdir():
        report.rename(timeline / report.name)
    manifest = json.loads((timeline / "manifest.json").read_text())
    (timeline / "manifest.json").write_text(json.dumps(manifest | {"tool": "nsys"}))
    (mpiprof.folder / "long").touch()

    line = mpiprof("drill", "--clock-control", "none").stdout
    assert {"--tool=ncu", "--clock-control=none"} <= set(shlex.split(line))
    assert mpiprof.runs == [timeline]
    mpiprof.line(f"mpirun -n 4 {line}")
    result = mpiprof.json("merge")
    assert 1 in result["ranks"]["found"]
    assert "ncu saw no launch of jacobi_kernel." in result["warnings"]


THREE_STEPS = """#SBATCH --ntasks=2 --nodes=2 --time=5
set -e
mkdir "task$SLURM_ARRAY_TASK_ID" && cd "task$SLURM_ARRAY_TASK_ID"
srun -N1 -n1 echo "input $SLURM_ARRAY_TASK_ID" >in
srun --mpi=pmi2 --input=0 PREFIX ../bind.sh PROGRAM 10 5 1 25 <in >out
srun -N1 -n1 sort out >sorted
touch finished
"""


@pytest.mark.parametrize("tool", ["builtin", in_soak("nsys")])
def test_an_unchanged_script_gives_the_same_files_as_a_throttled_array(slurm, build, tool):
    slurm.script("bind.sh", 'if [ "$SLURM_PROCID" = 0 ]; then cat; fi; exec "$@"')
    script = THREE_STEPS.replace("PROGRAM", "../coupled")
    (slurm.folder / "coupled").symlink_to(build("coupled.c"))
    slurm.script("plain.sh", script.replace("PREFIX", "").replace('"task', '"plain'))
    slurm.script("prefixed.sh", script.replace("PREFIX", f"mpiprof run --tool {tool} -o ../reports --"))
    slurm.line("sbatch --array=0-1 plain.sh && sbatch --array=0-1%1 prefixed.sh")
    wait_until(lambda: len(list(slurm.folder.glob("*/finished"))) == 4, "the four tasks")

    def files(folder):
        """The ranks' lines come in any order."""
        return {path.name: sorted(path.read_text().splitlines()) for path in (slurm.folder / folder).iterdir()}

    for task in range(2):
        assert files(f"task{task}") == files(f"plain{task}")
        assert files(f"task{task}")["sorted"][0] == f"input {task}"
        assert len(files(f"task{task}")["sorted"]) == 3
    runs = slurm.json("status")["runs"]
    assert [(run["slurm_id"].partition("_")[2], run["state"]) for run in runs] == [
        ("1.1", "completed"),
        ("0.1", "completed"),
    ]
    assert top_cause(slurm.json("merge"))["ranks"] == [1]


def test_multi_prog(slurm, build):
    for name in ("atmos", "ocean"):
        (slurm.folder / name).symlink_to(build("coupled.c"))
    prefix = "mpiprof run --tool builtin --"
    (slurm.folder / "programs").write_text(f"0-1 {prefix} ./atmos 20 5\n2 {prefix} ./ocean 20 25\n")
    done = slurm.line("srun -n 3 --mpi=pmi2 --multi-prog programs")
    assert done.stderr.count("this run goes to") == 1
    result = slurm.json("merge")
    assert [rank["program"] for rank in result["per_rank"]] == ["atmos", "atmos", "ocean"]
    assert (top_cause(result)["program"], top_cause(result)["whole_program"]) == ("ocean", True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mpiprof run", "Put the program after `--`"),
        ("mpiprof run -- ./absent", "'./absent' is not found"),
        ("mpirun -n 3 mpiprof run --full-core -- true", "--full-core needs"),
        ("PMI_RANK=1 PMI_SIZE=2 mpiprof run -- true", "--step-id"),
        ("touch file; mpirun -n 2 mpiprof run -o file/below -- true", "Cannot write to"),
        ("mpirun -n 2 mpiprof submit -n 2 -- true", "mpiprof run -- PROGRAM"),
    ],
)
def test_refusals(mpiprof, line, message):
    assert message in mpiprof.line(line, status=2).stderr
    assert list(mpiprof.folder.glob("reports/*")) == []


def test_an_option_that_nsys_rejects_is_quoted(mpiprof, nsys):
    assert "'bogus'" in mpiprof.line("mpiprof run --trace bogus -- true", status=4).stderr
    mpiprof("status", "--wait", status=4)


def test_a_rank_that_joins_a_run_imports_nothing_heavy(mpiprof):
    heavy = "jinja2|numpy|elftools|mpiprof.launch.planning"
    mpiprof.env |= {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2"}
    rank = f"RANK={{}} {sys.executable} -X importtime -m mpiprof run --tool none -- true"
    first = mpiprof.start_line(f"{rank.format(0)} 2>first")
    wait_for_file(mpiprof.folder / "first", "this run goes to")
    second = mpiprof.line(f"{rank.format(1)} 2>&1")
    mpiprof.finish(first)
    assert re.search(heavy, (mpiprof.folder / "first").read_text())
    assert not re.search(heavy, second.stdout)
