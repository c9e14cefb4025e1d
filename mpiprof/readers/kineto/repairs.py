"""Mend the mistakes that various versions of Kineto make in their JSON, which it writes without a JSON library."""

import json
import re

# Names and paths are written as they are, with any quotes and backslashes in them.
_UNESCAPED_STRINGS = (
    re.compile(r'("ph": "X",\s*"cat": "\w+",\s*"name": )"((?:(?!"ph").)*?)"(?=,\s*"pid")'),
    re.compile(r'("traceName": )"(.*)"'),
)
_NO_NUMBER = re.compile(r'(?<=": )(-?inf|-?nan|N/A)?(?=\s*[,}])')  # also a value that is left out
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def repaired(content: bytes) -> bytes:
    """Return a piece of a trace without the known mistakes."""
    text = _CONTROL_CHARACTERS.sub("?", content.decode(errors="replace"))
    for pattern in _UNESCAPED_STRINGS:
        text = pattern.sub(_with_valid_string, text)
    return _NO_NUMBER.sub("-1", text).encode()


def _with_valid_string(match: re.Match[str]) -> str:
    key, string = match.groups()
    try:
        json.loads(f'"{string}"')
    except ValueError:
        return key + json.dumps(string)
    return match[0]
