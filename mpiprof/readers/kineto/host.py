"""Find the thread that runs the training loop, and the ranges that say what it does.

On a GPU, PyTorch runs the backward pass on a thread of its own, while the thread that called backward() is blocked. The
two never work at once, so they count as one thread here. The backward pass then lies inside its step, as on a CPU.
"""

import re
from dataclasses import replace

import numpy as np

from mpiprof.columnar.arrays import containing, for_each_value, group_ids, group_sum, union
from mpiprof.columnar.table import Array
from mpiprof.readers.kineto.rows import Category, Rows, TraceRows
from mpiprof.trace.events import Names, Spans

STEP = "ProfilerStep"
BACKWARD = "backward"

_NUMBERED_STEP = re.compile(r"ProfilerStep#\d+$")
_MICRO_BATCH = re.compile(r"(Forward|Backward) \d+|PP:\d+[A-Z_]+\d*")  # as a pipeline's schedule names its work
_BACKWARD_NODE = "autograd::engine::evaluate_function"
# DDP copies the gradients out of its buckets after the last node, but still inside backward().
_PART_OF_BACKWARD = (_BACKWARD_NODE, "torch.distributed.ddp.reducer::", "torch::distributed::reducer::")
_COMMUNICATION = ("nccl:", "gloo:")  # these become calls
# PyTorch 1 files its annotations among the operators.
_KNOWN_ANNOTATIONS = (
    STEP,
    "enumerate(DataLoader)",
    "Optimizer.",
    "DistributedDataParallel",
    "FullyShardedDataParallel",
    *_COMMUNICATION,
)


def with_annotations_apart(trace: TraceRows) -> TraceRows:
    """Return the trace with PyTorch's own annotations in their table, even if the file has no such category."""
    if len(trace.tables[Category.ANNOTATION]):
        return trace
    operators = trace.tables[Category.OPERATOR]
    is_annotation = trace.named(operators, lambda name: name.startswith(_KNOWN_ANNOTATIONS))
    apart = {Category.OPERATOR: operators[~is_annotation], Category.ANNOTATION: operators[is_annotation]}
    return replace(trace, tables=trace.tables | apart)


def find_main_thread(trace: TraceRows) -> int:
    """Return the thread of the steps, or failing that the one with the most time in annotations, or in operators."""
    annotations = _own_annotations(trace)
    steps = annotations[trace.named(annotations, _NUMBERED_STEP.match)]
    operators = trace.tables[Category.OPERATOR]
    autograd_threads = _autograd_threads(trace)
    for rows in (steps, annotations, operators, trace.tables[Category.CUDA_CALL]):
        if len(rows):
            # On a CPU the main thread runs the backward pass itself.
            is_other = ~np.isin(rows.thread, autograd_threads) | (rows.thread == trace.pid)
            return _busiest_thread(rows[is_other] if is_other.any() else rows)
    return trace.pid or 0


def with_autograd_on(main_thread: int, trace: TraceRows) -> TraceRows:
    """Return the trace with the events of the autograd threads moved to the main thread."""
    autograd_threads = _autograd_threads(trace)
    tables = dict(trace.tables)
    for category in (Category.OPERATOR, Category.ANNOTATION, Category.PYTHON, Category.CUDA_CALL):
        rows = tables[category]
        tables[category] = rows.but(thread=np.where(np.isin(rows.thread, autograd_threads), main_thread, rows.thread))
    return replace(trace, tables=tables)


def program_ranges(trace: TraceRows, main_thread: int, names: Names) -> Spans:
    """Return the annotations under PyTorch's names, with one name for all steps, and a range for each backward pass."""

    def range_name(text: int) -> int:
        name = trace.texts[text]
        if _MICRO_BATCH.fullmatch(name):
            return names.add(re.sub(r"\d+", "#", name))
        return names.add(STEP if _NUMBERED_STEP.match(name) else name)

    annotations = _own_annotations(trace).spans()
    start, end = _backward_passes(trace, main_thread)
    backward = Spans.of(thread=main_thread, start=start, end=end, name=names.add(BACKWARD))
    ranges = Spans.concat([annotations.but(name=for_each_value(annotations.name, range_name)), backward])
    return ranges[np.lexsort((-ranges.end, ranges.start))]


def _own_annotations(trace: TraceRows) -> Rows:
    annotations = trace.tables[Category.ANNOTATION]
    return annotations[~trace.named(annotations, lambda name: name.startswith(_COMMUNICATION))]


def _autograd_threads(trace: TraceRows) -> Array:
    operators = trace.tables[Category.OPERATOR]
    return np.unique(operators.thread[trace.named(operators, lambda name: name.startswith(_BACKWARD_NODE))])


def _busiest_thread(rows: Spans) -> int:
    thread = group_ids(rows.thread)
    time_of_thread = group_sum(thread, rows.duration, int(thread.max()) + 1)
    return int(rows.thread[np.argmax(time_of_thread[thread])])


def _backward_passes(trace: TraceRows, main_thread: int) -> tuple[Array, Array]:
    """Return the starts and ends of the backward passes. A pass is a row of nodes with nothing else between them."""
    operators = trace.tables[Category.OPERATOR].spans()
    operators = operators[operators.thread == main_thread]
    nodes = operators[trace.named(operators, lambda name: name.startswith(_PART_OF_BACKWARD))]
    start, end = union(nodes.start, nodes.end)
    if len(start) == 0:
        return start, end

    # Views compute nothing, and DDP makes some between the nodes.
    computes = ~trace.named(operators, lambda name: name == "aten::as_strided")
    annotations = _own_annotations(trace)
    annotations = annotations[annotations.thread == main_thread]
    other_times = np.concatenate([operators.start[computes], annotations.start])
    other_times = np.sort(other_times[containing(start, end + 1, other_times) < 0])
    others_before = np.searchsorted(other_times, start)
    begins_pass = np.append(True, np.diff(others_before) > 0)
    return start[begins_pass], end[np.roll(begins_pass, -1)]
