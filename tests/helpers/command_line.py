"""The command line as the tests run it."""

import contextlib
import contextvars
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from mpiprof.cli import main
from tests.helpers.needs import PATH, need_programs
from tests.helpers.paths import ROOT

TIMEOUT_S = 200
# Waiting ranks and idle BLAS threads would spin on the cores that the other tests need.
NO_SPIN = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "MPIR_CVAR_DEVICE_COLLECTIVES": "none", "OPENBLAS_NUM_THREADS": "1"}
# The user's variables that begin like this do not reach the commands. Without bytecode, each command would compile
# mpiprof again.
_DROPPED_VARIABLES = ("SLURM", "SBATCH", "MPIPROF_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
# These commands start no job, so nearly all the time of a new process would go to imports.
_COMMANDS_WITHOUT_A_JOB = ("merge", "diff", "scaling", "pack")
# These commands may hand their process over to a debugger.
_COMMANDS_WITH_A_DEBUGGER = ("attach", "cores")


class Done(subprocess.CompletedProcess):
    """A command that has ended."""

    def json(self):
        return json.loads(self.stdout)


class Mpiprof:
    """Runs mpiprof's commands in one folder, out of reach of the user's own site and cluster.

    Calling the object runs a command and checks its exit status; `status=None` accepts any. To save time, a command
    that starts no job runs in the tests' own process. A test that needs a real process sets `always_new_process`.
    """

    traces_cuda = True  # conftest.py turns this off where there is no GPU
    always_new_process = False

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED_VARIABLES)}
        self.env |= NO_SPIN
        self.env |= {
            "PATH": PATH,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "MPIPROF_PMPI_CACHE": str(folder.parent / "pmpi"),  # so that not every test builds the library
            "COLUMNS": "80",
        }
        self.site('scheduler = "local"')

    def site(self, text):
        """Write the folder's site.toml."""
        self._site = text
        has_tables = re.search(r"(?m)^\s*\[", text)
        if not self.traces_cuda and not has_tables:
            text += '\n[profile]\ntrace = "nvtx,mpi,osrt"\nsample = false'
        (self.folder / "site.toml").write_text(text)

    def trace_cuda(self):
        """Let nsys trace CUDA, as it does for a user."""
        self.traces_cuda = True
        self.site(self._site)

    def let_ranks_spin(self):
        """Let waiting ranks keep their cores, as they do for a user."""
        self.env = {name: value for name, value in self.env.items() if name not in NO_SPIN}

    def hide(self, *names):
        """Make PATH lack these programs. A folder that has one is replaced by links to its other programs."""
        folders = self.env["PATH"].split(os.pathsep)
        for number, folder in enumerate(map(Path, folders)):
            if not any((folder / name).exists() for name in names):
                continue
            links = self.folder / f"without-{'-'.join(names)}" / str(number)
            links.mkdir(parents=True)
            for program in folder.iterdir():
                if program.name not in names:
                    (links / program.name).symlink_to(program)
            folders[number] = str(links)
        self.env["PATH"] = os.pathsep.join(folders)

    def __call__(self, *arguments, status=0):
        starts_no_job = arguments[0] in _COMMANDS_WITHOUT_A_JOB or "--dry-run" in arguments
        return self._run(arguments, status, in_this_process=starts_no_job)

    def json(self, command, *arguments, status=0):
        """Run a command with `--format json`, and return what it printed, parsed."""
        return self(command, "--format", "json", *arguments, status=status).json()

    def error(self, *arguments):
        """Run a command that must be refused, and return its message."""
        done = self._run(arguments, status=2, in_this_process=arguments[0] not in _COMMANDS_WITH_A_DEBUGGER)
        assert done.stdout == ""
        assert done.stderr.count("Error:") == 1
        return done.stderr

    def _run(self, arguments, status, in_this_process):
        if self.always_new_process or not in_this_process:
            return self.finish(self.start(*arguments), status)
        result = self.invoke(*arguments)
        assert status in (None, result.exit_code), result.output
        return Done(arguments, result.exit_code, result.stdout, result.stderr)

    def invoke(self, *arguments):
        """Run a command in this process, and return click's result."""
        # The copy keeps the command's printers of progress and notes away from later tests.
        context = contextvars.copy_context()
        with contextlib.chdir(self.folder), mock.patch.dict(os.environ, self.env, clear=True):
            return context.run(CliRunner().invoke, main, list(map(str, arguments)), catch_exceptions=False)

    def start(self, *arguments):
        """Start a command in a new process, for `finish` to wait for."""
        command = [sys.executable, "-m", "mpiprof", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def finish(self, process, status=0):
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_S)
        finally:
            process.kill()
        assert status in (None, process.returncode), stdout + stderr
        assert "mpiprof/cli" not in stderr, stderr  # a traceback of ours, and not of the program
        return Done(process.args, process.returncode, stdout, stderr)

    def put_on_path(self):
        """Let scripts and launchers find this checkout's mpiprof by its name."""
        command = self.folder / "bin/mpiprof"
        command.parent.mkdir(exist_ok=True)
        command.write_text(f"#!{sys.executable}\nfrom mpiprof.cli import main\nmain()\n")
        command.chmod(0o755)
        self.env["PATH"] = f"{command.parent}{os.pathsep}{self.env['PATH']}"

    def put_in_front(self, name, text):
        """Put a script in front of a program on PATH. In the script, $real is that program."""
        (self.folder / "front").mkdir(exist_ok=True)
        self.script(f"front/{name}", f"real={need_programs(name)}\n{text}")
        self.env["PATH"] = f"{self.folder}/front{os.pathsep}{self.env['PATH']}"

    def script(self, name, text):
        """Write a bash script into the folder, and return its path."""
        path = self.folder / name
        path.write_text(f"#!/bin/bash\n{text}\n")
        path.chmod(0o755)
        return path

    def start_line(self, line):
        """Start a line of bash, for `finish` to wait for."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(["bash", "-c", line], cwd=self.folder, env=self.env, text=True, **pipes)

    def line(self, line, status=0):
        """Run a line of bash."""
        return self.finish(self.start_line(line), status)

    def shell(self, *command, status=0):
        """Run any other program in the same folder and environment."""
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=TIMEOUT_S)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    @staticmethod
    def command_of(pid):
        """Return a process's command line, which is empty once the process has ended."""
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode().strip()
        return ""

    def processes(self):
        """Return the command lines of what this test has left running, after two seconds for Slurm to tidy up."""
        for _ in range(20):
            commands = self._running_commands()
            if not commands:
                break
            time.sleep(0.1)
        return commands

    def _running_commands(self):
        # Only this test's processes have inherited this variable with this value.
        mark = f"XDG_CONFIG_HOME={self.env['XDG_CONFIG_HOME']}\0".encode()
        commands = []
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if mark in environment.read_bytes():
                    commands.append(self.command_of(environment.parent.name))
        return commands

    @property
    def runs(self):
        """The run folders under reports/, sorted by name."""
        return sorted(path for path in (self.folder / "reports").iterdir() if path.is_dir())
