"""Errors that a user can mend, and the exit statuses. The command line prints these errors without a traceback."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitStatus(IntEnum):
    """mpiprof's own exit statuses. If the user's program failed, mpiprof exits with the program's status instead."""

    DONE = 0
    WRONG_USAGE = 2  # or wrong input
    FINDINGS = 3  # the sanitizer found errors, or a condition of --fail-on holds
    PROFILER_FAILED = 4
    INTERRUPTED = 130  # by Ctrl-C


class MpiprofError(Exception):
    """Wrong usage or input.

    `cause` says what is wrong. `fix` says what to do next, unless the cause already does. The message is both.
    """

    def __init__(self, cause: str = "", *, fix: str | None = None) -> None:
        super().__init__(f"{cause} {fix}" if fix else cause)
        self.cause = cause
        self.fix = fix


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence to append to a message, or nothing if no choice is close to the word."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[close[0]]}'?" if close else ""
