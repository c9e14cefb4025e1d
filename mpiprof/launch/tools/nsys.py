"""--tool nsys: Nsight Systems."""

import math
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from mpiprof.config.profile import NsysOptions
from mpiprof.config.site import seconds_in
from mpiprof.errors import MpiprofError
from mpiprof.inrank.describe_node import nsys_trial_mark
from mpiprof.inrank.step_capture import CAPTURE_RANGE
from mpiprof.launch import mpi_f08
from mpiprof.launch.environment import help_text
from mpiprof.launch.pmpi import build
from mpiprof.launch.program import Program, ProgramKind
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey
from mpiprof.launch.tools import arguments
from mpiprof.launch.tools.base import Endings, PreloadedLibrary, Tool, ToolPlan, Window, template_beside
from mpiprof.launch.tools.builtin import HOW_TO_GET_NSYS, RECORDER, check_window, pmpi_library
from mpiprof.launch.tools.steps import step_variables
from mpiprof.run.nsys_export import export_options

# Options differ between versions, so nsys's help is read. Where there is no nsys to ask, these stand for its help.
_CURRENT_PROFILE_HELP = (
    "--cuda-graph-trace --gpu-metrics-devices= 'cuda-visible' --backtrace= 'dwarf' --samples-per-backtrace= "
    "--sampling-period= --python-sampling= --python-sampling-frequency= --start-later="
)
_CURRENT_EXPORT_HELP = "parquetdir --tables --include-json"

_RESERVED_ARGUMENT = re.compile(r"-o.*|(--output|--session-new|--session|--kill|--stop-on-exit|-x)(=.*)?")
_PASSED_SAMPLE = re.compile(r"(?:^| )(?:-s ?|--sample[= ])(\S+)")
_LONG_NAMES = {"-t": "trace", "-s": "sample", "-c": "capture-range", "-y": "delay", "-d": "duration", "-b": "backtrace"}
# A complaint about the GPU or about permissions says nothing of the compute nodes.
_DEPENDS_ON_THE_NODE = re.compile(r"GPUs|privilege|permission|paranoid", re.IGNORECASE)

# nsys counts the period in cycles where the CPU has counters, which gives a sample about every 1.5 ms. On most
# virtual machines it counts nanoseconds.
_SAMPLING_PERIOD = 4_000_000
_PYTHON_SAMPLES_PER_S = 200
# So much of the stack is copied with each sample, and the callers beyond it are lost. nsys's default is too little for
# a Fortran routine with 16 KiB of local arrays. The most that Linux allows, 64 KiB, doubles the work of nsys's agent.
_STACK_COPY_BYTES = 32_768
# nsys keeps every copy in TMPDIR until it stops. So a job with a long time limit gets a backtrace only in some of its
# samples, which keeps a busy thread's copies within this size, as far as nsys's largest ratio allows.
_MOST_COPIED_BYTES = 4 << 30
_MOST_SAMPLES_PER_S = 700
_MOST_SAMPLES_PER_BACKTRACE = 32
# A copy for every sample would take 2% of a core for each rank. A sample without one still has its function and line.
_LEAST_SAMPLES_PER_BACKTRACE = 2
_RECORDER_LEAD_S = 5  # the supervisors take up to this long to act on a delay
_WITHOUT_RECORDER = (
    "Without mpiprof's PMPI library, waits in probes, tests and neighbourhood collectives look like work."
)


@dataclass(frozen=True)
class NsysSettings:
    """What nsys.sh.j2 needs."""

    path: str
    profile_args: tuple[str, ...]
    node_args: tuple[str, ...]  # more arguments, for one rank on each node
    export_args: tuple[str, ...] | None  # None: the export is postponed until the merge
    export_suffix: str
    fills_in: bool = False  # the PMPI library records the MPI calls too
    has_capture_range: bool = False  # nsys traces only a part of the run, and nothing tells when
    may_drop_cuda: bool = False  # nobody has asked for CUDA, so a node without a GPU need not trace it
    defers_mpi: bool = False  # the PMPI library loads nsys's wrappers, once it sees which MPI the program has
    stack_copy_bytes: int | None = None  # None: there are no native samples
    python_libmpi: str | None = None  # the MPI library that a Python program loads


