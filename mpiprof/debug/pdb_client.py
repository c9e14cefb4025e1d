"""The user's end of a rank's pdb. See inrank/remote_pdb.py."""

import contextlib
import os
import select
import signal
import socket
import sys
from pathlib import Path

from mpiprof.errors import MpiprofError


def converse(path: Path) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with socket.socket(socket.AF_UNIX) as rank:
        try:
            os.chdir(path.parent)  # a socket's path may have only 107 bytes
            rank.connect(path.name)
        except OSError as error:
            raise MpiprofError(f"The rank's pdb does not answer: {error.strerror}.") from None
        print("This is pdb. `quit` or Ctrl-C leaves it, and lets the rank go on.", flush=True)
        with contextlib.suppress(KeyboardInterrupt, ConnectionError):
            _relay(rank)
    print()


def _relay(rank: socket.socket) -> None:
    sources = [rank.fileno(), sys.stdin.fileno()]
    while True:
        for source in select.select(sources, [], [])[0]:
            data = os.read(source, 1 << 16)
            if source == rank.fileno() and not data:
                return
            if source == rank.fileno():
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            elif data:
                rank.sendall(data)
            else:
                rank.shutdown(socket.SHUT_WR)
                sources.remove(source)
