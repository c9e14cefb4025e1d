"""gpu_driver.py FOLDER FAULT: stands in for a CUDA program, by replaying what the driver wrote in FOLDER.

With `null`, all ranks fault, and rank 1's dump is slow to be written. With `spin`, they wait to be asked for a dump.
"""

import os
import re
import sys
import time
from pathlib import Path

folder, fault, rank = Path(sys.argv[1]), sys.argv[2], os.environ["MPIPROF_RANK"]
if "CUDA_DEVICE_WAITS_ON_EXCEPTION" in os.environ:
    if rank == "1":
        print(re.sub(r"PID \d+", f"PID {os.getpid()}", (folder / "waits.log").read_text()), file=sys.stderr)
    time.sleep(600)
if fault == "spin":
    os.mkfifo(os.environ["CUDA_COREDUMP_PIPE"])
    trigger = os.open(os.environ["CUDA_COREDUMP_PIPE"], os.O_RDWR)
    print("launched")
    os.read(trigger, 1)
print("Starting GPU coredump generation", file=sys.stderr)
dump = (folder / f"{fault}.nvcudmp").read_bytes()
with open(os.environ["CUDA_COREDUMP_FILE"], "wb", buffering=0) as file:
    file.write(dump[:1000])
    time.sleep(4 if (fault, rank) == ("null", "1") else 0.5)
    file.write(dump[1000:])
