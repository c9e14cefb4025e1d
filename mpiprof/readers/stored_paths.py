"""Frames and call paths as JSON, for packs, the event cache and a run's kept symbols."""

from typing import Any

from mpiprof.trace.call_paths import NO_PATH, CallPaths, CodeAddress, Frame, Owner


def frame_to_json(frame: Frame, with_folder: bool = True) -> list[Any]:
    """Return a frame's fields in order. The folder follows if it is wanted, and in the event cache any address."""
    fields = [frame.function, frame.module, frame.file, frame.line, int(frame.owner)]
    folder = frame.folder if with_folder else None
    if frame.unresolved:
        return [*fields, folder, *frame.unresolved]
    return [*fields, folder] if folder else fields


def frame_from_json(fields: list[Any]) -> Frame:
    """Return the frame that `frame_to_json` stored. Raises TypeError or ValueError on anything else."""
    function, module, file, line, owner, *optional = fields
    folder, *address = optional or [None]
    texts = (function, module, file, folder)
    if not all(isinstance(text, str | None) for text in texts) or not isinstance(line, int | None):
        raise TypeError("a frame has a field of the wrong type")
    return Frame(function, module, file, line, Owner(owner), CodeAddress(*address) if address else None, folder)


def paths_to_json(paths: CallPaths, with_folders: bool) -> dict[str, Any]:
    """Return each distinct frame once, and for each path its caller's path and the number of its frame."""
    numbers: dict[Frame, int] = {}
    innermost = [numbers.setdefault(frame, len(numbers)) for frame in paths.frames]
    frames = [frame_to_json(frame, with_folders) for frame in numbers]
    return {"frames": frames, "callers": paths.callers, "innermost": innermost}


def paths_from_json(stored: dict[str, Any]) -> CallPaths:
    """Return the paths that `paths_to_json` stored. Raises LookupError, TypeError or ValueError on anything else."""
    frames = list(map(frame_from_json, stored["frames"]))
    paths = CallPaths()
    for number, (caller, frame) in enumerate(zip(stored["callers"], stored["innermost"], strict=True)):
        if not isinstance(caller, int) or not NO_PATH <= caller < number:
            raise ValueError("a call path does not follow its caller's")
        if paths.extend(caller, frames[frame]) != number:
            raise ValueError("a call path is stored twice")
    return paths