class Nsys(Tool):
    """Records a timeline of each rank."""

    name = "nsys"
    hooks_cuda = True

    def takes_option(self, key: str) -> bool:
        return NsysOptions.has_key(key)

    def check_options(self, request: Request) -> None:
        options = NsysOptions.of(*request.profile_layers)
        for argument in options.nsys_args:
            if _RESERVED_ARGUMENT.fullmatch(argument):
                raise MpiprofError(
                    f"nsys's {argument} cannot be passed on: mpiprof sets it, to name and keep each rank's report."
                )
        check_window(options)
        if options.capture_steps and "nvtx" not in options.trace:
            raise MpiprofError("--capture-steps needs 'nvtx' among what is traced.")
        if options.capture is None:
            return
        needed = "cuda" if _captures_by_profiler_api(options) else "nvtx"
        if needed not in options.trace:
            raise MpiprofError(f"Capture by {options.capture} needs '{needed}' among what is traced.")
        if options.delay:
            raise MpiprofError("A capture range and a delay both say when to start. Give one of them.")

    def substitute(self, request: Request, survey: Survey) -> Tool | None:
        is_installed = _find_nsys(request, survey) is not None
        # A site that names its nsys means it to be used, so there its absence is an error.
        if not is_installed and not request.site.nsys and RECORDER.why_not(survey) is None:
            traced = "gloo" if request.worker_command else "MPI"
            survey.messages.notify(f"nsys is not found, so the built-in recorder traces {traced}, but no GPU work.")
            return RECORDER
        if is_installed and survey.program.hidden_from_nsys:
            survey.messages.notify(
                "This mpi4py calls MPI's large-count functions, which nsys does not see, so the built-in "
                "recorder traces it. For GPU kernels without MPI, add --tool nsys."
            )
            return RECORDER
        return None

    def check(self, request: Request, survey: Survey) -> None:
        program = survey.program
        messages = survey.messages
        if _find_nsys(request, survey) is None:
            alternative = "Or use --tool builtin."
            if reason := RECORDER.why_not(survey):
                alternative = f"{reason} --tool none runs without a profiler."
            messages.refuse(f"{_program(request)} is not found. {HOW_TO_GET_NSYS} {alternative}")
        elif program.f08_bindings and " " in str(request.run_folder):
            messages.refuse(
                "To trace mpi_f08 a library is preloaded, whose path can have no space. Choose another --output."
            )
        elif program.hidden_from_nsys and not _would_fill_in(request, survey):
            messages.notify(
                "nsys will miss most MPI calls: this mpi4py calls the large-count functions. "
                "The mpi4py wheel and --tool builtin do not have that problem."
            )
        elif program.mpi4py_error:
            messages.notify(f"{program.python} cannot import mpi4py here ({program.mpi4py_error}).")

    def plan(self, request: Request, survey: Survey) -> ToolPlan:
        asked = NsysOptions.of(*request.profile_layers)
        options = _without_mpi(asked) if request.worker_command and survey.mpi is None else asked
        variables = step_variables(options, survey)
        if options.capture_steps:
            options = replace(options, capture=CAPTURE_RANGE)
        if request.worker_command and options.fill_in:
            variables["MPIPROF_RECORDING"] = "{run}/logs/rank.{rank}.calls"  # for gloo's calls
        settings = _choose_settings(options, request, survey)
        # The trial takes longer than a rank of `mpiprof run` may, and nsys is about to say the same.
        if asked != NsysOptions() and not request.step:
            _try_arguments(settings, survey)
        return ToolPlan(
            self.name,
            self.wraps,
            template_beside(__file__),
            settings,
            has_profiler=True,
            endings=Endings.ALWAYS,
            samples_addresses=settings.stack_copy_bytes is not None,
            libraries=(*_fortran_libraries(survey.program), *_recorder_libraries(settings, survey)),
            window=_window(options),
            variables=variables,
            own_sources=("nsys_untraced.c", *(["nsys_stop.c"] if settings.stack_copy_bytes else [])),
            manifest={"nsys": settings.path, "nsys_args": [*settings.profile_args, *settings.node_args]},
        )


NSYS = Nsys()


def _program(request: Request) -> str:
    return request.site.nsys or "nsys"


def _find_nsys(request: Request, survey: Survey) -> str | None:
    return survey.in_rank.which(_program(request))


def _without_mpi(options: NsysOptions) -> NsysOptions:
    """Leave MPI out of what is traced. torchrun's workers form no MPI world, and their host may have no MPI."""
    return replace(options, trace=tuple(api for api in options.trace if api != "mpi") or ("nvtx",))


