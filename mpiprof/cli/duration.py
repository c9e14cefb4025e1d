"""The type of a flag whose value is a length of time."""

import math
from typing import Any

import click

from mpiprof.durations import parse_seconds


class Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A flag's value such as 90, 5m or 1h30m, in whole seconds. As in a TOML file, a part of a second counts as one."""

    name = "duration"

    def __init__(self, may_be_zero: bool = False) -> None:
        self._may_be_zero = may_be_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        seconds = parse_seconds(str(value))
        if seconds is None or (seconds < 1 and not self._may_be_zero):
            limits = "of up to a year" if self._may_be_zero else "between a second and a year"
            self.fail(f"{value!r} is no time such as 90 (seconds), 5m or 2h, {limits}.", param, ctx)
        return math.ceil(seconds)
