"""The functions that a shared library imports."""

from __future__ import annotations

import struct
from typing import Iterator, NamedTuple

_DYNAMIC_SYMBOLS, _WEAK = 11, 2


class Import(NamedTuple):
    name: bytes
    weak: bool
    name_at: int  # offsets in the file
    entry_at: int


def imports_of(library: bytes) -> Iterator[Import]:
    """Nothing, unless it is a 64-bit little-endian ELF file."""
    if library[:6] != b"\x7fELF\x02\x01":
        return
    (table,) = struct.unpack_from("<Q", library, 0x28)
    entry_size, entries = struct.unpack_from("<HH", library, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", library, table + n * entry_size) for n in range(entries)]
    for kind, offset, size, link in sections:
        for entry in range(offset, offset + size, 24) if kind == _DYNAMIC_SYMBOLS else ():
            name, info, section = struct.unpack_from("<IBxH", library, entry)
            if section == 0:
                start = sections[link][1] + name
                yield Import(library[start : library.find(b"\0", start)], info >> 4 == _WEAK, start, entry)