def _choose_settings(options: NsysOptions, request: Request, survey: Survey) -> NsysSettings:
    path = _find_nsys(request, survey)
    profile_help = _CURRENT_PROFILE_HELP
    export_help = _CURRENT_EXPORT_HELP
    if path and not survey.in_rank.is_out_of_reach:
        profile_help = help_text(survey.in_rank, path, "profile", "--help")
        export_help = help_text(survey.in_rank, path, "export", "--help")
    if options.paused and "--start-later" not in profile_help:
        survey.messages.refuse(f"{path} cannot start paused. Use nsys 2024.1 or newer, --delay, or --tool builtin.")
    fills_in = _fills_in(options, survey)
    is_mpi_certain = bool(request.site.mpi or (survey.program.mpi and not survey.program.is_guess))
    defers_mpi = fills_in and not is_mpi_certain
    # Any family will do where the choice is deferred. Given none, nsys would guess, and may refuse to start.
    mpi = survey.mpi or ("openmpi" if defers_mpi else None)
    export_args, export_suffix = export_options(export_help)
    # An nsys that cannot export Python's stacks is not asked for them: its sampler may even crash a newer Python.
    samples_python = survey.program.kind is not ProgramKind.COMPILED and "--include-json" in export_help
    sampling = _sampling_options(options, profile_help, samples_python, _longest_collection_s(options, request))
    return NsysSettings(
        path=path or _program(request),
        profile_args=_profile_args(options, mpi, profile_help, sampling | _jax_options(options, survey)),
        node_args=_node_args(options, profile_help),
        export_args=export_args if request.export_on_node else None,
        export_suffix=export_suffix,
        fills_in=fills_in,
        has_capture_range=bool(options.capture),
        may_drop_cuda=options.trace == NsysOptions().trace and not options.capture and not options.nsys_args,
        defers_mpi=defers_mpi,
        stack_copy_bytes=_STACK_COPY_BYTES if _samples_native_code(options) else None,
        python_libmpi=survey.program.library if survey.program.python else None,
    )


def _window(options: NsysOptions) -> Window:
    """Return the supervisors' part in timing the collection. nsys keeps its own --delay, and --duration after that."""
    if options.paused:
        return Window(starts_paused=True, duration_s=options.duration)
    # The PMPI library must record all that nsys does.
    return Window(delay_s=max(options.delay - _RECORDER_LEAD_S, 0))


def _profile_args(
    options: NsysOptions, mpi: str | None, profile_help: str, for_program: dict[str, object]
) -> tuple[str, ...]:
    """Return the arguments of `nsys profile` that every rank gets."""
    chosen: dict[str, object] = {"trace": ",".join(options.trace)}
    if mpi and "mpi" in options.trace:
        chosen["mpi-impl"] = mpi  # nsys's own guess fails, and then the program does not start
    chosen |= for_program
    if options.graph_trace or ("cuda" in options.trace and "--cuda-graph-trace" in profile_help):
        chosen["cuda-graph-trace"] = options.graph_trace or "node"  # nsys's default hides a graph's kernels
    chosen |= _capture_options(options)
    if options.delay:
        chosen["delay"] = options.delay
    if options.paused:
        chosen["start-later"] = "true"
    elif options.duration:
        chosen["duration"] = options.duration
    if options.memory_usage:
        chosen["cuda-memory-usage"] = "true"
    if options.page_faults:
        chosen["cuda-um-cpu-page-faults"] = "true"
        chosen["cuda-um-gpu-page-faults"] = "true"
    if options.stats:
        chosen["stats"] = "true"
    chosen["kill"] = "none"  # the program runs on after a capture has ended
    chosen["wait"] = "primary"  # a child that outlives the program does not hold up the report
    return arguments.combine(chosen, options.nsys_args, _LONG_NAMES)


def _jax_options(options: NsysOptions, survey: Survey) -> dict[str, object]:
    """Leave out the NVTX ranges of JAX's runtime. nsys fails to process them, and then drops every kernel."""
    may_be_jax = survey.program.kind is not ProgramKind.COMPILED and {"cuda", "nvtx"} <= set(options.trace)
    # nsys refuses to both include and exclude domains.
    includes_domains = "nvtx-domain-include" in arguments.option_names(options.nsys_args, _LONG_NAMES)
    return {"nvtx-domain-exclude": "TSL"} if may_be_jax and not includes_domains else {}


def _samples_native_code(options: NsysOptions) -> bool:
    """Whether nsys is asked for CPU samples. An argument that the user passes on has the last word."""
    passed = _PASSED_SAMPLE.search(" ".join(options.nsys_args))
    return passed[1] != "none" if passed else options.sample


def _longest_collection_s(options: NsysOptions, request: Request) -> float | None:
    """Return for how long nsys collects at most, or None if nothing limits that."""
    limits_s = [options.duration, request.debugging.timeout_s, request.time_limit and seconds_in(request.time_limit)]
    return min((float(limit_s) for limit_s in limits_s if limit_s), default=None)


