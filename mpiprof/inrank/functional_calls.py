"""Record PyTorch's functional collectives over gloo, which DTensor and tensor parallelism use.

These are operators, such as torch.ops._c10d_functional.all_reduce, and reach the process group from C++. Each returns
a tensor at once, and the operator wait_tensor waits for it.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from .gloo_calls import NOT_GLOO, GlooCalls, Operation, Posted, bytes_in
from .patching import Method

# Each operator takes a tensor first, and its group last.
_OPERATORS = {
    "all_reduce": "all_reduce",
    "all_reduce_": "all_reduce",
    "all_gather_into_tensor": "all_gather",
    "reduce_scatter_tensor": "reduce_scatter",
    "all_to_all_single": "all_to_all",
}


def trace(torch: ModuleType, calls: GlooCalls) -> None:
    operators = torch.ops._c10d_functional
    tracer = _Tracer(torch, calls)
    wrappers = {name: tracer.recorded(Operation(operation)) for name, operation in _OPERATORS.items()}
    for name, wrapper in {**wrappers, "wait_tensor": tracer.recorded_wait}.items():
        if operator := getattr(operators, name, None):
            for form in (operator, operator.default):  # code from torch.compile calls the second
                form._op = _WrappedFunction(form._op, wrapper)


class _WrappedFunction:
    """Stands for the C++ function inside an operator, and has its calls go to `wrapper(function, *args)`.

    The operator itself must stay as it is: the compiler checks its type, and finds it in tables by the function's hash.
    """

    def __init__(self, function: Method, wrapper: Method) -> None:
        self._function = function
        self._wrapper = wrapper

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs) if kwargs else self._wrapper(self._function, *args)

    def __hash__(self) -> int:
        return hash(self._function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)


class _Tracer:
    """Pairs each functional collective with the wait for its result."""

    def __init__(self, torch: ModuleType, calls: GlooCalls) -> None:
        self._torch = torch
        self._calls = calls
        self._posted: dict[int, Posted] = {}  # by the storage of the result

    def recorded(self, operation: Operation) -> Method:
        def wrapper(call: Method, *args: Any) -> Any:
            comm = self._calls.number(self._group(args[-1])) if self._is_plain(args[0]) else NOT_GLOO
            if comm == NOT_GLOO:
                return call(*args)
            posted = self._calls.post(operation, comm, bytes_in(args[0]))
            result = call(*args)
            self._calls.recording.end(posted.row)
            self._posted[self._key(result)] = posted
            return result

        return wrapper

    def recorded_wait(self, call: Method, tensor: Any) -> Any:
        posted = self._posted.pop(self._key(tensor), None) if self._is_plain(tensor) else None
        if posted is None:
            return call(tensor)
        row = self._calls.begin_wait(posted)
        result = call(tensor)
        self._calls.recording.end(row)
        return result

    def _is_plain(self, tensor: Any) -> bool:
        """Tell whether this is a plain tensor. Any other is the compiler's, or calls the operator again."""
        return type(tensor) in (self._torch.Tensor, self._torch.nn.Parameter)

    def _group(self, name_or_group: Any) -> Any:
        if isinstance(name_or_group, str):
            return self._torch.distributed.distributed_c10d._resolve_process_group(name_or_group)
        return name_or_group

    def _key(self, tensor: Any) -> int:
        """Identify a result by its storage, as PyTorch does: the wait may be for a view of it."""
        return int(tensor.untyped_storage()._cdata)
