"""Count how often a thread returns from a call.

By its stack, a loop that spends its time in one MPI call looks just like a deadlock. A hardware breakpoint that
only counts tells them apart. It stops nothing, changes no memory, and goes when its descriptor is closed.
"""

import ctypes
import os
import platform
import struct

# From linux/perf_event.h and linux/hw_breakpoint.h. By machine: perf_event_open's number, and the length to watch.
_MACHINES = {"x86_64": (298, 8), "aarch64": (241, 4)}
_TYPE_BREAKPOINT, _ON_EXECUTION, _CLOSE_ON_EXEC = 5, 4, 8
_ONLY_USER_CODE = 1 << 5 | 1 << 6
_ATTRIBUTES = struct.Struct("=II32xQ4xIQQ")


def start_counting(thread: int, address: int) -> int | None:
    """A descriptor, or None where the kernel does not allow it, as with perf_event_paranoid above 2."""
    if platform.machine() not in _MACHINES:
        return None
    number, length = _MACHINES[platform.machine()]
    attributes = _ATTRIBUTES.pack(_TYPE_BREAKPOINT, _ATTRIBUTES.size, _ONLY_USER_CODE, _ON_EXECUTION, address, length)
    others = map(ctypes.c_long, (thread, -1, -1, _CLOSE_ON_EXEC))
    descriptor = ctypes.CDLL(None).syscall(ctypes.c_long(number), ctypes.create_string_buffer(attributes), *others)
    return descriptor if descriptor >= 0 else None


def stop_counting(descriptor: int) -> int | None:
    try:
        count = os.read(descriptor, 8)
    finally:
        os.close(descriptor)
    return struct.unpack("=Q", count)[0] if count else None
