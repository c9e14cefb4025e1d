"""A line on standard error that counts, once some work has taken a while."""

import sys
import time

import click

_QUIET_S = {True: 1.0, False: 10.0}  # on a terminal, and in a log


class Counter:
    def __init__(self) -> None:
        self._due, self._shown = 0.0, False

    def __call__(self, label: str, done: int, total: int) -> None:
        now, terminal = time.monotonic(), sys.stderr.isatty()
        if done == 0:
            self._due = now + _QUIET_S[terminal]
        if done == total:
            click.echo("\r\x1b[K" * self._shown, nl=False, err=True)
            self._shown = False
        elif now >= self._due:
            click.echo("\r" * terminal + f"{label}: {done:,} of {total:,}", nl=not terminal, err=True)
            self._due, self._shown = now + (0.1 if terminal else _QUIET_S[terminal]), terminal
