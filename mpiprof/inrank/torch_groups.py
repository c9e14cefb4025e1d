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
        set_world = module._update_default_pg

        def set_world_and_act(world: Any) -> None:
            set_world(world)
            if hasattr(world, "rank"):  # destroy_process_group sets None
                action(world)

        vars(module).update(_update_default_pg=set_world_and_act)

    imports.after_import(_MODULE, wrap)


def members_by_name() -> dict[str, list[int]]:
    """Give the ranks of each group that this rank is in, by the name that all members know it by."""
    world = sys.modules[_MODULE]._world
    return {name: list(world.pg_group_ranks[group]) for group, name in list(world.pg_names.items())}
