"""Turn the Python calls of a trace (with_stack=True) into samples, as if a sampler had watched the main thread."""

import re
import sys

import numpy as np

from mpiprof.readers.kineto.rows import Category, TraceRows
from mpiprof.readers.samples.python_frames import PythonLine, extend_python_path
from mpiprof.readers.samples.sample_names import with_names
from mpiprof.trace.call_paths import NO_PATH, CallPaths, Frame, Owner
from mpiprof.trace.events import Names, Samples, Spans

_SHORTEST_PERIOD_NS = 200_000
_MOST_SAMPLES = 100_000  # for a rank. A longer capture gets a longer period

_FUNCTION = re.compile(r"(?P<source>.+)\((?P<line>\d+)\): (?P<function>.+)")
_BUILT_IN = re.compile(r"<built-in (?:function|method) (\w+)")
_BLOCKING_BUILT_INS = ("sleep", "acquire", "poll", "select", "fsync", "recv", "recv_into", "waitpid")
_MODULE_PREFIX = "nn.Module: "
_STARTS_CAPTURE = re.compile(r".*torch/(autograd|profiler)/profiler\.py\(\d+\): (_start_trace|__enter__)$")
# PyTorch cuts the folders of sys.path off each file's path. So only its name tells an installed package. The package
# `datasets` is not listed, since many programs have a folder of that name.
_INSTALLED_PACKAGE = re.compile(
    r"(accelerate|albumentations|apex|cv2|deepspeed|diffusers|einops|fairscale|flash_attn|fsspec|h5py|huggingface_hub"
    r"|lightning|lightning_fabric|mlflow|numpy|optree|pandas|peft|PIL|pyarrow|pytorch_lightning|ray|safetensors|scipy"
    r"|sklearn|sympy|tensorboard|timm|tokenizers|torch|torchaudio|torchdata|torchmetrics|torchrec|torchvision|tqdm"
    r"|transformer_engine|transformers|triton|wandb|webdataset|xformers)/|typing_extensions\.py"
)


def python_samples(trace: TraceRows, main_thread: int, paths: CallPaths, names: Names) -> Samples:
    """Return samples of the main thread at even intervals. There are none if the trace has no Python calls."""
    calls = trace.tables[Category.PYTHON].spans()
    calls = calls[calls.thread == main_thread]
    if len(calls) == 0:
        return Samples.of()
    first = int(calls.start.min())
    last = int(calls.end.max())
    period_ns = max(_SHORTEST_PERIOD_NS, (last - first) // _MOST_SAMPLES)
    times = np.arange(first + period_ns // 2, last, period_ns)

    # Most calls are too short to hold a sample.
    first_sample = np.searchsorted(times, calls.start)
    after_last_sample = np.searchsorted(times, calls.end)
    is_sampled = after_last_sample > first_sample
    path_of_call = _paths_of(calls[is_sampled], _capture_start(trace, calls), trace.texts, paths)
    path = np.full(len(times), NO_PATH, np.int32)
    # Callers come first, so each sample is left with its innermost call.
    for low, high, call_path in zip(first_sample[is_sampled], after_last_sample[is_sampled], path_of_call, strict=True):
        path[low:high] = call_path

    times = times[path != NO_PATH]
    path = path[path != NO_PATH]
    blocks = np.array([frame.module is None and frame.function in _BLOCKING_BUILT_INS for frame in paths.frames], bool)
    samples = Samples.of(thread=main_thread, start=times, end=times + period_ns, path=path, blocked=blocks[path])
    return with_names(samples, paths, names)


def _capture_start(trace: TraceRows, calls: Spans) -> int:
    """Return the time up to which the calls are those that were already running when the capture began."""
    starting = calls.start[trace.named(calls, _STARTS_CAPTURE.match)]
    return int(starting[0]) if len(starting) else int(calls.start[0])


def _paths_of(calls: Spans, capture_start: int, texts: Names, paths: CallPaths) -> list[int]:
    """Return the path of each call. A caller comes before the calls that it makes."""
    known: dict[tuple[int, int, bool], int] = {}
    open_calls: list[tuple[int, int]] = []  # the end and the path of each
    result = []
    outermost = _FUNCTION.fullmatch(texts[calls.name[0]]) if len(calls) else None
    script = outermost["source"] if outermost and outermost["function"] == "<module>" else None
    for start, end, name in zip(calls.start.tolist(), calls.end.tolist(), calls.name.tolist(), strict=True):
        while open_calls and open_calls[-1][0] <= start:
            open_calls.pop()
        caller = open_calls[-1][1] if open_calls else NO_PATH
        was_running = start <= capture_start
        step = (caller, name, was_running)
        if step not in known:
            known[step] = _extend(paths, caller, texts[name], was_running, script)
        open_calls.append((end, known[step]))
        result.append(known[step])
    return result


def _extend(paths: CallPaths, caller: int, text: str, was_running: bool, script: str | None) -> int:
    """Return the path that leads on to the call with this name."""
    if built_in := _BUILT_IN.match(text):
        return paths.extend(caller, Frame(built_in[1], None, owner=Owner.SYSTEM))
    if text.startswith(_MODULE_PREFIX):
        return paths.extend(caller, Frame(text.removeprefix(_MODULE_PREFIX), "torch.nn", owner=Owner.LIBRARY))
    function = _FUNCTION.fullmatch(text)
    if function is None:
        return caller
    # The line is that of the `def`. But a function that was running has the line that started the profiler.
    line = 0 if was_running else int(function["line"])
    place = PythonLine(function["function"], _full_path(function["source"], script), line)
    return extend_python_path(paths, caller, place)


def _full_path(source: str, script: str | None) -> str:
    """Put back a folder that shows whose code the file is. A script may well be called profile.py or trace.py."""
    if _INSTALLED_PACKAGE.match(source):
        return f"/site-packages/{source}"
    if source != script and source.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names:
        return f"/lib/python3/{source}"
    return source
