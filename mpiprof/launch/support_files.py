"""Write the run folder's support/, which job.sh and the ranks load.

The files are copied at submission, so that upgrading mpiprof cannot change a job that is in the queue.
"""

import shutil
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment, find_compiler, last_words
from mpiprof.launch.helper_libraries import write_cached
from mpiprof.launch.plan import Plan
from mpiprof.launch.program import ProgramKind
from mpiprof.launch.tools.base import Endings


def write_support(plan: Plan, environment: Environment) -> None:
    """Copy the shell scripts and the hooks for Python, and build the libraries that the ranks preload."""
    support = plan.request.run_folder / "support"
    _copy_files(plan.package / "launch/support", support)
    _copy_files(plan.package / "inrank", support / "python/sitecustomize")
    write_libraries(plan, environment)


def write_libraries(plan: Plan, environment: Environment) -> None:
    """Add the libraries that the plan's program needs. Those of another program of the same run stay as they are."""
    support = plan.request.run_folder / "support"
    if plan.request.site.has_container:
        return  # a library from this machine may not fit the image

    for library in plan.tool.libraries:
        if not (support / library.path).exists():
            library.write(support / library.path, environment)
    compiler = find_compiler(environment)
    if compiler is None:
        return
    for source in plan.tool.own_sources:
        _compile(compiler, support / source, environment, "-ldl")
    _compile(compiler, support / "keeper.c", environment, "-ldl")
    if _needs_endings(plan):
        _compile(compiler, support / "endings.c", environment)
    if plan.debugging.stops_ranks:
        printed = _compile(compiler, support / "holds.c", environment, "-ldl")
        if not (support / "holds.so").exists():
            raise MpiprofError(
                f"{plan.debugging.flag} needs a small library, which {compiler} cannot build. "
                f"Add a C compiler to `modules` in site.toml.\n{last_words(printed)}"
            )


def _copy_files(source: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for file in source.iterdir():
        if file.is_file():
            # Without the permissions: an installation may be read-only, and the copies must not be.
            shutil.copyfile(file, target / file.name)


def _needs_endings(plan: Plan) -> bool:
    if plan.tool.endings is Endings.ALWAYS or plan.debugging.looks_at_ranks:
        return True
    # AddressSanitizer refuses to start after a preloaded library. A script may run a program that has AddressSanitizer.
    program = plan.program
    has_asan = any("libasan" in path for path in program.linked)
    is_safe = program.kind is ProgramKind.COMPILED and not has_asan
    return plan.tool.endings is Endings.IF_SAFE and is_safe


def _compile(compiler: str, source: Path, environment: Environment, *libraries: str) -> str:
    """Build a shared library beside its source, and return what the compiler printed."""
    target = source.with_suffix(".so")
    printed: list[str] = []

    def build() -> None:
        printed.append(environment.output(compiler, "-shared", "-fPIC", "-o", str(target), str(source), *libraries))

    if not target.exists():
        write_cached(target, compiler, (source.read_bytes(), libraries), build)
    return "".join(printed)
