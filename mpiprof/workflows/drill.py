"""From a timeline run to the options that run its job again under ncu."""

import json
import logging
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.analysis.gpu.hot_kernels import Targets, choose_targets
from mpiprof.config.job import Job
from mpiprof.config.profile import flag_of
from mpiprof.errors import MpiprofError
from mpiprof.ingest.discovery import choose_run, find_run_folders
from mpiprof.ingest.drill_record import FORMAT, DrilledKernel, DrillRecord
from mpiprof.launch import mpmd
from mpiprof.results.json_form import to_json
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest, read_manifest
from mpiprof.safe_files import written_whole
from mpiprof.trace.kernel_names import short_name
from mpiprof.wording import rank_list, shortened
from mpiprof.workflows.merge import merge
from mpiprof.workflows.submit import Options, rank_ranges

log = logging.getLogger(__name__)

_INSTANCES_OF_A_KERNEL = 4  # a template has several instances under one name, and each uses up ncu's launch count


@dataclass(frozen=True)
class DrillRequest:
    """What the user asked `mpiprof drill` for."""

    path: Path  # a run folder, or a folder that holds some
    run: str | None
    region: str | None  # choose among the kernels that are launched inside this NVTX range
    top: int  # how many kernels to measure
    profile_ranks: str | None
    profile: Mapping[str, Any]  # ncu's options
    overrides: Mapping[str, Any]  # options of submit; those that are None are as in the timeline run


@dataclass(frozen=True)
class Drill:
    """A planned run under ncu."""

    timeline: RunFolder
    directory: Path  # the job is submitted from there
    targets: Targets
    options: Options
    is_prefixed: bool  # the timeline is from `mpiprof run`, so only the user knows how to start its job


def plan_drill(request: DrillRequest, notify: Callable[[str], None]) -> Drill:
    """Choose the kernels and ranks to measure, and make the options that submit the timeline's job under ncu."""
    folder, manifest = _timeline_run(request.path, request.run)
    if not manifest.prefix and not os.path.isdir(manifest.directory):
        raise MpiprofError(
            f"The job ran in {manifest.directory}, which is not here.", fix="Drill where it was submitted."
        )
    targets = _choose_targets(request, folder, manifest)
    if manifest.env is None:
        notify("That run does not note its job file's env, nodes, time and stdin. They are left out.")

    job = Job(manifest.name, tuple(manifest.command), time=manifest.time, stdin=manifest.stdin, env=manifest.env or {})
    ncu_args = [*_ncu_selection(targets), *request.profile.get("ncu_args", ())]
    options = Options(
        job=job,
        arguments=(),
        ranks=manifest.ranks - mpmd.ranks_of_later_programs(mpmd.split_command(manifest.command)),
        tool="ncu",
        profile={**request.profile, "ncu_args": ncu_args},
        profile_ranks=",".join(map(str, targets.ranks)) if len(targets.ranks) < manifest.ranks else None,
        enough_launches=targets.launches,
        **_submit_settings(request.overrides, folder, manifest),
    )
    return Drill(folder, Path(manifest.directory), targets, options, manifest.prefix)


def describe(drill: Drill) -> str:
    """Return a sentence that says what the drill will measure."""
    kernels = ", ".join(f"{shortened(kernel.name)} ({kernel.share:.0%})" for kernel in drill.targets.kernels)
    slowest, *others = drill.targets.ranks
    ranks = f"rank {slowest}"
    if others:
        ranks += f" and {'ranks' if len(others) > 1 else 'rank'} {rank_list(others)}"
    launches = ", ".join(map(str, drill.targets.invocations))
    what = f"ncu on {ranks}, for launch {launches} of {kernels}"
    if drill.is_prefixed:
        return (
            f"{drill.timeline.path.name} was started by your own launcher. Start it again with this line after the "
            f"launcher. That puts {what}, and then ends the program early."
        )
    return f"Running {drill.timeline.path.name} again, with {what}."


def prefix_line(drill: Drill) -> str:
    """Return the `mpiprof run` that does the drill. The file that it names is written to the timeline's folder."""
    options = drill.options
    record = drill.timeline.path / "next-drill.json"
    write_record(record, drill)
    words = ["mpiprof", "run", "--tool=ncu", f"--drill={record}", f"--output={options.output}"]
    for name, value in {"profile_ranks": options.profile_ranks, **options.profile}.items():
        items = value if isinstance(value, list) else [value]
        words += [f"{flag_of(name)}={item}" for item in items if item is not None]
    if options.site_file:
        words += [f"--site-file={options.site_file}", *([f"--site={options.site}"] if options.site else [])]
    return shlex.join([*words, "--", *read_manifest(drill.timeline.path).command])


