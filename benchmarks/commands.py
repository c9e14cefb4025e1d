"""Run mpiprof as a user does."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def submit(folder: Path, *arguments: object) -> tuple[dict[str, Any], str]:
    """The result, if the tool gives one, and what the program printed."""
    command = [sys.executable, "-m", "mpiprof", "submit", "--scheduler=local", "--format=json", f"--output={folder}"]
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout or "{}"), done.stderr
