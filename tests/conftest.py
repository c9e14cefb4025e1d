import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

from tests import cluster

ROOT = Path(__file__).parent.parent
PROGRAMS = ROOT / "tests/programs"
# The virtual environment's MPI, Slurm's daemons, and the tools that .ci/run installs.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
OPEN_MPI = Path(os.environ.get("MPIPROF_TEST_OPENMPI", "/no/such/folder"))
# Waiting ranks and idle BLAS threads would spin on the cores that the other tests need.
NO_SPIN = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "MPIR_CVAR_DEVICE_COLLECTIVES": "none", "OPENBLAS_NUM_THREADS": "1"}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--soak", type=int, default=0, metavar="TIMES", help="all cases; repeat those of survival")


def pytest_configure(config):
    Mpiprof.traces_cuda = bool(config.getoption("soak")) or os.path.exists("/dev/nvidiactl")


def in_soak(*values):
    """A case that only tests/soak runs."""
    return pytest.param(*values, marks=pytest.mark.soak)


def pytest_generate_tests(metafunc):
    soak = metafunc.config.getoption("soak")
    if "repetition" in metafunc.fixturenames:
        metafunc.parametrize("repetition", range(soak or 1))
    if "time_limit_margin" in metafunc.fixturenames:
        # With no margin it is Slurm that ends the job, which takes over a minute.
        metafunc.parametrize("time_limit_margin", [35, 0] if soak else [35])


def pytest_collection_modifyitems(config, items):
    if not config.getoption("soak"):
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


def need(what, present):
    """Skip where a tool is absent. In CI that is a failure: there only GPU tests may skip."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_programs(*names):
    need(" and ".join(names), all(shutil.which(name, path=PATH) for name in names))
    return shutil.which(names[0], path=PATH)


class Done(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)


class Mpiprof:
    """The command line, run in an empty folder, out of reach of the user's own site and cluster."""

    traces_cuda = True  # without a GPU that records nothing, and is a third of what nsys costs

    def __init__(self, folder):
        self.folder = folder
        # Without bytecode, each of some 600 commands would compile mpiprof again.
        dropped = ("SLURM", "SBATCH", "MPIPROF_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
        self.env = inherited | NO_SPIN | {"PATH": PATH, "XDG_CONFIG_HOME": str(folder / "config"), "COLUMNS": "80"}
        self.env["XDG_CACHE_HOME"] = str(folder / "cache")
        self.env["MALLOC_ARENA_MAX"] = "1"  # a thread's new arena can deadlock nsys with UCX: see docs/hangs.md
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        self.site('scheduler = "local"')

    def site(self, text):
        self._site, has_tables = text, re.search(r"(?m)^\s*\[", text)
        lean = "" if self.traces_cuda or has_tables else '\n[profile]\ntrace = "nvtx,mpi,osrt"'
        (self.folder / "site.toml").write_text(text + lean)

    def trace_cuda(self):
        """As it does for a user."""
        self.traces_cuda = True
        self.site(self._site)

    def let_ranks_spin(self):
        """As they do for a user."""
        self.env = {k: v for k, v in self.env.items() if k not in NO_SPIN}

    def hide(self, *names):
        """Make PATH lack these programs."""
        folders, links = [], self.folder / f"without-{'-'.join(names)}"
        for number, folder in enumerate(map(Path, self.env["PATH"].split(os.pathsep))):
            if any((folder / name).exists() for name in names):
                (links / str(number)).mkdir(parents=True)
                for program in folder.iterdir():
                    if program.name not in names:
                        (links / str(number) / program.name).symlink_to(program)
                folder = links / str(number)
            folders.append(str(folder))
        self.env["PATH"] = os.pathsep.join(folders)

    def start(self, *arguments):
        command = [sys.executable, "-m", "mpiprof", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def finish(self, process, status=0):
        try:
            out, err = process.communicate(timeout=200)
        finally:
            process.kill()
        assert status in (None, process.returncode), out + err
        assert "mpiprof/cli" not in err, err  # a traceback of ours, and not of the program
        return Done(process.args, process.returncode, out, err)

    def __call__(self, *arguments, status=0):
        return self.finish(self.start(*arguments), status)

    def json(self, command, *arguments, status=0):
        return self(command, "--format", "json", *arguments, status=status).json()

    def error(self, *arguments):
        """The message of a command that must be refused."""
        done = self(*arguments, status=2)
        assert done.stdout == "" and done.stderr.count("Error:") == 1
        return done.stderr

    def shell(self, *command, status=0):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    @staticmethod
    def command_of(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode().strip()
        return ""

    def processes(self):
        """What this test's commands have left running, after a moment for Slurm to collect its own."""
        mark = f"XDG_CONFIG_HOME={self.env['XDG_CONFIG_HOME']}\0".encode()
        for _ in range(20):
            found = []
            for path in Path("/proc").glob("[0-9]*/environ"):
                with contextlib.suppress(OSError):
                    found += [self.command_of(path.parent.name)] * (mark in path.read_bytes())
            if not found:
                break
            time.sleep(0.1)
        return found

    @property
    def runs(self):
        return sorted((self.folder / "reports").iterdir())


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """For merges in the tests' own process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPIPROF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def mpiprof(tmp_path):
    return Mpiprof(tmp_path)


@pytest.fixture(scope="session")
def nsys():
    return need_programs("nsys")


@pytest.fixture(scope="session")
def slurm_conf():
    need_programs(*cluster.PROGRAMS)
    with cluster.slurm_cluster(PATH) as config:
        yield config


@pytest.fixture
def slurm(mpiprof, slurm_conf):
    """The same `mpiprof`, on a login node of the test cluster."""
    mpiprof.env["SLURM_CONF"] = str(slurm_conf)
    mpiprof.env |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm,tcp", "UCX_NET_DEVICES": "lo"}
    mpiprof.site("")
    return mpiprof


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compile a program in tests/programs, once, against the MPI on PATH or against Open MPI."""
    folder = tmp_path_factory.mktemp("programs")

    def compiled(source, open_mpi=False):
        target = folder / ("openmpi" if open_mpi else "default") / Path(source).stem
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            command = [need_programs("mpicc", "gcc")]
            if open_mpi:
                need("an Open MPI named in MPIPROF_TEST_OPENMPI", (OPEN_MPI / "bin/mpirun").exists())
                fortran = source.endswith(".f90")
                command = [str(OPEN_MPI / "bin" / ("mpifort" if fortran else "mpicc"))]
                need_programs("gfortran" if fortran else "gcc")
            env = os.environ | {"OMPI_CC": "gcc", "OMPI_FC": "gfortran"}
            subprocess.run([*command, "-O1", "-g", PROGRAMS / source, "-o", target], check=True, env=env, cwd=folder)
        return target

    return compiled


@pytest.fixture
def recording(tmp_path):
    """Unpack real nsys exports from tests/fixtures."""

    def unpacked(name):
        with tarfile.open(ROOT / f"tests/fixtures/{name}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian's Python 3.11.2 has none
            archive.extractall(tmp_path)
        return tmp_path / name

    return unpacked


def top_cause(result):
    assert result["verdict"] == "imbalanced" and result["causes"], result["warnings"]
    return result["causes"][0]


def operations(result):
    return {row["name"]: row for row in result["operations"]}
