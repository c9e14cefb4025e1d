"""What an ELF file says about its own layout: its functions, and where its debug information is."""

import contextlib
import logging
import os
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpiprof.columnar.table import Array

log = logging.getLogger(__name__)

DEBUG_FOLDER = Path("/usr/lib/debug")
# What reading a damaged file may raise.
DAMAGED = (OSError, ValueError, OverflowError, AssertionError, zlib.error)

_EXECUTABLE = 1  # among a segment's flags
_FUNCTION_TYPES = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("start", "<u8"), ("size", "<u8")]
)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Most merges open no binary, and need not wait for this import.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            yield ELFFile(file)
        except ELFError as error:
            raise ValueError(str(error)) from None


# pyelftools's own iterators also parse each hash table of symbols, which takes most of the time to open a library.
def _segment_headers(elf: Any) -> list[Any]:
    return _table(elf, elf.structs.Elf_Phdr, elf["e_phoff"], elf["e_phentsize"], elf.num_segments())


def _section_headers(elf: Any) -> dict[str, Any]:
    """Return the sections' headers by their names."""
    from elftools.elf.sections import StringTableSection

    headers = _table(elf, elf.structs.Elf_Shdr, elf["e_shoff"], elf["e_shentsize"], elf.num_sections())
    if not headers:
        return {}
    names = elf.get_section(elf.get_shstrndx())
    if not isinstance(names, StringTableSection):
        raise ValueError("its sections have no names")
    return {names.get_string(header.sh_name): header for header in headers}


def _table(elf: Any, row_type: Any, offset: int, row_bytes: int, rows: int) -> list[Any]:
    from elftools.common.utils import struct_parse

    if rows and row_bytes < row_type.sizeof():
        raise ValueError("its headers overlap")
    return [struct_parse(row_type, elf.stream, offset + row * row_bytes) for row in range(rows)]


class ElfFile:
    """A 64-bit little-endian program or library. An address is one as the linker gave it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _opened(path) as elf:
            if elf.elfclass != 64 or not elf.little_endian:
                raise ValueError("it is not a 64-bit little-endian file")
            self.is_movable = elf["e_type"] == "ET_DYN"
            segments = [segment for segment in _segment_headers(elf) if segment.p_type == "PT_LOAD"]
            self.lowest_address: int = min(segment.p_vaddr for segment in segments)
            self._code_segments = [segment for segment in segments if segment.p_flags & _EXECUTABLE]
            self._sections = _section_headers(elf)
        self.has_symbol_table = ".symtab" in self._sections
        self.has_debug_info = ".debug_info" in self._sections or ".zdebug_info" in self._sections

    def address_of(self, file_offset: int) -> int | None:
        """Return the address of the code at an offset in the file."""
        for segment in self._code_segments:
            if 0 <= file_offset - segment.p_offset < segment.p_filesz:
                return file_offset - segment.p_offset + segment.p_vaddr
        return None

    def separate_debug_file(self) -> "ElfFile | None":
        """Return the file into which this one's debug information was moved, looking where gdb looks."""
        build_id = self._build_id()
        name, _, rest = self._section(".gnu_debuglink").partition(b"\0")
        candidates = []
        if build_id:
            candidates.append(DEBUG_FOLDER / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug")
        if name:
            folder = self.path.parent
            folders = (folder, folder / ".debug", DEBUG_FOLDER / folder.relative_to(folder.anchor))
            candidates += [parent / os.fsdecode(name) for parent in folders]
        for path in filter(os.path.isfile, candidates):
            try:
                candidate = ElfFile(path)
                if build_id:
                    belongs = candidate._build_id() == build_id
                else:
                    belongs = zlib.crc32(path.read_bytes()) == int.from_bytes(rest[-4:], "little")
            except DAMAGED as error:
                log.debug("Cannot read the debug file %s: %r", path, error)
                continue
            if belongs and candidate.has_debug_info:
                return candidate
            log.debug("%s has no debug information for this build of %s", path, self.path)
        return None

    def symbol_at(self, address: int) -> str | None:
        """Return the mangled name of the function that holds an address. Code between the symbols has none."""
        functions = self._functions
        row = int(np.searchsorted(self._starts, address, "right")) - 1
        if row < 0 or address >= self._starts[row] + int(functions["size"][row]):
            return None
        return self._name(int(functions["name"][row]))

    def functions_containing(self, word: str) -> list[tuple[str, range]]:
        """Return the mangled name and the addresses of each function whose name has this word."""
        functions = self._functions
        return [
            (name, range(self._starts[row], self._starts[row] + int(functions["size"][row])))
            for row, name in enumerate(self._all_names)
            if word in name
        ]

    def imported_symbols(self) -> list[str]:
        """Return the names of the symbols that the file takes from shared libraries."""
        symbols = np.frombuffer(self._section(".dynsym"), _SYMBOL)
        strings = self._section(".dynstr")
        offsets = symbols["name"][symbols["section"] == 0].tolist()
        return [strings[offset : strings.find(b"\0", offset)].decode(errors="replace") for offset in offsets]

    @cached_property
    def _functions(self) -> Array:
        """The symbols of functions, by address. As one array, since pyelftools takes a minute for a million."""
        symbols = np.frombuffer(self._section(".symtab" if self.has_symbol_table else ".dynsym"), _SYMBOL)
        is_function = np.isin(symbols["info"] & 0xF, _FUNCTION_TYPES)
        functions = symbols[is_function & (symbols["section"] != 0) & (symbols["size"] > 0)]
        return functions[np.argsort(functions["start"], kind="stable")]

    @cached_property
    def _starts(self) -> Array:
        return self._functions["start"].astype(np.int64)

    @cached_property
    def _strings(self) -> bytes:
        return self._section(".strtab" if self.has_symbol_table else ".dynstr")

    @cached_property
    def _all_names(self) -> list[str]:
        return [self._name(offset) for offset in self._functions["name"].tolist()]

    def _name(self, offset: int) -> str:
        return self._strings[offset : self._strings.find(b"\0", offset)].decode(errors="replace")

    def _build_id(self) -> str:
        note_header_bytes = 16
        return self._section(".note.gnu.build-id")[note_header_bytes:].hex()

    def _section(self, name: str) -> bytes:
        header = self._sections.get(name)
        if header is None or header.sh_type == "SHT_NOBITS":
            return b""
        with self.path.open("rb") as file:
            file.seek(header.sh_offset)
            return file.read(min(header.sh_size, self.path.stat().st_size))
