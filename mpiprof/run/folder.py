"""The files in a run folder. The job script writes the same names."""

import contextlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from mpiprof.run import manifest


@dataclass(frozen=True)
class RankStatus:
    """What the job script noted about one rank. None: it did not get that far."""

    rank: int
    host: str | None
    cpus: frozenset[int]
    cpu_quota: float | None  # cores' worth of time that a container allows
    program_exit: int | None
    profiler_exit: int | None
    ended_s: float | None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def propose(cls, output: Path, name: str, now: datetime) -> "RunFolder":
        """A new folder's path. The random end keeps simultaneous submits apart."""
        return cls(output.absolute() / f"{name}-{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")

    @property
    def script(self) -> Path:
        return self.path / "job.sh"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def manifest(self) -> Path:
        return self.path / manifest.FILE_NAME

    def rank_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.log"

    def profiler_log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank.{rank}.profiler.log"

    def is_ours(self) -> bool:
        return self.manifest.is_file() and self.script.is_file()

    def started_s(self) -> float | None:
        return _number(_read_status(self.path / "logs" / "job.status").get("started"))

    def exit_status(self) -> int | None:
        """The launcher's, once the script has ended."""
        return _integer(_read_status(self.path / "logs" / "job.status").get("exit"))

    def rank_statuses(self) -> dict[int, RankStatus]:
        statuses = {}
        for path in self.path.glob("logs/rank.*.status"):
            rank, values = _integer(path.name.split(".")[1]), _read_status(path)
            if rank is not None:
                quota, _, period = values.get("cpu_max", "").partition(" ")
                statuses[rank] = RankStatus(
                    rank=rank,
                    host=values.get("host"),
                    cpus=_cpu_list(values.get("cpus", "")),
                    cpu_quota=int(quota) / int(period) if quota.isdecimal() and _integer(period) else None,
                    program_exit=_integer(values.get("program")),
                    profiler_exit=_integer(values.get("profiler")),
                    ended_s=_number(values.get("ended")),
                )
        return dict(sorted(statuses.items()))


def _read_status(path: Path) -> dict[str, str]:
    """Lines of key=value. A killed rank leaves fewer of them."""
    try:
        lines = path.read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _number(text: str | None) -> float | None:
    try:
        return float((text or "").replace(",", "."))  # bash's clock follows the locale
    except ValueError:
        return None


def _cpu_list(text: str) -> frozenset[int]:
    cpus: set[int] = set()
    with contextlib.suppress(ValueError):
        for part in text.split(","):
            first, _, last = part.partition("-")
            cpus.update(range(int(first), min(int(last or first), 1 << 16) + 1))
    return frozenset(cpus)
