"""Read drill.json, which holds what the timeline said of the kernels that an ncu run measures."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mpiprof.damage import what_is_wrong
from mpiprof.errors import MpiprofError
from mpiprof.results.json_form import from_json
from mpiprof.results.kernels import DrillFacts, KernelProfile
from mpiprof.run.folder import RunFolder
from mpiprof.trace.kernel_names import short_name
from mpiprof.wording import duration, shortened

FORMAT = 1

# ncu's cold caches and fixed clocks change a kernel's time by less than this factor.
_UNLIKE_FACTOR = 3
# Under ncu a kernel may take this much longer still, which matters only for the shortest kernels.
_SLACK_S = 10e-6


@dataclass(frozen=True)
class DrilledKernel:
    """A kernel as the timeline showed it."""

    share: float  # of all kernel time
    typical_s: dict[str, float]  # the time of a typical launch, by rank; a key of JSON must be text


@dataclass(frozen=True)
class DrillRecord:
    """The content of drill.json."""

    format: int
    timeline: str  # the name of the timeline's run
    kernels: dict[str, DrilledKernel]  # by their short names
    launches: dict[str, int] = field(default_factory=dict)  # how many ncu is to measure, by rank


def read_wanted_launches(path: Path) -> dict[int, int]:
    """Return how many launches each rank is to measure, from a record that `drill` has left for `mpiprof run`."""
    try:
        record = from_json(DrillRecord, json.loads(path.read_text(encoding="utf-8")))
        return {int(rank): count for rank, count in record.launches.items()}
    except (OSError, ValueError, KeyError, TypeError):
        raise MpiprofError(f"{path} is not a file from `mpiprof drill`.", fix="Run `mpiprof drill` again.") from None


def with_timeline_shares(folder: RunFolder, kernels: list[KernelProfile]) -> tuple[list[KernelProfile], list[str]]:
    """Return the kernels with their shares of the timeline, the largest first, and any warnings.

    The kernels of a run that `mpiprof drill` did not start are returned as they are.
    """
    try:
        content = json.loads(folder.drill_record.read_text(encoding="utf-8"))
        if content["format"] > FORMAT:
            return kernels, [f"{folder.drill_record.name} was written by a newer mpiprof, and was ignored."]
        record = from_json(DrillRecord, content)
    except FileNotFoundError:
        return kernels, []
    except (OSError, ValueError, KeyError, TypeError) as error:
        return kernels, [f"{folder.drill_record.name} is damaged ({what_is_wrong(error)}), and was ignored."]

    def share_of(kernel: KernelProfile) -> float | None:
        drilled = record.kernels.get(short_name(kernel.name))
        return drilled.share if drilled else None

    largest_first = sorted(kernels, key=lambda kernel: -(share_of(kernel) or 0))
    with_shares = [replace(kernel, drill=DrillFacts(share_of(kernel))) for kernel in largest_first]
    unseen = record.kernels.keys() - {short_name(kernel.name) for kernel in kernels}
    warnings = _unlike_launches(record, kernels) + [f"ncu saw no launch of {name}." for name in sorted(unseen)]
    return with_shares, warnings


def _unlike_launches(record: DrillRecord, kernels: Sequence[KernelProfile]) -> list[str]:
    """Return one warning for each kernel whose time under ncu is far from its time in the timeline."""
    warnings = {}
    for kernel in kernels:
        drilled = record.kernels.get(short_name(kernel.name))
        timeline_s = drilled.typical_s.get(str(kernel.rank)) if drilled else None
        ncu_s = kernel.figures.duration_s
        if not timeline_s or not ncu_s:
            continue
        if not timeline_s / _UNLIKE_FACTOR < ncu_s < timeline_s * _UNLIKE_FACTOR + _SLACK_S:
            warnings[kernel.name] = (
                f"{shortened(kernel.name)} took {duration(ncu_s)} under ncu, "
                f"but mostly {duration(timeline_s)} in the timeline. "
                "This may be another kind of launch, or the timeline's ranks shared a GPU."
            )
    return list(warnings.values())
