"""--tool ncu: Nsight Compute."""

import re
import tempfile
from dataclasses import dataclass

from mpiprof.config.profile import NcuOptions
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey
from mpiprof.launch.tools import arguments
from mpiprof.launch.tools.base import Endings, Tool, ToolPlan, template_beside
from mpiprof.run.ncu_export import EXPORT_ARGS
from mpiprof.run.waiting_kernels import NAMES_A_WAITING_KERNEL, WAITING_KERNELS

_LONG_NAMES = {"-o": "export", "-i": "import", "-k": "kernel-name", "-s": "launch-skip", "-c": "launch-count"}
_RESERVED_OPTIONS = ("export", "import", "log-file", "mode", "target-processes", "quiet", "csv")
_SELECTING_OPTIONS = {"kernel-name", "kernel-id", "launch-skip", "launch-skip-before-match", "launch-count"}
_MOST_LAUNCHES = 30
# A kernel's very first launch may work on an edge of the domain, so the next two are measured as well.
_LAUNCHES_OF_EACH_KERNEL = "1|2|3"


@dataclass(frozen=True)
class NcuSettings:
    """What ncu.sh.j2 needs."""

    path: str
    args: tuple[str, ...]
    export_args: tuple[str, ...]
    time_limit_s: int  # 0: no limit


class Ncu(Tool):
    """Measures some launches of each rank's kernels."""

    name = "ncu"
    hooks_cuda = True

    def takes_option(self, key: str) -> bool:
        return NcuOptions.has_key(key)

    def check_options(self, request: Request) -> None:
        options = NcuOptions.of(*request.profile_layers)
        arguments.refuse_percent_sign(_program(request), request.run_folder)
        arguments.refuse_reserved("ncu", arguments.option_names(options.ncu_args, _LONG_NAMES), _RESERVED_OPTIONS)

    def check(self, request: Request, survey: Survey) -> None:
        program = _program(request)
        if not survey.in_rank.which(program):
            survey.messages.refuse(
                f"{program} is not found. Load Nsight Compute's module, or set `modules` or `ncu` in site.toml."
            )

    def plan(self, request: Request, survey: Survey) -> ToolPlan:
        options = NcuOptions.of(*request.profile_layers)
        program = _program(request)
        settings = NcuSettings(
            path=survey.in_rank.which(program) or program,
            args=_profile_args(options, request.ranks),
            export_args=EXPORT_ARGS,
            time_limit_s=options.ncu_time_limit,
        )
        if options != NcuOptions():
            _try_arguments(settings, survey)
            _check_metric_set(settings, survey)
        return ToolPlan(
            self.name,
            self.wraps,
            template_beside(__file__),
            settings,
            has_profiler=True,
            endings=Endings.ALWAYS,
            manifest={"tool_path": settings.path, "tool_args": list(settings.args)},
        )


NCU = Ncu()


def _program(request: Request) -> str:
    return request.site.ncu or "ncu"


def _profile_args(options: NcuOptions, ranks: int) -> tuple[str, ...]:
    passed = arguments.option_names(options.ncu_args, _LONG_NAMES)
    chosen: dict[str, object] = {"target-processes": "all", "max-connections": arguments.max_connections(ranks)}
    if not passed & {"metrics", "section"}:
        chosen["set"] = options.metric_set
    if options.clock_control:
        chosen["clock-control"] = options.clock_control
    chosen |= _select_launches(options, passed)
    return arguments.combine(chosen, options.ncu_args, _LONG_NAMES)


def _select_launches(options: NcuOptions, passed: set[str]) -> dict[str, object]:
    """Return the options that say which launches ncu measures. `passed` names the user's own ncu options."""
    pattern = _kernel_pattern(options.kernel)
    chosen: dict[str, object] = {"launch-count": options.launch_count or _MOST_LAUNCHES}
    user_selects = options.launch_skip is not None or options.launch_count is not None or passed & _SELECTING_OPTIONS
    # A plain count would be spent on whichever kernels come first. --kernel-id counts each kernel's launches apart,
    # but a colon ends its pattern.
    if not user_selects and ":" not in pattern:
        chosen["kernel-id"] = f"::regex:{pattern}:{_LAUNCHES_OF_EACH_KERNEL}"
        return chosen
    if options.launch_skip:
        chosen["launch-skip"] = options.launch_skip
    if "kernel-id" not in passed:
        chosen["kernel-name"] = f"regex:{pattern}"
    return chosen


def _kernel_pattern(wanted: str | None) -> str:
    """Return a regular expression for the wanted kernels. It leaves communication out, unless the user names that."""
    no_communication = f"^(?!{WAITING_KERNELS})"
    if not wanted:
        return no_communication
    if NAMES_A_WAITING_KERNEL.search(wanted):
        return wanted
    return f"{no_communication}.*({wanted})"


def _try_arguments(settings: NcuSettings, survey: Survey) -> None:
    """Have this ncu read the arguments, with a program that does not exist so that nothing is run."""
    with tempfile.TemporaryDirectory() as scratch:
        printed = survey.in_rank.output(settings.path, *settings.args, f"{scratch}/absent")
    reached_the_program = scratch in printed
    complaints = re.findall(r"==ERROR== *(.*)", printed)
    if complaints and not reached_the_program:
        one_line = " ".join(complaints)
        survey.messages.refuse(f"ncu does not take these options: {one_line[: arguments.COMPLAINT_CHARACTERS]}")


def _check_metric_set(settings: NcuSettings, survey: Survey) -> None:
    """Refuse a metric set that does not exist. ncu would only warn, and then collect next to nothing."""
    wanted = [word.removeprefix("--set=") for word in settings.args if word.startswith("--set=")]
    if not wanted or wanted == ["full"]:
        return
    table = survey.in_rank.output(settings.path, "--list-sets")
    known = re.findall(r"(?m)^([\w-]+) .* (?:yes|no) +\d+ *$", table)
    if known and wanted[0] not in known:
        survey.messages.refuse(f"ncu has no metric set '{wanted[0]}'. Its sets are: {', '.join(known)}.")
