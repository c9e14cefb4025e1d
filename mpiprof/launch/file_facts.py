"""Remember what is slow to learn about an installed file, so that a rank of `mpiprof run` starts quickly."""

import contextlib
import hashlib
import os
from collections.abc import Callable

from mpiprof.errors import MpiprofError
from mpiprof.run.user_cache import make_private_folder, user_folder
from mpiprof.safe_files import written_whole


def remembered(path: str, question: str, find_out: Callable[[], str], is_lasting: Callable[[str], bool] = bool) -> str:
    """Return the answer of `find_out`. The user's cache keeps a lasting answer for as long as the file is unchanged."""
    file = os.stat(path)
    facts = (os.path.realpath(path), file.st_size, file.st_mtime_ns, question)
    cached = user_folder() / "facts" / hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, ValueError):
        return cached.read_text(encoding="utf-8")
    answer = find_out()
    with contextlib.suppress(OSError, MpiprofError):
        if is_lasting(answer):
            make_private_folder(cached.parent)
            with written_whole(cached) as draft:
                draft.write_text(answer, encoding="utf-8")
    return answer
