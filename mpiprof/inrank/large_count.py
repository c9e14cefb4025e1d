"""Keep mpi4py from calling MPI 4's large-count functions, which nsys does not intercept.

With MPICH 4 or newer, mpi4py calls MPI_Allreduce_c and its like, and nsys sees little more than barriers.
The mpi4py wheels link those weakly and carry fallbacks for older libraries, which handle large counts
too. In a private copy of the extension the weak names are changed, so that the fallbacks run.
"""

from __future__ import annotations

import re

from .elf import imports_of

_COMMUNICATION = re.compile(
    rb"MPI_(I?[bsr]?send|I?m?recv|Sendrecv(_replace)?|[bsr]?send_init|Recv_init|I?bcast|I?(all)?gatherv?"
    rb"|I?scatterv?|I?alltoall[vw]?|I?(all)?reduce|I?reduce_scatter(_block)?|I?(ex)?scan)_c",
    re.IGNORECASE,
)


def has_no_fallbacks(library: bytes) -> bool:
    """True of an mpi4py that was compiled against an MPI 4 library."""
    return any(_COMMUNICATION.fullmatch(item.name) and not item.weak for item in imports_of(library))


def with_fallbacks(library: bytes) -> bytes:
    copy = bytearray(library)
    for item in imports_of(library):
        if item.weak and _COMMUNICATION.fullmatch(item.name):
            copy[item.name_at + len(item.name) - 1] = ord("0")
    return bytes(copy)
