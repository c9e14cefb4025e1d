import ast
import sys
import zipfile

from tests.conftest import ROOT, top_cause

ALLOWED = {
    "run": [],
    "inrank": [],
    "trace": ["run"],
    "config": [],
    "launch": ["config", "run", "inrank"],
    "debug": ["launch", "config", "run", "trace"],
    "readers": ["trace", "run"],
    "analysis": ["trace"],
    "reports": ["trace"],
}


def test_each_package_imports_only_from_below():
    for package, below in ALLOWED.items():
        allowed = {package, *below, "errors"} if package != "inrank" else set()
        for path in (ROOT / "mpiprof" / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mpiprof."):
                    assert node.module.split(".")[1] in allowed, f"{path} imports {node.module}"


def test_help_imports_nothing_heavy(mpiprof):
    imported = mpiprof.shell(sys.executable, "-X", "importtime", "-m", "mpiprof", "--help").stderr
    assert not [name for name in ("numpy", "pyarrow", "pandas", "rich", "jinja2") if name in imported]


def test_the_wheel_works_away_from_the_checkout(mpiprof):
    mpiprof.shell(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT)
    with zipfile.ZipFile(next(mpiprof.folder.glob("dist/*.whl"))) as wheel:
        wheel.extractall(mpiprof.folder / "installed")
    (mpiprof.folder / "site.toml").unlink()
    mpiprof.env["PYTHONPATH"] = str(mpiprof.folder / "installed")
    fault = ("--slow-rank", "1", "--delay-ms", "20", "-niter", "20")
    result = mpiprof.json("submit", "jacobi", "-n", "2", "--scheduler", "local", "--tool", "builtin", "--", *fault)
    assert top_cause(result)["ranks"] == [1]
    assert str(ROOT / "examples") not in (mpiprof.runs[0] / "job.sh").read_text()
