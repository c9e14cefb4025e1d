"""Start a job script, watch it and stop it."""

from typing import Protocol


class StartedJob(Protocol):
    def state(self) -> str | None:
        """What the job is doing, in words, or None once it has ended."""

    def cancel(self) -> None: ...
