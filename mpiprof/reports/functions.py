"""Name a sampled function, and its place in the source, in a table or a viewer."""

from mpiprof.results.profile import Hotspot
from mpiprof.wording import NAME_WIDTH, full_label, shortened


def function_label(function: str | None, module: str | None, width: int = NAME_WIDTH) -> str:
    """Return `full_label` in at most so many characters."""
    return shortened(full_label(function, module), width)


def source_of(hotspot: Hotspot) -> str | None:
    """Return a hotspot's file and busiest line, or as much as is known of its place."""
    if hotspot.file and hotspot.line:
        return f"{hotspot.file}:{hotspot.line}"
    return hotspot.file or hotspot.module
