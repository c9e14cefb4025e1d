"""`diff` on real runs."""

import itertools
import re
import shutil

import pytest

import mpiprof as api
from tests.helpers.comparisons import printed
from tests.helpers.paths import ROOT


def test_a_real_fix_from_the_command_line_and_in_the_manuals_notebook(mpiprof, recording, monkeypatch, capsys):
    jacobi = ("submit", "jacobi", "-n", "2", "--tool", "builtin", "--", "--device", "cpu", "-niter", "20")
    mpiprof(*jacobi, "--slow-rank", "1", "--delay-ms", "80")
    (slow,) = mpiprof.runs
    with pytest.raises(api.MpiprofError, match="no earlier run"):
        api.diff(slow.parent)
    between = shutil.copytree(recording("ncu") / "relax", slow.parent / "relax", copy_function=shutil.copy)
    mpiprof(*jacobi)
    (fixed,) = set(mpiprof.runs) - {slow, between}
    text = mpiprof("diff", "--fail-on", "slower").stdout
    assert text.startswith("B is faster: ")
    assert "In A, rank 1 was late in 'compute'." in text
    assert "Predicted gain: " in text
    assert max(map(len, text.splitlines())) <= 80
    worse = mpiprof.json("diff", fixed, slow, "--fail-on", "slower=50%", status=3)
    assert worse["new_causes"][0]["ranks"] == [1]
    assert worse["elapsed"]["change_s"] == pytest.approx(1.6, rel=0.4)

    monkeypatch.chdir(mpiprof.folder)
    for name, source in (("before", slow), ("after", fixed)):
        shutil.copytree(source, f"{name}/0")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("[1] late in compute")
    assert (mpiprof.folder / "before.html").exists()

    with pytest.raises(api.MpiprofError, match="holds 1"):
        api.diff("before", "after", repeats=True)
    for name, number in itertools.product(("before", "after"), "12"):
        shutil.copytree(f"{name}/0", f"{name}/{number}")
    repeated = api.diff("before", "after", repeats=True)
    assert repeated.verdict == "faster"
    assert "A: 2 and 2 more in before/2, 2 ranks" in printed(repeated)
