"""The cache, a full disk, and a merge that ranks share, on real nsys reports."""

import json
import os
import shutil
import signal
import sys

import pytest

from benchmarks import generated
from tests.helpers.answers import top_cause
from tests.helpers.command_line import Mpiprof
from tests.helpers.needs import need_programs

MERGE = (sys.executable, "-m", "mpiprof", "merge", "--format=json")


@pytest.fixture
def mpiprof(mpiprof):
    """These tests kill merges and change their TMPDIR, so each merge needs its own process."""
    mpiprof.always_new_process = True
    return mpiprof


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, nsys, build):
    """A run folder of three ranks, with nothing exported."""
    mpiprof = Mpiprof(tmp_path_factory.mktemp("recorded"))
    mpiprof("submit", "-n", "3", "--postpone-export", "--", build("patterns.c"), "halo", 1, 15, 10)
    return mpiprof.runs[0]


class Exports:
    """Puts the real nsys behind a script that notes each export, and can run a line of shell code before it."""

    def __init__(self, mpiprof, nsys):
        self._log = mpiprof.folder / "exports"
        self._before = mpiprof.folder / "before"
        script = mpiprof.folder / "nsys"
        self._log.touch()
        self.first_run(":")
        script.write_text(
            '#!/bin/bash\nif [ "$2" != --help ]; then\n'
            f'  report=$(basename "$(readlink "${{@: -1}}")"); . {self._before}\n'
            f'  echo "$report ${{PMI_RANK:--}} ${{SLURMD_NODENAME:--}}" >> {self._log}\n'
            f'fi\nexec {nsys} "$@"\n'
        )
        script.chmod(0o755)
        mpiprof.env["MPIPROF_NSYS"] = str(script)

    def first_run(self, line):
        """Set the shell code that runs before each export. In it, $report is the report's name."""
        self._before.write_text(line)

    def take(self, field="report"):
        """Return the report, rank or node of each export since the last call, sorted."""
        column = ("report", "rank", "node").index(field)
        values = sorted(line.split()[column] for line in self._log.read_text().splitlines())
        self._log.write_text("")
        return values


@pytest.fixture
def exports(mpiprof, nsys):
    return Exports(mpiprof, nsys)


@pytest.fixture
def reports(mpiprof, recorded):
    """A folder that mpiprof did not make."""
    (mpiprof.folder / "theirs").mkdir()
    for report in recorded.glob("*.nsys-rep"):
        shutil.copy(report, mpiprof.folder / "theirs")
    return mpiprof.folder / "theirs"


def cached(mpiprof):
    """Return the files of events in the user's cache."""
    return sorted((mpiprof.folder / "cache/mpiprof").glob("*.events"))


def test_a_postponed_export_is_made_by_the_merge(recorded):
    assert top_cause(json.loads((recorded / "result.json").read_text()))["ranks"] == [1]
    assert {path.suffix for path in recorded.glob("patterns.*")} == {".nsys-rep"}


