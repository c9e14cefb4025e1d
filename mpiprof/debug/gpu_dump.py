"""Read a GPU dump without cuda-gdb, which is often absent, and aborts on some dumps before it has said anything.

A dump is an ELF file, described in the toolkit's cudacoredump.h. It holds the loaded code with its line tables.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

from mpiprof.debug.gdb import GpuState

_LOADED_CODE, _SM_TABLE, _WARP_TABLE, _THREAD_TABLE = (0x80000000 + number for number in (7, 11, 14, 15))
_SM = struct.Struct("<8xIIQ")  # exception, whether the PC is valid, PC; from driver 555 on
_WARP = struct.Struct("<Q16xI")  # the exception's PC, whether it is valid
_THREAD = struct.Struct("<Q24xI")  # PC, exception
_EXCEPTIONS = {
    4: "Warp Illegal Instruction",
    5: "Warp Out of range Address",
    6: "Warp Misaligned Address",
    7: "Warp Invalid Address Space",
    8: "Warp Invalid PC",
    9: "Warp Hardware Stack Overflow",
    10: "Device Illegal Address",
    12: "Warp Assert",
    14: "Warp Illegal Address",
}


def read_gpu_dump(path: Path) -> GpuState | None:
    """None if it is damaged."""
    try:
        with path.open("rb") as file:
            return _state(ELFFile(file))
    except Exception:  # pyelftools raises many kinds on a file that was cut short
        return None


def _state(dump: Any) -> GpuState | None:
    # Only the headers: a dump has some sections for every thread.
    headers = [dump._get_section_header(number) for number in range(dump.num_sections())]

    def contents(kind: int) -> Iterator[tuple[bytes, int]]:
        for header in (header for header in headers if header["sh_type"] == kind):
            dump.stream.seek(header["sh_offset"])
            yield dump.stream.read(header["sh_size"]), header["sh_entsize"]

    def rows(kind: int, layout: struct.Struct) -> list[tuple[int, ...]]:
        tables = [(data, size) for data, size in contents(kind) if size >= layout.size]
        return [layout.unpack_from(data, at) for data, size in tables for at in range(0, len(data), size)]

    if dump["e_machine"] != "EM_CUDA" or not any(contents(_SM_TABLE)):
        return None
    threads = rows(_THREAD_TABLE, _THREAD)
    faults = [(exception, pc if valid else None) for exception, valid, pc in rows(_SM_TABLE, _SM) if exception]
    at_fault = next((pc for pc, valid in rows(_WARP_TABLE, _WARP) if valid), None)
    faults += [(exception, at_fault) for _, exception in threads if exception]
    # A thread's own PC is some instructions past its fault, so it serves only where there was none.
    exception, pc = max(faults, key=lambda fault: fault[1] is not None, default=(0, threads[0][0] if threads else None))
    state = GpuState(_EXCEPTIONS.get(exception, f"CUDA exception {exception}") if exception else None, None)
    for data, _ in contents(_LOADED_CODE) if pc else ():
        code = ELFFile(io.BytesIO(data))
        if kernel := _function_at(code, pc or 0):
            file, line = _line_at(code, pc or 0)
            return replace(state, kernel=kernel, file=file, line=line)
    return state


def _function_at(code: Any, pc: int) -> str | None:
    """A kernel's range includes the functions that were cloned into it."""
    symbols = code.get_section_by_name(".symtab").iter_symbols()
    functions = [symbol for symbol in symbols if symbol["st_info"]["type"] == "STT_FUNC"]
    around = [symbol for symbol in functions if 0 <= pc - symbol["st_value"] < symbol["st_size"]]
    return max(around, key=lambda symbol: symbol["st_size"]).name if around else None


def _line_at(code: Any, pc: int) -> tuple[str | None, int | None]:
    if code.get_section_by_name(".debug_line") is None:
        return None, None
    # With -lineinfo there are line tables, but no compilation units that point to them.
    dwarf, offset = code.get_dwarf_info(relocate_dwarf_sections=False), 0
    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    while offset < dwarf.debug_line_sec.size:
        program = dwarf._parse_line_program_at_offset(offset, structs)
        rows = [entry.state for entry in program.get_entries() if entry.state]
        for row, following in pairwise(rows):
            if not row.end_sequence and row.address <= pc < following.address:
                return PurePath(program["file_entry"][row.file - 1].name.decode(errors="replace")).name, row.line
        offset = program.program_end_offset
    return None, None
