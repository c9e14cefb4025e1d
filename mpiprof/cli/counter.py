"""A line on standard error that counts, once some work has taken a while."""

import sys
import time

import click

_QUIET_S = {True: 1.0, False: 10.0}  # on a terminal, and in a log


class Counter:
    def __init__(self) -> None:
        self._due, self._shown = 0.0, 0

    def __call__(self, label: str, done: int, total: int) -> None:
        now, terminal = time.monotonic(), sys.stderr.isatty()
        if done == 0:
            self._due = now + _QUIET_S[terminal]
        if done == total:
            # With spaces, since NO_COLOR strips every escape code.
            click.echo(f"\r{' ' * self._shown}\r" if self._shown else "", nl=False, err=True)
            self._shown = 0
        elif now >= self._due:
            line = f"{label}: {done:,} of {total:,}"
            click.echo("\r" * terminal + line, nl=not terminal, err=True)
            self._due, self._shown = now + (0.1 if terminal else _QUIET_S[terminal]), len(line) * terminal
