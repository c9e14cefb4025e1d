"""The capture of a few training steps, which nsys and the built-in recorder share. inrank/step_capture.py does it."""

from mpiprof.config.profile import NsysOptions
from mpiprof.errors import MpiprofError
from mpiprof.launch.program import ProgramKind
from mpiprof.launch.survey import Survey

_USUAL_WARM_UP = 10  # steps. DDP rebuilds its buckets in the second, and cuDNN and the allocator settle soon after


def check_step_options(options: NsysOptions) -> None:
    """Refuse options that do not go with a capture of steps, or mean nothing without one."""
    if options.capture_steps is None:
        if options.skip_steps or options.then_stop:
            flag = "--skip-steps" if options.skip_steps else "--then-stop"
            raise MpiprofError(f"{flag} belongs to a capture of steps.", fix="Add --capture-steps N.")
        return
    others = {
        "--capture": options.capture,
        "--delay": options.delay,
        "--duration": options.duration,
        "--paused": options.paused,
    }
    for flag, value in others.items():
        if value:
            raise MpiprofError(f"--capture-steps and {flag} both say when to collect. Give one of them.")


def step_variables(options: NsysOptions, survey: Survey) -> dict[str, str]:
    """Return the variables that tell the ranks which steps to capture."""
    if options.capture_steps is None:
        return {}
    if survey.program.kind is ProgramKind.COMPILED:
        survey.messages.refuse("--capture-steps counts the steps of a PyTorch optimizer, but this program is compiled.")
    variables = {"MPIPROF_STEPS": f"{options.skip_steps or _USUAL_WARM_UP},{options.capture_steps}"}
    if options.then_stop:
        variables["MPIPROF_STOP_FILE"] = "{run}/logs/board/stop.collected"  # see support/board.sh
    return variables
