"""Find out what kind of program a command is, and which MPI the program will load."""

import enum
import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mpiprof import inrank
from mpiprof.config.commands import ENVIRONMENT_RUNNERS, SHELLS, WRAPPERS
from mpiprof.inrank import large_count
from mpiprof.launch import mpi_f08
from mpiprof.launch.environment import Environment, last_words
from mpiprof.launch.torchrun_command import TorchrunCommand, parse_torchrun
from mpiprof.launch.wrappers import files_behind

_PYTHON = re.compile(r"python[\d.]*t?")
_LAUNCHERS = ("mpirun", "mpiexec", "srun")

_ELF_MAGIC = b"\x7fELF"
_BINARY_MAGIC = (_ELF_MAGIC, b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # the other two are macOS's
_HEAD_BYTES = 256  # enough for a #! line

# Lines of ldd's output.
_LIBMPI_NAME = re.compile(r"libmpi(?:ch|_cray|_gnu\w*|_intel|_nvidia|_amd|_aocc)?\.so[.\d]*")
_LIBMPI = re.compile(rf"(?P<name>{_LIBMPI_NAME.pattern}) => (?P<path>/.*) \(0x")
_MISSING_LIBMPI = re.compile(r"(?P<name>libmpi\S*) => not found")
_LIBRARY_PATH = re.compile(r" => (/.*) \(0x")
# The GPU driver's libraries are left out, since a login node often has no driver.
_MISSING_LIBRARY = re.compile(r"(?m)^\s*(?!libcuda\.|libnvidia)(\S+) => not found")


class ProgramKind(enum.Enum):
    """What a command starts."""

    PYTHON = enum.auto()
    COMPILED = enum.auto()
    SCRIPT = enum.auto()  # something that may start either of the others


class Mpi4pyFault(enum.Enum):
    """Why the program's Python cannot import mpi4py."""

    NOT_INSTALLED = enum.auto()
    NO_MPI_LIBRARY = enum.auto()
    OTHER = enum.auto()


# mpi4py raises a plain RuntimeError, so only its words tell this fault from others.
_MPI4PY_FINDS_NO_MPI = "cannot load MPI library"


@dataclass(frozen=True)
class Program:
    """What is known about the user's program without running it."""

    kind: ProgramKind
    problem: str | None = None  # why the program cannot start at all
    mpi: str | None = None  # openmpi, or mpich for all that share MPICH's ABI
    library: str | None = None  # the path of the MPI library
    linked: tuple[str, ...] = ()  # the paths of a compiled MPI program's libraries
    missing_libraries: tuple[str, ...] = ()
    f08_bindings: str | None = None  # the path of MPI's Fortran library, if the program uses mpi_f08
    python: str | None = None  # the path of the interpreter
    mpi4py_fault: Mpi4pyFault | None = None
    mpi4py_error: str | None = None  # the fault in words
    hidden_from_nsys: bool = False  # its mpi4py calls MPI's large-count functions, which nsys does not wrap
    is_guess: bool = False  # `mpi` and `library` are those of a file that a wrapper names, and may never start
    worker_command: tuple[str, ...] = ()  # of a torchrun command. The other fields then describe the workers


def inspect_program(command: Sequence[str], environment: Environment) -> Program:
    """Find the command's program in the environment, and look into it."""
    name = command[0]
    if Path(name).name in _LAUNCHERS:
        problem = f"Leave {name} and its options out: mpiprof starts the ranks itself."
        return Program(ProgramKind.SCRIPT, problem=problem)
    if torchrun := parse_torchrun(command):
        return _inspect_torchrun(torchrun, environment)
    if environment.is_out_of_reach:
        return Program(ProgramKind.PYTHON if _is_python(name) else ProgramKind.SCRIPT)
    path = environment.which(name)
    if path is None:
        kind = ProgramKind.PYTHON if _is_python(name) else ProgramKind.COMPILED
        return Program(kind, problem=_why_not_found(name))
    if environment.container:
        return _inspect_in_container(path, environment)
    if _is_python(path):
        return _inspect_python(path, command[1:], environment)
    head = _read_head(path)
    if head.startswith(_BINARY_MAGIC):
        program = _inspect_binary(path, command, environment)
    else:
        program = _inspect_script(head, environment)
    if program.mpi or program.problem or program.kind is ProgramKind.PYTHON:
        return program
    return _with_guessed_mpi(program, files_behind(path, command[1:], environment), environment)


def as_one_program(programs: Sequence[Program]) -> Program:
    """Return what holds for all programs of an MPMD job, which share one plan."""
    if len(programs) == 1:
        return programs[0]
    # That with the most needs stands for the others.
    neediest = max(programs, key=lambda program: (bool(program.f08_bindings), bool(program.python), bool(program.mpi)))
    return replace(
        neediest,
        kind=neediest.kind if len({program.kind for program in programs}) == 1 else ProgramKind.SCRIPT,
        linked=tuple(dict.fromkeys(path for program in programs for path in program.linked)),
        hidden_from_nsys=any(program.hidden_from_nsys for program in programs),
    )


def _inspect_torchrun(torchrun: TorchrunCommand, environment: Environment) -> Program:
    """Inspect the program that torchrun's workers run."""
    if Path(torchrun.start[0]).name in ENVIRONMENT_RUNNERS:
        # The workers inherit an environment that cannot be seen from here, with its Python first on PATH.
        return Program(ProgramKind.PYTHON, worker_command=torchrun.worker_command("python"))
    path = environment.which(torchrun.program)
    python = environment.variables.get("PYTHON_EXEC") or _python_of_torchrun(path or torchrun.program, environment)
    command = torchrun.worker_command(python)
    if path is None:
        return Program(ProgramKind.PYTHON, problem=_why_not_found(torchrun.program), worker_command=command)
    return replace(inspect_program(command, environment), worker_command=command)


def _python_of_torchrun(path: str, environment: Environment) -> str:
    """Return the Python in which torchrun runs, since its workers run in the same."""
    if _is_python(path):
        return path
    # Where the interpreter's path is long or has a space, pip and conda start it from the second line.
    first_lines = environment.output("head", "-n", "2", path).removeprefix("#!")
    words = [quoted or plain for quoted, plain in re.findall(r'"(/[^"]+)"|(\S+)', first_lines)]
    beside_torchrun = str(Path(path).with_name("python"))
    pythons = (environment.which(word) for word in (*words, beside_torchrun) if _is_python(word))
    return next(filter(None, pythons), "python3")


def _with_guessed_mpi(program: Program, files: Sequence[str], environment: Environment) -> Program:
    """Give a wrapper the MPI of the first of these files that has one."""
    binaries = [file for file in files if _read_head(file).startswith(_ELF_MAGIC)]
    for binary in binaries:
        if _LIBMPI_NAME.fullmatch(Path(binary).name):
            return replace(program, mpi=_mpi_family(Path(os.path.realpath(binary)).name), is_guess=True)
    libmpi = _LIBMPI.search(environment.output("ldd", *binaries)) if binaries else None
    if libmpi:
        return replace(program, mpi=_mpi_family(libmpi["name"]), library=libmpi["path"], is_guess=True)
    python = next(filter(_is_python, binaries), None)
    if python:
        found = _inspect_python(python, (), environment)
        return replace(program, mpi=found.mpi, library=found.library, is_guess=True)
    return program


def _is_python(path: str) -> bool:
    return _PYTHON.fullmatch(Path(path).name) is not None


def _why_not_found(program: str) -> str:
    if not os.path.isfile(program):
        return f"The program '{program}' is not found."
    if not os.access(program, os.X_OK):
        return f"'{program}' is not executable. Run: chmod +x {shlex.quote(program)}"
    return f"'{program}' is not on PATH. Write it as ./{program}"


def _read_head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return _ELF_MAGIC  # only a binary can run without being readable


def _mpi_family(library_name: str) -> str:
    """Tell the family of MPI from its library's name. Only Open MPI uses the version numbers 20 and 40."""
    return "openmpi" if re.match(r"libmpi\.so\.(20|40)", library_name) else "mpich"


def _inspect_in_container(path: str, environment: Environment) -> Program:
    """Inspect a program whose files cannot be read from here."""
    if _is_python(path):
        return Program(ProgramKind.PYTHON)
    libmpi = _LIBMPI.search(environment.output("ldd", path))
    if libmpi:
        return Program(ProgramKind.COMPILED, mpi=_mpi_family(libmpi["name"]))
    return Program(ProgramKind.SCRIPT)


def _inspect_binary(path: str, command: Sequence[str], environment: Environment) -> Program:
    ldd_output = environment.output("ldd", path)
    libmpi = _LIBMPI.search(ldd_output)
    if libmpi:
        libraries = tuple(_LIBRARY_PATH.findall(ldd_output))
        return Program(
            ProgramKind.COMPILED,
            mpi=_mpi_family(libmpi["name"]),
            library=libmpi["path"],
            linked=libraries,
            missing_libraries=tuple(_MISSING_LIBRARY.findall(ldd_output)),
            f08_bindings=mpi_f08.find_bindings(path, libraries),
        )
    missing = _MISSING_LIBMPI.search(ldd_output)
    if missing:
        return Program(
            ProgramKind.COMPILED,
            mpi=_mpi_family(missing["name"]),
            problem=f"{command[0]} needs {missing['name']}, which is not found. Load the MPI that it was "
            "built with, by `modules` in site.toml or in your shell.",
        )

    # This binary has no MPI, but it may start a program that has.
    if Path(path).name in WRAPPERS:
        for position, word in enumerate(command[1:], start=1):
            if environment.which(word):
                return inspect_program(command[position:], environment)
    if Path(path).name in SHELLS or any(_PYTHON.fullmatch(word) for word in command):
        return Program(ProgramKind.SCRIPT)
    return Program(ProgramKind.COMPILED)


def _inspect_script(head: bytes, environment: Environment) -> Program:
    """Inspect a script by its #! line. Only of a Python script can more be learned."""
    shebang = head.split(b"\n")[0].decode(errors="replace").removeprefix("#!")
    python = next((word for word in shebang.split() if _is_python(word)), None)
    interpreter = environment.which(python) if python else None
    if interpreter:
        return _inspect_python(interpreter, (), environment)
    return Program(ProgramKind.SCRIPT)


def _inspect_python(python: str, arguments: Sequence[str], environment: Environment) -> Program:
    problem = None
    if arguments and arguments[0].endswith(".py") and not os.path.isfile(arguments[0]):
        problem = f"The script '{arguments[0]}' is not found."
    facts = _describe_mpi4py(python, environment)
    if facts.get("not_installed") and facts["has_torch"]:
        return Program(ProgramKind.PYTHON, problem, python=python)  # PyTorch has collectives of its own
    if "error" in facts:
        fault = Mpi4pyFault.OTHER
        if facts.get("not_installed"):
            fault = Mpi4pyFault.NOT_INSTALLED
        elif facts["error"] == _MPI4PY_FINDS_NO_MPI:
            fault = Mpi4pyFault.NO_MPI_LIBRARY
        return Program(ProgramKind.PYTHON, problem, python=python, mpi4py_fault=fault, mpi4py_error=facts["error"])
    extension = Path(facts["extension"])
    return Program(
        ProgramKind.PYTHON,
        problem,
        mpi="openmpi" if facts["vendor"] == "Open MPI" else "mpich",
        library=facts["library"],
        python=python,
        hidden_from_nsys=extension.is_file() and large_count.has_no_fallbacks(extension.read_bytes()),
    )


def _describe_mpi4py(python: str, environment: Environment) -> dict[str, Any]:
    """Ask the program's own Python which MPI its mpi4py loads."""
    printed = environment.output(python, str(Path(inrank.__file__).with_name("describe_mpi.py")))
    answer = re.search(r'^\{"(vendor|error)".*', printed, re.MULTILINE)
    if answer:
        return json.loads(answer[0])
    return {"error": last_words(printed, 200) or "Python did not answer"}