def _samples_per_backtrace(longest_s: float | None) -> int:
    if longest_s is None:
        return _LEAST_SAMPLES_PER_BACKTRACE
    copied_bytes = longest_s * _MOST_SAMPLES_PER_S * _STACK_COPY_BYTES
    fitting = math.ceil(min(copied_bytes / _MOST_COPIED_BYTES, _MOST_SAMPLES_PER_BACKTRACE))
    return max(fitting, _LEAST_SAMPLES_PER_BACKTRACE)


def _sampling_options(
    options: NsysOptions, profile_help: str, samples_python: bool, longest_s: float | None
) -> dict[str, object]:
    """Return the options for call stacks that this nsys knows. On a node that forbids sampling, nsys drops them."""
    samples_native_code = _samples_native_code(options)
    scope = "process-tree" if samples_native_code else "none"
    wanted: dict[str, object] = {}
    if samples_native_code:
        passed = arguments.option_names(options.nsys_args, _LONG_NAMES)
        if "'dwarf'" in profile_help and "backtrace" not in passed:
            wanted["backtrace"] = "dwarf"  # the other methods need frame pointers, or give only the innermost frames
            wanted["samples-per-backtrace"] = _samples_per_backtrace(longest_s)
        if "sampling-frequency" not in passed:
            wanted["sampling-period"] = _SAMPLING_PERIOD
    if options.sample and samples_python:
        wanted["python-sampling"] = "true"
        wanted["python-sampling-frequency"] = _PYTHON_SAMPLES_PER_S
    known = {name: value for name, value in wanted.items() if f"--{name}=" in profile_help}
    return {"sample": scope, "cpuctxsw": scope, **known}


def _captures_by_profiler_api(options: NsysOptions) -> bool:
    return options.capture is not None and options.capture.lower() == "cudaprofilerapi"


def _capture_options(options: NsysOptions) -> dict[str, str]:
    if options.capture is None:
        return {}
    if _captures_by_profiler_api(options):
        return {"capture-range": "cudaProfilerApi", "capture-range-end": "stop"}
    return {
        "capture-range": "nvtx",
        "nvtx-capture": options.capture,
        "capture-range-end": "stop",
        "env-var": "NSYS_NVTX_PROFILER_REGISTER_ONLY=0",  # or only registered strings start the capture
    }


def _node_args(options: NsysOptions, profile_help: str) -> tuple[str, ...]:
    """Return the arguments that cover a whole node, and so go to only one rank on each node."""
    if not options.gpu_metrics:
        return ()
    option = "--gpu-metrics-devices" if "--gpu-metrics-devices=" in profile_help else "--gpu-metrics-device"
    # That rank may be bound to one GPU, so nsys must not stop at the GPUs that the rank can see.
    return (f"{option}=all",)


def _wants_recorder(options: NsysOptions) -> bool:
    return options.fill_in and "mpi" in options.trace


def _would_fill_in(request: Request, survey: Survey) -> bool:
    return _wants_recorder(NsysOptions.of(*request.profile_layers)) and build.why_not_buildable(survey.in_rank) is None


def _fills_in(options: NsysOptions, survey: Survey) -> bool:
    """Decide whether the PMPI library runs beside nsys, and tell the user if it should but cannot."""
    obstacle = build.why_not_buildable(survey.in_rank)
    if _wants_recorder(options) and obstacle:
        survey.messages.notify(f"{_WITHOUT_RECORDER} {obstacle}")
    return _wants_recorder(options) and obstacle is None


def _recorder_libraries(settings: NsysSettings, survey: Survey) -> tuple[PreloadedLibrary, ...]:
    return (pmpi_library(survey, _WITHOUT_RECORDER),) if settings.fills_in else ()


def _fortran_libraries(program: Program) -> tuple[PreloadedLibrary, ...]:
    if not program.f08_bindings:
        return ()
    bindings = Path(program.f08_bindings)
    traceable_copy = PreloadedLibrary(
        path=f"fortran/lib/{bindings.name}",
        purpose="mpi_f08 bindings that nsys can see",
        write=lambda target, _: mpi_f08.write_traceable_copy(bindings, program.linked, target),
    )
    return (traceable_copy,)


def _try_arguments(settings: NsysSettings, survey: Survey) -> None:
    """Have this nsys read the arguments, with a program that does not exist so that nothing is run."""
    with tempfile.TemporaryDirectory() as scratch, nsys_trial_mark(scratch) as mark:
        command = [settings.path, "profile", *settings.profile_args, f"--output={scratch}/trial", f"{scratch}/absent"]
        printed = survey.in_rank.output("env", mark, *command)
    complaint, usage, _ = printed.partition("usage: nsys")
    if usage and not _DEPENDS_ON_THE_NODE.search(complaint):
        one_line = " ".join(complaint.split())
        survey.messages.refuse(f"nsys does not take these options: {one_line[: arguments.COMPLAINT_CHARACTERS]}")
