"""The runs that `submit` plans for a study, and the runs that `scaling` takes from a folder."""

import json
import re
import shutil

import pytest

from mpiprof.run.study_record import StudyRecord
from mpiprof.workflows.study import fill_in_size
from mpiprof.workflows.study_runs import choose_runs


@pytest.mark.parametrize(
    ("typed", "filled"),
    [
        ("--cells={ranks*100}", "--cells=400"),
        ("{100 * ranks}x{ranks}", "400x4"),
        ("in.{each:small:large}", "in.large"),
        ("${ranks} {rank} {ranks_per_node} {}", "${ranks} {rank} {ranks_per_node} {}"),
    ],
)
def test_placeholders(typed, filled):
    assert fill_in_size(typed, [2, 4], 1) == filled


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-n 1,two -- true", "no list such as 1,2,4"),
        ("-n 0,1 -- true", "less than 1"),
        ("-n 1,2,1 -- true", "use --repeats"),
        ("-n 1,2 --repeats 501 -- true", "at most 1,000 runs"),
        ("-n 1,2,4 -N 1,2 -- true", "Give one, or as many"),
        ("-n 2 -N 1,2 -- true", "needs a list in --ranks"),
        ("-n 1,2 -- true {ranks+1}", "no placeholder"),
        ("-n 1,2 -- true {each:1:2:3}", "each of the 2 sizes"),
        ("-n 1,2 --keep-stdout -- true", "single run"),
        ("-n 1,2 --tool none -- ./absent", "absent"),
    ],
)
def test_a_wrong_study_is_refused_once_and_leaves_nothing(mpiprof, arguments, message):
    assert message in mpiprof.error("submit", *arguments.split())
    assert not (mpiprof.folder / "reports").exists()


@pytest.mark.parametrize(
    ("flags", "nodes"), [((), ["1", "2", "4"]), (("-N", 2), ["1", "1", "2"]), (("-N", "2,2,8"), ["2", "2", "8"])]
)
def test_each_size_gets_its_arguments_and_its_share_of_the_nodes(mpiprof, flags, nodes):
    (mpiprof.folder / "app.toml").write_text('command = ["true", "n={ranks*10}"]\nranks = 8\nnodes = 2')
    dry_run = ("submit", "app.toml", "--scheduler", "slurm", "--tool", "none", "--dry-run")
    scripts = mpiprof(*dry_run, "--ranks", "2, 8, 16", *flags, "--", "m={each:a:b:c}").stdout
    assert re.findall(r"#SBATCH --nodes=(\d+)", scripts) == nodes
    assert list(dict.fromkeys(re.findall(r"true n=(\d+) m=(\w)", scripts))) == [("20", "a"), ("80", "b"), ("160", "c")]
    assert "n={ranks*10}" in mpiprof(*dry_run).stdout


def test_a_folder_gives_only_its_newest_study(recording, tmp_path):
    source = recording("format-1")
    folder = tmp_path / "runs"
    added = []

    def add(ranks, job="app", study=None, tool="builtin"):
        run = shutil.copytree(source, folder / f"{job}-20260101-{len(added):06}-abcdef")
        (run / "logs/job.status").write_text(f"started={2 * 10**9 + len(added)}\nexit=0\n")
        manifest = json.loads((run / "manifest.json").read_text())
        (run / "manifest.json").write_text(json.dumps(manifest | {"ranks": ranks, "tool": tool}))
        if study:
            StudyRecord(study, weak=False).write(run)
        added.append(run)

    def chosen(*paths):
        return sorted(added.index(run.folder.path) for run in choose_runs(paths)[0])

    for ranks in (1, 2, 4):
        add(ranks, study="before the fix")
    for ranks in (1, 2, 1, 2):
        add(ranks, study="after the fix")
    add(2, tool="none")
    assert chosen(folder) == [3, 4, 5, 6]
    assert "Of the 8 runs" in choose_runs([folder])[1][0]
    add(16, job="other")
    add(4)
    assert chosen(folder) == [3, 4, 5, 6, 9]
    assert chosen(added[0], added[2], added[0]) == [0, 2]
