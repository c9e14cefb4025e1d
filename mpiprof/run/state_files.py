"""Read the small text files in which a job notes its state. They may be absent, or cut short."""

from pathlib import Path


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


def read_status(path: Path) -> dict[str, str]:
    """Read lines of key=value. The last line with a key counts, and a killed process leaves fewer lines."""
    entries = (line.partition("=") for line in read_lines(path))
    return {key: value.strip() for key, _, value in entries}


def integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
