"""submit and drill with ncu and the sanitizer: real MPI and Slurm, and the tools' real output replayed."""

import json
import shlex
import shutil
import sys

import pytest

from mpiprof.run.waiting_kernels import WAITING_KERNELS
from tests.helpers.needs import need_programs, real_ncu, real_sanitizer
from tests.helpers.paths import PROGRAMS

REPLAY = PROGRAMS / "replay_tool.sh"


def replay(mpiprof, folder, site='scheduler = "local"'):
    """Give the site an ncu and a sanitizer that replay the real output in this folder."""
    mpiprof.site(f'{site}\nncu = "{REPLAY}"\nsanitizer = "{REPLAY}"\nenv = {{ REPLAYED = "{folder}" }}')


def tool_line(script, program):
    """Return the words of the line in a job script that starts this tool."""
    return next(shlex.split(line.rstrip("\\")) for line in script.splitlines() if f" {program} --t" in line)


def test_the_sanitizer_gates_a_slurm_job(slurm, recording):
    replay(slurm, recording("sanitizer") / "racecheck", site="")
    result = slurm.json("submit", "-n", 4, "-N", 2, "--check", "racecheck", "--", "true", status=3)
    assert result["sanitizer"]["findings"][0]["ranks"] == [1]
    assert result["sanitizer"]["check"] == "racecheck"
    assert sorted(path.name for path in slurm.runs[0].glob("true.*")) == [f"true.{rank}.log" for rank in range(4)]


def test_a_clean_log_of_a_program_that_failed_is_not_clean(mpiprof, recording):
    replay(mpiprof, recording("sanitizer") / "memcheck-clean")
    assert mpiprof.json("submit", "-n", 2, "--tool", "sanitizer", "--", "true")["sanitizer"]["verdict"] == "clean"
    failing = ("sh", "-c", "exit $((7 * MPIPROF_RANK))")
    result = mpiprof.json("submit", "-n", 2, "--tool", "sanitizer", "--", *failing, status=7)
    assert result["sanitizer"]["verdict"] == "incomplete"
    assert 1 in result["sanitizer"]["incomplete_ranks"]


def test_ncus_time_limit_keeps_what_was_measured(mpiprof, recording):
    replay(mpiprof, recording("ncu") / "relax")
    done = mpiprof("submit", "-n", 2, "--ncu-time-limit", 1, "--profile-ranks", 1, "--", "sleep", 100, status=143)
    assert done.stdout.startswith("relax is far below")
    assert "--ncu-time-limit" in done.stderr
    assert mpiprof.processes() == []


def timeline_run(mpiprof, recording, name, command):
    """Make a run folder of this command that looks like a run under nsys, with a recording as its reports."""
    mpiprof("submit", "-n", 4, "--tool", "none", "--", *command)
    folder = mpiprof.runs[0]
    shutil.copytree(recording(name), folder, dirs_exist_ok=True)
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"tool": "nsys"}))


def test_drill_measures_the_slowest_and_a_typical_rank_and_ends_the_job(mpiprof, recording):
    replay(mpiprof, recording("ncu") / "relax")
    timeline_run(mpiprof, recording, "gpu-skew", ["sh", "-c", "[ ! -e long ] || sleep 100"])
    (mpiprof.folder / "long").touch()
    (mpiprof.folder / "elsewhere").mkdir()
    reports = mpiprof.folder / "reports"
    mpiprof.folder = mpiprof.folder / "elsewhere"
    done = mpiprof("drill", reports, "--format", "json", "--clock-control", "none")
    result = done.json()
    assert "with ncu on rank 1 and rank" in done.stderr
    assert "ncu saw no launch of jacobi_kernel" in done.stderr
    assert len(result["ranks"]["found"]) == 2
    assert 1 in result["ranks"]["found"]
    assert result["ranks"]["missing"] == []
    assert "collected" in (reports / result["run"]["name"] / "logs/stop").read_text()
    # The drill's own run is now the newest, but no timeline.
    script = mpiprof("drill", reports, "--dry-run").stdout
    assert "--kernel-id=::regex:^(jacobi_kernel)$:11" in tool_line(script, REPLAY)


def test_drill_takes_an_interior_launch_and_not_an_edge(mpiprof, recording):
    replay(mpiprof, "nothing")
    timeline_run(mpiprof, recording, "gpu-nccl-overlap", ["true"])
    assert "--kernel-id=::regex:^(jacobi_kernel)$:12" in tool_line(mpiprof("drill", "--dry-run").stdout, REPLAY)


def test_drill_says_what_it_needs(mpiprof, recording):
    assert "submit --tool ncu" in mpiprof.error("drill", recording("gpu-skew"))
    timeline_run(mpiprof, recording, "cpu-even", ["true"])
    assert "has no GPU kernels" in mpiprof.error("drill")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--tool ncu", {"--set=full", f"--kernel-id=::regex:^(?!{WAITING_KERNELS}):1|2|3"}),
        (
            "--kernel 'a|$(b)' --launch-skip 5 --launch-count 2 --metric-set basic --clock-control none",
            {
                f"--kernel-name=regex:^(?!{WAITING_KERNELS}).*(a|$(b))",
                "--launch-skip=5",
                "--launch-count=2",
                "--set=basic",
            },
        ),
        ("--kernel nccl --launch-count 1", {"--kernel-name=regex:nccl"}),
    ],
)
def test_the_real_ncu_takes_the_options(mpiprof, options, wanted):
    ncu = real_ncu("2026.1")
    mpiprof.site(f'scheduler = "local"\nncu = "{ncu}"')
    done = mpiprof("submit", "-n", 2, "--dry-run", *shlex.split(options), "--", "true")
    assert wanted <= set(tool_line(done.stdout, ncu))
    assert "would not run" not in done.stderr
    (mpiprof.folder / "job.sh").write_text(done.stdout)
    mpiprof.shell(need_programs("shellcheck"), "--exclude=SC2016", "job.sh")


def test_wrong_options_are_refused_before_the_job(mpiprof):
    sanitizer = real_sanitizer("13.2")
    mpiprof.site(f'scheduler = "local"\nncu = "{real_ncu("2023.1")}"\nsanitizer = "{sanitizer}"')
    for options, message in {
        "--metric-set ful": "no metric set 'ful'",
        "--ncu-arg=--bogus": "unrecognised option",
        "--ncu-arg=-o": "mpiprof sets it",
        "--kernel (": "regular expression",
        "--sanitizer-arg=--padding=x": "'--padding' is invalid",
        "--check racecheck --leaks": "belongs to memcheck",
        "--tool racecheck": "--tool sanitizer --check racecheck",
        "--tool ncu --leaks": "an option of sanitizer",
    }.items():
        assert message in mpiprof.error("submit", "-n", 1, *options.split(), "--", "true")


def test_a_sites_own_tool_named_ncu_is_still_its_own(mpiprof):
    mpiprof.site('scheduler = "local"\n[tools.ncu]\ncommand = ["env", "WRAPPED=yes"]')
    show = (sys.executable, "-c", "import os; print(os.environ['WRAPPED'])")
    assert "yes" in mpiprof("submit", "-n", 1, "--tool", "ncu", "--", *show).stderr
