"""Record where DistributedDataParallel waits for other ranks over gloo. Its collectives are made from C++.

A communication hook would show them, but would round the gradients differently, and a model can have only one. So
nothing here takes part in the reduction. DDP sends each bucket of gradients as it gets ready, and waits for them all in
a callback at the end of the backward pass. Two callbacks around that one record the wait as one all-reduce.
"""

from __future__ import annotations

import functools
import weakref
from types import ModuleType
from typing import Any

from .gloo_calls import NOT_GLOO, GlooCalls, bytes_in
from .patching import Method
from .recording import RowHandle, clock


def trace(torch: ModuleType, calls: GlooCalls) -> None:
    """Wrap DDP's constructor, and the functions through which it sends parameters and buffers."""
    distributed = torch.distributed
    ddp = torch.nn.parallel.DistributedDataParallel
    ddp._ddp_init_helper = _watching_gradients(ddp._ddp_init_helper, torch, calls)
    distributed._broadcast_coalesced = _recorded_broadcast(distributed._broadcast_coalesced, calls)
    distributed._verify_params_across_processes = _recorded_check(distributed._verify_params_across_processes, calls)


def _recorded_broadcast(broadcast: Method, calls: GlooCalls) -> Method:
    """DDP sends the root's parameters at its start, and buffers such as BatchNorm's before each forward pass."""

    @functools.wraps(broadcast)
    def wrapper(group: Any, tensors: Any, buffer_size: int, src: int = 0) -> Any:
        comm = calls.number(group)
        if comm == NOT_GLOO:
            return broadcast(group, tensors, buffer_size, src)
        row = calls.begin_collective("broadcast", comm, bytes_in(tensors), root=src)
        result = broadcast(group, tensors, buffer_size, src)
        calls.recording.end(row)
        return result

    return wrapper


def _recorded_check(check: Method, calls: GlooCalls) -> Method:
    """DDP's first collective compares the ranks' models."""

    @functools.wraps(check)
    def wrapper(group: Any, *args: Any, **kwargs: Any) -> Any:
        comm = calls.number(group)
        if comm == NOT_GLOO:
            return check(group, *args, **kwargs)
        row = calls.begin_collective("all_gather", comm, size=-1)
        result = check(group, *args, **kwargs)
        calls.recording.end(row)
        return result

    return wrapper


def _watching_gradients(set_up: Method, torch: ModuleType, calls: GlooCalls) -> Method:
    backward = _BackwardPass(calls)

    @functools.wraps(set_up)
    def wrapper(model: Any, parameters: list[Any], *args: Any, **kwargs: Any) -> Any:
        result = set_up(model, parameters, *args, **kwargs)
        if calls.number(model.process_group) != NOT_GLOO:
            _GradientWait(torch, backward, model, parameters).watch(torch, parameters)
        return result

    return wrapper


class _BackwardPass:
    """The end of a backward pass, at which several models may wait in turn."""

    def __init__(self, calls: GlooCalls) -> None:
        self.calls = calls
        # The last bucket is sent as soon as the last gradient is there, so the wait counts from then.
        self.worked_until = 0
        self._open_wait: RowHandle | None = None

    def begin_wait(self, comm: int, size: int) -> None:
        self.end_wait()
        self._open_wait = self.calls.begin_collective("all_reduce", comm, size, start=self.worked_until)

    def end_wait(self) -> None:
        if self._open_wait:
            self.worked_until = clock()
            self.calls.recording.end(self._open_wait, self.worked_until)
            self._open_wait = None


class _GradientWait:
    """Records one model's wait for its gradients, in each backward pass."""

    def __init__(self, torch: ModuleType, backward: _BackwardPass, model: Any, parameters: list[Any]) -> None:
        self._backward = backward
        self._model = weakref.ref(model)  # the hooks must not keep the model alive
        self._queue_callback = torch.autograd.Variable._execution_engine.queue_callback
        # These waits are numbered apart from the group's other collectives, of which a hook may make any number.
        self._comm = backward.calls.define(model.process_group, purpose=" gradients")
        self._bytes = bytes_in(parameters)
        # With checkpointing, a backward pass has others inside it. DDP waits in that which gives the last gradient.
        may_have_unused = model.find_unused_parameters or model.static_graph
        self._deciding_gradient = 1 if may_have_unused else len(parameters)
        self._gradients = 0

    def watch(self, torch: ModuleType, parameters: list[Any]) -> None:
        """Hook the nodes that accumulate the gradients. DDP keeps these alive, and hooks them after this hook."""
        with torch.enable_grad():
            for parameter in parameters:
                accumulator = parameter.view_as(parameter).grad_fn.next_functions[0][0]
                accumulator.register_prehook(self._count_gradient)

    def _count_gradient(self, _gradients: Any) -> None:
        self._gradients += 1
        self._backward.worked_until = clock()
        if self._gradients == self._deciding_gradient:
            self._queue_callback(self._before_wait)

    def _before_wait(self) -> None:
        self._gradients = 0
        model = self._model()
        # The forward pass has cleared this if it ran under no_sync().
        if model is not None and model.require_forward_param_sync:
            self._backward.begin_wait(self._comm, self._bytes)
            self._queue_callback(self._backward.end_wait)  # it comes after DDP's own
