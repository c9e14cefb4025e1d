"""`mpiprof run`: join the other ranks of this step in one run folder, and become this rank's supervisor.

Thousands of ranks may start at once from a shared file system. So one rank prepares the folder, in prefix_setup.py, and
the others import next to nothing and touch only a few files.
"""

import itertools
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from mpiprof.config.job import with_python
from mpiprof.config.site import Site, load_site
from mpiprof.errors import MpiprofError
from mpiprof.run.claims import Claim
from mpiprof.run.folder import RunFolder
from mpiprof.run.placement import Placement, find_placement
from mpiprof.workflows.prefix_rank import Announce, PrefixOptions, StartingRank, digest


def become_rank(options: PrefixOptions, announce: Announce) -> NoReturn:
    """Replace this process by a rank's supervisor. One rank of the step calls `announce`, to say where the run is."""
    if not options.command:
        raise MpiprofError("Put the program after `--`, as in: srun mpiprof run -- ./app")
    bash = shutil.which("bash") or shutil.which("/bin/bash")
    if bash is None:
        raise MpiprofError("mpiprof's supervisor needs bash, which is not found here.", fix="Add it to the image.")
    variables = _original_environment()
    site = load_site(options.site, options.site_file)
    options = replace(options, command=with_python(options.command, site.python_for_scripts))
    rank = StartingRank(options, site, _place(options, site, variables))
    try:
        folder, first_script = _join_run(rank, announce)
        if rank.script_name != first_script:
            _join_program(rank, folder)
    except OSError as error:
        raise MpiprofError(
            f"Cannot write to {options.output.absolute()}: {error.strerror}.", fix="Choose another with --output."
        ) from None

    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    arguments = ["bash", str(folder.path / rank.script_name), "on_prefixed_rank", *options.command]
    os.execve(bash, arguments, variables | {"MPIPROF_RANK": str(rank.place.rank)})


def _original_environment() -> dict[str, str]:
    """Return the variables as the launcher set them. Under the C locale, Python has since added LC_CTYPE."""
    variables = dict(os.environ)
    started_with = Path("/proc/self/environ").read_bytes().split(b"\0")
    original = next((entry for entry in started_with if entry.startswith(b"LC_CTYPE=")), None)
    variables.pop("LC_CTYPE", None)
    if original is not None:
        variables["LC_CTYPE"] = os.fsdecode(original.partition(b"=")[2])
    return variables


def _place(options: PrefixOptions, site: Site, variables: Mapping[str, str]) -> Placement:
    if "MPIPROF_SCRATCH" in variables:
        raise MpiprofError("This process is already a rank of an mpiprof run.", fix="Use either `submit` or `run`.")
    place = find_placement(variables, site.rank_variable)
    place = replace(place, size=options.ranks or place.size, identity=options.step_id or place.identity)
    if place.identity is None and not place.is_alone:
        raise MpiprofError(
            "The launcher does not say which processes it has started together.",
            fix="Add --step-id with a word that is new for each launch, such as --step-id $$",
        )
    if place.size and place.rank >= place.size:
        raise MpiprofError(f"This is rank {place.rank}, but there are only {place.size} ranks.")
    return place


def _join_run(rank: StartingRank, announce: Announce) -> tuple[RunFolder, str]:
    """Return the step's run folder, and the name of the script that was written with it."""
    output = rank.options.output.absolute()
    if rank.place.is_alone:
        return _prepare_run(rank, (), announce), rank.script_name

    step = digest((rank.place.launcher, rank.place.identity, rank.place.size))
    # One step may run several programs in turn, and some launchers use an identity again. Each time has its number.
    for number in itertools.count():
        claim, next_claim = (Claim(output / f".step-{step}-{count}") for count in (number, number + 1))
        if claim.take():
            with claim.held():
                folder = _prepare_run(rank, (claim.path, next_claim.path), announce)
                claim.answer(folder.path.name, rank.script_name)
            return folder, rank.script_name
        folder_name, first_script = claim.await_answer()
        folder = RunFolder(output / folder_name)
        if not _is_of_an_earlier_run(folder, rank.place.rank):
            return folder, first_script
    raise AssertionError("The count has no end")


def _is_of_an_earlier_run(folder: RunFolder, rank: int) -> bool:
    has_ended = folder.job_facts().exit_status is not None
    return has_ended or not folder.path.exists() or folder.rank_status_file(rank).exists()


def _prepare_run(rank: StartingRank, claims: Sequence[Path], announce: Announce) -> RunFolder:
    from mpiprof.workflows import prefix_setup

    return prefix_setup.prepare_run(rank, claims, announce)


def _join_program(rank: StartingRank, folder: RunFolder) -> None:
    """See to it that the folder has a script for a rank whose program is not that of the first rank."""
    claim = Claim(folder.path / "logs" / f"{rank.script_name}.claim")
    if not claim.take():
        claim.await_answer()
        return
    from mpiprof.workflows import prefix_setup

    with claim.held():
        prefix_setup.prepare_program(rank, folder)
        claim.answer("written")
