"""Learn of torch.distributed's process groups, without importing PyTorch before the program does."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable

from . import imports

_MODULE = "torch.distributed.distributed_c10d"


def on_joining(action: Callable[[Any], object]) -> None:
    """Call `action` with the group of all ranks, whenever init_process_group has made one."""

    def wrap(module: ModuleType) -> None:
        # init_process_group itself is left alone, since the program's tracebacks would show a wrapper.
        set_world = getattr(module, "_update_default_pg", None)
        if set_world is None:
            return

        def set_world_and_act(world: Any) -> None:
            set_world(world)
            if hasattr(world, "rank"):  # destroy_process_group sets None
                _act_safely(action, world)

        vars(module).update(_update_default_pg=set_world_and_act)

    imports.after_import(_MODULE, wrap)


def _act_safely(action: Callable[[Any], object], world: Any) -> None:
    """The hooks use private names of PyTorch's. A version that lacks one must not cost the user the job."""
    try:
        action(world)
    except AttributeError as error:
        print(f"mpiprof: this PyTorch cannot be traced in full: {error}", file=sys.stderr)


def members_by_name() -> dict[str, list[int]]:
    """Give the ranks of each group that this rank is in, by the name that all members know it by."""
    world = sys.modules[_MODULE]._world
    return {name: list(world.pg_group_ranks[group]) for group, name in list(world.pg_names.items())}