def write_record(path: Path, drill: Drill) -> None:
    """Write the ncu run's drill.json, so that its merge can set each kernel beside the timeline."""
    drilled: dict[str, DrilledKernel] = {}
    for kernel in drill.targets.kernels:
        # Instances of one template share their short name. They add up their shares, and the largest is typical.
        typical_s = {str(rank): time_s for rank, time_s in kernel.typical_s.items()}
        so_far = drilled.get(short_name(kernel.name), DrilledKernel(0, typical_s))
        drilled[short_name(kernel.name)] = DrilledKernel(so_far.share + kernel.share, so_far.typical_s)
    launches = {str(rank): count for rank, count in drill.targets.launches.items()}
    content = to_json(DrillRecord(FORMAT, drill.timeline.path.name, drilled, launches))
    with written_whole(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _timeline_run(path: Path, name: str | None) -> tuple[RunFolder, Manifest]:
    """Return the run of this name, or else the newest run under nsys. An earlier drill's own run may be newer."""
    try:
        folders = find_run_folders(path.resolve())
    except MpiprofError as error:
        raise MpiprofError(
            f"{error}\ndrill needs a run of `mpiprof submit` or `mpiprof run`, to know the job.",
            fix="For reports that were made by hand: mpiprof submit --tool ncu --kernel NAME --ranks N -- ./app",
        ) from None
    if name is not None:
        folders = [folders[choose_run([folder.path.name for folder in folders], name)]]
    for folder in folders:
        try:
            manifest = read_manifest(folder.path)
        except MpiprofError as error:
            if len(folders) == 1:
                raise
            log.debug("Skipped the run %s: %s", folder.path.name, error)
            continue
        if manifest.tool == "nsys":
            return folder, manifest
    raise MpiprofError(f"drill needs a timeline with kernels, and '{path}' has no run with --tool nsys.")


def _choose_targets(request: DrillRequest, folder: RunFolder, manifest: Manifest) -> Targets:
    """Merge the timeline, and return the launches in it that are worth ncu's time."""
    ranges = rank_ranges("--profile-ranks", request.profile_ranks, manifest.ranks)
    asked_ranks = list(dict.fromkeys(rank for part in ranges or () for rank in part))
    analysed = analysed_trace_of(merge(folder.path, region=request.region))
    targets = choose_targets(analysed, request.top, asked_ranks or None) if analysed else None
    if targets is None:
        raise MpiprofError(f"{folder.path.name} has no GPU kernels for ncu to measure. NCCL's do not count.")
    if absent := set(asked_ranks) - set(targets.ranks):
        raise MpiprofError(f"{folder.path.name} has no timeline of rank {min(absent)}.")
    return targets


def _ncu_selection(targets: Targets) -> list[str]:
    """Return the arguments that make ncu measure only the targets."""
    # ncu matches short names. A colon would end the name in its --kernel-id, so the pattern has a dot in its place.
    short_names = dict.fromkeys(short_name(kernel.name) for kernel in targets.kernels)
    names = "|".join(re.escape(name).replace(":", ".") for name in short_names)
    invocations = "|".join(map(str, targets.invocations))
    launch_count = _INSTANCES_OF_A_KERNEL * len(targets.kernels) * len(targets.invocations)
    return [f"--kernel-id=::regex:^({names})$:{invocations}", f"--launch-count={launch_count}"]


def _submit_settings(overrides: Mapping[str, Any], folder: RunFolder, manifest: Manifest) -> dict[str, Any]:
    """Return the options that say where the job runs: the user's, or else the timeline run's."""
    given = {name: value for name, value in overrides.items() if value is not None}
    settings: dict[str, Any] = {"output": folder.path.parent, "nodes": manifest.nodes}
    if "site" not in given and "site_file" not in given:
        settings["site"] = manifest.site
        settings["scheduler"] = manifest.scheduler
        settings["site_file"] = None
        if manifest.site_file and os.path.isfile(manifest.site_file):
            settings["site_file"] = Path(manifest.site_file)
    settings |= given
    # The job is submitted from the timeline run's directory, where a relative path would mean something else.
    return {name: value.absolute() if isinstance(value, Path) else value for name, value in settings.items()}
