"""Tell the program's errors from the libraries' probes and from mere consequences, and count them."""

import re
from dataclasses import dataclass, field

from mpiprof.readers.sanitizer import owners
from mpiprof.readers.sanitizer.frames import Frame
from mpiprof.readers.sanitizer.owners import Caller
from mpiprof.trace.sanitizer import Fault, FaultTally, SanitizerLog

MOST_FAULTS = 1000  # distinct ones, for each rank
_FURTHER_FAULTS = Fault("Errors at further places")
_LONGEST_KIND = 120  # characters

_FAILED_CALL = re.compile(
    r"Program hit (?:error (?P<code>\d+)|(?P<error>.*?) \(error \d+\))(?:.*? call to (?P<function>\w+))?"
)
# Where a library does these for the program, a failure is the program's fault, such as a buffer that is too short.
_REAL_WORK = re.compile(r"Memcpy|Memset|Launch|Synchronize")
# A library makes these calls to learn what a buffer or the machine is, or to get a benefit that it can do without.
_QUESTION = re.compile(
    r"(?<!Ipc)Get|Query|Peek|RetainAllocationHandle|AccessPeer|PeerAccess|Set(Flags|Attribute)|Host(Register|Unregister)"
)
# These errors are answers too, whatever the call was. The library then takes another way.
_ANSWER = re.compile(r"(?i)not.?(permitted|supported|ready)|unsupported|already")
_OUT_OF_MEMORY = re.compile(r"(?i)OUT.OF.MEMORY|MemoryAllocation")
# After a kernel has failed, every call fails with one of these errors.
_STICKY_ERROR = re.compile(
    r"(?i)launch.?fail|illegal.?(address|instruction|memory)|misaligned|hardware.?stack|invalid.?(pc|address.?space)"
    r"|assert"
)
_ALLOCATORS_FOR_THE_PROGRAM = ("ncclMemAlloc", "nvshmem_malloc")
# Patterns of an error's first line, and the kind of error. With None, the kind is the text that the pattern matches.
_KINDS = (
    (r"(?i)(?:Potential |Invalid |Uninitialized ).*?(?= of size|$)", None),
    (r"Leaked [\d,.]+ bytes.*device heap", "Leaked device heap memory"),
    (r"Leaked [\d,.]+ bytes", "Leaked memory"),
    (r"Unused (__\w+__ )?memory", None),
    (r"Host API (uninitialized )?memory access( error)?", None),
)
_ADDRESS_OR_THREAD = re.compile(r"0x[0-9a-f]+|\(\d+,\d+,\d+\)")


@dataclass
class Record:
    """One error as the sanitizer reports it. The backtraces have the innermost frame first."""

    head: str  # the first line
    device: list[Frame] = field(default_factory=list)
    host: list[Frame] = field(default_factory=list)
    accesses: list[tuple[str, Frame]] = field(default_factory=list)  # of a race: each one's direction and place
    lines: list[str] = field(default_factory=list)  # the next few lines, for the example


class Tally:
    """Counts one process's errors into its log, in the order in which they occurred."""

    def __init__(self, log: SanitizerLog) -> None:
        self._log = log
        self._kernel_has_failed = False
        self.records = 0

    def add(self, record: Record) -> None:
        """Count the error as a consequence of an earlier one, as a library's noise, or as a fault of the program."""
        self.records += 1
        failed_call = _FAILED_CALL.match(record.head)
        if failed_call and self._kernel_has_failed and _STICKY_ERROR.search(record.head):
            self._log.follow_on += 1
        elif self._is_noise(record, failed_call):
            self._log.noise += 1
            self._log.last = None
        else:
            if record.device and not record.head.startswith("Uninitialized"):  # initcheck lets the kernel go on
                self._kernel_has_failed = True
            self._count(_fault(record, failed_call), record)

    def _count(self, fault: Fault, record: Record) -> None:
        faults = self._log.faults
        if fault not in faults and len(faults) >= MOST_FAULTS:
            fault = _FURTHER_FAULTS
        if fault not in faults:
            other_lines = {frame.line for _, frame in record.accesses if frame.line and frame.line != fault.line}
            faults[fault] = FaultTally(0, _example(record), sorted(other_lines))
        faults[fault].count += 1
        self._log.last = fault

    def _is_noise(self, record: Record, failed_call: re.Match[str] | None) -> bool:
        """Return whether this is a library's own leak, or a call that a library makes to see whether it fails."""
        if record.head.startswith("Leaked"):
            is_for_program = any(frame.function in _ALLOCATORS_FOR_THE_PROGRAM for frame in record.host)
            return owners.caller_of(record.host) is not Caller.PROGRAM and not is_for_program
        if failed_call is None and not record.head.startswith(("CUDA API Error", "CUDA API Warning")):
            return False
        function = (failed_call["function"] or "") if failed_call else ""
        if _REAL_WORK.search(function) or _STICKY_ERROR.search(record.head) or _OUT_OF_MEMORY.search(record.head):
            return False
        if not record.host:  # UCX unregisters its buffers at exit, when no backtrace can be taken any more
            return function == "cuMemHostUnregister" and self._log.noise > 0
        caller = owners.caller_of(record.host)
        if caller is Caller.LIBRARY_WORK and failed_call and function:  # any other failure there breaks the transfer
            return bool(_QUESTION.search(function) or _ANSWER.search(failed_call["error"] or ""))
        return caller is not Caller.PROGRAM


def _example(record: Record) -> str:
    """Return the error's first lines, and the place in the program's host code that led to the error."""
    lines = [record.head, *record.lines]
    if caller := owners.program_frame_on_host(record.host):
        place = f" in {caller.file}:{caller.line}" if caller.line else ""
        lines.append(f"    Host: {caller.function}{place}")
    return "\n".join(lines)


def _fault(record: Record, failed_call: re.Match[str] | None) -> Fault:
    """Return the error's kind and place, by which equal errors are counted together."""
    if record.accesses:
        return _race(record.accesses)
    kind = _kind(record.head, failed_call)
    if record.device:
        place = owners.program_frame_on_device(record.device)
        kernel = record.device[-1].function or None
        function = place.function if place.function not in ("", kernel) else None
        return Fault(kind, kernel, function, place.file or None, place.line)
    place = owners.program_frame_on_host(record.host) or Frame()
    return Fault(kind, None, place.function or None, place.file or None, place.line)


def _race(accesses: list[tuple[str, Frame]]) -> Fault:
    """Return a race as a fault at its first write."""
    directions = [direction.lower() for direction, _ in accesses]
    first_write = directions.index("write") if "write" in directions else 0
    _, place = accesses[first_write]
    kind = "Race between write and read" if "read" in directions else "Race between write and write"
    return Fault(kind, place.function or None, None, place.file or None, place.line)


def _kind(head: str, failed_call: re.Match[str] | None) -> str:
    """Reduce an error's first line to what all errors of its kind share."""
    if failed_call:
        error = failed_call["error"] or f"Error {failed_call['code']}"
        return f"{error} from {failed_call['function'] or 'a CUDA call'}"
    for pattern, kind in _KINDS:
        if match := re.match(pattern, head):
            head = kind or match[0]
            break
    return _ADDRESS_OR_THREAD.sub("...", head).rstrip(" .:")[:_LONGEST_KIND]
