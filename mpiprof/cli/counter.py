"""A line on standard error that counts, once some work has taken a while."""

import sys
import threading

import click

_TERMINAL_QUIET_S = 1.0  # shorter work shows no counter
_TERMINAL_REDRAW_S = 0.1
_LOG_INTERVAL_S = 10.0  # before the first line in a log, and between its lines


class Counter:
    """Listens to `mpiprof.progress`. It redraws one line on a terminal, and now and then adds a line to a log.

    A timer does the printing, so that a long stage shows even if it began before the first line was due.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._line = ""  # the latest news
        self._timer: threading.Timer | None = None  # runs while there is news that has not been printed
        self._characters_shown = 0  # on a terminal

    def __call__(self, label: str, done: int, total: int) -> None:
        with self._lock:
            if done == total:
                self._finish()
                return
            self._line = f"{label}: {done:,} of {total:,}"
            if self._timer is None:
                self._timer = threading.Timer(self._delay_s(), self._print)
                self._timer.daemon = True
                self._timer.start()

    def _delay_s(self) -> float:
        if not sys.stderr.isatty():
            return _LOG_INTERVAL_S
        return _TERMINAL_REDRAW_S if self._characters_shown else _TERMINAL_QUIET_S

    def _print(self) -> None:
        with self._lock:
            if self._timer is not threading.current_thread():  # the work has just finished
                return
            self._timer = None
            if sys.stderr.isatty():
                self._characters_shown = max(self._characters_shown, len(self._line))
                click.echo(f"\r{self._line:{self._characters_shown}}", nl=False, err=True)
            else:
                click.echo(self._line, err=True)

    def _finish(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._characters_shown:
            # With spaces, since NO_COLOR strips every escape code.
            click.echo(f"\r{' ' * self._characters_shown}\r", nl=False, err=True)
            self._characters_shown = 0
