"""Read what nsys says about its own work: data that it lost, and whether it could sample."""

import re

from mpiprof.readers.nsys.session import Session
from mpiprof.trace.sampling import Sampling

_ERROR = 3  # as a severity
_PROCESSING_FAILED = "Error when processing events"
_REASON = re.compile(r"tag_message\*\] = (.+)")
# Most of nsys's warnings are about idle helper processes, and come with every report. These are not.
_SERIOUS_WARNING = re.compile(r"is not supported by this build|Could not load .*CUPTI|CUPTI_ERROR_")
_PATH = re.compile(r"\S*/\S*")  # a note goes into packs, which hold no paths
_LOST_SAMPLES = re.compile(r"lost (\d+) CPU profiling records")
_NOTABLE_LOSS_SHARE = 0.1  # of the samples
_LONGEST_QUOTE = 200  # characters
_MOST_QUOTES = 3
_HIGHEST_PARANOID_LEVEL = 2  # at which users may sample their own processes


def error_notes(session: Session) -> tuple[str, ...]:
    """Return sentences that pass on nsys's own errors. It exits with 0 even when it has lost every kernel."""
    rows = session.export.read("DIAGNOSTIC_EVENT", "severity", "text")
    notes = []
    for severity, text in zip(rows["severity"].tolist(), rows["text"], strict=True):
        if text.startswith(_PROCESSING_FAILED):
            reason = _REASON.search(text)
            notes.append(
                f'nsys failed to process some of its events ("{_quoted(reason[1] if reason else text)}"), so kernels '
                "and calls may be missing. With JAX, its NVTX ranges cause that: give nsys "
                "--nvtx-domain-exclude=TSL, as `mpiprof submit` does. Otherwise try another version of nsys."
            )
        elif text.strip() and (severity == _ERROR or _SERIOUS_WARNING.search(text)):
            notes.append(f'nsys reported "{_quoted(text)}".')
    return tuple(dict.fromkeys(notes))[:_MOST_QUOTES]


def _quoted(text: str) -> str:
    first_line = text.strip().partition("\n")[0]
    return _PATH.sub("...", first_line)[:_LONGEST_QUOTE].rstrip(". ")


def lost_data_notes(session: Session, sample_count: int) -> tuple[str, ...]:
    """Return a warning if nsys dropped many samples."""
    texts = session.export.read("DIAGNOSTIC_EVENT", texts="text")["text"]
    lost = sum(int(match[1]) for text in texts if (match := _LOST_SAMPLES.search(text)))
    if lost > _NOTABLE_LOSS_SHARE * sample_count > 0:
        return (
            "nsys lost many CPU samples, so the times of functions are rough. "
            "Sample less often, as with --nsys-arg=--sampling-period=16000000.",
        )
    return ()


def why_no_samples(session: Session, has_scheduling: bool) -> Sampling:
    """Return why a process of this report has no samples."""
    was_asked = session.capture_settings.get("LINUX_PERF_OPTIONS:COLLECT_IP_BACKTRACE_SAMPLES") == "true"
    if was_asked:
        # perf gives both, and every process is scheduled at least once. An export of chosen tables may lack both.
        was_refused = not has_scheduling and session.export_may_have("SCHED_EVENTS")
        return Sampling.NOT_ALLOWED if was_refused else Sampling.NONE_RECORDED
    # Where nsys sees beforehand that it may not sample, its report looks as if nobody had asked.
    level = session.system_settings.get("LinuxParanoidLevel", "")
    is_root = session.system_settings.get("IsRootEnabled") == "1"
    if level.isdecimal() and int(level) > _HIGHEST_PARANOID_LEVEL and not is_root:
        return Sampling.NOT_ALLOWED
    return Sampling.NOT_ASKED