def test_only_what_has_changed_or_is_damaged_is_read_again(mpiprof, exports, reports):
    before = sorted(reports.iterdir())
    first = mpiprof.json("merge", reports)
    assert top_cause(first)["ranks"] == [1]
    assert len(exports.take()) == len(cached(mpiprof)) == 3
    assert mpiprof.json("merge", reports) == first
    assert exports.take() == []
    assert sorted(reports.iterdir()) == before

    # A damaged entry is not used.
    entry = cached(mpiprof)[0]
    entry.write_bytes(entry.read_bytes().replace(b"MPI_Allreduce", b"MPI_Allredxce"))
    assert mpiprof.json("merge", reports) == first
    assert len(exports.take()) == 1

    # A changed report is noticed even with the same size and modification time, as after `cp -p`.
    times = before[2].stat()
    before[2].write_bytes(bytes(times.st_size))
    os.utime(before[2], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert mpiprof.json("merge", reports)["ranks"]["missing"] == [2]


def test_a_run_folder_keeps_its_own_cache_when_it_moves(mpiprof, exports, recorded):
    run = shutil.copytree(recorded, mpiprof.folder / "run", ignore=shutil.ignore_patterns(".cache"))
    causes = mpiprof.json("merge", run)["causes"]
    assert len(exports.take()) == len(list(run.glob(".cache/*"))) == 3
    assert cached(mpiprof) == []
    assert mpiprof.json("merge", run.rename(mpiprof.folder / "moved"))["causes"] == causes
    assert exports.take() == []
    assert mpiprof.json("merge", "--no-cache", "moved")["causes"] == causes
    assert len(exports.take()) == 3


def test_a_killed_merge_resumes_and_two_at_once_agree(mpiprof, exports, reports):
    exports.first_run("[[ $report != *.1.* ]] || { kill -KILL $PPID; exit 1; }")
    mpiprof.env["TMPDIR"] = str(mpiprof.folder)
    mpiprof("merge", "--jobs=1", reports, status=-signal.SIGKILL)
    assert exports.take() == ["patterns.0.nsys-rep"]
    exports.first_run(":")
    both = [mpiprof.start("merge", "--format=json", reports) for _ in range(2)]
    results = [mpiprof.finish(process).json() for process in both]
    assert set(exports.take()) == {"patterns.1.nsys-rep", "patterns.2.nsys-rep"}
    assert len(cached(mpiprof)) == 3
    assert results[0] == results[1] == mpiprof.json("merge", reports)
    assert exports.take() == []
    assert top_cause(results[0])["ranks"] == [1]


def with_file_limit(mpiprof, blocks, setting, status):
    """Merge a generated run under a limit on the size of files, which makes writes fail as on a full disk.

    `setting` is a Python statement that runs first, and `status` is the exit status to expect.
    """
    generated.generate(mpiprof.folder / "run", ranks=4, events=4000)
    imports = (
        "from mpiprof import cli; from mpiprof.columnar import scratch_files; from mpiprof.ingest import event_cache"
    )
    command = (sys.executable, "-B", "-c", f"{imports}; {setting}; cli.main()", "merge", "--format=json", "run")
    return mpiprof.shell("sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh", *command, status=status)


def test_no_room_for_the_cache_leaves_none_and_still_gives_the_result(mpiprof):
    done = with_file_limit(mpiprof, 1, "event_cache._LEAST_CACHED_BYTES = 0", status=0)
    assert f"Cannot write the cache in {mpiprof.folder}/cache/mpiprof: File too large" in done.stderr
    assert done.stdout == mpiprof("merge", "--format=json", "run").stdout
    assert cached(mpiprof) == []


def test_no_room_for_scratch_files_is_an_error_that_names_the_folder(mpiprof):
    mpiprof.env["TMPDIR"] = str(mpiprof.folder)
    done = with_file_limit(mpiprof, 8, "scratch_files.SPILL_FROM_BYTES = 1000", status=2)
    assert done.stderr.startswith(
        f"Error: Cannot write temporary files in {mpiprof.folder}: File too large. Set TMPDIR"
    )


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("ulimit -f 1", "File too large"),
        ("ulimit -f 1; trap '' XFSZ", 'nsys says "Error writing bytes"'),
        ("echo Error writing bytes to file", 'nsys says "Error writing bytes"'),  # and exits with 0, as 2024.1 does
    ],
)
def test_no_room_for_an_export_is_not_the_reports_fault(mpiprof, exports, reports, limit, reason):
    """Like a quota, the limit does not show in the disk's free space."""
    exports.first_run(f"[[ $report != *.1.* ]] || {{ {limit}; }}")
    mpiprof.env["TMPDIR"] = str(mpiprof.folder)
    assert f"Cannot write temporary files in {mpiprof.folder}: {reason}" in mpiprof.error("merge", reports)
    exports.first_run(":")
    result = mpiprof.json("merge", reports)
    assert result["ranks"]["found"] == [0, 1, 2]
    assert top_cause(result)["ranks"] == [1]


def test_ranks_on_two_nodes_give_the_serial_result_once(slurm, exports, reports):
    report = reports / "patterns.2.nsys-rep"
    report.write_bytes(report.read_bytes()[:5000])
    serial = slurm("merge", "--format=json", "--no-cache", reports)
    assert serial.json()["ranks"]["unreadable"][0]["file"] == report.name
    assert exports.take("rank") == ["-"] * 3
    shared = slurm.shell("srun", "--mpi=pmi2", "--nodes=2", "--ntasks=4", *MERGE, reports)
    assert (shared.stdout, shared.stderr) == (serial.stdout, serial.stderr)
    nodes = exports.take("node")
    assert set(nodes) == {"n1", "n2"}
    assert len(nodes) == 4  # rank 0 tries the corrupt one again


def test_ranks_that_cannot_meet_leave_the_merge_to_the_first(slurm, recording):
    folder = recording("cpu-ring")
    done = slurm.shell("srun", "--mpi=none", "--ntasks=2", "--wait=0", *MERGE, folder)
    assert done.stdout == slurm("merge", "--format=json", folder).stdout
    assert "Rank 0 merges without the other 1" in done.stderr
    assert "add --wait=0" in done.stderr


def test_under_mpirun(mpiprof, recording):
    folder = recording("cpu-anysource")
    mpirun = (need_programs("mpirun"), "-n", "2")
    serial = mpiprof("merge", "--format=json", folder).stdout
    assert mpiprof.shell(*mpirun, *MERGE, folder).stdout == serial
    assert mpiprof.shell(*mpirun, *MERGE, "nowhere", status=2).stderr.count("Error:") == 1
    # A script's one rank may merge by itself, and must not wait for the others.
    on_one_rank = '[ "$PMI_RANK" != 0 ] || "$@"; true'
    assert mpiprof.shell(*mpirun, "sh", "-c", on_one_rank, "sh", *MERGE, folder).stdout == serial
    assert mpiprof.shell(*mpirun, "sh", "-c", '"$@"; true', "sh", *MERGE, "--mpi", folder).stdout == serial
