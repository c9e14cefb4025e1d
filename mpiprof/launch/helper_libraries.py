"""Build the small C libraries that ranks preload, and keep them in the user's cache."""

import hashlib
import logging
import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.run.user_cache import make_private_folder, user_folder
from mpiprof.safe_files import written_whole

log = logging.getLogger(__name__)


def write_cached(target: Path, compiler: str, inputs: object, build: Callable[[], None]) -> None:
    """Copy a library from the cache to `target`, or else have `build` write it there. `inputs` is all of its source."""
    cached = _cache_folder() / f"{_build_key(inputs, compiler)}.so"
    try:
        shutil.copyfile(cached, target)
        log.debug("Took %s from %s", target.name, cached)
    except OSError:
        build()
        _keep(target, cached)


def _cache_folder() -> Path:
    return Path(os.environ.get("MPIPROF_PMPI_CACHE") or user_folder() / "pmpi")


def _build_key(inputs: object, compiler: str) -> str:
    """Hash all that a library depends on. Machines with different systems may share one home folder."""
    compiler_file = os.stat(compiler)
    about_compiler = (os.path.realpath(compiler), compiler_file.st_size, compiler_file.st_mtime_ns)
    facts = (inputs, about_compiler, platform.machine(), platform.libc_ver())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _keep(built: Path, cached: Path) -> None:
    try:
        make_private_folder(cached.parent)
        with written_whole(cached) as draft:
            shutil.copyfile(built, draft)
    except (OSError, MpiprofError) as error:
        log.debug("Cannot keep %s in %s, so the next run builds it again: %s", built.name, cached.parent, error)
