"""CPU time and peak memory of merging a sanitizer log of 1 GB, against one of 10 MB."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FIXTURE = Path(__file__).parent.parent / "tests/fixtures/sanitizer.tar.xz"


def measure(log: Path, errors: bytes, size: int) -> tuple[float, float]:
    repeats = size // len(errors)
    with log.open("wb") as file:
        file.writelines(errors for _ in range(repeats))
    command = [sys.executable, "-m", "mpiprof", "merge", "--format=json", str(log)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert process.stdout
    (finding,) = json.load(process.stdout)["sanitizer"]["findings"]
    usage = os.wait4(process.pid, 0)[2]
    assert finding["count"] == 81 * repeats
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> None:
    with tarfile.open(FIXTURE) as archive, tempfile.TemporaryDirectory() as scratch:
        member = archive.extractfile("sanitizer/memcheck-bad-write/stencil.2.log")
        assert member
        errors = member.read().partition(b"\n")[2]
        (_, small), (seconds, large) = (measure(Path(scratch, "app.log"), errors, size) for size in (10**7, 10**9))
    print(f"1 GB: {seconds:.0f} s of CPU and {large:.0f} MB, which is {large / small:.2f} times the memory for 10 MB")


if __name__ == "__main__":
    main()
