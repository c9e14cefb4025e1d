"""What the first rank of `mpiprof run` does for all: plan the run as `submit` would, and write the run folder."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mpiprof.config.job import Job, name_of_command
from mpiprof.config.site import Site
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.launch.planning import make_plan
from mpiprof.launch.script import render_prefixed_rank, render_step_script
from mpiprof.launch.support_files import write_libraries
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import read_manifest
from mpiprof.workflows.prefix_rank import Announce, StartingRank
from mpiprof.workflows.submit import MOST_RANKS, Options, new_run_folder, request_of, write_run_folder


def prepare_run(rank: StartingRank, claims: Sequence[Path], announce: Announce) -> RunFolder:
    """Write a new run folder, and start the script that watches its ranks."""
    notes: list[str] = []
    plan, environment = _plan(rank, None, notes.append)
    folder = RunFolder(plan.request.run_folder)
    write_run_folder(plan, environment, render_step_script(plan, os.getpid(), claims))
    try:
        _write_rank_script(rank, plan)
        _log_notes(folder, notes)
        if drill_record := rank.options.drill_record:
            shutil.copyfile(drill_record, folder.drill_record)
        plan.scheduler.start(folder, plan.request.site, environment)
    except OSError:
        shutil.rmtree(folder.path, ignore_errors=True)  # nothing has run, and the folder would pass for the newest run
        raise
    announce(folder.path, plan.tool.name, bool(notes))
    return folder


def prepare_program(rank: StartingRank, folder: RunFolder) -> None:
    """Add the script and the libraries for another program of the same step."""
    notes: list[str] = []
    plan, environment = _plan(rank, folder, notes.append)
    write_libraries(plan, environment)
    _write_rank_script(rank, plan)
    _log_notes(folder, notes)


def _plan(rank: StartingRank, folder: RunFolder | None, notify: Callable[[str], None]) -> tuple[Plan, Environment]:
    """Plan for this rank's program, in a new run folder or in the one that another program's rank has made."""
    site = _for_prefix(rank.site)
    job = Job(name_of_command(rank.options.command), tuple(rank.options.command))
    options = Options(job=job, arguments=(), **rank.options.others)
    if rank.options.drill_record:
        from mpiprof.ingest.drill_record import read_wanted_launches

        options = replace(options, enough_launches=read_wanted_launches(rank.options.drill_record))
    if folder:
        manifest = read_manifest(folder.path)
        job = replace(job, name=manifest.name)
        options = replace(options, tool=manifest.tool)
    path = folder.path if folder else new_run_folder(rank.options.output, job)
    request = request_of(options, site, job, rank.place.size or MOST_RANKS, path)
    return make_plan(replace(request, step=rank.place), notify)


def _for_prefix(site: Site) -> Site:
    """Keep the site's tools and their options. The user's own script has set up the nodes and the environment."""
    return Site(
        name=site.name,
        file=site.file,
        stop_margin_s=site.stop_margin_s,
        share_reports=site.share_reports,
        mpi=site.mpi,
        nsys=site.nsys,
        ncu=site.ncu,
        sanitizer=site.sanitizer,
        profile=site.profile,
        tools={name: replace(table, modules=()) for name, table in site.tools.items()},
    )


def _write_rank_script(rank: StartingRank, plan: Plan) -> None:
    (plan.request.run_folder / rank.script_name).write_bytes(os.fsencode(render_prefixed_rank(plan)))


def _log_notes(folder: RunFolder, notes: Sequence[str]) -> None:
    """Keep the notes out of standard error, which is the program's."""
    with folder.log.open("ab") as log:
        log.writelines(os.fsencode(f"Note: {note}\n") for note in notes)
