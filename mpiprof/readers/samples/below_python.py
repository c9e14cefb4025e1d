"""Append to a Python sample the native frames that its line had called.

Python stacks and native stacks are sampled at different moments. So native frames are appended only where the two
cannot well belong to different lines.
"""

import numpy as np

from mpiprof.columnar.arrays import for_each_value, group_ids, nearest, pick
from mpiprof.columnar.table import Array
from mpiprof.readers.samples.native_frames import is_interpreter, share_in_python
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame
from mpiprof.trace.events import Samples

_RUNS_PYTHON_CODE = "_PyEval_EvalFrame"
_RUNS_BACKWARD = "_engine_run_backward"
_NO_CALL = -1
_FARTHEST_NS = 15_000_000  # a native sample that is further from a Python sample says nothing about it


class NativeCalls:
    """What each native path holds below its innermost Python frame, without the interpreter's own frames."""

    def __init__(self, paths: CallPaths) -> None:
        self._paths = paths
        self._frames: list[tuple[Frame, ...]] = []
        for caller, frame in zip(paths.callers, paths.frames, strict=True):
            frames = self._frames[caller] if caller != NO_PATH else ()
            if not is_interpreter(frame.module):
                frames = (*frames, frame)
            elif (frame.function or "").startswith(_RUNS_PYTHON_CODE):
                frames = ()
            self._frames.append(frames)
        numbers: dict[tuple[str | None, str | None], int] = {}
        # For each path, a number for the native function that Python had called.
        self._called = np.full(len(paths), _NO_CALL)
        for path, frames in enumerate(self._frames):
            if frames:
                self._called[path] = numbers.setdefault((frames[0].function, frames[0].module), len(numbers))

    def share_in_python(self, native_paths: Array) -> float:
        """Return the share of some native samples that have the interpreter on their stacks."""
        return share_in_python(self._paths, native_paths)

    def hands_over_gil(self, os_call_paths: Array) -> Array:
        """Return which OS calls are the interpreter's wait until the thread that asked for the GIL has got a core."""

        def is_handover(path: int) -> bool:
            caller = self._paths.callers[path]
            is_wait = self._paths.frames[path].function == "pthread_cond_wait"
            return is_wait and caller != NO_PATH and is_interpreter(self._paths.frames[caller].module)

        return for_each_value(os_call_paths, is_handover, bool)

    def hands_work_on(self, python_paths: Array) -> Array:
        """Return which Python paths end in PyTorch's call of its autograd engine, which has threads of its own."""
        return for_each_value(python_paths, lambda path: self._paths.frames[path].function == _RUNS_BACKWARD, bool)

    def running_at(self, times: Array, python_paths: Array, cpu_samples: Samples) -> Array:
        """Return the native path that goes with each of a thread's Python samples, or NO_PATH.

        The Python samples before and after must show the same line, and the native samples before and after must be
        inside the same call.
        """
        if len(cpu_samples) < 2:
            return np.full(len(times), NO_PATH)
        same_as_next = python_paths[1:] == python_paths[:-1]
        line_is_steady = np.append(same_as_next, False) & np.append(False, same_as_next)

        after = np.clip(np.searchsorted(cpu_samples.start, times), 1, len(cpu_samples) - 1)
        before = after - 1
        called = self._called[cpu_samples.path]
        distance = np.maximum(abs(times - cpu_samples.start[before]), abs(cpu_samples.start[after] - times))
        call_is_steady = (called[before] == called[after]) & (distance <= _FARTHEST_NS)
        closest = np.where(line_is_steady & call_is_steady, nearest(cpu_samples.start, times), -1)
        return pick(cpu_samples.path, closest, NO_PATH)

    def without_interpreter(self, native_paths: Array) -> Array:
        """Return the paths of native samples that have no Python frame, as far as possible without the interpreter."""
        shortened = self.appended(np.full(len(native_paths), NO_PATH), native_paths)
        return np.where(shortened == NO_PATH, native_paths, shortened)

    def appended(self, python_paths: Array, native_paths: Array) -> Array:
        """Return each Python path with the frames of its native path below it."""
        pair = group_ids(python_paths, native_paths)
        _, first_rows = np.unique(pair, return_index=True)
        joined = []
        for path, native in zip(python_paths[first_rows].tolist(), native_paths[first_rows].tolist(), strict=True):
            if native != NO_PATH:
                for frame in self._frames[native]:
                    path = self._paths.extend_unless_repeated(path, frame)
            joined.append(path)
        return np.array(joined, np.int32)[pair]
