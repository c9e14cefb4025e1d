"""Keep mpi4py from calling MPI 4's large-count functions, which nsys does not intercept.

With MPICH 4 or newer, mpi4py calls MPI_Allreduce_c and its like, and nsys sees little more than barriers.
The mpi4py wheels link those weakly and carry fallbacks for older libraries, which handle large counts
too. In a private copy of the extension the weak names are changed, so that the fallbacks run.
"""

from __future__ import annotations

import re
import struct
from typing import Iterator

_COMMUNICATION = re.compile(
    rb"MPI_(I?[bsr]?send|I?m?recv|Sendrecv(_replace)?|[bsr]?send_init|Recv_init|I?bcast|I?(all)?gatherv?"
    rb"|I?scatterv?|I?alltoall[vw]?|I?(all)?reduce|I?reduce_scatter(_block)?|I?(ex)?scan)_c",
    re.IGNORECASE,
)
_DYNAMIC_SYMBOLS, _WEAK = 11, 2


def _imports(library: bytes) -> Iterator[tuple[int, bool]]:
    """For each large-count function that an ELF64 library imports: where its name ends, and if it is weak."""
    if library[:6] != b"\x7fELF\x02\x01":
        return
    (table,) = struct.unpack_from("<Q", library, 0x28)
    entry_size, entries = struct.unpack_from("<HH", library, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", library, table + n * entry_size) for n in range(entries)]
    for kind, offset, size, link in sections:
        if kind == _DYNAMIC_SYMBOLS:
            for name, info, section in struct.iter_unpack("<IBxH16x", library[offset : offset + size]):
                start = sections[link][1] + name
                end = library.index(b"\0", start)
                if section == 0 and _COMMUNICATION.fullmatch(library[start:end]):
                    yield end, info >> 4 == _WEAK


def has_no_fallbacks(library: bytes) -> bool:
    """True of an mpi4py that was compiled against an MPI 4 library."""
    return any(not weak for _, weak in _imports(library))


def with_fallbacks(library: bytes) -> bytes:
    copy = bytearray(library)
    for end, weak in _imports(library):
        if weak:
            copy[end - 1 : end] = b"0"
    return bytes(copy)
